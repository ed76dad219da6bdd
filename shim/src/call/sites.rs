//! What a thread has worked out for its recent CUDA launches. Programs launch the same kernels with the same sizes again and
//! again, and only the kernel's own arguments then need a new look.

use crate::arch::{Frame, Words};
use crate::capture::{Arguments, Capture, Launched, Leading};
use crate::pending::Way;
use crate::room::with_room;
use crate::route::Route;
use crate::thread::Thread;

const BITS: u32 = 8;
const ENTRY: usize = 80;

#[repr(C, align(64))]
pub struct Site {
    words: Words,
    /// Its address.
    route: usize,
    pub launched: Launched,
    pub way: Way,
    /// What [`Capture::entry`] writes, if calls are recorded.
    pub entry: [u8; ENTRY],
    pub entry_len: usize,
    pub leading: Leading,
}

impl Site {
    /// Whether it is that of this launch, and all that it rests on is as it was.
    #[inline(always)]
    fn serves(&self, words: &Words, route: &Route) -> bool {
        let mut differences = (self.route ^ std::ptr::from_ref(route).addr()) as u64;
        for at in 0..words.0.len() {
            differences |= words.0[at] ^ self.words.0[at];
        }
        differences == 0 && self.launched.holds() && self.way.holds()
    }
}

/// There are none before a thread's first launch.
#[derive(Default)]
pub struct Sites(Box<[Option<Site>]>);

impl Sites {
    #[inline(always)]
    pub fn get(&self, at: usize) -> Option<&Site> {
        self.0.get(at)?.as_ref()
    }
}

impl Thread {
    /// The place of a launch's site, if it can have one. No capture may be open.
    ///
    /// # Safety
    /// `frame` must be the frame of a launch that took `route`, and fit in [`Words`].
    #[inline(always)]
    pub unsafe fn find_site(&mut self, route: &'static Route, frame: *mut Frame) -> Option<usize> {
        // SAFETY: the caller's promise.
        let (mut words, mut hash) = (unsafe { Words::of(frame, route.plan.stack_words) }, 0u64);
        let mask = route.plan.launch_mask.as_ref()?;
        for at in 0..words.0.len() {
            words.0[at] &= mask.0[at];
            hash ^= words.0[at].rotate_left(6 * at as u32);
        }
        let at = (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize;
        if !matches!(self.sites.get(at), Some(site) if site.serves(&words, route)) {
            std::hint::cold_path();
            // SAFETY: as above.
            unsafe { self.add_site(at, words, route, frame) }?;
        }
        Some(at)
    }

    /// # Safety
    /// As [`Thread::find_site`].
    #[inline(never)]
    unsafe fn add_site(&mut self, at: usize, words: Words, route: &'static Route, frame: *mut Frame) -> Option<()> {
        // SAFETY: the caller's promise.
        let capture = Capture::new(route, unsafe { Arguments::new(frame, route.plan) });
        with_room(|| self.fill_site(at, words, route, &capture))
    }

    #[inline(never)]
    fn fill_site(&mut self, at: usize, words: Words, route: &'static Route, capture: &Capture) -> Option<()> {
        let (launched, way, mut values) =
            (capture.find_launched(self.tracer)?, self.find_way(capture)?, [0; ENTRY + 32]);
        let (entry_len, leading) =
            if self.settings().record.is_some() { capture.entry(self.tracer, &mut values) } else { Default::default() };
        let entry = *values.first_chunk().filter(|_| entry_len <= ENTRY)?;
        if self.sites.0.is_empty() {
            self.sites.0 = (0..1 << BITS).map(|_| None).collect();
        }
        self.sites.0[at] =
            Some(Site { words, route: std::ptr::from_ref(route).addr(), launched, way, entry, entry_len, leading });
        Some(())
    }
}
