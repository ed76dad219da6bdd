//! The System V calling convention on x86-64.
//!
//! No function has a wrapper of its own. Every entry point loads a [`Route`] into `r11` and jumps
//! to its `entry`: the real function when nothing is traced, or else [`traced_entry`], which saves
//! the argument registers right below the caller's stack arguments. A call's arguments are then one
//! block of memory, a [`Frame`], which is read like a struct and passed on unchanged by [`invoke`].

use crate::route::{self, Route};
use gputrace_api::{Member, Shape};
use gputrace_trace::record::Ticks;
use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;

/// The oldest version of glibc's `dl*` symbols, which every later glibc keeps.
pub const DL_VERSION: &CStr = c"GLIBC_2.2.5";

pub const RELOCATION_CALL: u32 = 7;
/// The relocations that store a symbol's plain address: 64, GLOB_DAT and JUMP_SLOT.
pub const RELOCATIONS_OF_ADDRESSES: [u32; 3] = [1, 6, RELOCATION_CALL];

#[inline]
pub fn ticks() -> Ticks {
    // SAFETY: every x86-64 processor has the instruction.
    Ticks(unsafe { std::arch::x86_64::_rdtsc() })
}

/// Asks for the memory a page past `bytes`: the processor's own guesses stop at each page's end.
#[inline]
pub fn prefetch_after(bytes: &[u8]) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    for line in bytes.chunks(64) {
        // SAFETY: it is a hint, which never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().wrapping_add(4096).cast()) }
    }
}

/// The caller's stack arguments follow it.
#[repr(C)]
pub struct Frame {
    integers: [u64; 6],
    floats: [u64; 4],
    frame_pointer: u64,
    pub return_address: usize,
}

/// Where a call will return to, and the registers that its caller is unwound from.
#[derive(Clone, Copy)]
pub struct Caller {
    pub address: u64,
    pub stack: u64,
    frame_pointer: u64,
}

impl Frame {
    pub fn caller(&self) -> Caller {
        let stack = (std::ptr::from_ref(self).addr() + size_of::<Frame>()) as u64;
        Caller { address: self.return_address as u64, stack, frame_pointer: self.frame_pointer }
    }
}

/// The function that calls this, as if it were in a traced call.
#[inline(always)]
pub fn here() -> Caller {
    let (address, stack, frame_pointer);
    // SAFETY: it only reads three registers.
    unsafe {
        std::arch::asm!(
            "mov rcx, rsp", "mov rdx, rbp", "lea rax, [rip]",
            out("rax") address, out("rcx") stack, out("rdx") frame_pointer, options(nomem, preserves_flags),
        );
    }
    Caller { address, stack, frame_pointer }
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}

/// A debugger stops here, and can go on.
#[inline(always)]
pub fn breakpoint() {
    // SAFETY: it changes no state.
    unsafe { std::arch::asm!("int3", "nop") };
}

impl Caller {
    pub fn registers(self) -> framehop::UnwindRegsNative {
        framehop::UnwindRegsNative::new(self.address, self.stack, self.frame_pointer)
    }
}

/// Sets each parameter's offset in a [`Frame`], and gives the number of words on the stack.
pub fn place_params(params: &mut [Member]) -> usize {
    let (mut integers, mut floats, mut stack) = (0, 0, 0);
    for param in params {
        let words = param.shape.size().div_ceil(8);
        let take = |next: &mut usize, base: usize| base + 8 * std::mem::replace(next, *next + words);
        // No struct that is passed by value and fits in registers holds a float.
        param.offset = match param.shape {
            Shape::Float { .. } => take(&mut floats, offset_of!(Frame, floats)),
            _ if words <= 2 && integers + words <= 6 => take(&mut integers, offset_of!(Frame, integers)),
            _ => take(&mut stack, size_of::<Frame>()),
        } as u32;
    }
    assert!(floats <= 4, "a frame holds four floats");
    stack
}

/// Defines an entry point that builds a [`Frame`] and calls `$handler(r11, frame)`. The `$more` save any floats.
macro_rules! framing_entry {
    ($visibility:vis $name:ident, $handler:path $(, $more:literal)*) => {
        #[unsafe(naked)]
        $visibility unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "sub rsp, 80",
                "mov [rsp], rdi", "mov [rsp+8], rsi", "mov [rsp+16], rdx",
                "mov [rsp+24], rcx", "mov [rsp+32], r8", "mov [rsp+40], r9",
                $($more,)*
                "mov rdi, r11",
                "mov rsi, rsp",
                "call {handler}",
                "leave",
                ".cfi_def_cfa rsp, 8",
                "ret",
                ".cfi_endproc",
                handler = sym $handler,
            )
        }
    };
}
macro_rules! framing_entry_with_floats {
    ($($words:tt)*) => {
        framing_entry!($($words)*, "movq [rsp+48], xmm0", "movq [rsp+56], xmm1", "movq [rsp+64], xmm2", "movq [rsp+72], xmm3");
    };
}
framing_entry_with_floats!(pub traced_entry, crate::call::dispatch);
framing_entry_with_floats!(unbound_entry, route::exports::bind);
framing_entry!(pub watching_query_entry, crate::call::tiny::<false>);
framing_entry!(pub recording_query_entry, crate::call::tiny::<true>);
framing_entry!(pub watching_argument_entry, crate::call::argument::<false>);
framing_entry!(pub recording_argument_entry, crate::call::argument::<true>);
framing_entry!(pub watching_entry, crate::call::quick::<false, false>);
framing_entry!(pub summing_entry, crate::call::quick::<false, true>);
framing_entry!(pub recording_entry, crate::call::quick::<true, false>);
framing_entry!(pub recording_and_summing_entry, crate::call::quick::<true, true>);
framing_entry!(pub watching_launch_entry, crate::call::launch::<false>);
framing_entry!(pub recording_launch_entry, crate::call::launch::<true>);

/// # Safety
/// As [`invoke`], for a function that takes only integers, and none on the stack.
#[inline(always)]
pub unsafe fn invoke_with_registers(frame: *const Frame, target: usize) -> u64 {
    type Function = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> u64;
    // SAFETY: the caller's promise. A function ignores the registers that it does not take.
    unsafe {
        let [a, b, c, d, e, f] = (*frame).integers;
        std::mem::transmute::<usize, Function>(target)(a, b, c, d, e, f)
    }
}

/// The words of a call that takes only integers, and on the stack none, four or five: all of CUDA's launches.
#[derive(Clone, Copy)]
pub struct Words(pub [u64; 11]);

impl Words {
    /// The bits that these parameters have, if they are of such a call.
    pub fn mask(params: &[Member], stack_words: usize) -> Option<Words> {
        matches!(stack_words, 0 | 4 | 5).then_some(())?;
        let mut mask = Words([0; _]);
        for param in params {
            let offset = param.offset as usize;
            let at = offset.checked_sub(size_of::<Frame>()).map_or(offset / 8, |offset| 6 + offset / 8);
            mask.0[at] = u64::MAX >> (64 - 8 * param.shape.size());
        }
        Some(mask)
    }

    /// # Safety
    /// `frame` must be that of such a call.
    #[inline(always)]
    pub unsafe fn of(frame: *const Frame, stack_words: usize) -> Words {
        let stack = frame.wrapping_add(1).cast::<u64>();
        let (most, last) = (if stack_words == 0 { &[0; 4] } else { stack.cast() }, stack.wrapping_add(4));
        // SAFETY: the caller's promise.
        let ([a, b, c, d, e, f], [g, h, i, j], k) =
            unsafe { ((*frame).integers, *most, if stack_words == 5 { *last } else { 0 }) };
        Words([a, b, c, d, e, f, g, h, i, j, k])
    }

    /// # Safety
    /// As [`invoke`].
    #[inline(always)]
    pub unsafe fn invoke(self, target: usize) -> u64 {
        type Function = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
        let [a, b, c, d, e, f, g, h, i, j, k] = self.0;
        // SAFETY: the caller's promise. A function ignores the arguments that it does not take.
        unsafe { std::mem::transmute::<usize, Function>(target)(a, b, c, d, e, f, g, h, i, j, k) }
    }
}

std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl gputrace_word",
    ".hidden gputrace_word",
    "gputrace_word: .zero 8",
    ".popsection"
);

/// A word of the thread's own, zero at first. In a library, `thread_local!` costs a call of the dynamic linker.
#[inline(always)]
pub fn thread_word() -> *mut usize {
    let address;
    // SAFETY: it only adds the word's offset to the thread's pointer.
    unsafe {
        std::arch::asm!("mov {0}, fs:0", "add {0}, [rip + gputrace_word@gottpoff]", out(reg) address, options(pure, nomem, nostack));
    }
    address
}

/// Calls `target` with the arguments in `frame`, of which `stack_words` are on the stack.
///
/// # Safety
/// The frame must hold what the program passed for `target`.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn invoke(frame: *const Frame, stack_words: usize, target: usize) -> u64 {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov r11, rdx",
        "test rsi, rsi",
        "jz 3f",
        // An odd number of words needs one more to keep the stack aligned.
        "test sil, 1",
        "jz 2f",
        "push rsi",
        "2: push qword ptr [rdi + {stack} - 8 + rsi*8]",
        "dec rsi",
        "jnz 2b",
        "3: movq xmm0, [rdi+48]", "movq xmm1, [rdi+56]", "movq xmm2, [rdi+64]", "movq xmm3, [rdi+72]",
        "mov r9, [rdi+40]", "mov r8, [rdi+32]", "mov rcx, [rdi+24]",
        "mov rdx, [rdi+16]", "mov rsi, [rdi+8]", "mov rdi, [rdi]",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        stack = const size_of::<Frame>(),
    )
}

/// Defines the exported symbol `$name`, whose routes are listed in `BINDINGS[$index]`.
macro_rules! export {
    ($name:ident, $index:literal) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "lea r10, [rip + {bindings} + 8 * {index}]",
                "jmp {entry}",
                bindings = sym crate::route::exports::BINDINGS,
                index = const $index,
                entry = sym crate::arch::export_entry,
            )
        }
    };
}
pub(crate) use export;

/// Takes the route, in the list at `r10`, that serves the caller's address.
#[unsafe(naked)]
pub unsafe extern "C" fn export_entry() {
    naked_asm!(
        ".cfi_startproc",
        "mov r11, [r10]",
        "2: test r11, r11",
        "jz 4f",
        "mov rax, [rsp]",
        "sub rax, [r11 + {start}]",
        "cmp rax, [r11 + {len}]",
        "jae 3f",
        "jmp [r11 + {entry}]",
        "3: mov r11, [r11 + {next}]",
        "jmp 2b",
        "4: mov r11, r10",
        "jmp {unbound}",
        ".cfi_endproc",
        start = const offset_of!(Route, callers_start),
        len = const offset_of!(Route, callers_len),
        entry = const offset_of!(Route, entry),
        next = const offset_of!(Route, next),
        unbound = sym unbound_entry,
    )
}

pub const THUNK_SIZE: usize = 10;
const _: () = assert!(offset_of!(Route, entry) == 0, "an offset would make a thunk longer");

/// The thunks, each of which takes its route in `THUNK_ROUTES`. They are part of the library, as a
/// system may forbid making code at run time.
#[unsafe(naked)]
unsafe extern "C" fn all_thunks() {
    naked_asm!(
        ".set .Lplace, 0",
        ".rept {count}",
        "mov r11, [rip + {routes} + .Lplace]",
        "jmp [r11]",
        ".set .Lplace, .Lplace + 8",
        ".endr",
        count = const route::thunks::COUNT,
        routes = sym route::thunks::THUNK_ROUTES,
    )
}

/// The address of the first thunk.
pub fn thunks() -> usize {
    all_thunks as *const () as usize
}

/// glibc takes the scope of `RTLD_NEXT` and `RTLD_DEFAULT` from the return address, so whatever
/// gputrace does not answer itself is passed on by a jump.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "push rsi",
        ".cfi_adjust_cfa_offset 8",
        "call {hook}",
        "pop rsi",
        ".cfi_adjust_cfa_offset -8",
        "test rdx, rdx",
        "jz 2f",
        "mov rdi, rax",
        "jmp rdx",
        "2: ret",
        ".cfi_endproc",
        hook = sym route::linker::on_dlsym,
    )
}
