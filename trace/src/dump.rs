//! The layout of a dump, and the edits that a user has made in one. `docs/kernels.md` describes it.

use crate::recording::BlobId;
use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

/// Lines of kernel name, folder and symbol, separated by tabs.
pub const INDEX: &str = "index.tsv";

/// In each program's folder: the hash and name of each file, as it was written.
pub const ORIGINALS: &str = "originals.txt";

fn is_editable(name: &str) -> bool {
    name.starts_with("source.") || name.starts_with("header-") || name.ends_with(".ptx")
}

pub fn original_line(name: &str, content: &[u8]) -> String {
    format!("{} {name}\n", BlobId::of(content))
}

/// The file name for a program's header. Whatever the program calls it, it stays in the folder.
pub fn header_file(index: usize, name: &str) -> String {
    let safe = name.rsplit('/').next().unwrap_or(name).chars().take(100);
    format!(
        "header-{index}-{}",
        safe.map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' }).collect::<String>()
    )
}

/// The folder, inside a program's, for its build with these options.
pub fn build_folder(program: &str, options: &str, is_altered: bool) -> String {
    format!("{program}/{}-{}", if is_altered { "altered" } else { "build" }, BlobId::of(options.as_bytes()))
}

/// The hash and name of each file that a folder was written with.
fn originals(folder: &Path) -> io::Result<Vec<(String, String)>> {
    let text = fs::read_to_string(folder.join(ORIGINALS))?;
    let lines = text.lines().filter_map(|line| line.split_once(' ')).filter(|(_, name)| !name.contains('/'));
    Ok(lines.map(|(hash, name)| (hash.into(), name.into())).collect())
}

pub fn is_whole(folder: &Path) -> bool {
    originals(folder).is_ok_and(|files| files.iter().all(|(_, name)| !is_editable(name) || folder.join(name).exists()))
}

/// Makes way for a newer build, unless this one is being edited. What the user has added or changed stays.
pub fn clear_build(folder: &Path) -> io::Result<()> {
    if !edits_in(folder)?.is_empty() {
        return Ok(());
    }
    for (hash, name) in originals(folder)? {
        if fs::read(folder.join(&name)).is_ok_and(|content| BlobId::of(&content).to_string() == hash) {
            fs::remove_file(folder.join(name))?;
        }
    }
    fs::remove_file(folder.join(ORIGINALS))
}

/// The changed files and their content, which ends in a NUL.
pub type Changes = BTreeMap<String, Vec<u8>>;

pub fn edits_in(folder: &Path) -> io::Result<Changes> {
    let explain = |name: &str, why: &dyn std::fmt::Display| io::Error::other(format!("{:?}: {why}", folder.join(name)));
    let mut changes = Changes::new();
    let files = originals(folder).map_err(|why| explain(ORIGINALS, &format!("{why}; --dump restores it")))?;
    for (hash, name) in files.into_iter().filter(|(_, name)| is_editable(name)) {
        let content = match fs::read(folder.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            content => content.map_err(|why| explain(&name, &why))?,
        };
        if BlobId::of(&content).to_string() == hash {
            continue;
        }
        if content.contains(&0) {
            return Err(explain(&name, &"it holds NUL bytes; save it as UTF-8"));
        }
        // Editors on Windows add a byte order mark, which compilers refuse.
        changes.insert(name, [content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content), &[0]].concat());
    }
    Ok(changes)
}

/// The folders in `parent` that are named `KIND-ID`, for one of these kinds.
fn folders(parent: &Path, kinds: &[&str]) -> io::Result<Vec<String>> {
    let is_ours = |name: &String| {
        name.split_once('-').is_some_and(|(kind, id)| kinds.contains(&kind) && BlobId::try_from(id.to_owned()).is_ok())
    };
    let names = fs::read_dir(parent)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    Ok(names.collect::<io::Result<Vec<_>>>()?.into_iter().filter(is_ours).collect())
}

/// How far an edit has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Use {
    Built,
    /// What was made from it has reached the driver.
    Loaded,
}

/// By folder.
#[derive(Debug, Default)]
pub struct Edits(pub BTreeMap<String, Changes>);

impl Edits {
    pub fn find(dump: &Path) -> io::Result<Edits> {
        if dump.join(ORIGINALS).exists() {
            return Err(io::Error::other("it is one program's folder; give the folder above it"));
        }
        let programs = folders(dump, &["opencl", "cuda", "ptx", "cubin", "fatbin", "binary", "link"])?;
        if programs.is_empty() {
            return Err(io::Error::other("it is not a folder that --dump has written"));
        }
        let mut edits = Edits::default();
        for program in programs {
            let builds =
                folders(&dump.join(&program), &["build"])?.into_iter().map(|build| format!("{program}/{build}"));
            for folder in builds.chain([program.clone()]) {
                edits.0.extend(
                    Some((folder.clone(), edits_in(&dump.join(folder))?)).filter(|(_, changes)| !changes.is_empty()),
                );
            }
        }
        Ok(edits)
    }

    /// What to tell the user at the end of a run.
    pub fn complaints(&self, has_reached: impl Fn(&str, Use) -> bool) -> Vec<String> {
        if self.0.is_empty() {
            return vec!["--replace changed nothing, as no source or PTX in the dump has been edited".into()];
        }
        let complaint = |(folder, files): (&String, &Changes)| {
            let why = if has_reached(folder, Use::Built) {
                "It was built, but the program did not load the binary, or changed it first"
            } else if folder.contains('/') && !folder.starts_with("cuda-") {
                "Of a build's outputs, only NVRTC's PTX can be replaced"
            } else {
                "Likely the program did not get to it, now generates a different source, or took a binary from a cache of its own"
            };
            format!(
                "the edited {} in {folder:?} was never used. {why}",
                files.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
            )
        };
        self.0.iter().filter(|(folder, _)| !has_reached(folder, Use::Loaded)).map(complaint).collect()
    }
}
