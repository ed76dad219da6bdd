//! Writes a kernel's handle with its id, and for a launch the arguments too.

use super::Stage;
use super::encoder::{Encoder, Scope, write_bytes};
use super::memory::unsigned;
use crate::driver::Driver;
use crate::{kernels, process};
use gputrace_api::{Flow, KindId, Launch, Library};
use gputrace_trace::kernel::{KernelId, Param};
use gputrace_trace::record::wire::Tag;

const CU_LAUNCH_PARAM_BUFFER_POINTER: u64 = 1;
const CU_LAUNCH_PARAM_BUFFER_SIZE: u64 = 2;

/// The failures of a launch that come after the driver has found its kernel: a bad value, too many
/// resources, too large a cooperative launch, and a bad cluster size.
const KERNEL_WAS_FOUND: [i32; 4] = [1, 701, 720, 912];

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
        let (handles, function) = (&self.tracer.handles, self.capture.plan.function);
        // A struct may hold a handle that the driver has not looked at.
        let is_param = std::ptr::eq(scope.members, &function.params[..]);
        if function.library != Library::Cuda || raw == 0 {
            return None;
        } else if self.stage == Stage::Succeeded && is_param {
            handles.find_or_name(kind, raw);
        }
        let slot = handles.slot(kind, raw)?;
        let is_valid = self.stage == Stage::Succeeded || KERNEL_WAS_FOUND.contains(&self.capture.code);
        let id = kernels::cuda::describe(process::get(), Driver(self.capture.target), raw, is_valid)?;
        slot.set_kernel(Some(id).filter(|_| is_valid));
        Some(id)
    }

    fn set_arguments(&mut self, kind: KindId, raw: u64, params: &[Param]) {
        let Some(values) = self.tracer.handles.slot(kind, raw).and_then(|slot| slot.values()) else { return };
        let tracer = self.tracer;
        for (index, param) in params.iter().enumerate() {
            if !self.has_room() {
                break;
            }
            let is_local = param.ty.as_ref().is_some_and(|ty| ty.starts_with("local "));
            values.write(index, is_local, &mut self.out, |out, bytes, size| {
                write_bytes(out, &tracer.handles, bytes, size, tracer.argument_kinds)
            });
        }
    }

    /// CUDA takes an array of pointers to them, or one packed buffer.
    fn passed_arguments(&mut self, launch: Launch, params: &[Param], scope: &Scope) {
        let sibling = |at: Option<u8>| {
            at.map_or(0, |at| unsigned(&scope.bytes[scope.members[usize::from(at)].offset as usize..], 8))
        };
        let pointers = self.memory().read(sibling(launch.params), 8 * params.len());
        let buffer = if pointers.is_some() { None } else { self.packed_buffer(sibling(launch.extra)) };
        for (index, param) in params.iter().enumerate() {
            let (offset, size) = (u64::from(param.offset), u64::from(param.size));
            let address = match (&pointers, buffer) {
                (Some(pointers), _) => unsigned(&pointers[8 * index..], 8),
                (_, Some((start, len))) if offset + size <= len => start.wrapping_add(offset),
                _ => 0,
            };
            if !self.has_room() {
                break;
            } else if self.bytes(address, size as usize, &[]).is_none() {
                self.out.head(Tag::Unread, address);
            }
        }
    }

    /// The address and size in `extra`, a list of keys and values.
    fn packed_buffer(&self, extra: u64) -> Option<(u64, u64)> {
        let (memory, mut start, mut len) = (self.memory(), None, None);
        for pair in [extra, extra.wrapping_add(16)] {
            match memory.word(pair)? {
                CU_LAUNCH_PARAM_BUFFER_POINTER => start = memory.word(pair + 8),
                CU_LAUNCH_PARAM_BUFFER_SIZE => len = memory.word(memory.word(pair + 8)?),
                _ => break,
            }
        }
        start.zip(len)
    }
}
