//! What each call has the device do, and where it waits: for its record, the summary and `--time`.

mod copies;
mod summary;

pub use copies::fill_unit;
pub use summary::{OwnProfile, Profiles};

use crate::capture::Capture;
use crate::pending::StreamParam;
use crate::stacks::Depth;
use crate::thread::Thread;
use copies::Copy;
use gputrace_api::{Api, Function, FunctionNames, Library, Member, family};
use gputrace_trace::record::Ticks;
use gputrace_trace::record::work::{Block, Route, Task, Work};

/// An OpenCL copy that takes longer to return has done more than enqueue.
const STALL_NS: u64 = 200_000;

enum Kind {
    Wait,
    Launch,
    Copy(Copy),
}

/// How to read a function's work off its calls, worked out once from the table.
pub struct Effort {
    kind: Kind,
    pub stream: StreamParam,
    waits: bool,
    /// It waits if this is set.
    blocking: Option<&'static Member>,
}

impl Effort {
    pub fn new(function: &'static Function, names: &FunctionNames, api: &Api, has_kernel: bool) -> Option<Effort> {
        let (name, stream) = (family(&function.name), StreamParam::new(function, api));
        let (kind, waits) = match name {
            "cuStreamSynchronize" | "cuCtxSynchronize" | "cuEventSynchronize" | "clFinish" | "clWaitForEvents" => {
                (Kind::Wait, true)
            }
            _ if name.starts_with("clCommand") => return None,
            _ if names.has_class("launch") && has_kernel => (Kind::Launch, false),
            _ if names.has_class("copy") => {
                let copy = Copy::new(function)?;
                let stays_on_device = matches!(copy.route, Some(Route::DeviceToDevice | Route::Fill));
                (Kind::Copy(copy), function.library == Library::Cuda && !name.ends_with("Async") && !stays_on_device)
            }
            _ => return None,
        };
        let blocking = function.params.iter().find(|param| param.name.starts_with("blocking"));
        Some(Effort { kind, stream, waits, blocking })
    }

    pub fn is_on_device(&self) -> bool {
        !matches!(self.kind, Kind::Wait)
    }
}

impl Thread {
    /// Before the call, so that a wait that never ends has its line. Nothing for what goes into a graph.
    pub fn begin_effort(&mut self, capture: &Capture, effort: &Effort) -> Option<Work> {
        if effort.is_on_device() && self.process.pending.captures.any_open() {
            self.running_stream(capture, &effort.stream)?;
        }
        if effort.waits || effort.blocking.is_some_and(|blocking| capture.arguments.get(blocking) != 0) {
            return Some(Work { block: Block::Waits, site: self.stack(capture, Depth::Origin), ..Work::default() });
        }
        Some(Work::default())
    }

    /// After it has succeeded.
    pub fn end_effort(&mut self, capture: &Capture, effort: &Effort, mut work: Work, duration: Ticks) -> Work {
        match &effort.kind {
            Kind::Wait => {}
            Kind::Launch => work.task = Task::Launch(capture.launched_kernel(self.process)),
            Kind::Copy(copy) => {
                let (route, is_pageable) = self.route_of(capture, copy);
                work.task = Task::Copy(route, self.bytes_of(capture, copy).unwrap_or(0));
                let may_stall = capture.plan.function.library == Library::OpenCl
                    && matches!(route, Route::HostToDevice | Route::DeviceToHost);
                work.block = match work.block {
                    Block::No if is_pageable => Block::Pageable,
                    Block::No if may_stall && self.lane.cursor.anchor.duration_ns(duration) > STALL_NS => {
                        Block::Stalled
                    }
                    _ => return work,
                };
                work.site = self.stack(capture, Depth::Origin);
            }
        }
        work
    }
}
