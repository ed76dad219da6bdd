//! gputrace's allocator. Rust aborts where `malloc` fails, but the program may be able to go on. So a
//! reserve serves what has begun, and tracing is turned off.

use crate::guard;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const RESERVE: usize = 4 << 20;

struct Heap {
    used: AtomicUsize,
    reserve: UnsafeCell<[u8; RESERVE]>,
}

// SAFETY: each part of the reserve is handed out once.
unsafe impl Sync for Heap {}

#[global_allocator]
static HEAP: Heap = Heap { used: AtomicUsize::new(0), reserve: UnsafeCell::new([0; RESERVE]) };

impl Heap {
    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.reserve.get().addr()) < RESERVE
    }

    /// A size from the program may be absurd, and its caller is then ready for a refusal.
    #[cold]
    fn take_reserve(&self, layout: Layout) -> *mut u8 {
        let size = layout.size().saturating_add(layout.align());
        let take = |used: usize| used.checked_add(size).filter(|&end| end <= RESERVE);
        let Ok(start) = self.used.try_update(Relaxed, Relaxed, take) else { return std::ptr::null_mut() };
        guard::turn_off(format_args!("tracing is off, as the process is out of memory; the program goes on"));
        let block = self.reserve.get().cast::<u8>().wrapping_add(start);
        block.wrapping_add(block.align_offset(layout.align()))
    }
}

// SAFETY: each block is the system's, or a part of the reserve that is large enough, aligned and zeroed.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Some(unsafe { System.alloc(layout) })
            .filter(|block| !block.is_null())
            .unwrap_or_else(|| self.take_reserve(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Some(unsafe { System.alloc_zeroed(layout) })
            .filter(|block| !block.is_null())
            .unwrap_or_else(|| self.take_reserve(layout))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.holds(block) {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(block, layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, and the new block is another.
        unsafe {
            let mut moved = if self.holds(block) { std::ptr::null_mut() } else { System.realloc(block, layout, size) };
            if moved.is_null() {
                moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                    self.dealloc(block, layout);
                }
            }
            moved
        }
    }
}
