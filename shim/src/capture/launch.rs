//! Writes a kernel's handle with its id, and for a launch the arguments too.

use super::Stage;
use super::encoder::{Encoder, MAX_BYTES, Scope, write_bytes, write_pointer};
use super::memory::unsigned;
use crate::objects::addresses;
use gputrace_api::{Flow, KindId, Launch, Library};
use gputrace_trace::kernel::{KernelId, Param};
use gputrace_trace::record::wire::{BYTES_WITH_POINTERS, Tag, Writer};

const CU_LAUNCH_PARAM_BUFFER_POINTER: u64 = 1;
const CU_LAUNCH_PARAM_BUFFER_SIZE: u64 = 2;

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
            let is_local = param.ty.as_ref().is_some_and(|ty| ty.starts_with("local "));
            values.write(index, is_local, &mut self.out, |out, bytes, size| match size {
                ..=8 => write_bytes(out, &tracer.handles, bytes, size, tracer.argument_kinds),
                _ => write_argument(out, bytes, size),
            });
        }
    }

    fn passed_arguments(&mut self, launch: Launch, params: &[Param], scope: &Scope) {
        let sibling = |at: Option<u8>| {
            at.map_or(0, |at| unsigned(&scope.bytes[scope.members[usize::from(at)].offset as usize..], 8))
        };
        let memory = self.memory();
        let arguments = argument_addresses(sibling(launch.params), sibling(launch.extra), |at| memory.word(at));
        for (index, param) in params.iter().enumerate() {
            if !self.has_room() {
                break;
            }
            let (address, size) = (arguments.get(index, param, |at| memory.word(at)), param.size as usize);
            match memory.read(address, size.min(MAX_BYTES)) {
                Some(bytes) => write_argument(&mut self.out, &bytes, size),
                None => self.out.head(Tag::Unread, address),
            }
        }
    }
}

/// Writes the first `bytes` of a kernel's argument of `size`, with any pointers in it by name.
#[inline]
fn write_argument(out: &mut Writer, bytes: &[u8], size: usize) {
    let words = (0..).step_by(8).zip(bytes.as_chunks().0).filter(|_| size.is_multiple_of(8));
    let mut pointers = words.filter_map(|(at, &word)| Some((at, addresses::find_alive(u64::from_le_bytes(word))?)));
    let Some(first) = pointers.next() else { return out.string(Tag::Bytes, bytes, size > bytes.len()) };
    if size == 8 {
        return write_pointer(out, first.1.name(), first.1.offset);
    }
    out.head(Tag::Pair, BYTES_WITH_POINTERS);
    out.string(Tag::Bytes, bytes, size > bytes.len());
    out.head(Tag::List, 1);
    for (at, pointer) in std::iter::once(first).chain(pointers) {
        out.head(Tag::Unsigned, at);
        write_pointer(out, pointer.name(), pointer.offset);
    }
    out.head(Tag::End, 0);
}

/// CUDA takes an array of pointers to a launch's arguments, or one packed buffer.
pub enum ArgumentAddresses {
    Array(u64),
    Packed { start: u64, len: u64 },
}

/// `extra` is a list of keys and values.
#[inline]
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
    #[inline]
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
