//! cuBLAS asks for a `CUkernel`'s function before each launch. An answer that it has had before needs no hook.

use crate::capture::{Capture, Stage};
use crate::thread::Thread;
use std::sync::atomic::Ordering::Relaxed;

const RECENT: usize = 16;

/// A kernel, its function, and how often origins had changed by then.
type Answer = [u64; 3];

/// A thread's latest answers from `cuKernelGetFunction`.
#[derive(Default)]
pub struct Functions {
    answers: [Answer; RECENT],
    next: usize,
}

impl Thread {
    #[inline(always)]
    fn answer(&self, capture: &Capture) -> Option<Answer> {
        let function = capture.memory(Stage::Succeeded).word(capture.arguments.word(0))?;
        Some([capture.arguments.word(8), function, self.process.kernels.changes.load(Relaxed)])
    }

    /// These two are for such a call that has succeeded.
    #[inline(always)]
    pub fn has_function(&self, capture: &Capture) -> bool {
        self.answer(capture).is_some_and(|answer| self.functions.answers.contains(&answer))
    }

    pub fn keep_function(&mut self, capture: &Capture) -> Option<()> {
        self.functions.answers[self.functions.next] = self.answer(capture)?;
        self.functions.next = (self.functions.next + 1) % RECENT;
        Some(())
    }
}
