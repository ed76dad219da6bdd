//! Each target does with any bytes all that gputrace does with a file of its kind. None may panic, hang or
//! take much memory.

use gputrace_trace::image::{self, ptx};
use gputrace_trace::kernel::{Description, Kernel, add_declared};
use gputrace_trace::options::{Format, Settings, Topics};
use gputrace_trace::recording::lane::{Fill, MAGIC};
use gputrace_trace::recording::{BlobId, Recording};
use gputrace_trace::render::Log;
use gputrace_trace::summary::{Profile, Totals};
use gputrace_trace::table::DICTIONARY_JSON;
use std::fs;

/// A recording's input is these files, with [`SEPARATOR`] between them.
const PARTS: [&str; 5] = ["lane-0.0", "kernels.jsonl", "stacks.jsonl", "symbols.jsonl", "pending"];
const SEPARATOR: &[u8] = b"<next file>";

pub fn target(name: &str) -> Option<fn(&[u8])> {
    match name {
        "recording" => Some(recording),
        "fatbin" | "cubin" | "ptx" => Some(image),
        _ => None,
    }
}

fn image(bytes: &[u8]) {
    let Some(image) = image::inspect(&bytes) else { return };
    assert!(image.size <= bytes.len() && image.file_names().iter().all(|name| !name.contains('/')));
    for (part, unpacked) in image.unpack_all(bytes) {
        let unpacked = unpacked.unwrap_or_default();
        ptx::version(&unpacked);
        let symbols = part.kernels(&unpacked).into_iter().map(|symbol| (symbol, None));
        for (symbol, mut params) in symbols.chain(ptx::entries(&unpacked)) {
            params.as_mut().map(|params| add_declared(params, &symbol, &String::from_utf8_lossy(&unpacked)));
            gputrace_trace::kernel::params_from_symbol(&symbol);
            Kernel::new(Description { symbol, params, holds: Vec::new() }).signature().short_name();
        }
    }
}

/// One recording stays, and its process's files change.
fn recording(mut bytes: &[u8]) {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());
    let folder = FOLDER.with(|folder| folder.path().to_owned());
    let (process, dictionary) = (folder.join("host-1"), BlobId::of(DICTIONARY_JSON));
    if fs::create_dir(&process).is_ok() {
        let info = r#"{"pid":1,"parent":0,"program":"","host":"","start_unix_ns":0}"#;
        fs::write(
            process.join("process.json"),
            format!(r#"{{"gputrace":1,"dictionary":"{dictionary}","process":{info}}}"#),
        )
        .unwrap();
    }
    for name in PARTS {
        let end = bytes.windows(SEPARATOR.len()).position(|part| part == SEPARATOR).unwrap_or(bytes.len());
        fs::write(process.join(name), &bytes[..end]).unwrap();
        if name == PARTS[0] {
            let fill = Fill { appended: end as u64, buffered: 0 }.pack();
            fs::write(process.join("lane-0"), [MAGIC, fill.to_le_bytes()].concat()).unwrap();
        }
        bytes = bytes.get(end + SEPARATOR.len()..).unwrap_or_default();
    }

    let recording = Recording::open(&folder).unwrap();
    let (process, mut profile, mut totals) = (&recording.processes[0], Profile::default(), Totals::default());
    let dictionary = recording.dictionary_of(process);
    let logs = [Format::Text, Format::Json]
        .map(|format| Log::new(&Settings::default().with_topics(Topics::ALL).with_format(format), dictionary, false));
    let read = recording.for_each(|process, entry| {
        let _ = profile.add(entry);
        for log in &logs {
            let mut lines = Vec::new();
            let _ = log.render(entry, process, &mut Default::default(), &mut lines);
            assert!(!lines.contains(&0x1b), "an escape code has got through");
        }
        Ok(())
    });
    read.unwrap();
    recording.closing_notes();
    totals.add(&profile, 0, dictionary, process);
    assert!(!totals.summary().tables_text(usize::MAX, false).contains('\x1b'));
    logs[0].last_moments(&process.unfinished_calls(), &process.pending(dictionary), process);
}

#[test]
fn what_fuzzing_has_found_does_no_harm() {
    let mut count = 0;
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/found")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        println!("{name}");
        target(name.split('-').next().unwrap()).unwrap()(&fs::read(file.path()).unwrap());
        count += 1;
    }
    assert!(count > 0);
}
