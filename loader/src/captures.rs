//! Captured launches, as `replay` and `diff` read them.

use crate::printable;
use anyhow::{Context, Result, bail};
use clap::ArgMatches;
use gputrace_trace::buffers::manifest::{self, Buffer, Manifest};
use gputrace_trace::buffers::{compare, npy};
use gputrace_trace::kernel::base_name;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Capture {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

/// The folder itself if it is one launch's, or else the launches in it, in their order.
pub fn launches_in(folder: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path());
    let mut launches =
        Vec::from_iter(children.chain([folder.into()]).filter(|path| path.join(manifest::FILE).is_file()));
    let number = |path: &Path| path.file_name()?.to_str()?.split('-').next()?.parse::<u64>().ok();
    launches.sort_by_cached_key(|path| (number(path), path.clone()));
    launches
}

impl Capture {
    pub fn open(folder: &Path) -> Result<Capture> {
        match &launches_in(folder)[..] {
            [] => bail!("{folder:?} is no folder with a launch from --capture"),
            [folder] => Ok(Capture { manifest: Manifest::read(folder)?, folder: folder.clone() }),
            all => bail!("{folder:?} holds {} launches; name one, such as {:?}", all.len(), all[0]),
        }
    }

    pub fn name(&self) -> &str {
        base_name(&self.manifest.kernel)
    }

    pub fn has_outputs(&self) -> bool {
        self.manifest.buffers.iter().all(|buffer| self.folder.join(&buffer.after).exists())
    }

    pub fn file(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.folder.join(name);
        gputrace_trace::files::read(&path, u64::MAX).with_context(|| format!("cannot read {path:?}"))
    }

    pub fn content(&self, buffer: &Buffer, name: &str) -> Result<Vec<u8>> {
        npy::read(&self.folder.join(name), buffer.bytes)
    }
}

/// Prints how two contents differ beyond `--tolerance`, and gives whether they do.
pub fn compare(buffer: &Buffer, when: &str, expected: &[u8], found: &[u8], matches: &ArgMatches) -> bool {
    let element = buffer.element.filter(|element| expected.len().is_multiple_of(element.size()));
    let lines = compare::differences(element, expected, found, matches.get_one("tolerance").copied());
    lines.inspect(|lines| println!("  {}{when}: {lines}", printable(&buffer.argument))).is_some()
}
