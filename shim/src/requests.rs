//! The one function behind `gputrace.h` and the Python module.

use crate::capture::memory::Memory;
use crate::driver::text_of;
use crate::guard::Uncancellable;
use crate::thread::{self, Thread};
use crate::tracer;
use gputrace_trace::event::Event;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const MAX_TEXT: usize = 64 << 10;
/// Ranges that are nested deeper are counted, so that the rest still end in order, but not logged.
const MAX_RANGES: usize = 1024;

/// A thread's ranges that have not ended.
#[derive(Default)]
pub struct Ranges {
    open: Vec<(String, Instant)>,
    too_deep: usize,
}

fn text_at(address: u64) -> String {
    // SAFETY: the header and the module pass NULL or a terminated string.
    let text = unsafe { Memory::trusted_if(true) }.string(address, MAX_TEXT + 1).unwrap_or_default();
    text_of(&text[..text.len().min(MAX_TEXT)]) + if text.len() > MAX_TEXT { "…" } else { "" }
}

/// Programs carry their own copy of the header, so the numbers never change. An unknown one does nothing.
#[unsafe(no_mangle)]
extern "C" fn gputrace_request(what: c_int, text: u64, file: u64, number: c_int) {
    let local = thread::local();
    if local.guard.enter(|| tracer::get().is_idle()) != Some(false) {
        return;
    }
    let _uncancellable = Uncancellable::begin();
    local.with_thread(|thread| match what {
        1 => thread.take_census(Some((text_at(text), number))),
        2 => {
            thread.event(&Event::Message { text: text_at(text), file: text_at(file), line: number.max(0) as u32 }, &[])
        }
        3 => thread.begin_range(text_at(text)),
        4 => thread.end_range((text != 0).then(|| text_at(text))),
        5 if !thread.process.is_paused.load(Relaxed) => {
            thread.event(&Event::Pause, &[]);
            thread.process.is_paused.store(true, Relaxed);
        }
        6 => thread.resume(),
        _ => {}
    });
}

impl Thread {
    pub fn resume(&mut self) {
        if self.process.is_paused.swap(false, Relaxed) {
            self.event(&Event::Resume { hidden: self.process.hidden_errors.swap(0, Relaxed) }, &[]);
        }
    }

    fn begin_range(&mut self, name: String) {
        if self.ranges.open.len() >= MAX_RANGES {
            self.ranges.too_deep += 1;
            return self.notice(format!("ranges are nested more than {MAX_RANGES} deep; is a range_end missing?"));
        }
        self.event(&Event::RangeBegin { name: name.clone() }, &[]);
        self.ranges.open.push((name, Instant::now()));
    }

    /// Python's tasks take turns on one thread, so they say which range they mean.
    fn end_range(&mut self, name: Option<String>) {
        let at = self.ranges.open.iter().rposition(|open| name.as_ref().is_none_or(|name| *name == open.0));
        if self.ranges.too_deep > 0 {
            self.ranges.too_deep -= 1;
        } else if let Some((name, start)) = at.map(|at| self.ranges.open.remove(at)) {
            self.event(&Event::RangeEnd { name, duration_ns: start.elapsed().as_nanos() as u64 }, &[]);
        } else {
            self.notice("range_end is called on a thread that has no open range".into());
        }
    }
}
