//! The report as one page. All that comes from the recording is data, which the page's script shows as text.

use super::memory::Series;
use super::timeline::Timeline;
use super::{Report, text};
use anyhow::Result;
use gputrace_trace::event::Source;
use gputrace_trace::recording::{BlobId, Process};
use gputrace_trace::render::Store;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

/// In `page.html`.
pub const MARK: &str = "<meta name=\"generator\" content=\"gputrace\">";

/// In one source, and in all.
const MOST_BYTES: [usize; 2] = [1 << 20, 16 << 20];
const LINES_AROUND: usize = 3;
/// A recording from someone else could name any file, and the page is meant to be passed on.
const SOURCE_ENDINGS: [&str; 18] =
    ["c", "cc", "cpp", "cxx", "h", "hh", "hpp", "cu", "cuh", "cl", "py", "pyx", "rs", "f", "f90", "go", "jl", "zig"];

/// What the page has, and the other forms of the report do not.
#[derive(Default)]
pub struct Extras {
    pub timeline: Timeline,
    pub memory: Vec<Series>,
    sources: BTreeMap<BlobId, Text>,
    source_bytes: usize,
}

#[derive(Serialize)]
struct Text {
    #[serde(flatten)]
    source: Source,
    text: String,
    bytes: usize,
    order: usize,
}

impl Extras {
    pub fn add_source(&mut self, source: Source, process: &Process) {
        let order = self.sources.len();
        self.sources.entry(source.id).or_insert_with(|| {
            let content = process.blob(source.id).unwrap_or_default();
            let kept = content.len().min(MOST_BYTES[0]).min(MOST_BYTES[1] - self.source_bytes);
            self.source_bytes += kept;
            Text { source, text: String::from_utf8_lossy(&content[..kept]).into(), bytes: content.len(), order }
        });
    }
}

/// The lines around a frame's, from the file as it is now.
fn excerpt(file: &str, line: usize, start_unix_ns: u64) -> Option<Value> {
    let path = Path::new(file).canonicalize().ok()?;
    SOURCE_ENDINGS.contains(&&path.extension()?.to_str()?.to_lowercase()[..]).then_some(())?;
    let found = path.metadata().ok().filter(|found| found.is_file() && found.len() < MOST_BYTES[1] as u64)?;
    let is_newer = found.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos() > start_unix_ns.into();
    let (text, first) = (std::fs::read(path).ok()?, line.saturating_sub(LINES_AROUND).max(1));
    let text = String::from_utf8_lossy(&text);
    let lines = text.lines().skip(first - 1).take(line.saturating_add(LINES_AROUND + 1) - first);
    Some(json!({"first": first, "lines": Vec::from_iter(lines), "is_newer": is_newer}))
}

/// Adds an excerpt to every `site` in `value`.
fn add_excerpts(value: &mut Value, start_unix_ns: u64) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| add_excerpts(item, start_unix_ns)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| add_excerpts(field, start_unix_ns));
            if let Some(site) = fields.get_mut("site")
                && let Some((file, line)) = site["file"].as_str().zip(site["line"].as_u64())
            {
                site["excerpt"] = json!(excerpt(file, line as usize, start_unix_ns));
            }
        }
        _ => {}
    }
}

pub fn page(report: &Report, extras: Extras) -> Result<String> {
    let mut data = serde_json::to_value(report)?;
    for name in ["problems", "slow"] {
        add_excerpts(&mut data[name], report.start_unix_ns);
    }
    for (at, problem) in report.problems.iter().enumerate() {
        data["problems"][at]["aftermath"] = text::aftermath(report, problem).into();
    }
    let mut sources = Vec::from_iter(extras.sources.into_values());
    sources.sort_by_key(|source| source.order);
    (data["headline"], data["timeline"]) = (text::headline(report).into(), extras.timeline.finish());
    (data["series"], data["sources"]) = (json!(extras.memory), json!(sources));
    let scripts = [include_str!("page/base.js"), include_str!("page/timeline.js"), include_str!("page/sections.js")];
    let page = include_str!("page/page.html").replace("/*STYLE*/", include_str!("page/page.css"));
    // With no `<`, nothing in the data can end its element.
    Ok(page.replace("/*SCRIPT*/", &scripts.concat()).replace("/*DATA*/", &data.to_string().replace('<', "\\u003c")))
}
