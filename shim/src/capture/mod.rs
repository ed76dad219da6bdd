//! Turns a call's arguments into the values of its record, as the API table directs.

mod arguments;
mod encoder;
mod launch;
pub mod memory;
mod setter;
mod steps;
mod template;

pub use arguments::Arguments;
pub use encoder::write_pointer;
pub use launch::{Launched, argument_addresses};
pub use setter::{Setter, keep_argument};
pub use steps::{Outputs, Steps, handle_keys};
pub use template::Template;

use crate::objects::{Slot, addresses};
use crate::route::Route;
use crate::tracer::{Plan, Tracer};
use encoder::{Encoder, Scope};
use gputrace_api::{Flow, Integer, KindId, Member, SetId, Shape};
use gputrace_trace::record::wire::{Tag, Writer, signed_head};
use memory::Memory;
use std::cell::Cell;
use steps::{Query, Step, StepKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// No pointer is followed: the driver has not vouched for any.
    Entered,
    /// Inputs are read with care, and outputs not at all.
    Failed,
    Succeeded,
}

/// A call's arguments, and what gputrace keeps beside them.
pub struct Capture {
    pub plan: &'static Plan,
    pub arguments: Arguments,
    /// The real function, or zero if there is none.
    pub target: usize,
    /// Its status, once it has returned.
    pub code: i32,
    /// An address that the call overwrites, and the input that was there on entry.
    pub before: Option<(u64, u64)>,
    /// Where the driver writes a count that the program did not ask for.
    pub filled: Cell<u64>,
    /// The offset and slot of one of its handles, if that has been looked up.
    pub found: Cell<Option<(u32, &'static Slot)>>,
    /// As it was at the start: by the time a launch returns, its handle may be another kernel's.
    pub launched: Option<Launched>,
}

/// Where the values that are encoded only once are, in a call's slot.
#[derive(Clone, Copy, Default)]
pub struct Leading {
    start: u16,
    len: u16,
}

impl Leading {
    #[inline(always)]
    pub fn copy(self, slot: &[u8], out: &mut Writer) {
        out.raw_prefix(&slot[self.start.into()..], self.len.into());
    }
}

impl Capture {
    #[inline(always)]
    pub fn new(route: &'static Route, arguments: Arguments) -> Capture {
        Capture {
            plan: route.plan,
            arguments,
            target: route.target,
            code: 0,
            before: None,
            filled: Cell::new(u64::MAX),
            found: Cell::new(None),
            launched: None,
        }
    }

    /// That of the handle at `offset`.
    #[inline(always)]
    pub fn slot(&self, tracer: &Tracer, kind: KindId, offset: u32) -> Option<&'static Slot> {
        match self.found.get() {
            Some((at, slot)) if at == offset => Some(slot),
            _ => tracer.handles.slot(kind, self.arguments.word(offset)),
        }
    }

    /// Has the driver say how much of an output it fills, if the program does not ask. Gives whether it did.
    #[inline(always)]
    pub fn lend_count(&self) -> bool {
        // With both NULL the call is an error, which must stay one.
        let is_needed = |(array, count): &(&Member, &Member)| {
            self.arguments.word(array.offset) != 0 && self.arguments.word(count.offset) == 0
        };
        self.plan
            .filled
            .filter(is_needed)
            .map(|(_, count)| self.arguments.set(count, self.filled.as_ptr() as u64))
            .is_some()
    }

    /// Whether it is a query whose answer may be a handle, which then needs a name.
    #[inline(always)]
    pub fn asks_for_handle(&self, tracer: &Tracer) -> bool {
        let Outputs::Answer(key) = self.plan.steps.outputs else { return false };
        tracer.handle_keys.get(self.arguments.word(key) as u32 as usize).is_none_or(|&is_handle| is_handle)
    }

    /// Whether the handle that a call has looked up, if any, has a name. It must have succeeded.
    #[inline(always)]
    pub fn gave_known_handles(&self, tracer: &Tracer) -> bool {
        let Outputs::Handle(offset, kind) = self.plan.steps.outputs else { return true };
        let raw = self.memory(Stage::Succeeded).word(self.arguments.word(offset));
        raw.is_none_or(|raw| raw == 0 || tracer.handles.find_alive(kind, raw).is_some())
    }

    /// Writes the values of a call that has not returned, and gives their size.
    #[inline(always)]
    pub fn entry(&self, tracer: &'static Tracer, slot: &mut [u8]) -> (usize, Leading) {
        let (mut out, steps) = (Writer::new(slot, 0), &self.plan.steps);
        if let Some(Step { kind: StepKind::Launch(kind), offset, param, .. }) = steps.ahead {
            match self.named_kernel(tracer, &mut out, kind, offset) {
                Some((tag, number)) => out.wide_head(tag, number),
                None => out.lend(|room| self.param(tracer, room, param, Stage::Entered)),
            }
        }
        let start = out.position();
        self.params(tracer, &mut out, &steps.leading, Stage::Entered);
        let leading = Leading { start: start as u16, len: (out.position() - start) as u16 };
        self.params(tracer, &mut out, &steps.rest, Stage::Entered);
        (out.position(), leading)
    }

    /// Writes the values of a call that has returned `result`. `leading` has the slot that `entry` wrote, if it ran.
    #[inline(always)]
    pub fn exit(
        &self,
        tracer: &'static Tracer,
        out: &mut Writer,
        stage: Stage,
        leading: Option<(&[u8], Leading)>,
        result: u64,
    ) {
        if let Some(step) = &self.plan.steps.ahead {
            out.lend(|room| self.step(tracer, room, step, stage));
        }
        match leading {
            Some((slot, leading)) => leading.copy(slot, out),
            None => self
                .plan
                .steps
                .leading
                .iter()
                .for_each(|step| out.lend(|room| self.param(tracer, room, step.param, stage))),
        }
        self.params(tracer, out, &self.plan.steps.rest, stage);
        if let Some(shape) = &self.plan.function.returns {
            out.lend(|room| {
                let mut encoder = self.encoder(tracer, room, stage, Flow::New);
                encoder.any_value(shape, &result.to_le_bytes(), &Scope::NONE);
                encoder.out.position()
            });
        }
    }

    /// Each short cut ends in the one `head`, which keeps the code small enough for a cache that the program has filled.
    #[inline(always)]
    fn params(&self, tracer: &'static Tracer, out: &mut Writer, steps: &[Step], stage: Stage) {
        for step in steps {
            let word = self.arguments.word(step.offset);
            if stage == Stage::Entered && step.is_pointer {
                out.wide_head(Tag::Unread, word);
                continue;
            }
            let head = match step.kind {
                StepKind::Unsigned32 => Some((Tag::Unsigned, u64::from(word as u32))),
                StepKind::Unsigned64 => Some((Tag::Unsigned, word)),
                StepKind::Signed32 => Some(signed_head((word as i32).into())),
                StepKind::Constant32(set) => Some(constant(out, set, word as u32)),
                StepKind::Handle(_) if word == 0 => Some((Tag::Address, 0)),
                StepKind::Handle(kind) => self.slot(tracer, kind, step.offset).and_then(handle),
                StepKind::Kernel(kind) => self.named_kernel(tracer, out, kind, step.offset),
                StepKind::Address => (!addresses::may_hold(word)).then_some((Tag::Address, word)),
                StepKind::ArgumentList => Some((Tag::Address, word)),
                StepKind::Launch(..) | StepKind::Other => None,
                _ if stage == Stage::Entered => None,
                _ if word == 0 || word == self.filled.as_ptr() as u64 => Some((Tag::Unread, 0)),
                _ if stage == Stage::Failed || self.plan.function.checked => None,
                StepKind::Argument(size, kinds) => match (self.arguments.word(size), self.memory(stage)) {
                    (4, memory) if let Some(bytes) = memory.read(word, 4) => {
                        out.string(Tag::Bytes, &bytes, false);
                        continue;
                    }
                    (8, memory) if let Some(bytes) = memory.read(word, 8) => {
                        encoder::write_bytes(out, &tracer.handles, &bytes, 8, kinds);
                        continue;
                    }
                    _ => None,
                },
                _ => self.output(tracer, out, step, word),
            };
            match head {
                Some((tag, number)) => out.head(tag, number),
                None if stage == Stage::Entered => out.lend(|room| self.param(tracer, room, step.param, stage)),
                None => out.lend(|room| self.step(tracer, room, step, stage)),
            }
        }
    }

    /// These two give a value's last head, and write nothing if they give nothing.
    #[inline(always)]
    fn named_kernel(&self, tracer: &Tracer, out: &mut Writer, kind: KindId, offset: u32) -> Option<(Tag, u64)> {
        let slot = self.slot(tracer, kind, offset)?;
        let (id, handle) = slot.kernel().zip(handle(slot))?;
        out.head(Tag::Kernel, u64::from(id) * 2);
        Some(handle)
    }

    #[inline(always)]
    fn output(&self, tracer: &Tracer, out: &mut Writer, step: &Step, address: u64) -> Option<(Tag, u64)> {
        let memory = self.trusted_memory()?;
        let number = || memory.read(address, 4).map(|bytes| memory::unsigned(&bytes, 4) as u32);
        Some(match &step.kind {
            StepKind::SignedOutput32 => signed_head((number()? as i32).into()),
            &StepKind::ConstantOutput32(set) => constant(out, set, number()?),
            &StepKind::HandleOutput(kind) => {
                (Tag::Handle, tracer.handles.find_alive(kind, memory.word(address)?)?.pack())
            }
            StepKind::Answer(query) => (Tag::Unsigned, self.unsigned_answer(tracer, memory, query, address)?),
            _ => return None,
        })
    }

    /// The answer at `address`, if it is a whole unsigned number, as most are.
    #[inline(always)]
    fn unsigned_answer(&self, tracer: &Tracer, memory: Memory, query: &Query, address: u64) -> Option<u64> {
        let word = |offset| self.arguments.word(offset);
        let shape = tracer.api.choices[usize::from(query.cases)].get(i64::from(word(query.key) as u32))?;
        let &Shape::Integer(Integer { size, signed: false }) = shape else { return None };
        if word(query.room).min(memory.word(word(query.filled))?) < size.into() {
            return None;
        }
        Some(memory::unsigned(&memory.read(address, size.into())?, size.into()))
    }

    #[inline(always)]
    pub fn memory(&self, stage: Stage) -> Memory {
        // SAFETY: the call has succeeded, and the table gives no more than the driver read or wrote.
        unsafe { Memory::trusted_if(stage == Stage::Succeeded && !self.plan.function.checked) }
    }

    /// That of a call that has succeeded, if the compiler is to know that it is trusted.
    #[inline(always)]
    fn trusted_memory(&self) -> Option<Memory> {
        (!self.plan.function.checked).then(|| self.memory(Stage::Succeeded))
    }

    /// `names` may list several, for functions that call one thing by different names.
    pub fn param_named(&self, names: &str) -> Option<&'static Member> {
        self.plan.function.params.iter().find(|param| names.split(' ').any(|name| param.name == name))
    }

    /// Zero if the function has no such parameter.
    pub fn arg(&self, names: &str) -> u64 {
        self.param_named(names).map_or(0, |param| self.arguments.get(param))
    }

    /// The field at `path` in the struct that a parameter points to, once the call has returned.
    pub fn field(&self, param: &str, path: &[&str]) -> Option<(u64, &'static Member)> {
        self.field_of_item(self.param_named(param)?, 0, path)
    }

    /// The same, in one of an array of structs.
    pub fn field_of_item(&self, param: &'static Member, at: u64, path: &[&str]) -> Option<(u64, &'static Member)> {
        let mut shape = match &param.shape.pointer()?.to {
            Shape::Array { item, .. } => item,
            shape => shape,
        };
        let (mut address, mut found) = (self.arguments.get(param).wrapping_add(at * shape.size() as u64), None);
        for name in path {
            let Shape::Struct { id, .. } = *shape else { return None };
            let members = &crate::tracer::get().api.structs[usize::from(id)].members;
            let member = members.iter().find(|member| member.name == *name)?;
            (address, shape, found) = (address.wrapping_add(member.offset.into()), &member.shape, Some(member));
        }
        let (size, stage) = (shape.size().min(8), if self.code == 0 { Stage::Succeeded } else { Stage::Failed });
        // A launch's is also read before the call.
        let memory = if self.plan.watch.launch.is_some() { Memory::CHECKED } else { self.memory(stage) };
        Some(memory::unsigned(&memory.read(address, size)?, size)).zip(found)
    }

    /// The handles that a call that has succeeded has put in an output array.
    pub fn filled(&self, array: &Member) -> Vec<u64> {
        let memory = self.memory(Stage::Succeeded);
        let count = self.plan.filled.and_then(|(_, count)| memory.read(self.arguments.get(count), 4));
        let count = count.map_or(0, |count| memory::unsigned(&count, 4));
        memory.words(self.arguments.get(array), count.min(self.arg("num_entries num_kernels")))
    }

    #[inline(always)]
    fn encoder<'a>(&'a self, tracer: &'static Tracer, room: &'a mut [u8], stage: Stage, flow: Flow) -> Encoder<'a> {
        Encoder { tracer, capture: self, stage, out: Writer::new(room, 0), flow }
    }

    #[inline(never)]
    fn param(&self, tracer: &'static Tracer, room: &mut [u8], param: &Member, stage: Stage) -> usize {
        let scope = Scope { members: &self.plan.function.params, bytes: self.arguments.bytes(), index: 0 };
        let mut encoder = self.encoder(tracer, room, stage, Flow::In);
        match &param.shape {
            Shape::Pointer(pointer) => encoder.pointer(pointer, self.arguments.word(param.offset), &scope),
            shape => encoder.value(shape, &scope.bytes[param.offset as usize..], &scope),
        }
        encoder.out.position()
    }
}

#[inline(always)]
fn handle(slot: &Slot) -> Option<(Tag, u64)> {
    Some((Tag::Handle, slot.name()?.pack()))
}

#[inline(always)]
fn constant(out: &mut Writer, set: SetId, value: u32) -> (Tag, u64) {
    out.head(Tag::Constant, set.into());
    (Tag::Unsigned, value.into())
}

#[cold]
pub fn read_before(arguments: &Arguments, param: &Member) -> Option<(u64, u64)> {
    let (address, size) = (arguments.get(param), param.shape.pointer()?.to.size());
    Some((address, memory::unsigned(&Memory::CHECKED.read(address, size)?, size)))
}
