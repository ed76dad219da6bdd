//! The edits that `--replace` puts in place of a program's own sources.

use crate::thread::Thread;
use gputrace_trace::dump::{Edits, Use};
use gputrace_trace::event::Event;
use std::collections::BTreeMap;

impl Thread {
    fn edits(&mut self) -> Option<&'static Edits> {
        let (dump, mut problem) = (self.settings().replace.as_ref()?, None);
        let edits = self.process.builds.edits.get_or_init(|| Edits::find(dump).map_err(|why| problem = Some(why)).ok());
        if let Some(why) = problem {
            self.notice(format!("GPU_TRACE_REPLACE: cannot use {dump:?}: {why}; nothing is replaced"));
        }
        edits.as_ref()
    }

    /// The edited files in one folder of the dump. Each ends in a NUL.
    pub fn edits_in(&mut self, folder: &str) -> Option<&'static BTreeMap<String, Vec<u8>>> {
        self.edits()?.0.get(folder)
    }

    pub fn say_replacing(&mut self, folder: &str, file: &str) {
        let path = self.settings().replace.clone().unwrap_or_default().join(folder).join(file);
        self.event(&Event::Notice { message: format!("building {path:?} instead of the program's own") }, &[]);
    }

    /// Notes how far the folder's edits, if it has any, have got.
    pub fn mark(&mut self, folder: &str, stage: Use) {
        if self.edits_in(folder).is_some()
            && self.process.builds.used_edits.lock().insert((folder.into(), stage))
            && let Some(run) = &self.settings().run
        {
            // It fails only if `run` is gone.
            let _ = std::fs::File::create(run.use_file(folder, stage));
        }
    }
}

/// At exit. Under `run` that is left to it, as it knows of all processes.
pub fn report_unused_edits(thread: &mut Thread) {
    let Some(edits) = thread.edits().filter(|_| thread.settings().run.is_none()) else { return };
    for complaint in
        edits.complaints(|folder, stage| thread.process.builds.used_edits.lock().contains(&(folder.into(), stage)))
    {
        thread.notice(complaint);
    }
}
