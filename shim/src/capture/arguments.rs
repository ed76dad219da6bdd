//! A call's arguments, where they lie on the stack.

use super::memory;
use crate::arch::{Caller, Frame};
use crate::tracer::Plan;
use gputrace_api::Member;

pub struct Arguments {
    frame: *mut Frame,
    len: usize,
}

impl Arguments {
    /// # Safety
    /// `frame` must be that of a call of `plan`'s function, and outlive the result.
    #[inline(always)]
    pub unsafe fn new(frame: *mut Frame, plan: &Plan) -> Arguments {
        Arguments { frame, len: size_of::<Frame>() + 8 * plan.stack_words }
    }

    /// # Safety
    /// The same, for a function with no arguments on the stack.
    #[inline(always)]
    pub unsafe fn in_registers(frame: *mut Frame) -> Arguments {
        Arguments { frame, len: size_of::<Frame>() }
    }

    #[inline(always)]
    pub fn frame(&self) -> *mut Frame {
        self.frame
    }

    pub fn caller(&self) -> Caller {
        // SAFETY: see `new`.
        unsafe { &*self.frame }.caller()
    }

    /// Not to be kept across [`Arguments::set`].
    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: see `new`.
        unsafe { std::slice::from_raw_parts(self.frame.cast(), self.len) }
    }

    /// The whole word at a parameter's offset.
    #[inline(always)]
    pub fn word(&self, offset: u32) -> u64 {
        assert!(offset as usize + 8 <= self.len, "every argument has a whole word");
        // SAFETY: the word is inside the frame.
        unsafe { self.frame.byte_add(offset as usize).cast::<u64>().read_unaligned() }
    }

    /// The first eight bytes of a parameter, zero-extended: a register's upper half is undefined.
    #[inline(always)]
    pub fn get(&self, param: &Member) -> u64 {
        memory::unsigned(&self.bytes()[param.offset as usize..], param.shape.size().min(8))
    }

    #[inline(always)]
    pub fn holds(&self, param: &Member) -> bool {
        param.offset as usize + 8 <= self.len
    }

    /// Changes what the driver gets. A callee owns its arguments, so the program cannot tell.
    #[inline(always)]
    pub fn set(&self, param: &Member, value: u64) {
        assert!(self.holds(param));
        // SAFETY: the word is inside the frame, and every argument has a whole one.
        unsafe { self.frame.byte_add(param.offset as usize).cast::<u64>().write(value) }
    }
}
