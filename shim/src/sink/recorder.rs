//! One process's part of a recording.

use super::mapping;
use super::segments::Segments;
use crate::shared::Shared;
use gputrace_trace::event::ProcessInfo;
use gputrace_trace::files;
use gputrace_trace::recording::board::Board;
use gputrace_trace::recording::{BOARD, BlobId, Blobs, Ending, LANE_PREFIX, LOST, MANIFEST, Manifest, VERSION};
use gputrace_trace::table::{DICTIONARY_JSON, dictionary_id};
use serde::Serialize;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Recorder {
    /// False if it is only there to show `run` the calls in progress and the pending launches.
    pub keeps_records: bool,
    pub segments: Segments,
    folder: PathBuf,
    blobs: Blobs,
    /// Held until a lane has its name, as a gap in the numbers tells a reader that a lane is lost.
    lanes: Shared<u64>,
    drafts: AtomicU64,
    /// Mapped, as nothing else may be writable when it counts.
    pub lost: &'static AtomicU64,
}

impl Recorder {
    pub fn start(
        recording: &Path,
        process: &ProcessInfo,
        run: Option<u64>,
        keeps_records: bool,
        keep: Option<u64>,
    ) -> io::Result<Recorder> {
        let blobs = Blobs::in_recording(recording);
        // A daemon that has outlived `run` must not bring its folder back.
        if !keeps_records && !recording.parent().is_some_and(Path::exists) {
            return Err(io::ErrorKind::NotFound.into());
        }
        files::create_folders(&blobs.folder)?;
        // `exec` keeps the pid, and containers repeat both pid and host.
        let folder = files::new_folder(recording, &format!("{}-{}", process.host.replace('/', "_"), process.pid))?;
        let file = files::create(&folder.join(LOST), &[0; 8])?;
        // SAFETY: the file is new, and as long as the counter.
        let lost = unsafe { &*mapping::shared(&file)? };
        let recorder = Recorder {
            keeps_records,
            segments: Segments::new(keep),
            folder,
            blobs,
            lost,
            lanes: Shared::new(0),
            drafts: AtomicU64::new(0),
        };
        let manifest = Manifest { gputrace: VERSION, dictionary: dictionary_id(), process: process.clone(), run, keep };
        recorder.store(manifest.dictionary, DICTIONARY_JSON)?;
        recorder.publish(&recorder.folder.join(MANIFEST), &serde_json::to_vec_pretty(&manifest)?)?;
        Ok(recorder)
    }

    /// Makes a lane's file. All of `head` is written, as a store to a hole raises SIGBUS on a full disk.
    pub fn create_lane(&self, head: &[u8]) -> io::Result<(PathBuf, File)> {
        let (draft, file) = self.draft(head)?;
        self.segments.count_head();
        let mut count = self.lanes.lock();
        let path = self.folder.join(format!("{LANE_PREFIX}{count}"));
        fs::rename(draft, &path)?;
        *count += 1;
        Ok((path, file))
    }

    /// Adds a line to one of the files that describe what records refer to by number.
    pub fn describe(&self, file: &str, id: u32, description: &impl Serialize) -> io::Result<()> {
        files::append(&self.folder.join(file), &[serde_json::to_vec(&(id, description))?, b"\n".into()].concat())
    }

    pub fn create_board(&self) -> io::Result<&'static Board> {
        let file = files::create(&self.folder.join(BOARD), &vec![0; size_of::<Board>()])?;
        // SAFETY: the file is new and as long as a board, and all zeros is a valid one.
        Ok(unsafe { &*mapping::shared(&file)? })
    }

    /// If it fails, the process looks as if it had been killed.
    pub fn mark_exit(&self, status: u8) {
        let _ = if self.keeps_records {
            Ending::now(Some(status), None).write(&self.folder)
        } else {
            fs::remove_dir_all(&self.folder)
        };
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
        files::create(&path, content).map(|file| (path, file))
    }
}
