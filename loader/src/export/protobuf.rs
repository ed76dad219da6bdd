//! The fields that gputrace uses of Perfetto's `perfetto_trace.proto`. Where it has a list and only
//! one item is ever written, the field is an optional, which is the same on the wire.

use prost::Message;

pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;
pub const UNIT_SIZE_BYTES: u32 = 3;
pub const INCREMENTAL_STATE_CLEARED: u32 = 1;
pub const NEEDS_INCREMENTAL_STATE: u32 = 2;
/// Of `Trace.packet`.
const PACKET_FIELD: u32 = 1;

#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, boxed, tag = 12)]
    pub interned_data: Option<Box<InternedData>>,
    #[prost(uint32, tag = 13)]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = 60)]
    pub track_descriptor: Option<Box<TrackDescriptor>>,
}

impl TracePacket {
    #[inline]
    pub fn append(&mut self, bytes: &mut Vec<u8>) {
        self.trusted_packet_sequence_id = 1;
        prost::encoding::message::encode(PACKET_FIELD, self, bytes);
    }
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, optional, tag = 4)]
    pub debug_annotations: Option<DebugAnnotation>,
    #[prost(uint32, tag = 9)]
    pub r#type: u32,
    #[prost(uint64, tag = 10)]
    pub name_iid: u64,
    #[prost(uint64, tag = 11)]
    pub track_uuid: u64,
    #[prost(string, optional, tag = 23)]
    pub name: Option<String>,
    #[prost(int64, optional, tag = 30)]
    pub counter_value: Option<i64>,
    #[prost(fixed64, optional, tag = 47)]
    pub flow_ids: Option<u64>,
    #[prost(fixed64, optional, tag = 48)]
    pub terminating_flow_ids: Option<u64>,
}

impl TrackEvent {
    /// Gives back the text of its annotation, to be used again.
    #[inline]
    pub fn append(self, time_ns: u64, kind: u32, track_uuid: u64, bytes: &mut Vec<u8>) -> Option<Vec<u8>> {
        let (timestamp, track_event) = (Some(time_ns), Some(TrackEvent { r#type: kind, track_uuid, ..self }));
        let sequence_flags = if kind == SLICE_END { 0 } else { NEEDS_INCREMENTAL_STATE };
        let mut packet = TracePacket { timestamp, track_event, sequence_flags, ..TracePacket::default() };
        packet.append(bytes);
        Some(packet.track_event?.debug_annotations?.string_value)
    }
}

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(uint64, tag = 1)]
    pub name_iid: u64,
    #[prost(uint64, optional, tag = 3)]
    pub uint_value: Option<u64>,
    #[prost(bytes = "vec", tag = 6)]
    pub string_value: Vec<u8>,
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, optional, tag = 2)]
    pub event_names: Option<InternedName>,
    #[prost(message, repeated, tag = 3)]
    pub debug_annotation_names: Vec<InternedName>,
}

#[derive(Message)]
pub struct InternedName {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = 5)]
    pub parent_uuid: u64,
    #[prost(message, optional, tag = 8)]
    pub counter: Option<CounterDescriptor>,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(string, tag = 6)]
    pub process_name: String,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(int64, tag = 2)]
    pub tid: i64,
}

#[derive(Message)]
pub struct CounterDescriptor {
    #[prost(uint32, tag = 3)]
    pub unit: u32,
}
