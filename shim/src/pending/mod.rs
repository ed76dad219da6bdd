//! Follows the launches that may not have finished, for when a kernel faults, hangs or crashes.
//!
//! Each stream or queue has a track, which counts its launches and those that a wait has covered.
//! A stream's waits for another are not followed, so the list can be too long but not too short.

pub mod captures;
mod checks;
pub mod gates;
pub mod hang;
mod waits;
mod work;

pub use work::{StreamParam, Work};

use crate::capture::Capture;
use crate::driver::{CL_QUEUE_PROPERTIES, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, ContextQuery, Driver, words_of};
use crate::failures::Wreck;
use crate::guard::Uncancellable;
use crate::objects::Slot;
use crate::process::Process;
use crate::room;
use crate::route::linker;
use crate::shared::Shared;
use crate::sink::mapping;
use crate::thread::Thread;
use gputrace_api::{FunctionId, Library};
use gputrace_trace::explain::Launched;
use gputrace_trace::explain::order::Evidence;
use gputrace_trace::kernel::KernelId;
use gputrace_trace::record::wire::Handle;
use gputrace_trace::recording::board::{Board, TRACKS, Track};
use gputrace_trace::table;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use work::Act;

const CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE: u64 = 1;

/// A bit for each track.
type Tracks = u64;
const _: () = assert!(TRACKS <= Tracks::BITS as usize);

/// Whose a track is.
#[derive(Default)]
struct Owner {
    /// Zero for nobody's.
    key: AtomicU64,
    /// The address of the slot of a CUDA stream's context. Zero for OpenCL.
    context: AtomicUsize,
    /// One command's end says nothing of the others'.
    is_unordered: AtomicBool,
    proof: Shared<checks::Proof>,
}

/// One process's part.
pub struct Pending {
    board: OnceLock<&'static Board>,
    owners: Box<[Owner]>,
    /// The track to take next if none is free.
    turn: Shared<usize>,
    pub captures: captures::Captures,
    checks: checks::Checks,
    watch: hang::Watch,
    gates: gates::Gates,
    /// The launches that `--kernel` has picked.
    picked: AtomicU64,
}

impl Default for Pending {
    fn default() -> Pending {
        let (board, turn, captures, checks, watch, gates, picked) = Default::default();
        Pending {
            board,
            owners: (0..TRACKS).map(|_| Owner::default()).collect(),
            turn,
            captures,
            checks,
            watch,
            gates,
            picked,
        }
    }
}

/// One thread's part.
#[derive(Default)]
pub struct Launcher {
    pub launches: u64,
    last_track: usize,
    /// Each track's count at the start of a wait for a context.
    awaited: Vec<(usize, u64)>,
    calls: Option<hang::Calls>,
}

impl Launcher {
    /// Gives how many the track has had.
    #[inline(always)]
    pub fn add(&mut self, track: &Track, function: FunctionId, kernel: Option<KernelId>) -> u64 {
        self.launches += 1;
        track.add(function, kernel)
    }
}

/// What one call carries from its start to its end.
#[derive(Clone, Copy, Default)]
pub struct Flight {
    /// As the driver takes it, with a default stream by its number.
    pub stream: u64,
    track: Option<u8>,
    /// That of the track at the start.
    count: u64,
    ticket: Option<checks::Ticket>,
    /// By `--kernel` and `--launches`, if that was settled before the call.
    pub is_picked: Option<bool>,
}

struct Found {
    at: usize,
    key: u64,
    /// The stream, or the context of a default one.
    holder: Option<(&'static Slot, Handle)>,
    is_default: bool,
}

/// The track that a launch goes to, and all that this rests on.
#[derive(Clone, Copy)]
pub struct Way {
    pub track: &'static Track,
    key: (&'static AtomicU64, u64),
    holder: (&'static Slot, Handle),
    /// For a default stream. The query is good until a library is unloaded.
    context: Option<(ContextQuery, u64)>,
    unloads: u64,
    /// A stream that is given in a struct on the stack, after its address.
    given: Option<(u64, u64)>,
    stream: u64,
    at: u8,
}

impl Way {
    /// Whether a launch with the same words as the one that it was found for goes this way too.
    #[inline(always)]
    pub fn holds(&self) -> bool {
        self.key.0.load(Acquire) == self.key.1
            && self.holder.0.has_alive(self.holder.1)
            && self.given.is_none_or(|(address, stream)| room::stack_in_use().word(address) == Some(stream))
            && self.unloads == linker::unloads()
            && self.context.is_none_or(|(query, context)| query.ask() == Some(context))
    }

    #[inline(always)]
    pub fn flight(&self) -> Flight {
        Flight { stream: self.stream, track: Some(self.at), ..Flight::default() }
    }
}

impl Process {
    fn track(&self, at: usize) -> &'static Track {
        let board = self.pending.board.get_or_init(|| {
            let _uncancellable = Uncancellable::begin();
            let shared = self.files().and_then(|files| files.ok()?.create_board().ok());
            // SAFETY: the mapping is new, and all zeros is a valid board.
            shared.unwrap_or_else(|| unsafe { &*mapping::anonymous() })
        });
        &board.tracks[at]
    }

    fn owners(&self) -> impl Iterator<Item = (usize, &Owner)> {
        self.pending.owners.iter().take_while(|owner| owner.key.load(Acquire) != 0).enumerate()
    }

    fn tracks_of(&self, library: Library) -> Tracks {
        let own = self.owners().filter(|(_, owner)| (owner.context.load(Relaxed) != 0) == (library == Library::Cuda));
        own.fold(0, |tracks, (at, _)| tracks | 1 << at)
    }

    /// The launches that may have faulted.
    pub fn suspects(&self, library: Library) -> (Vec<Launched>, Evidence) {
        self.unfinished(self.tracks_of(library))
    }

    fn unfinished(&self, tracks: Tracks) -> (Vec<Launched>, Evidence) {
        let (mut launches, mut earlier, mut is_checked) = (Vec::new(), 0, true);
        for (at, owner) in self.owners().filter(|(at, _)| tracks & 1 << at != 0 && self.track(*at).unfinished() > 0) {
            if !owner.proof.lock().list_running(self.track(at), &mut launches) {
                earlier += self.track(at).list(table::dictionary(), &mut launches);
                is_checked = false;
            }
        }
        (launches, if is_checked { Evidence::Checked } else { Evidence::SinceWait { earlier } })
    }

    /// All that was launched in a CUDA context has ended with it.
    pub fn end_tracks(&self, is_gone: impl Fn(&Slot) -> bool) {
        // SAFETY: it is zero or a slot's address, and none is ever freed.
        let is_gone = |context: usize| unsafe { (context as *const Slot).as_ref() }.is_some_and(&is_gone);
        for (at, owner) in self.owners().filter(|(_, owner)| is_gone(owner.context.load(Relaxed))) {
            self.track(at).finish(self.track(at).launched.load(Relaxed));
            *owner.proof.lock() = Default::default();
        }
        self.pending.checks.forget_pages(is_gone);
        self.mend(Wreck::Cuda);
    }
}

impl Thread {
    fn context_address(&mut self, capture: &Capture) -> usize {
        self.current_context(Driver(capture.target)).map_or(0, |context| std::ptr::from_ref(context).addr())
    }

    /// The track of the call's stream. Only a launch gives it one.
    fn find_track(&mut self, capture: &Capture, work: &Work, stream: u64) -> Option<Found> {
        let (process, is_cuda) = (self.process, capture.plan.function.library == Library::Cuda);
        let is_default = is_cuda && matches!(stream, CU_STREAM_LEGACY | CU_STREAM_PER_THREAD);
        let slot = match is_default {
            true => Some(self.current_context(Driver(capture.target))?),
            false => process.tracer.handles.live_slot(work.stream_kind, stream),
        };
        let holder = slot.and_then(|slot| Some((slot, slot.name()?)));
        let (key, name) = match holder {
            Some((context, _)) if is_default => {
                let context = std::ptr::from_ref(context).addr() as u64;
                (
                    stream << 62
                        | if stream == CU_STREAM_LEGACY { context } else { context << 16 ^ u64::from(self.tid) },
                    0,
                )
            }
            Some((_, name)) => (name.pack(), name.pack()),
            None if is_cuda => (3 << 62 | stream, 0),
            None => return None,
        };
        let find = || process.owners().find(|(_, owner)| owner.key.load(Relaxed) == key).map(|(at, _)| at);
        if process.pending.owners[self.launcher.last_track].key.load(Acquire) != key {
            self.launcher.last_track = match find() {
                None if work.act == Act::Launch => self.take_track(capture, key, name, stream),
                found => found,
            }?;
        }
        Some(Found { at: self.launcher.last_track, key, holder, is_default })
    }

    /// With more streams at work than there are tracks, one loses its list.
    #[cold]
    fn take_track(&mut self, capture: &Capture, key: u64, name: u64, stream: u64) -> Option<usize> {
        let (process, driver) = (self.process, Driver(capture.target));
        let (context, properties) = match capture.plan.function.library {
            Library::Cuda => (Some(self.context_address(capture)).filter(|&context| context != 0).unwrap_or(1), None),
            _ => (
                0,
                driver
                    .info("clGetCommandQueueInfo", stream, CL_QUEUE_PROPERTIES)
                    .and_then(|found| words_of(found).pop()),
            ),
        };
        (context != 1).then_some(())?;
        let (mut turn, owners) = (process.pending.turn.lock(), &process.pending.owners);
        if let Some(at) = owners.iter().position(|owner| owner.key.load(Relaxed) == key) {
            return Some(at);
        }
        let free = owners.iter().position(|owner| owner.key.load(Relaxed) == 0);
        let idle = || (0..TRACKS).map(|step| (*turn + step) % TRACKS).find(|&at| process.track(at).unfinished() == 0);
        let at = free.or_else(idle).unwrap_or(*turn);
        *turn = (at + 1) % TRACKS;
        let (track, owner) = (process.track(at), &owners[at]);
        track.finish(track.launched.load(Relaxed));
        track.name.store(name, Relaxed);
        *owner.proof.lock() = Default::default();
        owner.context.store(context, Relaxed);
        owner
            .is_unordered
            .store(properties.is_some_and(|bits| bits & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0), Relaxed);
        owner.key.store(key, Release);
        Some(at)
    }

    /// The call's stream, with a default one by its number. Nothing for work that goes into a graph.
    pub fn running_stream(&mut self, capture: &Capture, param: &StreamParam) -> Option<u64> {
        let given = param.param.map_or(0, |stream| capture.arguments.word(stream.offset));
        let stream = match param.within.map_or(Some(given), |offset| self.pages.word(given.wrapping_add(offset)))? {
            0 if param.is_per_thread => CU_STREAM_PER_THREAD,
            0 => CU_STREAM_LEGACY,
            stream => stream,
        };
        let may_capture = self.process.pending.captures.any_open() && capture.plan.function.library == Library::Cuda;
        (!may_capture || !self.is_capturing(capture, stream)).then_some(stream)
    }

    /// That of a CUDA launch on a default stream or one with a name. No capture may be open.
    pub fn find_way(&mut self, capture: &Capture) -> Option<Way> {
        let (work, process, unloads) = (capture.plan.work.as_ref()?, self.process, linker::unloads());
        let given = match work.stream.param.zip(work.stream.within) {
            Some((param, offset)) => {
                let address = capture.arguments.get(param).wrapping_add(offset);
                Some((address, room::stack_in_use().word(address)?))
            }
            None => None,
        };
        let stream = self.running_stream(capture, &work.stream)?;
        let Found { at, key, holder, is_default } = self.find_track(capture, work, stream)?;
        let query = self.remembered(Driver(capture.target)).context_query();
        let context = if is_default { Some((query?, holder?.0.object().raw)) } else { None };
        let (track, key) = (process.track(at), (&process.pending.owners[at].key, key));
        Some(Way { track, key, holder: holder?, context, unloads, given, stream, at: at as u8 })
    }

    pub fn begin_work(&mut self, capture: &Capture, work: &Work) -> Flight {
        let process = self.process;
        if work.act == Act::WaitForContext {
            let given = process.tracer.handles.slot(process.tracer.kinds.ctx, capture.arg("ctx"));
            let context =
                given.map_or_else(|| self.context_address(capture), |context| std::ptr::from_ref(context).addr());
            let own = process.owners().filter(|(_, owner)| context != 0 && owner.context.load(Relaxed) == context);
            self.launcher.awaited.clear();
            self.launcher.awaited.extend(own.map(|(at, _)| (at, process.track(at).launched.load(Relaxed))));
        }
        if matches!(work.act, Act::WaitForContext | Act::WaitForEvents) {
            return Flight::default();
        }
        let Some(stream) = self.running_stream(capture, &work.stream) else { return Flight::default() };
        let Some(Found { at, .. }) = self.find_track(capture, work, stream) else { return Flight::default() };
        let ticket =
            (self.settings().checks.fault && work.act == Act::Launch).then(|| self.take_ticket(capture, at)).flatten();
        Flight {
            stream,
            track: Some(at as u8),
            count: process.track(at).launched.load(Relaxed),
            ticket,
            is_picked: None,
        }
    }

    /// As soon as the call has returned.
    pub fn end_work(&mut self, capture: &Capture, work: &Work, flight: &Flight) {
        let (process, kinds) = (self.process, &self.tracer.kinds);
        if let Some((at, ticket)) = flight.track.zip(flight.ticket) {
            self.mark_progress(capture, at.into(), flight.stream, ticket);
        }
        if capture.code != 0 {
            return;
        }
        let finish = |at: usize, count| {
            if work.act == Act::WaitForStream || !process.pending.owners[at].is_unordered.load(Relaxed) {
                process.track(at).finish(count);
            }
        };
        let event = |raw| process.tracer.handles.slot(kinds.event, raw);
        let mut count = flight.count;
        match (work.act, flight.track.map(usize::from)) {
            (Act::WaitForContext, _) => return self.launcher.awaited.iter().for_each(|&(at, count)| finish(at, count)),
            (Act::WaitForEvents, _) => {
                return self.awaited_events(capture, |raw| {
                    event(raw).and_then(Slot::position).inspect(|&(at, count)| finish(at, count));
                });
            }
            (Act::Launch, Some(at)) => {
                count = self.launcher.add(process.track(at), capture.plan.id, capture.launched_kernel(process))
            }
            (Act::WaitForStream, Some(at)) => {
                finish(at, count);
                if capture.plan.function.library == Library::OpenCl {
                    process.mend(Wreck::Queues);
                }
            }
            (Act::Enqueue, Some(at)) if work.blocking.is_some_and(|blocking| capture.arguments.get(blocking) != 0) => {
                finish(at, count)
            }
            _ => {}
        }
        let raw = work.event.and_then(|param| match capture.arguments.get(param) {
            address if param.shape.pointer().is_some() => {
                capture.memory(crate::capture::Stage::Succeeded).word(address)
            }
            raw => Some(raw),
        });
        raw.and_then(event).inspect(|event| event.set_position(flight.track.map(|at| (at.into(), count))));
    }

    /// The event that a call is given, or those in its wait list.
    fn awaited_events(&mut self, capture: &Capture, mut visit: impl FnMut(u64)) {
        let event = self.tracer.kinds.event;
        for &(offset, _) in capture.plan.watch.handles.iter().filter(|handle| handle.1 == event) {
            visit(capture.arguments.word(offset));
        }
        for &(list, count, _) in capture.plan.watch.lists.iter().filter(|list| list.2 == event) {
            let address = capture.arguments.get(list);
            let items = (0..capture.arguments.get(count)).map_while(|at| self.pages.item(address, at));
            items.take_while(|&raw| self.tracer.handles.slot(event, raw).is_some()).for_each(&mut visit);
        }
    }
}
