//! What a call has the device do, and when the device does it.

use super::wire::{Damaged, Handle, Reader, Tag, Writer};
use crate::kernel::KernelId;
use crate::stack::StackId;
use gputrace_api::FunctionId;
use serde::{Deserialize, Serialize};

/// Where a copy goes. Records hold its place in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    Fill,
    Map,
    Unmap,
    Migration,
}

impl Route {
    pub const ALL: [Route; 8] = {
        use Route::*;
        [HostToDevice, DeviceToHost, DeviceToDevice, HostToHost, Fill, Map, Unmap, Migration]
    };

    pub fn between(from_host: bool, to_host: bool) -> Route {
        match (from_host, to_host) {
            (true, false) => Route::HostToDevice,
            (false, true) => Route::DeviceToHost,
            (false, false) => Route::DeviceToDevice,
            (true, true) => Route::HostToHost,
        }
    }

    /// As JSON has it.
    pub fn key(self) -> &'static str {
        ["host_to_device", "device_to_host", "device_to_device", "host_to_host"]
            .get(self as usize)
            .unwrap_or(&self.name())
    }

    pub fn name(self) -> &'static str {
        ["host to device", "device to host", "device to device", "host to host", "fill", "map", "unmap", "migration"]
            [self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Task {
    #[default]
    Nothing,
    /// Of a kernel or a graph, if it is known which.
    Launch(Option<KernelId>),
    /// With its bytes.
    Copy(Route, u64),
}

/// Why a call may have held up its thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Block {
    #[default]
    No,
    /// That is what it is for.
    Waits,
    /// It is an asynchronous copy, but its host memory is pageable.
    Pageable,
    /// It is a copy that was not to block, and was slow to return.
    Stalled,
}

/// Of a call that has succeeded, or a wait that is in progress. What goes into a graph is no work until the graph is launched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub task: Task,
    pub block: Block,
    /// Where it was called, if it blocks.
    pub site: Option<StackId>,
}

impl Work {
    #[inline(always)]
    pub fn write(&self, out: &mut Writer) {
        let (what, amount) = match self.task {
            Task::Nothing => (0, 0),
            Task::Launch(kernel) => (1, kernel.map_or(0, |id| u64::from(id) + 1)),
            Task::Copy(route, bytes) => (2 + route as u64, bytes),
        };
        out.head(Tag::Unsigned, what * 4 + self.block as u64);
        out.head(Tag::Unsigned, amount);
        if self.block != Block::No {
            out.head(Tag::Unsigned, self.site.map_or(0, StackId::get).into());
        }
    }

    #[inline]
    pub fn read(reader: &mut Reader) -> Result<Work, Damaged> {
        let (what, amount) = (reader.unsigned()?, reader.unsigned()?);
        let task = match what / 4 {
            0 => Task::Nothing,
            1 => Task::Launch((amount as u32).checked_sub(1)),
            route => Task::Copy(*Route::ALL.get(route as usize - 2).ok_or(Damaged)?, amount),
        };
        let block = [Block::No, Block::Waits, Block::Pageable, Block::Stalled][what as usize % 4];
        let site = if block == Block::No { None } else { StackId::new(reader.unsigned()? as u32) };
        Ok(Work { task, block, site })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    /// CUDA's default stream of a context, and of a thread.
    Default,
    PerThread(u32),
    Named(Handle),
}

/// A task's time on the device, by the host's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span<'a> {
    /// The call that it came from, with that one's thread and start.
    pub function: FunctionId,
    pub tid: u32,
    pub called_ns: u64,
    pub task: Task,
    pub stream: Stream,
    pub device: &'a [u8],
    pub start_ns: u64,
    pub duration_ns: u64,
}

impl<'a> Span<'a> {
    /// `time_ns` is that of the record, from which its own times count.
    pub fn write(&self, time_ns: u64, out: &mut Writer) {
        Work { task: self.task, ..Work::default() }.write(out);
        let stream = match self.stream {
            Stream::Default => 0,
            Stream::PerThread(_) => 1,
            Stream::Named(handle) => handle.pack(),
        };
        for number in [self.function.into(), self.tid.into(), stream, self.duration_ns] {
            out.head(Tag::Unsigned, number);
        }
        out.signed(time_ns.wrapping_sub(self.called_ns) as i64);
        out.signed(self.start_ns.wrapping_sub(self.called_ns) as i64);
        out.raw(self.device);
    }

    pub fn read(time_ns: u64, bytes: &'a [u8]) -> Result<Span<'a>, Damaged> {
        let mut reader = Reader(bytes);
        let (task, function, tid) = (Work::read(&mut reader)?.task, reader.unsigned()?, reader.unsigned()? as u32);
        let stream = match reader.unsigned()? {
            0 => Stream::Default,
            1 => Stream::PerThread(tid),
            packed => Stream::Named(Handle::unpack(packed)),
        };
        let (duration_ns, called_ns) = (reader.unsigned()?, time_ns.saturating_sub_signed(reader.signed()?));
        let start_ns = called_ns.saturating_add_signed(reader.signed()?);
        Ok(Span {
            function: function as FunctionId,
            tid,
            called_ns,
            task,
            stream,
            device: reader.0,
            start_ns,
            duration_ns,
        })
    }
}
