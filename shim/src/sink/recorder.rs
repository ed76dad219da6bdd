//! One process's part of a recording.

use super::{disk, mapping};
use gputrace_trace::event::ProcessInfo;
use gputrace_trace::recording::{BlobId, Blobs, LANE_PREFIX, LOST, MANIFEST, Manifest, VERSION};
use gputrace_trace::table::DICTIONARY_JSON;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Recorder {
    folder: PathBuf,
    blobs: Blobs,
    lanes: AtomicU64,
    drafts: AtomicU64,
    /// Mapped, as nothing else may be writable when it counts.
    lost: &'static AtomicU64,
}

fn private_folder() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// Writes `bytes` at `offset`, which is the file's end, if the disk can spare them.
pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    disk::check_room(file.as_raw_fd(), bytes.len() as u64, offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}

impl Recorder {
    pub fn start(recording: &Path, process: &ProcessInfo, run: Option<u64>) -> io::Result<Recorder> {
        let blobs = Blobs::in_recording(recording);
        private_folder().recursive(true).create(&blobs.folder)?;
        // `exec` keeps the pid, and containers repeat both pid and host.
        let stem = format!("{}-{}", process.host.replace('/', "_"), process.pid);
        let (mut folder, mut attempt) = (recording.join(&stem), 1);
        while let Err(error) = private_folder().create(&folder) {
            if error.kind() != io::ErrorKind::AlreadyExists {
                return Err(error);
            }
            attempt += 1;
            folder = recording.join(format!("{stem}-{attempt}"));
        }
        let file = create_private(&folder.join(LOST))?;
        write_at(&file, &[0; 8], 0)?;
        // SAFETY: the file is new, and as long as the counter.
        let lost = unsafe { &*mapping::shared(&file)? };
        let recorder = Recorder { folder, blobs, lost, lanes: AtomicU64::new(0), drafts: AtomicU64::new(0) };
        let manifest =
            Manifest { gputrace: VERSION, dictionary: BlobId::of(DICTIONARY_JSON), process: process.clone(), run };
        recorder.store(manifest.dictionary, DICTIONARY_JSON)?;
        recorder.publish(&recorder.folder.join(MANIFEST), &serde_json::to_vec_pretty(&manifest)?)?;
        Ok(recorder)
    }

    /// Makes a lane's file. All of `head` is written, as a store to a hole raises SIGBUS on a full disk.
    pub fn create_lane(&self, head: &[u8]) -> io::Result<(PathBuf, File)> {
        let (draft, file) = self.draft(head)?;
        let path = self.folder.join(format!("{LANE_PREFIX}{}", self.lanes.fetch_add(1, Relaxed)));
        fs::rename(draft, &path).map(|()| (path, file))
    }

    pub fn count_lost_call(&self) {
        self.lost.fetch_add(1, Relaxed);
    }

    pub fn store(&self, id: BlobId, content: &[u8]) -> io::Result<()> {
        let path = self.blobs.path(id);
        if path.exists() { Ok(()) } else { self.publish(&path, content) }
    }

    /// A reader finds the file whole or not at all.
    fn publish(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        fs::rename(self.draft(content)?.0, path)
    }

    fn draft(&self, content: &[u8]) -> io::Result<(PathBuf, File)> {
        let path = self.folder.join(format!("draft-{}", self.drafts.fetch_add(1, Relaxed)));
        let file = create_private(&path)?;
        write_at(&file, content, 0).inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok((path, file))
    }
}
