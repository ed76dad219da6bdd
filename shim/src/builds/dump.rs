//! Writes a dump. A program's folder appears whole, and is then left alone: it may hold edits.

use crate::shared::Shared;
use crate::thread::Thread;
use gputrace_trace::dump;
use gputrace_trace::event::Build;
use gputrace_trace::files;
use gputrace_trace::image;
use gputrace_trace::kernel::demangle;
use gputrace_trace::recording::BlobId;
use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

/// The content of one folder.
#[derive(Default)]
pub struct Files {
    pub files: Vec<(String, Vec<u8>)>,
    pub kernels: Vec<String>,
}

impl Files {
    /// Lets a later run tell which of them have been edited.
    fn with_originals(mut self) -> Files {
        let originals: String = self.files.iter().map(|(name, bytes)| dump::original_line(name, bytes)).collect();
        self.add(dump::ORIGINALS, originals);
        self
    }

    pub fn add(&mut self, name: impl Into<String>, content: impl Into<Vec<u8>>) {
        self.files.push((name.into(), content.into()));
    }

    /// Adds a binary, split into the files that the vendor's tools open.
    pub fn add_binary(&mut self, prefix: &str, bytes: &[u8]) {
        let (image, mut is_whole) = (image::inspect(&bytes), false);
        if let Some(image) = &image {
            is_whole = !image.parts.is_empty();
            for ((part, content), name) in image.unpack_all(bytes).zip(image.file_names()) {
                let content = content.filter(|_| part.format != image::Format::LtoIr);
                is_whole &= content.is_some();
                let Some(content) = content else { continue };
                self.kernels.extend(part.kernels(&content));
                self.add(format!("{prefix}{name}"), content);
            }
        }
        if !is_whole {
            let extension =
                image.map(|image| image.format.extension()).or(image::foreign_format(bytes).map(|format| format.1));
            self.add(format!("{prefix}binary.{}", extension.unwrap_or("bin")), bytes);
        }
    }
}

/// Adds only the missing files to a folder that is there: it may hold edits.
fn write_folder(folder: &Path, content: &Files) -> io::Result<()> {
    let draft = files::new_folder(folder.parent().unwrap_or(folder), ".draft")?;
    let written = content.files.iter().try_for_each(|(name, bytes)| files::create(&draft.join(name), bytes).map(drop));
    // Once it is renamed, the draft's name may be another writer's.
    let Err(error) = written.and_then(|()| fs::rename(&draft, folder)) else { return Ok(()) };
    for (name, _) in &content.files {
        // This fails for a file that exists.
        let _ = fs::hard_link(draft.join(name), folder.join(name));
    }
    let _ = fs::remove_dir_all(draft);
    if content.files.iter().all(|(name, _)| folder.join(name).exists()) { Ok(()) } else { Err(error) }
}

impl Thread {
    /// `content` is asked for only if something is missing.
    pub fn dump_program(&mut self, folder: &str, content: impl FnOnce() -> Files) {
        let Some(dump) = &self.settings().dump else { return };
        // Without the index, each folder's kernels have to be found again.
        let is_indexed = self.index(dump).1 || !self.process.builds.dumped.lock().insert(folder.into());
        if !(is_indexed && dump::is_whole(&dump.join(folder))) {
            self.write_dump(&dump.join(folder), folder, content().with_originals());
        }
    }

    /// Gives the folder for a link of what is in these folders.
    pub fn dump_link(&mut self, inputs: &[String]) -> String {
        let list: String = inputs.iter().map(|folder| format!("{folder}\n")).collect();
        let folder = format!("link-{}", BlobId::of(list.as_bytes()));
        self.dump_program(&folder, || Files { files: vec![("inputs.txt".into(), list.into())], kernels: Vec::new() });
        folder
    }

    /// One source may be built with many options, and each build has a folder inside the program's.
    pub(super) fn dump_build(&mut self, folder: &str, is_altered: bool, build: &Build, mut content: Files) {
        let Some(dump) = &self.settings().dump else { return };
        let labelled = |log: &gputrace_trace::event::BuildLog| match &log.device {
            Some(device) => format!("{device}:\n{}\n", log.text.trim_end()),
            None => format!("{}\n", log.text.trim_end()),
        };
        content.add("options.txt", format!("{}\n", build.options));
        let outcome = format!("{} {}\n", build.function, if build.succeeded { "succeeded" } else { "failed" });
        content.add("log.txt", outcome + &build.logs.iter().map(labelled).collect::<String>());
        let path = dump.join(dump::build_folder(folder, &build.options, is_altered));
        // The compiler or an included file may have changed since an earlier run.
        let _ = dump::clear_build(&path);
        self.write_dump(&path, folder, content.with_originals());
    }

    fn write_dump(&mut self, path: &Path, folder: &str, content: Files) {
        match write_folder(path, &content) {
            Ok(()) => self.index_kernels(folder, &content.kernels),
            Err(why) => self.dump_failed(&why),
        }
    }

    fn dump_failed(&mut self, why: &io::Error) {
        let dump = self.settings().dump.clone().unwrap_or_default();
        self.notice(format!("cannot write all of the dump to {dump:?}: {why}; the program goes on"));
    }

    fn index(&self, dump: &Path) -> &'static (Shared<HashSet<String>>, bool) {
        self.process.builds.index.get_or_init(|| {
            let text = fs::read_to_string(dump.join(dump::INDEX));
            (
                Shared::new(text.iter().flat_map(|text| text.split_inclusive('\n')).map(String::from).collect()),
                text.is_ok(),
            )
        })
    }

    pub fn index_kernels<'a>(&mut self, folder: &str, symbols: impl IntoIterator<Item = &'a String>) {
        let Some(dump) = &self.settings().dump else { return };
        let line = |symbol: &String| {
            let name = demangle(symbol).map_or(symbol.clone(), |(name, _)| name);
            format!("{}\t{folder}\t{}\n", name.escape_debug(), symbol.escape_debug())
        };
        let (lines, mut seen) = (&self.index(dump).0, HashSet::new());
        let new = symbols.into_iter().filter(|symbol| seen.insert(*symbol)).map(line);
        let new: String = new.filter(|line| lines.lock().insert(line.clone())).collect();
        if let Err(why) = files::append(&dump.join(dump::INDEX), new.as_bytes()) {
            self.dump_failed(&why);
        }
    }
}
