//! The tables of a summary, and the line for a time on the device.

use super::out::{BOLD, Out, YELLOW};
use super::table::Table;
use super::{Store, duration, site, words};
use crate::kernel::brief_name;
use crate::record::Entry;
use crate::record::work::{Span, Stream, Task};
use crate::summary::{Summary, Times};
use crate::words::{bandwidth, grouped, listed, size};
use gputrace_api::{Dictionary, FunctionId};
use serde_json::json;
use std::borrow::Cow;

const MAX_NAME: usize = 72;
const MAX_OPTIONS: usize = 40;
const MAX_HELD: usize = 3;

/// A kernel's name, what a graph holds, where a copy goes, or else the function.
pub fn task_name<'a>(
    task: Task,
    function: FunctionId,
    dictionary: &'a Dictionary,
    store: &'a dyn Store,
) -> Cow<'a, str> {
    match task {
        Task::Launch(Some(id)) if let Some(kernel) = store.kernel(id) => match &kernel.description.holds {
            _ if !kernel.is_graph() => kernel.signature().name.as_str().into(),
            holds if holds.is_empty() => "graph of no kernel".into(),
            holds => {
                let count: u64 = holds.iter().map(|held| u64::from(held.1)).sum();
                let names = holds.iter().take(MAX_HELD).filter_map(|held| store.kernel(held.0));
                let names =
                    names.map(|held| held.signature().short_name()).chain((holds.len() > MAX_HELD).then_some("others"));
                format!("graph of {count}: {}", listed(names)).into()
            }
        },
        Task::Copy(route, _) => route.name().into(),
        _ => dictionary.function(function).map_or("(damaged)", |names| &names.name).into(),
    }
}

pub fn stream_name(stream: Stream, dictionary: &Dictionary) -> String {
    match stream {
        Stream::Default => "default stream".into(),
        Stream::PerThread(tid) => format!("default stream of thread {tid}"),
        Stream::Named(handle) => handle.name(dictionary),
    }
}

pub fn span<const JSON: bool>(
    entry: &Entry,
    span: &Span,
    dictionary: &Dictionary,
    store: &dyn Store,
    out: &mut Out<JSON>,
) {
    let [name, function] = [span.task, Task::Nothing].map(|task| task_name(task, span.function, dictionary, store));
    let (stream, device) = (stream_name(span.stream, dictionary), String::from_utf8_lossy(span.device));
    let copy = if let Task::Copy(route, bytes) = span.task { Some((route, bytes)) } else { None };
    out.begin("device", &Entry { tid: span.tid, time_ns: span.start_ns, ..*entry });
    if JSON {
        return out.fields(json!({
            "duration_ns": span.duration_ns,
            "function": function,
            "called_ns": span.called_ns,
            "kernel": copy.is_none().then_some(name),
            "route": copy.map(|copy| copy.0),
            "bytes": copy.map(|copy| copy.1),
            "stream": stream,
            "device": device,
        }));
    }
    let what = copy.map_or_else(|| brief_name(&name, MAX_NAME), |(_, bytes)| format!("{name}, {},", size(bytes)));
    out.line(format_args!("gputrace: {what} took {} on {device}, {stream}", duration(span.duration_ns)));
}

fn unless_zero(count: u64) -> String {
    if count == 0 { String::new() } else { grouped(count) }
}

fn spread(times: Option<Times>) -> [String; 3] {
    times.map_or(Default::default(), |times| [times.total_ns, times.median_ns, times.p99_ns].map(duration))
}

impl Summary {
    pub fn slow_text(&self, most: usize, colour: bool) -> String {
        words(colour, |out| {
            for slow in self.slow.iter().take(most) {
                out.styled(YELLOW, |out| out.put("  slow: "));
                out.line(format_args!("{}{}", slow.message, site(slow.site.as_ref())));
                out.styled(BOLD, |out| out.put("    fix: "));
                out.line(format_args!("{}", slow.fix));
            }
        })
    }

    /// Each has at most `most` rows, and follows an empty line.
    pub fn tables_text(&self, most: usize, colour: bool) -> String {
        let calls =
            Table::new(["calls", "errors", "routine", "total", "median", "p99", "function"], &self.calls, |row| {
                let [total, median, p99] = spread(Some(row.times));
                [
                    grouped(row.times.count),
                    unless_zero(row.errors),
                    unless_zero(row.routine),
                    total,
                    median,
                    p99,
                    row.function.clone(),
                ]
            });
        // Shown only where some were not timed.
        let timed = |device: Option<Times>, all| {
            device.filter(|times| times.count != all).map(|times| grouped(times.count)).unwrap_or_default()
        };
        let kernels = Table::new(
            ["launches", "in graphs", "timed", "on device", "median", "p99", "kernel"],
            &self.kernels,
            |row| {
                let ([total, median, p99], name) = (spread(row.device), brief_name(&row.name, MAX_NAME));
                [
                    unless_zero(row.launches),
                    unless_zero(row.in_graphs),
                    timed(row.device, row.launches),
                    total,
                    median,
                    p99,
                    name,
                ]
            },
        );
        let copies = Table::new(["copies", "bytes", "timed", "on device", "bandwidth", "route"], &self.copies, |row| {
            let ([total, ..], rate) = (spread(row.device), row.bytes_per_second.map(bandwidth).unwrap_or_default());
            [
                grouped(row.count),
                if row.bytes == 0 { String::new() } else { size(row.bytes) },
                timed(row.device, row.count),
                total,
                rate,
                row.route.name().into(),
            ]
        });
        let waits = Table::new(["waits", "blocked", "median", "p99", "call"], &self.waits, |row| {
            let [total, median, p99] = spread(Some(row.times));
            [grouped(row.times.count), total, median, p99, format!("{}{}", row.function, site(row.site.as_ref()))]
        });
        let builds = Table::new(["builds", "failed", "total", "call"], &self.builds, |row| {
            let cut = row.options.floor_char_boundary(MAX_OPTIONS);
            let options = match row.options.split_at(cut) {
                ("", _) => String::new(),
                (start, rest) => format!(", options \"{start}{}\"", if rest.is_empty() { "" } else { "…" }),
            };
            let name = format!("{} of {}{}{options}", row.function, row.object, site(row.site.as_ref()));
            [grouped(row.times.count), unless_zero(row.failures), duration(row.times.total_ns), name]
        });
        let ranges = Table::new(["ranges", "total", "median", "p99", "name"], &self.ranges, |row| {
            let [total, median, p99] = spread(Some(row.times));
            [grouped(row.times.count), total, median, p99, row.name.clone()]
        });
        let tables = [calls, kernels, copies, waits, builds, ranges].map(|table| table.text(most, colour));
        tables.iter().filter(|text| !text.is_empty()).flat_map(|text| ["\n", text]).collect()
    }
}
