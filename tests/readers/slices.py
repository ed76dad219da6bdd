"""Parses a trace with Perfetto's own schema, and prints its slices and counters as JSON."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "it has fields that the schema does not"

tracks, names, keys, events = {}, {}, {}, []
for packet in trace.packet:
    names.update((name.iid, name.name) for name in packet.interned_data.event_names)
    keys.update((name.iid, name.name) for name in packet.interned_data.debug_annotation_names)
    if packet.HasField("track_descriptor"):
        track = packet.track_descriptor
        assert not track.parent_uuid or track.parent_uuid in tracks
        tracks[track.uuid] = track.name or track.process.process_name or "thread"
    elif packet.HasField("track_event"):
        event = packet.track_event
        notes = {keys[note.name_iid]: note.string_value or note.uint_value for note in event.debug_annotations}
        name = names[event.name_iid] if event.name_iid else event.name
        events.append((packet.timestamp, event, {"track": tracks[event.track_uuid], "name": name, **notes}))

# As the viewer does: by time, and each end closes the last slice that began on its track.
items, stacks, flows = [], defaultdict(list), {}
for time, event, item in sorted(events, key=lambda event: event[0]):
    if event.type == TrackEvent.TYPE_SLICE_END:
        stacks[event.track_uuid].pop()["end"] = time
        continue
    item.update(start=time, depth=len(stacks[event.track_uuid]))
    flows.update((flow, item["name"]) for flow in event.flow_ids)
    for flow in event.terminating_flow_ids:
        item["from"] = flows.pop(flow, None)
    if event.type == TrackEvent.TYPE_COUNTER:
        item["value"] = event.counter_value
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        stacks[event.track_uuid].append(item)
    items.append(item)
print(json.dumps({"tracks": list(tracks.values()), "items": items}))
