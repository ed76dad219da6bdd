//! OpenCL's user events that are not set, and the work that waits behind them.

use super::{Flight, Tracks};
use crate::capture::Capture;
use crate::hooks::Hooked;
use crate::objects;
use crate::shared::Shared;
use crate::thread::Thread;
use gputrace_api::Library;
use gputrace_trace::stack::StackId;
use std::collections::HashMap;

/// A user event that has not been set.
struct Gate {
    name: String,
    made: Option<StackId>,
    /// Those that wait for it, directly or through another.
    tracks: Tracks,
    queues: Vec<u64>,
}

#[derive(Default)]
pub struct Gates {
    /// By handle.
    unset: Shared<HashMap<u64, Gate>>,
    /// The gates behind each event of a command that waits for any.
    behind: Shared<HashMap<u64, Vec<u64>>>,
}

impl Gates {
    /// Those of `raws` that are still unset, each with where it was made.
    pub(super) fn describe(&self, raws: &[u64]) -> Vec<(String, Option<StackId>)> {
        let unset = self.unset.lock();
        raws.iter().filter_map(|raw| unset.get(raw)).map(|gate| (gate.name.clone(), gate.made)).collect()
    }

    pub(super) fn of_tracks(&self, tracks: Tracks) -> Vec<u64> {
        self.unset.lock().iter().filter(|(_, gate)| gate.tracks & tracks != 0).map(|(&raw, _)| raw).collect()
    }
}

pub fn user_event_created(call: &mut Hooked) -> Option<()> {
    let process = call.thread.process;
    let event = process.tracer.handles.slot(process.tracer.kinds.event, call.result)?.object();
    let gate = Gate { name: objects::name(event.name), made: event.made, tracks: 0, queues: Vec::new() };
    process.pending.gates.unset.lock().insert(call.result, gate);
    Some(())
}

pub fn user_event_set(call: &mut Hooked) -> Option<()> {
    let all = &call.thread.process.pending.gates;
    let mut gates = all.unset.lock();
    gates.remove(&call.arg("event"));
    if gates.is_empty() {
        all.behind.lock().clear();
    }
    Some(())
}

impl Thread {
    /// The unset user events that an OpenCL call waits for: by its list, or by what is in its queue.
    pub fn find_gates(&mut self, capture: &Capture, flight: &Flight) -> Vec<u64> {
        let (all, queue, mut found) = (&self.process.pending.gates, capture.arg("command_queue"), Vec::new());
        if capture.plan.work.is_none() || all.unset.lock().is_empty() {
            return found;
        }
        self.awaited_events(capture, |raw| {
            found.extend(all.behind.get(&raw).unwrap_or_default().into_iter().chain([raw]))
        });
        let mut gates = all.unset.lock();
        let waiting = gates.iter_mut().filter(|(raw, gate)| found.contains(raw) || gate.queues.contains(&queue));
        let mark = |(&raw, gate): (&u64, &mut Gate)| {
            gate.tracks |= flight.track.map_or(0, |at| 1 << at);
            gate.queues.extend(Some(queue).filter(|queue| *queue != 0 && !gate.queues.contains(queue)));
            raw
        };
        waiting.map(mark).collect()
    }

    /// After a call that was behind `gates`: so is the event that it has made.
    pub fn pass_gates_on(&mut self, capture: &Capture, flight: &Flight) -> Option<()> {
        let (all, param) = (&self.process.pending.gates, capture.plan.work.as_ref()?.event?);
        (capture.code == 0 && capture.plan.function.library == Library::OpenCl && !all.unset.lock().is_empty())
            .then_some(())?;
        let (event, gates) = (self.pages.word(capture.arguments.get(param))?, self.find_gates(capture, flight));
        all.behind.lock().insert(event, gates);
        Some(())
    }
}
