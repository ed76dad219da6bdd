//! What belongs to one process. A forked child starts its own, and leaves its parent's files and
//! locks alone.

use crate::builds::Builds;
use crate::failures::Failures;
use crate::guard::Uncancellable;
use crate::kernels::Kernels;
use crate::objects::Objects;
use crate::pending::Pending;
use crate::shared::Shared;
use crate::sink::{Lane, Output, Recorder, mapping};
use crate::stacks::Stacks;
use crate::thread::Thread;
use crate::tracer::{self, Tracer};
use crate::{hooks, startup};
use gputrace_api::Library;
use gputrace_trace::event::{Event, ProcessInfo};
use gputrace_trace::recording::{KERNELS, STACKS};
use gputrace_trace::stack::StackId;
use once_cell::race::OnceRef;
use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::{fs, io, ptr};

pub struct Process {
    pub tracer: &'static Tracer,
    pub info: ProcessInfo,
    pub output: Output,
    pub builds: Builds,
    pub kernels: Kernels,
    pub hooks: hooks::State,
    pub objects: Objects,
    pub stacks: Stacks,
    pub pending: Pending,
    pub failures: Failures,
    pub buffers: crate::buffers::Buffers,
    pub profiles: crate::effort::Profiles,
    pub timers: crate::timing::Timers,
    /// For each of `--fail`'s patterns, the calls that it has matched.
    pub matched: Box<[AtomicU64]>,
    /// When it made its first GPU call.
    pub born_ns: u64,
    /// The program has paused the live log, which has left out so many errors.
    pub is_paused: AtomicBool,
    pub hidden_errors: AtomicU64,
    /// The threads' state that exited threads have left for new ones.
    pub spare_threads: Shared<Vec<Thread>>,
    /// Under `--keep`, the lane for what later calls refer to, and how many events of other kinds it has taken.
    pub lasting: Shared<(Option<Lane>, u32)>,
    /// The calls that are lost while there is no recording to count them in.
    unrecorded: AtomicU64,
    recorder: OnceLock<io::Result<Recorder>>,
    notices: Shared<HashSet<String>>,
    is_announced: AtomicBool,
    /// It holds this process, unless this is a forked child's copy.
    pub current: &'static AtomicPtr<Process>,
}

static CELL: OnceRef<AtomicPtr<Process>> = OnceRef::new();

/// A cell that any kind of fork empties in the child. A raw `clone` runs no handlers, and an old
/// kernel wipes no page, so both are asked for.
fn current_cell() -> &'static AtomicPtr<Process> {
    extern "C" fn forget() {
        CELL.get().inspect(|cell| cell.store(ptr::null_mut(), Ordering::Relaxed));
    }
    CELL.get_or_init(|| {
        let page = mapping::anonymous::<AtomicPtr<Process>>();
        // SAFETY: the page is new, zeroed and never unmapped, and `forget` is safe in a forked child.
        unsafe {
            libc::madvise(page.cast(), 1, libc::MADV_WIPEONFORK);
            libc::pthread_atfork(None, None, Some(forget));
            &*page
        }
    })
}

/// Whether this process has made a GPU call.
pub fn has_started() -> bool {
    CELL.get().is_some_and(|cell| !cell.load(Ordering::Acquire).is_null())
}

/// For a call that went untraced, if that was because tracing is off.
#[cold]
pub fn count_untraced_call() {
    if crate::guard::is_off() && has_started() {
        get().lost_calls().inspect(|lost| _ = lost.fetch_add(1, Ordering::Relaxed));
    }
}

pub fn get() -> &'static Process {
    let cell = current_cell();
    if cell.load(Ordering::Acquire).is_null() {
        // Making one has no effect, so the loser of a race only wastes it.
        let new = Box::into_raw(Box::new(Process::new(cell)));
        let _ = cell.compare_exchange(ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
    }
    // SAFETY: the cell holds a leaked box.
    unsafe { &*cell.load(Ordering::Acquire) }
}

impl Process {
    fn new(current: &'static AtomicPtr<Process>) -> Process {
        let tracer = tracer::get();
        let info = ProcessInfo {
            pid: std::process::id(),
            parent: std::os::unix::process::parent_id(),
            program: std::env::args_os().next().unwrap_or_default().to_string_lossy().into(),
            host: gputrace_trace::run::host_name(),
            rank: startup::rank(),
            start_unix_ns: tracer.settings.run.as_ref().map_or(startup::get().origin.unix_ns, |run| run.start_unix_ns),
        };
        Process {
            tracer,
            output: Output::new(&tracer.settings, &info),
            info,
            builds: Default::default(),
            kernels: Default::default(),
            hooks: Default::default(),
            objects: Default::default(),
            stacks: Default::default(),
            pending: Default::default(),
            failures: Default::default(),
            buffers: Default::default(),
            profiles: Default::default(),
            timers: Default::default(),
            matched: tracer.settings.fail.iter().map(|_| AtomicU64::new(0)).collect(),
            born_ns: gputrace_trace::run::unix_ns(),
            is_paused: AtomicBool::new(false),
            hidden_errors: AtomicU64::new(0),
            spare_threads: Default::default(),
            lasting: Default::default(),
            unrecorded: AtomicU64::new(0),
            recorder: OnceLock::new(),
            notices: Default::default(),
            is_announced: AtomicBool::new(false),
            current,
        }
    }

    /// It has objects from a parent that had made GPU calls.
    pub fn is_forked(&self) -> bool {
        self.info.pid != self.tracer.first_pid
    }

    /// The process and the stack that started the API, if this is a forked child of theirs.
    pub fn forked_after(&self, library: Library) -> Option<(u32, Option<StackId>)> {
        self.tracer.starts[library as usize].get().copied().filter(|start| start.0 != self.info.pid)
    }

    pub fn recorder(&self) -> Option<Result<&Recorder, &io::Error>> {
        self.tracer.settings.record.as_ref().and_then(|_| self.files())
    }

    /// Nothing unless a recording is asked for.
    pub fn lost_calls(&self) -> Option<&AtomicU64> {
        let recorder = self.recorder.get().and_then(|recorder| recorder.as_ref().ok());
        self.tracer.settings.record.as_ref().map(|_| recorder.map_or(&self.unrecorded, |recorder| recorder.lost))
    }

    /// The recording, or else what shows `run` the calls in progress.
    pub fn files(&self) -> Option<Result<&Recorder, &io::Error>> {
        let settings = &self.tracer.settings;
        let folder = self.tracer.folder.as_ref()?;
        let run = settings.run.as_ref().map(|run| run.start_unix_ns);
        let start = || {
            let recorder = Recorder::start(folder, &self.info, run, settings.record.is_some(), settings.keep)?;
            // A forked child still has its parent's kernels and stacks.
            for (id, kernel) in &self.tracer.descriptions {
                recorder.describe(KERNELS, id as u32, &kernel.description)?;
            }
            for (at, node) in self.tracer.items.iter().filter(|_| recorder.keeps_records) {
                recorder.describe(STACKS, at as u32 + 1, &node.item)?;
            }
            Ok(recorder)
        };
        Some(self.recorder.get_or_init(start).as_ref())
    }

    /// Whether this is the first time that the process has had `message` to say.
    pub fn is_new_notice(&self, message: &str) -> bool {
        self.notices.lock().insert(message.into())
    }

    /// Opens the process's log, on the first thread to make a GPU call.
    pub fn announce(&self, thread: &mut Thread) {
        if self.is_announced.swap(true, Ordering::Relaxed) {
            return;
        }
        let _uncancellable = Uncancellable::begin();
        if let Some(run) = &self.tracer.settings.run {
            // It fails in a daemon that has outlived `run`, and then nobody is left to tell.
            let _ = fs::File::create(run.called_file());
            if self.info.rank.is_some() && self.tracer.settings.record.is_some() {
                let _ = fs::File::create(run.ranks_folder().join(self.info.pid.to_string()));
            }
        }
        thread.event(&Event::Process(self.info.clone()), &[]);
        for problem in &self.tracer.problems {
            thread.notice(format!("{problem}; the default is used"));
        }
    }
}
