//! Writes a dump. A program's folder appears whole, and is then left alone: it may hold edits.

use crate::sink::files;
use crate::thread::Thread;
use gputrace_trace::dump::{INDEX, ORIGINALS, is_editable, original_line};
use gputrace_trace::event::Build;
use gputrace_trace::image::{self, Image};
use gputrace_trace::kernel::demangle;
use gputrace_trace::recording::BlobId;
use std::path::Path;
use std::{fs, io};

/// The content of one folder.
#[derive(Default)]
pub struct Files {
    pub files: Vec<(String, Vec<u8>)>,
    pub kernels: Vec<String>,
}

/// The files that an image's parts become, in their order. A name says the architecture.
pub fn part_names(image: &Image) -> Vec<String> {
    let name = |part: &image::Part| (part.architecture(), part.format.extension());
    let named = image.parts.iter().enumerate().map(|(at, part)| {
        let (architecture, extension) = name(part);
        match image.parts[..at].iter().filter(|earlier| name(earlier) == name(part)).count() {
            0 => format!("{architecture}.{extension}"),
            twins => format!("{architecture}-{}.{extension}", twins + 1),
        }
    });
    named.collect()
}

impl Files {
    pub fn add(&mut self, name: impl Into<String>, content: impl Into<Vec<u8>>) {
        self.files.push((name.into(), content.into()));
    }

    /// Adds a binary, split into the files that the vendor's tools open.
    pub fn add_binary(&mut self, prefix: &str, bytes: &[u8]) {
        let (image, mut is_whole) = (image::inspect(&bytes), false);
        if let Some(image) = &image {
            is_whole = !image.parts.is_empty();
            for (part, name) in image.parts.iter().zip(part_names(image)) {
                let content = part.unpack(&bytes[part.stored.clone()]).filter(|_| part.format != image::Format::LtoIr);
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

/// If the folder is there already, another process was first.
fn write_folder(folder: &Path, content: &Files) -> io::Result<()> {
    let draft = files::new_folder(folder.parent().unwrap_or(folder), ".draft")?;
    let written = content.files.iter().try_for_each(|(name, bytes)| files::create(&draft.join(name), bytes).map(drop));
    // Once it is renamed, the draft's name may be another writer's.
    let Err(error) = written.and_then(|()| fs::rename(&draft, folder)) else { return Ok(()) };
    let _ = fs::remove_dir_all(draft);
    if folder.is_dir() { Ok(()) } else { Err(error) }
}

impl Thread {
    /// `content` is asked for only if the folder is new.
    pub fn dump_program(&mut self, folder: &str, content: impl FnOnce() -> Files) {
        let Some(dump) = self.settings().dump.as_ref().filter(|dump| !dump.join(folder).exists()) else { return };
        let mut content = content();
        let editable = content.files.iter().filter(|(name, _)| is_editable(name));
        let originals: String = editable.map(|(name, bytes)| original_line(name, bytes)).collect();
        content.add(ORIGINALS, originals);
        self.write_dump(dump, &dump.join(folder), folder, &content);
    }

    /// Gives the folder for a link of what is in these folders.
    pub fn dump_link(&mut self, inputs: &[String]) -> String {
        let list: String = inputs.iter().map(|folder| format!("{folder}\n")).collect();
        let folder = format!("link-{}", BlobId::of(list.as_bytes()));
        self.dump_program(&folder, || Files { files: vec![("inputs.txt".into(), list.into())], kernels: Vec::new() });
        folder
    }

    /// One source may be built with many options, and each build has a folder inside the program's.
    pub(super) fn dump_build(&mut self, folder: &str, build: &Build, mut content: Files) {
        let Some(dump) = &self.settings().dump else { return };
        let labelled = |log: &gputrace_trace::event::BuildLog| match &log.device {
            Some(device) => format!("{device}:\n{}\n", log.text.trim_end()),
            None => format!("{}\n", log.text.trim_end()),
        };
        content.add("options.txt", format!("{}\n", build.options));
        let outcome = format!("{} {}\n", build.function, if build.succeeded { "succeeded" } else { "failed" });
        content.add("log.txt", outcome + &build.logs.iter().map(labelled).collect::<String>());
        let path = dump.join(folder).join(format!("build-{}", BlobId::of(build.options.as_bytes())));
        // The compiler or an included file may have changed since an earlier run.
        let _ = fs::remove_dir_all(&path);
        self.write_dump(dump, &path, folder, &content);
    }

    fn write_dump(&mut self, dump: &Path, path: &Path, folder: &str, content: &Files) {
        if let Err(why) = write_folder(path, content).and_then(|()| self.index(dump, folder, &content.kernels)) {
            self.notice(format!("cannot write all of the dump to {dump:?}: {why}; the program goes on"));
        }
    }

    fn index(&self, dump: &Path, folder: &str, kernels: &[String]) -> io::Result<()> {
        let path = dump.join(INDEX);
        let mut indexed = self.process.builds.indexed.lock();
        let earlier =
            || fs::read_to_string(&path).unwrap_or_default().split_inclusive('\n').map(String::from).collect();
        let indexed = indexed.get_or_insert_with(earlier);
        let line = |symbol: &String| {
            let name = demangle(symbol).map_or(symbol.clone(), |(name, _)| name);
            format!("{}\t{folder}\t{}\n", name.escape_debug(), symbol.escape_debug())
        };
        let new: String = kernels.iter().map(line).filter(|line| indexed.insert(line.clone())).collect();
        files::append(&path, new.as_bytes())
    }
}
