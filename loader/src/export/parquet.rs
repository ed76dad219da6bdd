//! A recording as Parquet tables: a folder for each, with a file for each process. `docs/time.md` has the columns.

use super::Reader;
use super::columns::Cell::{self, Flag, Number, Text};
use super::columns::Table;
use crate::reading;
use anyhow::{Context, Result, ensure};
use gputrace_trace::files::create_folders;
use gputrace_trace::objects::Change;
use gputrace_trace::options::{Format, Settings, Topics};
use gputrace_trace::record::wire::Damaged;
use gputrace_trace::record::work::{Span, Task};
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::{Process, Recording};
use gputrace_trace::render::{Log, Memo, stream_name, task_name};
use gputrace_trace::stack::{Stack, StackId};
use std::collections::HashMap;
use std::path::Path;

/// Every table starts with these.
const SHARED: &str = "host:text pid:number rank:number tid:number unix_ns:number";
const TABLES: [(&str, &str); 5] = [
    (
        "calls",
        "duration_ns:number function:text result:text failed:flag kernel:text route:text bytes:number site:text call:json",
    ),
    (
        "device",
        "duration_ns:number function:text called_unix_ns:number kernel:text route:text bytes:number stream:text device:text",
    ),
    ("memory", "object:text memory:text is_free:flag bytes:number live_bytes:number device:text site:text"),
    ("events", "type:text event:json"),
    ("processes", "parent:number program:text status:number signal:number ended_unix_ns:number"),
];

fn text(text: &str) -> Cell<'_> {
    Text(Some(text.as_bytes()))
}

pub fn export(recording: &Recording, settings: Settings, folder: &Path, reader: &mut Reader) -> Result<()> {
    ensure!(
        folder != Path::new("-") && !folder.is_file(),
        "-o: {folder:?} is no folder; each table is a folder of files in it"
    );
    // SAFETY: they only tune malloc, so that each group of rows gets the pages of the one before.
    unsafe { (libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20), libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 20)) };
    let logs = reading::logs(recording, &settings.with_format(Format::Json).with_topics(Topics::ALL), false);
    for process in &recording.processes {
        let own = process.folder.file_name().unwrap_or_default().display();
        let name = format!("{own}-{}.parquet", process.manifest.process.start_unix_ns);
        let tables = TABLES.iter().map(|(table, columns)| {
            create_folders(&folder.join(table)).with_context(|| format!("cannot write in {folder:?}"))?;
            Table::create(&folder.join(table).join(&name), &format!("{SHARED} {columns}"))
        });
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        add_process(recording, process, &logs[process.dictionary], &mut tables, reader)?;
        tables.into_iter().try_for_each(Table::finish)?;
    }
    let has_others = std::fs::read_dir(folder.join("processes"))?.count() > recording.processes.len();
    reader.notes.extend(has_others.then(|| format!("{folder:?} also holds the tables of earlier exports")));
    Ok(())
}

fn add_process(
    recording: &Recording,
    process: &Process,
    log: &Log,
    tables: &mut [Table],
    reader: &mut Reader,
) -> Result<()> {
    let [calls, device, memory, events, processes] = tables else { unreachable!("there is one for each of TABLES") };
    let (info, dictionary, ending) = (&process.manifest.process, recording.dictionary_of(process), process.ending());
    let (mut memo, mut json, mut sites) = (Memo::default(), Vec::new(), HashMap::new());
    let (number, unix_ns) = (
        |number: u32| Number(Some(number.into())),
        |time_ns: u64| Number(Some(process.start_unix_ns.saturating_add(time_ns))),
    );
    let shared = |tid, time_ns| {
        [text(&info.host), number(info.pid), Number(info.rank.map(u64::from)), number(tid), unix_ns(time_ns)]
    };
    let mut site = |stack: Option<StackId>| {
        let find =
            || Stack::new(process, stack).site(1).first().map(|frame| gputrace_trace::render::describe(frame, true));
        stack.and_then(|stack| sites.entry(stack).or_insert_with(find).clone())
    };
    let task = |task, function| match task {
        Task::Nothing => (None, [Text(None), Number(None)]),
        Task::Launch(_) => (Some(task_name(task, function, dictionary, process)), [Text(None), Number(None)]),
        Task::Copy(route, bytes) => (None, [text(route.key()), Number(Some(bytes).filter(|&bytes| bytes > 0))]),
    };
    let name_of = |function: u16| dictionary.function(function).ok_or(Damaged);

    reader.for_each(process, |entry: &Entry| {
        let first = shared(entry.tid, entry.time_ns);
        json.clear();
        match entry.body {
            Body::Call(call) if log.prints_calls_of(call.function) => {
                log.bare_call(entry, &call, process, &mut memo, &mut json)?;
                let (names, work, outcome) =
                    (name_of(call.function)?, call.work.unwrap_or_default(), call.end.map(|end| end.0));
                let (result, (kernel, [route, bytes])) = (
                    outcome.map(|outcome| dictionary.status_name(names, outcome.code)),
                    task(work.task, call.function),
                );
                let site = site(work.site.or(outcome.and_then(|outcome| outcome.stack)));
                let [result, kernel, site] =
                    [result.as_deref(), kernel.as_deref(), site.as_deref()].map(|text| Text(text.map(str::as_bytes)));
                let (duration, failed) =
                    (Number(call.end.map(|end| end.1)), Flag(outcome.is_some_and(|outcome| outcome.is_failure())));
                calls.add(
                    &first,
                    &[duration, text(&names.name), result, failed, kernel, route, bytes, site, Text(Some(&json))],
                )
            }
            Body::Call(call) => Ok(name_of(call.function).map(drop)?),
            Body::Span(bytes) => {
                let span = Span::read(entry.time_ns, bytes)?;
                let ((kernel, [route, bytes]), stream) =
                    (task(span.task, span.function), stream_name(span.stream, dictionary));
                let (kernel, function, label) = (
                    Text(kernel.as_deref().map(str::as_bytes)),
                    text(&name_of(span.function)?.name),
                    String::from_utf8_lossy(span.device),
                );
                let rest = [
                    Number(Some(span.duration_ns)),
                    function,
                    unix_ns(span.called_ns),
                    kernel,
                    route,
                    bytes,
                    text(&stream),
                    text(&label),
                ];
                device.add(&shared(span.tid, span.start_ns), &rest)
            }
            Body::Change(bytes) => {
                let change = Change::read(bytes)?;
                let object = change.object.name(dictionary);
                let (site, label) = (site(change.stack), String::from_utf8_lossy(change.device));
                let [bytes, live] = [change.bytes, change.live].map(|bytes| Number(Some(bytes)));
                memory.add(
                    &first,
                    &[
                        text(&object),
                        text(change.storage.name()),
                        Flag(change.is_free),
                        bytes,
                        live,
                        text(&label),
                        Text(site.as_deref().map(str::as_bytes)),
                    ],
                )
            }
            Body::Event(_) => {
                log.render(entry, process, &mut memo, &mut json)?;
                // Each line starts with `{"type":"`.
                let Some(kind) = json.split(|&byte| byte == b'"').nth(3) else { return Ok(()) };
                events.add(&first, &[Text(Some(kind)), Text(Some(json.trim_ascii_end()))])
            }
        }
    })?;
    let (status, signal) = (ending.and_then(|ending| ending.status), ending.and_then(|ending| ending.signal));
    let ended =
        [status.map(u64::from), signal.map(|signal| signal as u64), ending.map(|ending| ending.unix_ns)].map(Number);
    let first = shared(info.pid, info.start_unix_ns.saturating_sub(process.start_unix_ns));
    processes.add(&first, &[&[number(info.parent), text(&info.program)], &ended[..]].concat())
}
