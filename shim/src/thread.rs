//! What belongs to one thread: the call that it is in, and the records that it makes.

use crate::call::{Enclosing, Sites};
use crate::capture::memory::Pages;
use crate::driver::{Driver, Finds, Remembered};
use crate::effort::OwnProfile;
use crate::failures::Recent;
use crate::guard::{Guard, Uncancellable};
use crate::kernels::Functions;
use crate::objects::addresses::Met;
use crate::objects::{Slot, Tracker};
use crate::pending::Launcher;
use crate::process::{self, Process};
use crate::requests::Ranges;
use crate::room::{self, Room, with_room};
use crate::sink::{Blob, Lane, Printer};
use crate::stacks::Walker;
use crate::tracer::Tracer;
use crate::{arch, startup};
use gputrace_trace::event::Event;
use gputrace_trace::explain::builds::Code;
use gputrace_trace::options::{Settings, Topic};
use gputrace_trace::record::{Body, Cursor, Note, Ticks};
use once_cell::race::OnceNonZeroUsize;
use std::cell::Cell;
use std::ffi::c_void;
use std::num::NonZero;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Under `--keep`, so many builds and retries are never dropped.
const MOST_LASTING: u32 = 1000;

/// It has no destructor, so it still works while the thread's other destructors run. What each call needs comes first.
#[repr(C, align(64))]
pub struct Local {
    pub guard: Guard,
    pub enclosing: Enclosing,
    thread: Cell<*mut Thread>,
    /// That of the CUDA context that it has met last.
    pub context: Cell<Option<&'static Slot>>,
    pub room: Cell<Room>,
    pub met: Met,
}

#[inline(always)]
pub fn local() -> &'static Local {
    #[cold]
    #[inline(never)]
    fn find() -> usize {
        thread_local! {
            static LOCAL: Local = const {
                let (guard, enclosing, thread) = (Guard::new(), Enclosing::none(), Cell::new(ptr::null_mut()));
                Local { guard, enclosing, thread, context: Cell::new(None), room: Cell::new(Room::UNKNOWN), met: Met::new() }
            };
        }
        LOCAL.with(ptr::from_ref) as usize
    }
    // SAFETY: the word is zero or the address of the thread's `Local`. That lasts as long as the thread, and
    // is not `Sync`, so the reference stays on the thread.
    unsafe {
        let word = arch::thread_word();
        if *word == 0 {
            *word = find();
        }
        &*(*word as *const Local)
    }
}

impl Local {
    /// Runs `work` under [`Guard::enter`].
    #[inline(always)]
    pub fn with_thread<T>(&self, work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
        self.guard.enter(|| {
            // SAFETY: the pointer is null or a box that only this thread uses, and the guard lets no
            // second borrow begin.
            work(match unsafe { self.thread.get().as_mut() } {
                Some(thread) if thread.is_current() => thread,
                _ => with_room(|| self.start_thread()),
            })
        })
    }

    /// The same, unless the thread is in a call, or there is more to do first. Unless it `is_careful`,
    /// `work` must leave `errno` alone.
    #[inline(always)]
    pub fn with_ready_thread<T>(&self, is_careful: bool, work: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
        self.guard.enter_with(
            is_careful,
            #[inline(always)]
            || {
                // SAFETY: as above.
                let thread = unsafe { self.thread.get().as_mut() }?;
                if thread.is_current() && self.enclosing.is_empty() { work(thread) } else { None }
            },
        )?
    }

    #[cold]
    fn start_thread(&self) -> &'static mut Thread {
        let _uncancellable = Uncancellable::begin();
        let process = process::get();
        let spare = process.spare_threads.lock().pop();
        let thread = Box::leak(Box::new(spare.unwrap_or_else(|| Thread::new(process))));
        self.thread.set(thread);
        // SAFETY: neither call touches memory. Any value but NULL makes the destructor run.
        unsafe {
            thread.tid = libc::syscall(libc::SYS_gettid) as u32;
            libc::pthread_setspecific(exit_key(), ptr::dangling());
        }
        (thread.pages, thread.ranges, thread.recent, thread.sites) = Default::default();
        thread.anchor(arch::ticks());
        process.announce(thread);
        if matches!(process.recorder(), Some(Ok(recorder)) if recorder.segments.is_overfull()) {
            thread.notice(
                "--keep is too small for so many threads, at 128 KiB each, so the recording grows past it".into(),
            );
        }
        thread.report_lane_failure();
        thread
    }
}

/// A key whose destructor hands a thread's state on, so that short-lived threads share a few lanes.
fn exit_key() -> libc::pthread_key_t {
    extern "C" fn on_exit(_: *mut c_void) {
        let local = local();
        local.guard.enter(|| {
            // SAFETY: the guard is held, and the pointer is taken out of use before the box is rebuilt.
            let thread = unsafe { local.thread.replace(ptr::null_mut()).as_mut() };
            if let Some(thread) = thread.filter(|thread| thread.is_current()) {
                thread.work_so_far();
                // SAFETY: `start_thread` leaked it.
                thread.process.spare_threads.lock().push(*unsafe { Box::from_raw(thread) });
            }
            room::give_back();
        });
    }
    static KEY_PLUS_ONE: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let key = KEY_PLUS_ONE.get_or_init(|| {
        // If no key is left, this stays invalid, and each thread keeps its state for good.
        let mut key = libc::pthread_key_t::MAX;
        // SAFETY: the library is never unloaded, so the destructor stays valid.
        unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) };
        NonZero::<usize>::MIN.saturating_add(key as usize)
    });
    (key.get() - 1) as libc::pthread_key_t
}

/// Aligned so that no two threads share a cache line. What each call needs comes first.
#[repr(C, align(128))]
pub struct Thread {
    pub process: &'static Process,
    /// These two are the process's, one step nearer.
    pub tracer: &'static Tracer,
    current: &'static AtomicPtr<Process>,
    anchor_due: Ticks,
    pub lane: Lane,
    pub printer: Printer,
    /// With the topic `summary`.
    pub profile: Option<&'static OwnProfile>,
    pub tracker: Tracker,
    pub walker: Option<Box<Walker>>,
    pub pages: Pages,
    pub ranges: Ranges,
    pub launcher: Launcher,
    pub sites: Sites,
    pub recent: Recent,
    pub functions: Functions,
    /// What the driver has just refused to load.
    pub refused_image: Option<Code>,
    finds: Finds,
    pub tid: u32,
}

impl Thread {
    fn new(process: &'static Process) -> Thread {
        let lane = Lane::new(process);
        let printer = Printer::new(process);
        let (tracker, walker, pages, ranges, finds, launcher, sites, recent, functions, refused_image) =
            Default::default();
        Thread {
            process,
            tracer: process.tracer,
            current: process.current,
            lane,
            printer,
            profile: process.tracer.settings.topics().has(Topic::Summary).then(|| process.profiles.add()),
            tracker,
            walker,
            pages,
            ranges,
            finds,
            launcher,
            sites,
            recent,
            functions,
            refused_image,
            tid: 0,
            anchor_due: Ticks(0),
        }
    }

    /// False in a forked child.
    #[inline(always)]
    fn is_current(&self) -> bool {
        ptr::eq(self.current.load(Relaxed), self.process)
    }

    pub fn remembered(&mut self, driver: Driver) -> Remembered<'_> {
        Remembered(driver, &mut self.finds)
    }

    pub fn settings(&self) -> &'static Settings {
        &self.tracer.settings
    }

    #[inline(always)]
    pub fn is_prepared(&self, now: Ticks) -> bool {
        now < self.anchor_due && !self.lane.is_full()
    }

    /// Readies the lane for a record that is made at `now`.
    #[inline(always)]
    pub fn prepare(&mut self, now: Ticks) {
        if !self.is_prepared(now) {
            self.anchor(now);
            self.report_lane_failure();
        }
    }

    #[cold]
    fn anchor(&mut self, now: Ticks) {
        let _uncancellable = Uncancellable::begin();
        let (anchor, due) = startup::get().origin.anchor(self.tid, now, self.process.info.start_unix_ns);
        self.anchor_due = due;
        self.lane.anchor(anchor);
    }

    fn report_lane_failure(&mut self) {
        match (self.lane.failure.take(), self.process.recorder()) {
            (Some(why), _) => self.recording_failed(&why),
            (_, Some(Err(why))) => self.recording_failed(why),
            _ => {}
        }
    }

    fn recording_failed(&mut self, why: &dyn std::fmt::Display) {
        let folder = self.settings().record.clone().unwrap_or_default();
        self.notice(format!(
            "cannot record to {folder:?}: {why}; the program goes on, and the calls that are lost are counted"
        ));
    }

    pub fn event(&mut self, event: &Event, blobs: &[Blob]) {
        self.profile.inspect(|profile| profile.add(|profile| profile.add_event(event)));
        let is_error = matches!(event, Event::Finding(_) | Event::Error(_));
        let is_asked_for = matches!(event, Event::Notice { .. } | Event::Message { .. } | Event::Memory(_));
        let is_printed = self.tracer.log.prints_event(event) && (is_asked_for || !self.printer.is_paused(is_error));
        if !is_printed && self.settings().record.is_none() {
            return;
        }
        let _uncancellable = Uncancellable::begin();
        if let Some(Ok(recorder)) = self.process.recorder()
            && let Err(why) = blobs.iter().try_for_each(|&(id, content)| recorder.store(id, content))
        {
            self.recording_failed(&why);
        }
        let json = serde_json::to_vec(event).expect("events have only string keys");
        let now = arch::ticks();
        self.prepare(now);
        let cursor = self.record_event(event, now, &json);
        // A large one has emptied the buffer, which must start with an anchor.
        if self.lane.is_empty() {
            self.anchor_due = Ticks(0);
        }
        if is_printed {
            self.printer.print(&cursor.entry(cursor.ticks, Body::Event(&json)), blobs, is_error);
        }
        self.report_lane_failure();
    }

    /// Gives the cursor of the lane that it went into. What is said only once must outlast `--keep`.
    fn record_event(&mut self, event: &Event, now: Ticks, json: &[u8]) -> Cursor {
        let is_unique = matches!(
            event,
            Event::Process(_)
                | Event::Source(_)
                | Event::Image(_)
                | Event::Error(_)
                | Event::Finding(_)
                | Event::Notice { .. }
        );
        if self.settings().keep.is_some() && (is_unique || matches!(event, Event::Build(_) | Event::Retry { .. })) {
            let (lane, others) = &mut *self.process.lasting.lock();
            if is_unique || *others < MOST_LASTING {
                let lane = lane.get_or_insert_with(|| Lane::new(self.process));
                (*others, lane.is_lasting) = (*others + u32::from(!is_unique), true);
                lane.anchor(self.lane.cursor.anchor);
                lane.event(now, json);
                self.lane.failure = self.lane.failure.take().or(lane.failure.take());
                return lane.cursor;
            }
        }
        self.lane.event(now, json);
        self.lane.cursor
    }

    pub fn note(&mut self, note: Note) {
        let now = arch::ticks();
        self.prepare(now);
        let place = self.lane.note(now, note);
        let bytes = self.lane.bytes(place);
        let (body, is_printed) = match note {
            Note::Change(_) => (Body::Change(bytes), self.settings().topics().has(Topic::Mem)),
            Note::Span(span) => {
                self.profile.inspect(|profile| profile.add(|profile| profile.add_span(span)));
                (Body::Span(bytes), self.tracer.log.prints_calls_of(span.function))
            }
        };
        if is_printed && !self.printer.is_paused(false) {
            self.printer.print(&self.lane.cursor.entry(self.lane.cursor.ticks, body), &[], false);
        }
    }

    /// Says `message`, once in the process.
    pub fn notice(&mut self, message: String) {
        if self.process.is_new_notice(&message) {
            self.event(&Event::Notice { message }, &[]);
        }
    }
}
