//! The topic `summary`: each thread adds up its own calls, and the totals are logged at exit.

use crate::shared::Shared;
use crate::sink::Live;
use crate::thread::Thread;
use gputrace_api::FunctionId;
use gputrace_trace::event::Event;
use gputrace_trace::summary::{Profile, Totals};
use gputrace_trace::table;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// So many quick calls are added up at a time, under one lock.
const BATCH: usize = 256;

/// One thread's. Only the exit takes its lock from another.
#[repr(align(128))]
pub struct OwnProfile {
    /// With how many of the batch it has.
    profile: Shared<(Profile, usize)>,
    /// Each is a duration, with the function in the low 16 bits.
    batch: [AtomicU64; BATCH],
    count: AtomicUsize,
}

impl OwnProfile {
    /// For a call that has succeeded, and is no work. Nothing if the batch is full.
    #[inline(always)]
    pub fn add_quickly(&self, function: FunctionId, duration_ns: u64) -> Option<()> {
        let count = self.count.load(Relaxed);
        self.batch.get(count)?.store(duration_ns << 16 | u64::from(function), Relaxed);
        self.count.store(count + 1, Release);
        Some(())
    }

    fn settled(&self) -> MutexGuard<'_, (Profile, usize)> {
        let mut locked = self.profile.lock();
        let ((profile, taken), count) = (&mut *locked, self.count.load(Acquire));
        for call in self.batch[std::mem::replace(taken, count)..count].iter().map(|call| call.load(Relaxed)) {
            profile.add_duration(call as FunctionId, call >> 16);
        }
        locked
    }

    /// For its own thread.
    pub fn add(&self, add: impl FnOnce(&mut Profile)) {
        let mut locked = self.settled();
        locked.1 = 0;
        self.count.store(0, Relaxed);
        add(&mut locked.0);
    }
}

#[derive(Default)]
pub struct Profiles(Shared<Vec<&'static OwnProfile>>);

impl Profiles {
    pub fn add(&self) -> &'static OwnProfile {
        let (profile, count) = Default::default();
        let own = &*Box::leak(Box::new(OwnProfile { profile, batch: [const { AtomicU64::new(0) }; BATCH], count }));
        self.0.lock().push(own);
        own
    }
}

impl Thread {
    pub fn report_summary(&mut self) {
        let (process, mut totals) = (self.process, Totals::default());
        if self.profile.is_none() {
            return;
        }
        for own in process.profiles.0.lock().iter() {
            totals.add(&own.settled().0, 0, table::dictionary(), &Live { process, blobs: &[] });
        }
        self.event(&Event::Summary(totals.summary()), &[]);
    }
}
