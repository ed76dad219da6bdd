//! cuBLAS asks for a `CUkernel`'s function before each launch. An answer that it has had before needs no hook.

use crate::capture::{Capture, Stage};
use crate::thread::Thread;
use std::sync::atomic::Ordering::Relaxed;

const RECENT: usize = 16;

#[derive(Clone, Copy, Default)]
struct Answer {
    /// The kernel, and how often origins had changed by then.
    question: [u64; 2],
    function: u64,
}

/// A thread's latest answers from `cuKernelGetFunction`.
#[derive(Default)]
pub struct Functions {
    answers: [Answer; RECENT],
    next: usize,
}

/// What such a call has given, which must have succeeded.
#[inline(always)]
pub fn given_function(capture: &Capture) -> Option<u64> {
    capture.memory(Stage::Succeeded).word(capture.arguments.word(0))
}

impl Thread {
    #[inline(always)]
    fn question(&self, capture: &Capture) -> [u64; 2] {
        [capture.arguments.word(8), self.process.kernels.changes.load(Relaxed)]
    }

    /// Nothing if the call could be a retry.
    #[inline(always)]
    pub fn expected_function(&self, capture: &Capture) -> Option<u64> {
        let question = self.recent.is_settled().then_some(self.question(capture))?;
        self.functions.answers.iter().find(|answer| answer.question == question).map(|answer| answer.function)
    }

    pub fn keep_function(&mut self, capture: &Capture) -> Option<()> {
        let answer = Answer { question: self.question(capture), function: given_function(capture)? };
        self.functions.answers[self.functions.next] = answer;
        self.functions.next = (self.functions.next + 1) % RECENT;
        Some(())
    }
}
