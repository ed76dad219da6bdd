//! Turns a call's arguments into the values of its record, as the API table directs.

mod arguments;
mod encoder;
mod handles;
pub mod memory;

pub use arguments::Arguments;
pub use handles::Handles;

use crate::tracer::{Plan, Tracer};
use encoder::{Encoder, Scope};
use gputrace_api::{Api, Flow, Function, Member, Shape};
use gputrace_trace::record::wire::Writer;
use memory::Memory;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// No pointer is followed: the driver has not vouched for any.
    Entered,
    /// Inputs are read with care, and outputs not at all.
    Failed,
    Succeeded,
}

/// The leading parameters that are no pointers. They are encoded once, on entry: by the time a
/// release returns, another thread may have been given the same handle for a new object.
#[derive(Clone, Copy, Default)]
pub struct Prefix {
    params: usize,
    len: usize,
}

#[derive(Clone, Copy)]
pub struct Capture<'a> {
    pub tracer: &'static Tracer,
    pub plan: &'static Plan,
    pub arguments: &'a Arguments,
    pub stage: Stage,
    /// What the inout parameter pointed to on entry.
    pub before: Option<u64>,
    /// A pointer that gputrace put in the place of the program's NULL.
    pub lent: u64,
}

impl Capture<'_> {
    /// Writes the values of a call that has not returned, and gives their size.
    #[inline(always)]
    pub fn entry(&self, slot: &mut [u8]) -> (usize, Prefix) {
        let mut out = Writer::new(slot, 0);
        let (leading, rest) = self.plan.function.logged_params().split_at(self.plan.leading_values);
        self.params(&mut out, leading);
        let prefix = Prefix { params: leading.len(), len: out.position() };
        self.params(&mut out, rest);
        (out.position(), prefix)
    }

    /// Writes the values of a call that has returned `result`. `slot` is what `entry` wrote.
    #[inline(always)]
    pub fn exit(&self, out: &mut Writer, prefix: Prefix, slot: &[u8], result: u64) {
        out.raw_prefix(slot, prefix.len);
        self.params(out, &self.plan.function.logged_params()[prefix.params..]);
        if let Some(shape) = &self.plan.function.returns {
            let scope = Scope { members: &[], bytes: &[], index: 0 };
            Encoder::new(self, out, Flow::New).value(shape, &result.to_le_bytes(), &scope);
        }
    }

    #[inline(always)]
    fn params(&self, out: &mut Writer, params: &[Member]) {
        let scope = Scope { members: &self.plan.function.params, bytes: self.arguments.bytes(), index: 0 };
        Encoder::new(self, out, Flow::In).members(params, &scope);
    }
}

#[cold]
pub fn read_inout(arguments: &Arguments, param: &Member) -> Option<u64> {
    let size = param.shape.pointer()?.to.size();
    Some(memory::unsigned(&Memory::CHECKED.read(arguments.get(param), size)?, size))
}

/// Whether a successful call can hand the program a handle.
pub fn names_handles(api: &Api, function: &Function) -> bool {
    fn holds_handle(api: &Api, shape: &Shape) -> bool {
        match shape {
            Shape::Handle { .. } | Shape::Choice { .. } => true,
            Shape::Array { item, .. } => holds_handle(api, item),
            Shape::Pointer(pointer) => holds_handle(api, &pointer.to),
            Shape::Struct { id, .. } => {
                api.structs[usize::from(*id)].members.iter().any(|member| holds_handle(api, &member.shape))
            }
            _ => false,
        }
    }
    let pointers = function.params.iter().filter_map(|param| param.shape.pointer());
    let outputs = pointers.filter(|pointer| pointer.flow != Flow::In).map(|pointer| &pointer.to);
    outputs.chain(&function.returns).any(|shape| holds_handle(api, shape))
}
