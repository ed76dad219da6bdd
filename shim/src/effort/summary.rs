//! The topic `summary`: each thread adds up its own calls, and the totals are logged at exit.

use crate::shared::Shared;
use crate::thread::{Live, Thread};
use gputrace_trace::event::Event;
use gputrace_trace::summary::{Profile, Totals};
use gputrace_trace::table;

/// Each has a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Own(Shared<Profile>);

#[derive(Default)]
pub struct Profiles(Shared<Vec<&'static Own>>);

impl Profiles {
    /// For a new thread. Only the exit takes its lock from another.
    pub fn add(&self) -> &'static Shared<Profile> {
        let own = &*Box::leak(Box::<Own>::default());
        self.0.lock().push(own);
        &own.0
    }
}

impl Thread {
    pub fn report_summary(&mut self) {
        let (process, mut totals) = (self.process, Totals::default());
        if self.profile.is_none() {
            return;
        }
        for own in process.profiles.0.lock().iter() {
            totals.add(&own.0.lock(), 0, table::dictionary(), &Live { process, blobs: &[] });
        }
        self.event(&Event::Summary(totals.summary()), &[]);
    }
}
