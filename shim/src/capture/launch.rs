//! Writes a kernel's handle with its id, and for a launch the arguments too.

use super::encoder::{Encoder, MAX_BYTES, RESERVE, Scope, write_bytes, write_pointer};
use super::memory::{Memory, unsigned};
use super::steps::{Step, StepKind};
use super::{Capture, Stage};
use crate::objects::{Slot, addresses};
use crate::tracer::Tracer;
use gputrace_api::{Flow, KindId, Launch, Library};
use gputrace_trace::kernel::{KernelId, Param};
use gputrace_trace::record::wire::{BYTES_WITH_POINTERS, Handle, Tag, Writer};
use std::num::NonZero;

const CU_LAUNCH_PARAM_BUFFER_POINTER: u64 = 1;
const CU_LAUNCH_PARAM_BUFFER_SIZE: u64 = 2;

/// A CUDA launch of a live kernel that has been described.
#[derive(Clone, Copy)]
pub struct Launched {
    slot: &'static Slot,
    name: u64,
    pub id: KernelId,
    pub params: Option<&'static [Param]>,
    /// `kernelParams` and `extra`.
    pub lists: [u64; 2],
}

impl Launched {
    /// Whether its handle still stands for that kernel.
    #[inline(always)]
    pub fn holds(&self) -> bool {
        self.slot.has_alive(Handle::unpack(self.name)) && self.slot.kernel() == Some(self.id)
    }

    /// Once it has succeeded.
    #[inline(never)]
    pub fn write(&self, room: &mut [u8]) -> usize {
        let out = &mut Writer::new(room, 0);
        // SAFETY: the driver has just read the arguments.
        let (params, memory) = (self.params, unsafe { Memory::trusted_if(true) });
        out.head(Tag::Kernel, u64::from(self.id) * 2 + u64::from(params.is_some()));
        out.head(Tag::Handle, self.name);
        if let Some(params) = params {
            out.head(Tag::List, 0);
            write_passed(out, self.lists, params, memory);
            out.head(Tag::End, 0);
        }
        out.position()
    }
}

impl Capture {
    #[inline(always)]
    pub fn find_launched(&self, tracer: &'static Tracer) -> Option<Launched> {
        let offsets = self.plan.steps.launch?;
        let slot = tracer.handles.live_slot(tracer.kinds.kernel, self.arguments.word(offsets.kernel))?;
        let (name, id) = (slot.name()?.pack(), slot.kernel()?);
        let params = tracer.descriptions[id as usize].description.params.as_deref();
        Some(Launched { slot, name, id, params, lists: self.argument_lists() })
    }

    /// For a kernel's arguments, by what its handle stands for now. The driver has vouched only for those of the kernel that it was given.
    pub fn argument_memory(&self, stage: Stage) -> Memory {
        let is_same = self.plan.steps.launch.is_none() || self.launched.is_some_and(|launched| launched.holds());
        if is_same { self.memory(stage) } else { Memory::CHECKED }
    }

    /// A CUDA launch's `kernelParams` and `extra`.
    #[inline(always)]
    pub fn argument_lists(&self) -> [u64; 2] {
        let word = |offset: Option<NonZero<u32>>| offset.map_or(0, |offset| self.arguments.word(offset.get()));
        self.plan.steps.launch.map_or([0; 2], |offsets| [word(offsets.lists[0]), word(offsets.lists[1])])
    }

    /// Writes any step, with a short cut for a good CUDA launch of a kernel that was known at its start.
    #[inline(never)]
    pub(super) fn step(&self, tracer: &'static Tracer, room: &mut [u8], step: &Step, stage: Stage) -> usize {
        if let (StepKind::Launch(..), Stage::Succeeded) = (step.kind, stage)
            && let Some(launched) = &self.launched
        {
            return launched.write(room);
        }
        self.param(tracer, room, step.param, stage)
    }
}

impl Encoder<'_> {
    pub(super) fn kernel(&mut self, kind: KindId, launch: Option<Launch>, raw: u64, scope: &Scope) {
        let launch = launch.filter(|_| self.flow == Flow::In && self.stage != Stage::Entered);
        let known = self.tracer.handles.slot(kind, raw).and_then(|slot| slot.kernel());
        let Some(id) = known.or_else(|| launch.and_then(|_| self.describe(kind, raw, scope))) else {
            return self.handle(kind, None, raw);
        };
        let params = launch.zip(self.tracer.descriptions[id as usize].description.params.as_ref());
        self.out.head(Tag::Kernel, u64::from(id) * 2 + u64::from(params.is_some()));
        self.handle(kind, None, raw);
        let Some((launch, params)) = params else { return };
        self.out.head(Tag::List, 0);
        match self.capture.plan.function.library {
            Library::OpenCl => self.set_arguments(kind, raw, params),
            _ => self.passed_arguments(launch, params, scope),
        }
        self.out.head(Tag::End, 0);
    }

    #[cold]
    fn describe(&self, kind: KindId, raw: u64, scope: &Scope) -> Option<KernelId> {
        // A struct may hold a handle that the driver has not looked at.
        self.capture.describe_kernel(kind, raw, std::ptr::eq(scope.members, &self.capture.plan.function.params[..]))
    }

    fn set_arguments(&mut self, kind: KindId, raw: u64, params: &[Param]) {
        let Some(values) = self.tracer.handles.slot(kind, raw).and_then(|slot| slot.values()) else { return };
        let tracer = self.tracer;
        for (index, param) in params.iter().enumerate() {
            if !self.has_room() {
                break;
            }
            let is_local = param.is_local();
            values.write(index, is_local, &mut self.out, |out, bytes, size| match size {
                ..=8 => write_bytes(out, &tracer.handles, bytes, size, tracer.argument_kinds),
                _ => out.lend(|room| write_argument(room, bytes, size)),
            });
        }
    }

    fn passed_arguments(&mut self, launch: Launch, params: &[Param], scope: &Scope) {
        let sibling = |at: Option<u8>| {
            at.map_or(0, |at| unsigned(&scope.bytes[scope.members[usize::from(at)].offset as usize..], 8))
        };
        let memory = self.capture.argument_memory(self.stage);
        write_passed(&mut self.out, [sibling(launch.params), sibling(launch.extra)], params, memory);
    }
}

#[inline(always)]
fn write_passed(out: &mut Writer, [array, extra]: [u64; 2], params: &[Param], memory: Memory) {
    let arguments = argument_addresses(array, extra, |at| memory.word(at));
    for (index, param) in params.iter().enumerate() {
        if out.room() <= RESERVE {
            break;
        }
        let (address, size) = (arguments.get(index, param, |at| memory.word(at)), param.size as usize);
        match memory.read(address, size.min(MAX_BYTES)) {
            Some(bytes) if size == 4 => out.string(Tag::Bytes, &bytes[..4], false),
            Some(bytes) if size == 8 => match addresses::find_alive(unsigned(&bytes, 8)) {
                Some(pointer) => write_pointer(out, pointer.name, pointer.offset),
                None => out.string(Tag::Bytes, &bytes[..8], false),
            },
            Some(bytes) => out.lend(|room| write_argument(room, &bytes, size)),
            None => out.head(Tag::Unread, address),
        }
    }
}

/// Writes the first `bytes` of a kernel's argument of `size`, with any pointers in it by name.
#[inline(never)]
fn write_argument(room: &mut [u8], bytes: &[u8], size: usize) -> usize {
    let (mut out, words) = (Writer::new(room, 0), if size.is_multiple_of(8) { bytes.as_chunks().0 } else { &[] });
    let mut pointers = (words.iter().enumerate())
        .filter_map(|(at, &word)| Some((8 * at as u64, addresses::find_alive(u64::from_le_bytes(word))?)));
    match pointers.next() {
        None => out.string(Tag::Bytes, bytes, size > bytes.len()),
        Some(first) => {
            out.head(Tag::Pair, BYTES_WITH_POINTERS);
            out.string(Tag::Bytes, bytes, size > bytes.len());
            out.head(Tag::List, 1);
            for (at, pointer) in std::iter::once(first).chain(pointers) {
                out.head(Tag::Unsigned, at);
                write_pointer(&mut out, pointer.name, pointer.offset);
            }
            out.head(Tag::End, 0);
        }
    }
    out.position()
}

/// CUDA takes an array of pointers to a launch's arguments, or one packed buffer.
pub enum ArgumentAddresses {
    Array(u64),
    Packed { start: u64, len: u64 },
}

/// `extra` is a list of keys and values.
#[inline(always)]
pub fn argument_addresses(array: u64, extra: u64, mut word: impl FnMut(u64) -> Option<u64>) -> ArgumentAddresses {
    if array != 0 {
        return ArgumentAddresses::Array(array);
    }
    let (mut start, mut len) = (None, None);
    for pair in [extra, extra.wrapping_add(16)] {
        match word(pair) {
            Some(CU_LAUNCH_PARAM_BUFFER_POINTER) => start = word(pair + 8),
            Some(CU_LAUNCH_PARAM_BUFFER_SIZE) => len = word(pair + 8).and_then(&mut word),
            _ => break,
        }
    }
    let (start, len) = start.zip(len).unwrap_or_default();
    ArgumentAddresses::Packed { start, len }
}

impl ArgumentAddresses {
    /// Zero if it cannot be found.
    #[inline(always)]
    pub fn get(&self, index: usize, param: &Param, word: impl FnOnce(u64) -> Option<u64>) -> u64 {
        let offset = u64::from(param.offset);
        match *self {
            ArgumentAddresses::Array(array) => word(array.wrapping_add(8 * index as u64)).unwrap_or(0),
            ArgumentAddresses::Packed { start, len } if offset + u64::from(param.size) <= len => {
                start.wrapping_add(offset)
            }
            _ => 0,
        }
    }
}
