//! Reads the program's memory through pointers that may be wrong.

use crate::room;
use gputrace_trace::image::until_nul;
use std::borrow::Cow;
use std::ffi::c_void;

const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Memory {
    is_trusted: bool,
}

/// A little-endian integer of 1, 2, 4 or 8 bytes.
#[inline(always)]
pub fn unsigned(bytes: &[u8], size: usize) -> u64 {
    #[inline(always)]
    fn load<const N: usize>(bytes: &[u8]) -> u64 {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&bytes[..N]);
        u64::from_le_bytes(word)
    }
    match size {
        8 => load::<8>(bytes),
        4 => load::<4>(bytes),
        2 => load::<2>(bytes),
        _ => load::<1>(bytes),
    }
}

/// # Safety
/// `address` must be NULL, or a place for a `T` that may be written.
pub unsafe fn write<T>(address: u64, value: T) {
    if address != 0 {
        // SAFETY: the caller's promise.
        unsafe { (address as *mut T).write_unaligned(value) }
    }
}

/// # Safety
/// As [`write`], for as many bytes.
pub unsafe fn write_bytes(address: u64, bytes: &[u8]) {
    if address != 0 {
        // SAFETY: the caller's promise.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

impl Memory {
    /// Asks the kernel to copy, which costs a system call and cannot fault.
    pub const CHECKED: Memory = Memory { is_trusted: false };

    /// # Safety
    /// Only for reading what a driver has just read or written without fault, while its caller waits.
    #[inline(always)]
    pub unsafe fn trusted_if(is_trusted: bool) -> Memory {
        Memory { is_trusted }
    }

    #[inline(always)]
    pub fn read<'a>(self, address: u64, len: usize) -> Option<Cow<'a, [u8]>> {
        match address {
            0 => None,
            _ if self.is_trusted || room::stack_in_use().holds(address, len as u64) => {
                // SAFETY: see `trusted_if` and `InUse`.
                Some(Cow::Borrowed(unsafe { std::slice::from_raw_parts(address as *const u8, len) }))
            }
            _ => copy(address, len).map(Cow::Owned),
        }
    }

    #[inline(always)]
    pub fn word(self, address: u64) -> Option<u64> {
        Some(unsigned(&self.read(address, 8)?, 8))
    }

    /// Empty if they cannot be read.
    pub fn words(self, address: u64, count: u64) -> Vec<u64> {
        crate::driver::words_of(self.read(address, (count as usize).saturating_mul(8)).unwrap_or_default())
    }

    /// The bytes before the first NUL, `most` at most.
    pub fn string<'a>(self, address: u64, most: usize) -> Option<Cow<'a, [u8]>> {
        if self.is_trusted && address != 0 {
            // SAFETY: see `trusted_if`.
            return self.read(address, unsafe { libc::strnlen(address as *const _, most) });
        }
        let mut text = Vec::new();
        while text.len() < most {
            // Twice as much each time, or else to the end of the page, as the next may not be there.
            let at = address.checked_add(text.len() as u64)?;
            let read = |more: usize| self.read(at, ((PAGE - at % PAGE) as usize + more).min(most - text.len()));
            let piece = read(text.len().min(1 << 20)).or_else(|| read(0))?;
            let part = until_nul(&piece);
            text.extend_from_slice(part);
            if part.len() < piece.len() {
                break;
            }
        }
        Some(text.into())
    }
}

/// Reads small inputs before the driver has vouched for them. It has the pages that it has checked.
#[derive(Default)]
pub struct Pages([u64; 32]);

impl Pages {
    #[inline]
    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.item(address, 0)
    }

    /// For a list that is read in order, of which each page is checked once.
    #[inline]
    pub fn item(&mut self, list: u64, at: u64) -> Option<u64> {
        let address = list.wrapping_add(8 * at);
        self.sure_word(address, at > 0 && address % PAGE >= 8).or_else(|| self.check(address))
    }

    #[cold]
    fn check(&mut self, address: u64) -> Option<u64> {
        Memory::CHECKED.word(address).inspect(|_| self.0[(address / PAGE) as usize % 32] = address / PAGE)
    }

    /// It makes no system call. Any page but the stack's could be unmapped at any time, so one that was checked is
    /// trusted only for what `is_wanted` by the driver too: then it faults only where the driver would.
    #[inline(always)]
    pub fn sure_word(&self, address: u64, is_wanted: bool) -> Option<u64> {
        let is_checked = || {
            self.0[(address / PAGE) as usize % 32] == address / PAGE && address >= PAGE && address % PAGE <= PAGE - 8
        };
        (room::stack_in_use().holds(address, 8) || (is_wanted && is_checked()))
            .then(|| Memory { is_trusted: true }.word(address))?
    }
}

#[cold]
fn copy(address: u64, len: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::<u8>::new();
    bytes.try_reserve_exact(len).ok()?;
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: len };
    let remote = libc::iovec { iov_base: address as *mut c_void, iov_len: len };
    // SAFETY: the kernel checks the source. The thread's id is used, as the process's names no
    // memory once the main thread has exited.
    let copied = unsafe { libc::process_vm_readv(libc::syscall(libc::SYS_gettid) as _, &local, 1, &remote, 1, 0) };
    (copied as usize == len).then(|| {
        // SAFETY: the kernel has filled that much.
        unsafe { bytes.set_len(len) };
        bytes
    })
}
