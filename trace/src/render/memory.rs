//! The lines for allocations, and the table of what is alive.

use super::out::{BOLD, Out, RED};
use super::stack;
use crate::objects::{Census, Change, Origin};
use crate::record::Entry;
use crate::stack::{Stack, Stacks, file_name};
use crate::words::size;
use gputrace_api::Storage;
use serde_json::{Value, json};

/// Of each section, in text. JSON has all.
const MAX_ORIGINS: usize = 20;

pub fn change<const JSON: bool>(
    entry: &Entry,
    change: &Change,
    object: &str,
    stacks: &dyn Stacks,
    out: &mut Out<JSON>,
) {
    let (stack, device) = (Stack::new(stacks, change.stack), String::from_utf8_lossy(change.device));
    let address = format!("{:#x}", change.address);
    out.begin(if change.is_free { "free" } else { "allocation" }, entry);
    if JSON {
        return out.fields(json!({
            "object": object,
            "memory": change.storage,
            "bytes": change.bytes,
            "address": (change.address != 0).then_some(address),
            "device": device,
            "live_bytes": change.live,
            "site": stack.site(1).first(),
        }));
    }
    let verb = if change.is_free { "freed" } else { "allocated" };
    let address = if change.address == 0 { String::new() } else { format!(", {address}") };
    let (bytes, storage, live) = (size(change.bytes), change.storage.description(), size(change.live));
    out.text(format_args!("gputrace: {verb} {object} ({bytes}, {storage}{address})"));
    out.site(&stack.site(1));
    out.text(format_args!("; {live} live on {device}"));
    out.put("\n");
}

pub fn census_json(census: &Census, stacks: &dyn Stacks) -> Value {
    let origins = Origin::merge(&census.groups, stacks);
    let devices = census.devices.iter().map(|usage| {
        let allocators = usage.allocators(&origins).into_iter().map(|(name, bytes)| (name.into(), bytes.into()));
        let mut fields = json!(usage);
        fields["allocators"] = Value::Object(allocators.collect());
        fields
    });
    let groups = origins.iter().map(|Origin { group, allocator, .. }| {
        let mut fields = json!(group);
        fields["first"] = format!("{}#{}", group.kind, group.first).into();
        fields["allocator"] = json!(allocator);
        stack::with_stack(fields, stacks, group.stack)
    });
    json!({"message": census.message, "devices": devices.collect::<Value>(), "groups": groups.collect::<Value>()})
}

pub fn census<const JSON: bool>(census: &Census, stacks: &dyn Stacks, out: &mut Out<JSON>) {
    let mut origins = Origin::merge(&census.groups, stacks);
    // Each would repeat the line of the memory that it maps.
    origins.retain(|origin| origin.group.memory != Some(Storage::Mapped));
    match census.message.as_deref() {
        None => out.put("memory at exit"),
        Some("") => out.put("memory"),
        Some(message) => out.text(format_args!("memory: {message}")),
    }
    out.put("\n");
    if !census.devices.is_empty() {
        out.styled(BOLD, |out| out.text(format_args!("{:>14} {:>11}", "live", "peak")));
        out.put("\n");
    }
    for usage in &census.devices {
        let name = usage.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        out.line(format_args!("{:>14} {:>11}  {}{name}", size(usage.live_bytes), size(usage.peak_bytes), usage.device));
        for (allocator, bytes) in usage.allocators(&origins) {
            out.line(format_args!("{:>14} {:>11}    allocated by {allocator}", size(bytes), ""));
        }
    }

    let (growing, steady) = origins.split_at(origins.partition_point(|origin| origin.group.growing));
    let titles = match census.message {
        None => ["leaked: their number kept growing", "never released, but not growing, as with a pool or a cache"],
        Some(_) => ["alive, and their number keeps growing", "alive"],
    };
    for (origins, title, style) in [(growing, titles[0], RED), (steady, titles[1], BOLD)] {
        if !origins.is_empty() {
            out.styled(style, |out| out.text(format_args!("    {title}")));
            out.put("\n");
            section(origins, census.devices.len() > 1, out);
        }
    }
    if origins.is_empty() {
        out.put("    no object is alive\n");
    }
}

fn section<const JSON: bool>(origins: &[Origin], names_devices: bool, out: &mut Out<JSON>) {
    let (shown, rest) = origins.split_at(origins.len().min(MAX_ORIGINS));
    for Origin { group, site, allocator } in shown {
        let bytes =
            group.memory.map(|_| if group.room() > 0 { size(group.bytes) } else { format!("({})", size(group.bytes)) });
        let objects = match group.count {
            1 => format!("{}#{}", group.kind, group.first),
            count => format!("{count} × {}", group.kind),
        };
        out.text(format_args!("{:>14}  {objects} from {}", bytes.unwrap_or_default(), group.function));
        if let Some(device) = group.device.as_ref().filter(|_| names_devices && group.memory.is_some()) {
            out.text(format_args!(" on {device}"));
        }
        out.site(site);
        let own = site.first().and_then(|frame| frame.module.as_deref().or(frame.file.as_deref())).map(file_name);
        match allocator {
            Some(allocator) if site.is_empty() => {
                out.text(format_args!(" in {allocator}, under no line of the program"))
            }
            Some(allocator) if own != Some(allocator) => out.text(format_args!(", via {allocator}")),
            _ => {}
        }
        out.put(if group.abandoned { " (gone with the context)\n" } else { "\n" });
    }
    if !rest.is_empty() {
        let sum = |part: fn(&Origin) -> u64| rest.iter().map(part).fold(0, u64::saturating_add);
        let (bytes, count) = (size(sum(|origin| origin.group.room())), sum(|origin| origin.group.count));
        out.line(format_args!("{bytes:>14}  {count} objects from {} more places; JSON lists all", rest.len()));
    }
}
