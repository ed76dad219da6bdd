//! Finds libgputrace.so, or unpacks the one that the command carries, at a path that `LD_PRELOAD` can take.

use anyhow::{Context, Result, bail, ensure};
use gputrace_trace::recording::BlobId;
use gputrace_trace::{disk, files};
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Empty in a build for development.
static CARRIED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library"));

pub fn print() -> Result<()> {
    Ok(io::stdout().write_all(&[path()?.as_os_str().as_encoded_bytes(), b"\n"].concat())?)
}

pub fn path() -> Result<PathBuf> {
    let command = env::current_exe().unwrap_or_default();
    let mut places =
        command.ancestors().skip(1).zip(["libgputrace.so", "lib/libgputrace.so"]).map(|(up, name)| up.join(name));
    match places.find(|place| is_own(place)) {
        Some(library) if is_preloadable(&library) => Ok(library),
        _ if !CARRIED.is_empty() => in_private_folder(env!("LIBRARY_ID"), unpack),
        Some(library) => in_private_folder(&BlobId::of(library.as_os_str().as_encoded_bytes()).to_string(), |link| {
            Ok(symlink(&library, link).or_else(|error| if link.exists() { Ok(()) } else { Err(error) })?)
        }),
        None => bail!("libgputrace.so is not beside {command:?}; `cargo build --release` puts it there"),
    }
}

pub fn is_copy(path: &OsStr) -> bool {
    Path::new(path).file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libgputrace"))
}

/// One of another size is left from another version, or cut short.
fn is_own(library: &Path) -> bool {
    fs::metadata(library).is_ok_and(|found| CARRIED.is_empty() || found.len() == CARRIED.len() as u64)
}

/// The dynamic linker splits the list at spaces and colons, and expands `$LIB` and its kin.
fn is_preloadable(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" \t\n:$".contains(byte))
}

fn unpack(path: &Path) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().context("it has a folder")?)?;
    disk::check_room(draft.as_file(), CARRIED.len() as u64, CARRIED.len() as u64)?;
    draft.write_all(CARRIED)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// Has `make` put the library in the first folder that will do. The user's cache comes first, as a cluster's hosts share it.
fn in_private_folder(id: &str, make: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let cache = env::var_os("XDG_CACHE_HOME").filter(|cache| !cache.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let shared = [env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let folders = cache
        .map(|cache| cache.join("gputrace"))
        .into_iter()
        .chain(shared.map(|at| at.join(format!("gputrace-{user}"))));
    let mut reasons = Vec::new();
    for folder in folders.filter(|folder| is_preloadable(folder)) {
        let library = folder.join(format!("libgputrace-{id}.so"));
        match prepare(&folder, user).and_then(|()| if is_own(&library) { Ok(()) } else { make(&library) }) {
            Ok(()) => return Ok(library),
            Err(why) => reasons.push(format!("\n  {folder:?}: {why}")),
        }
    }
    bail!(
        "there is no place for the library; set TMPDIR to a folder of your own, with no space in its path{}",
        reasons.concat()
    )
}

fn prepare(folder: &Path, user: u32) -> Result<()> {
    // Under `sudo -E` the home is another's, who could swap what is in it.
    let above = folder.ancestors().skip(1).find_map(|above| fs::metadata(above).ok());
    ensure!(above.is_some_and(|above| [0, user].contains(&above.uid())), "it is in another user's folder");
    files::create_folders(folder)?;
    let found = fs::symlink_metadata(folder)?;
    ensure!(found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0, "others can change it");
    ensure!(!statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    Ok(())
}
