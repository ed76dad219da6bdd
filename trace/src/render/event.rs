//! The lines for events.

use super::BlobSource;
use super::out::{DIM, Out, RED, YELLOW};
use crate::event::{Build, Event, ProcessInfo, Source};
use crate::record::Entry;
use serde_json::Value;

pub fn render<const JSON: bool>(entry: &Entry, event: &Event, blobs: BlobSource, out: &mut Out<JSON>) {
    let content = match event {
        Event::Source(source) => blobs(source.id),
        _ => None,
    };
    if JSON {
        return json(entry, event, content.as_deref(), out);
    }
    out.begin("", entry);
    out.put("gputrace: ");
    match event {
        Event::Process(info) => process(info, out),
        Event::Source(info) => source(info, content.as_deref(), out),
        Event::Build(info) => build(info, out),
        Event::Notice { message } => {
            out.styled(YELLOW, |out| out.put("note: "));
            line(message, out);
        }
    }
}

fn json<const JSON: bool>(entry: &Entry, event: &Event, content: Option<&[u8]>, out: &mut Out<JSON>) {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(event) else { unreachable!("events are objects") };
    out.begin(fields.remove("type").unwrap_or_default().as_str().unwrap_or_default(), entry);
    fields.remove("pid");
    fields.extend(content.map(|text| ("text".into(), String::from_utf8_lossy(text).into())));
    for (name, value) in fields {
        out.format(format_args!(",\"{name}\":{value}"));
    }
    out.put("}\n");
}

fn line<const JSON: bool>(text: &str, out: &mut Out<JSON>) {
    out.escaped(text.as_bytes(), false);
    out.put("\n");
}

/// Someone else's lines, each behind a margin so that none can pass for one of the log's own.
fn block<const JSON: bool>(text: &str, numbered: bool, out: &mut Out<JSON>) {
    for (number, text) in (1..).zip(text.trim_end().lines()) {
        out.styled(DIM, |out| if numbered { out.format(format_args!("{number:6} | ")) } else { out.put("       | ") });
        line(text, out);
    }
}

fn process<const JSON: bool>(info: &ProcessInfo, out: &mut Out<JSON>) {
    let rank = info.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    line(&format!("process {} ({}), child of {}, on {}{rank}", info.pid, info.program, info.parent, info.host), out);
}

fn source<const JSON: bool>(source: &Source, text: Option<&[u8]>, out: &mut Out<JSON>) {
    let name = source.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
    line(&format!("{} source{name} of {} (id {}):", source.language, source.object, source.id), out);
    match text {
        Some(text) => block(&String::from_utf8_lossy(text), true, out),
        None => block("(missing from the recording)", false, out),
    }
}

fn build<const JSON: bool>(build: &Build, out: &mut Out<JSON>) {
    out.escaped(format!("{} of {} ", build.function, build.object).as_bytes(), false);
    if build.succeeded {
        out.put("succeeded")
    } else {
        out.styled(RED, |out| out.put("failed"))
    }
    out.put(" in ");
    out.duration(build.duration_ns);
    out.put(", options ");
    out.quoted(build.options.as_bytes(), false);
    out.put("\n");
    for log in &build.logs {
        if let Some(device) = &log.device {
            line(&format!("    log for {device}:"), out);
        }
        block(&log.text, false, out);
    }
}
