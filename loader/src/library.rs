//! Finds libgputrace.so, at a path that `LD_PRELOAD` can carry.

use anyhow::{Context, Result, ensure};
use gputrace_trace::recording::BlobId;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

const NAME: &str = "libgputrace.so";

pub fn print() -> Result<()> {
    Ok(io::stdout().write_all(&[path()?.as_os_str().as_encoded_bytes(), b"\n"].concat())?)
}

pub fn path() -> Result<PathBuf> {
    let library = std::env::current_exe().context("cannot find the gputrace command's own path")?.with_file_name(NAME);
    ensure!(library.is_file(), "{library:?} is missing; `cargo build --release` puts it beside the command");
    if is_preloadable(&library) { Ok(library) } else { link_to(&library) }
}

pub fn is_copy(path: &OsStr) -> bool {
    Path::new(path).file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libgputrace"))
}

/// The dynamic linker splits the list at spaces and colons, and expands `$LIB` and its kin.
fn is_preloadable(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" \t\n:$".contains(byte))
}

/// A link in a folder that only this user can change.
fn link_to(library: &Path) -> Result<PathBuf> {
    // SAFETY: it has no preconditions.
    let user = unsafe { libc::geteuid() };
    let temporary = Some(std::env::temp_dir()).filter(|folder| is_preloadable(folder)).unwrap_or("/tmp".into());
    let folder = temporary.join(format!("gputrace-{user}"));
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| format!("cannot create {folder:?}"))?;
    let found = fs::symlink_metadata(&folder)?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0,
        "others can change {folder:?}; set TMPDIR to a folder of your own"
    );
    let link = folder.join(format!("libgputrace-{}.so", BlobId::of(library.as_os_str().as_encoded_bytes())));
    match symlink(library, &link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(error).context(format!("cannot create {link:?}"))
        }
        _ => Ok(link),
    }
}
