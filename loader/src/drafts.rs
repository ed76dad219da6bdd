//! Files that are still being written. None is left behind, not by Ctrl-C either.

use signal_hook::{iterator::Signals, low_level::emulate_default_handler};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use tempfile::TempPath;

/// All that were made, once the first is.
static DRAFTS: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: the action is plain data, and is only read.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn remove_at_signal() -> io::Result<()> {
    let endings = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
    let mut signals = Signals::new(endings.into_iter().filter(|&signal| !is_ignored(signal)))?;
    let watch = move || {
        for signal in &mut signals {
            // It is held to the end, so that no new one is made.
            let drafts = DRAFTS.lock().expect("nothing panics under it");
            drafts.iter().flatten().for_each(|draft| _ = fs::remove_file(draft));
            let _ = emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// The file is removed when its path is dropped.
pub fn create(folder: &Path) -> io::Result<(File, TempPath)> {
    let mut drafts = DRAFTS.lock().expect("nothing panics under it");
    if drafts.is_none() {
        remove_at_signal()?;
    }
    let (file, path) = tempfile::Builder::new().prefix(".gputrace-").tempfile_in(folder)?.into_parts();
    drafts.get_or_insert_default().push(path.to_path_buf());
    Ok((file, path))
}
