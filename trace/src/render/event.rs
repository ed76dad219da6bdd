//! The lines for events.

use super::out::{DIM, Out, RED, YELLOW};
use super::{Store, memory, stack};
use crate::event::{Build, BuildLog, Event, Image, ProcessInfo, Source};
use crate::record::Entry;
use crate::stack::{Stack, file_name};
use serde_json::Value;
use unicode_width::UnicodeWidthChar;

/// Of each table, in text. JSON has all.
const SUMMARY_ROWS: usize = 10;

pub fn render<const JSON: bool>(entry: &Entry, event: &Event, store: &dyn Store, out: &mut Out<JSON>) {
    let content = match event {
        Event::Source(source) => store.blob(source.id),
        _ => None,
    };
    if JSON {
        return json(entry, event, content.as_deref(), store, out);
    }
    out.begin("", entry);
    out.put("gputrace: ");
    match event {
        Event::Process(info) => process(info, out),
        Event::Source(info) => source(info, content.as_deref(), out),
        Event::Image(info) => image(info, out),
        Event::Build(info) => build(info, store, out),
        Event::Error(_) | Event::Finding(_) | Event::Tally { .. } | Event::Retry { .. } => {
            unreachable!("they have lines of their own")
        }
        Event::Memory(census) => memory::census(census, store, out),
        Event::Summary(summary) => {
            out.line(format_args!("summary of process {}", entry.pid));
            out.put(&summary.slow_text(SUMMARY_ROWS, out.colour));
            out.put(summary.tables_text(SUMMARY_ROWS, out.colour).trim_start_matches('\n'));
        }
        Event::Hashes { launch, kernel, buffers } => {
            let changed = buffers.iter().filter(|buffer| buffer.changed_bytes > 0);
            let changed =
                Vec::from_iter(changed.map(|one| format!("{} in {} to {}", one.buffer, one.argument, one.hash)));
            let changed = if changed.is_empty() { "no buffer".into() } else { changed.join(", ") };
            line(&format!("launch {launch} (`{kernel}`) changed {changed}"), out);
        }
        Event::Message { text, file, line } => message(text, file, *line, out),
        Event::RangeBegin { name } => out.line(format_args!("begin {name}")),
        Event::RangeEnd { name, duration_ns } => {
            out.text(format_args!("end {name} <"));
            out.duration(*duration_ns);
            out.put(">\n");
        }
        Event::Pause => out.put("the program has paused the live log\n"),
        Event::Resume { hidden: 0 } => out.put("the live log is resumed\n"),
        Event::Resume { hidden } => {
            out.line(format_args!("the live log is resumed; errors during the pause: {hidden}"))
        }
        Event::Notice { message } => {
            out.styled(YELLOW, |out| out.put("note: "));
            line(message, out);
        }
    }
}

fn json<const JSON: bool>(
    entry: &Entry,
    event: &Event,
    content: Option<&[u8]>,
    store: &dyn Store,
    out: &mut Out<JSON>,
) {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(event) else { unreachable!("events are objects") };
    out.begin(fields.remove("type").unwrap_or_default().as_str().unwrap_or_default(), entry);
    if let Event::Process(_) = event {
        fields.retain(|name, _| name != "pid" && (name != "rank" || entry.rank.is_none()));
        fields["start_unix_ns"] = store.start_unix_ns().into();
    }
    fields.extend(content.map(|text| ("text".into(), String::from_utf8_lossy(text).into())));
    out.fields(match event {
        Event::Memory(census) => memory::census_json(census, store),
        Event::Build(build) => stack::with_stack(fields.into(), store, build.stack),
        _ => fields.into(),
    });
}

fn message<const JSON: bool>(text: &str, file: &str, number: u32, out: &mut Out<JSON>) {
    let mut lines = text.trim_end().lines();
    out.line(format_args!("log: {}:{number}: {}", file_name(file), lines.next().unwrap_or_default()));
    lines.for_each(|text| quote(None, text, out));
}

fn line<const JSON: bool>(text: &str, out: &mut Out<JSON>) {
    out.escaped(text.as_bytes(), false);
    out.put("\n");
}

/// Someone else's line, behind a margin so that it cannot pass for one of the log's own.
pub fn quote<const JSON: bool>(number: Option<usize>, text: &str, out: &mut Out<JSON>) {
    let number = number.map(|number| number.to_string()).unwrap_or_default();
    out.styled(DIM, |out| out.format(format_args!("{number:>6} | ")));
    line(text, out);
}

fn process<const JSON: bool>(info: &ProcessInfo, out: &mut Out<JSON>) {
    let rank = info.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    line(&format!("process {} ({}), child of {}, on {}{rank}", info.pid, info.program, info.parent, info.host), out);
}

fn source<const JSON: bool>(source: &Source, text: Option<&[u8]>, out: &mut Out<JSON>) {
    let name = source.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
    line(&format!("{} source{name} of {} (id {}):", source.language, source.object, source.id), out);
    match text {
        Some(text) => (1..)
            .zip(String::from_utf8_lossy(text).trim_end().lines())
            .for_each(|(number, text)| quote(Some(number), text, out)),
        None => quote(None, "(missing from the recording)", out),
    }
}

fn image<const JSON: bool>(image: &Image, out: &mut Out<JSON>) {
    let format = image.format.as_deref().unwrap_or("unrecognised image");
    let size = image.size.map(|size| format!(" of {size} bytes")).unwrap_or_default();
    let holds =
        if image.architectures.is_empty() { String::new() } else { format!(": {}", image.architectures.join(", ")) };
    line(
        &format!("{format}{size} for {}, from {}{holds}", image.object, image.origin.as_deref().unwrap_or("memory")),
        out,
    );
}

fn build_log<const JSON: bool>(log: &BuildLog, out: &mut Out<JSON>) {
    for (at, message) in log.text.trim_end().lines().enumerate() {
        quote(None, message, out);
        let Some(excerpt) = log.excerpts.iter().find(|excerpt| excerpt.after == at) else { continue };
        quote(Some(excerpt.line), &excerpt.text, out);
        // Columns count bytes, and a tab must be as wide here as above.
        if let Some(before) = excerpt.column.and_then(|column| excerpt.text.get(..column.checked_sub(1)?)) {
            let blank = |c: char| if c == '\t' { c.into() } else { " ".repeat(c.width().unwrap_or(0)) };
            let indent: String = before.chars().map(blank).collect();
            quote(None, &(indent + "^"), out);
        }
    }
}

fn build<const JSON: bool>(build: &Build, store: &dyn Store, out: &mut Out<JSON>) {
    out.escaped(format!("{} of {} ", build.function, build.object).as_bytes(), false);
    if build.succeeded {
        out.put("succeeded")
    } else {
        out.styled(RED, |out| out.put("failed"))
    }
    out.put(" in ");
    out.duration(build.duration_ns);
    out.site(&Stack::new(store, build.stack).site(1));
    if !build.options.is_empty() {
        out.put(", options ");
        out.quoted(build.options.as_bytes(), false);
    }
    out.put("\n");
    for log in &build.logs {
        if let Some(device) = &log.device {
            line(&format!("    log for {device}:"), out);
        }
        build_log(log, out);
    }
}
