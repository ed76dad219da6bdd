//! The layout of a dump, and the edits that a user has made in one. `docs/kernels.md` describes it.

use crate::recording::BlobId;
use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

/// Lines of kernel name, folder and symbol, separated by tabs.
pub const INDEX: &str = "index.tsv";

/// In each program's folder: the hash and name of each file that `--replace` can use.
pub const ORIGINALS: &str = ".originals";

pub fn is_editable(name: &str) -> bool {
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

/// For each folder with edits, the changed files and their content, which ends in a NUL.
#[derive(Debug, Default)]
pub struct Edits(pub BTreeMap<String, BTreeMap<String, Vec<u8>>>);

impl Edits {
    pub fn find(dump: &Path) -> io::Result<Edits> {
        let (mut edits, mut is_dump) = (Edits::default(), false);
        if dump.join(ORIGINALS).exists() {
            return Err(io::Error::other("it is one program's folder; give the folder above it"));
        }
        for folder in fs::read_dir(dump)? {
            let folder = folder?;
            let Ok(originals) = fs::read_to_string(folder.path().join(ORIGINALS)) else { continue };
            is_dump = true;
            for (hash, name) in
                originals.lines().filter_map(|line| line.split_once(' ')).filter(|(_, name)| !name.contains('/'))
            {
                let content = match fs::read(folder.path().join(name)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    content => {
                        content.map_err(|error| io::Error::other(format!("{:?}: {error}", folder.path().join(name))))?
                    }
                };
                if BlobId::of(&content).to_string() == hash {
                    continue;
                }
                if content.contains(&0) {
                    return Err(io::Error::other(format!(
                        "{:?} holds NUL bytes; save it as UTF-8",
                        folder.path().join(name)
                    )));
                }
                // Editors on Windows add a byte order mark, which compilers refuse.
                let text = [content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content), &[0]].concat();
                edits.0.entry(folder.file_name().to_string_lossy().into()).or_default().insert(name.into(), text);
            }
        }
        if is_dump { Ok(edits) } else { Err(io::Error::other("it is not a folder that --dump has written")) }
    }

    /// What to tell the user at the end of a run.
    pub fn complaints(&self, was_used: impl Fn(&str) -> bool) -> Vec<String> {
        if self.0.is_empty() {
            return vec!["--replace changed nothing, as no source or PTX in the dump has been edited".into()];
        }
        let unused = self.0.iter().filter(|(folder, _)| !was_used(folder));
        let complaint = |(folder, files): (&String, &BTreeMap<String, _>)| {
            let names = files.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            format!(
                "the edited {names} in {folder:?} was never used. Likely the program did not get to it, \
                 now generates a different source, or took a binary from a cache of its own"
            )
        };
        unused.map(complaint).collect()
    }
}
