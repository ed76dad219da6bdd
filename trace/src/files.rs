//! Files that only their user can read, and that never fill the disk; and reading files that may be anything.

use crate::disk;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Refuses a pipe or a device, which could block or never end.
pub fn open(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a plain file")) }
}

/// Refuses a file of more than `most` bytes.
pub fn read(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let (file, mut content) = (open(path)?, Vec::new());
    match file.metadata()?.len() {
        size if size > most => {
            Err(io::Error::other(format!("it is damaged: one of its kind has at most {most} bytes")))
        }
        size => file.take(size).read_to_end(&mut content).map(|_| content),
    }
}

pub fn create_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A folder that did not exist: `stem`, or else `stem-2` and so on.
pub fn new_folder(parent: &Path, stem: &str) -> io::Result<PathBuf> {
    create_folders(parent)?;
    let (mut folder, mut attempt) = (parent.join(stem), 1);
    while let Err(error) = DirBuilder::new().mode(0o700).create(&folder) {
        if error.kind() != io::ErrorKind::AlreadyExists {
            return Err(error);
        }
        attempt += 1;
        folder = parent.join(format!("{stem}-{attempt}"));
    }
    Ok(folder)
}

/// Writes `bytes` at `offset`, which is the file's end.
pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    disk::check_room(file, bytes.len() as u64, offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}

/// Leaves no file if it fails.
pub fn create(path: &Path, content: &[u8]) -> io::Result<File> {
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    write_at(&file, content, 0).inspect_err(|_| drop(fs::remove_file(path)))?;
    Ok(file)
}

/// With one write, so that several processes can share the file.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    disk::check_room(&file, bytes.len() as u64, file.metadata()?.len() + bytes.len() as u64)?;
    file.write_all(bytes)
}
