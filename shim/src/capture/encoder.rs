//! Walks a shape over the program's bytes, and writes the values that they hold.

use super::memory::{Memory, unsigned};
use super::{Capture, Stage};
use crate::objects::{Handles, addresses};
use crate::tracer::Tracer;
use gputrace_api::{Flow, Integer, KindId, Length, Member, Pointer, SetId, Shape};
use gputrace_trace::record::wire::{CHANGE, Handle, POINTER, Tag, Writer};
use gputrace_trace::table;

const MAX_ITEMS: usize = 256;
const MAX_TEXT: usize = 8192;
const MAX_BRIEF_TEXT: usize = 48;
pub(super) const MAX_BYTES: usize = 256;
/// Lists and strings stop short of the buffer's last bytes, which are kept for values of fixed size.
pub(super) const RESERVE: usize = 8192;

/// The struct or frame whose members give lengths and pick types.
pub struct Scope<'a> {
    pub members: &'a [Member],
    pub bytes: &'a [u8],
    /// Which item of an array is being written. Sibling arrays run parallel to it.
    pub index: usize,
}

impl Scope<'_> {
    pub const NONE: Scope<'static> = Scope { members: &[], bytes: &[], index: 0 };
}

pub struct Encoder<'a> {
    pub tracer: &'static Tracer,
    pub capture: &'a Capture,
    pub stage: Stage,
    pub out: Writer<'a>,
    /// Whether the handles that are met are inputs, outputs or new objects.
    pub flow: Flow,
}

#[inline(always)]
fn integer(bytes: &[u8], integer: Integer) -> i64 {
    let unused = 64 - 8 * u32::from(integer.size);
    let value = unsigned(bytes, integer.size.into()) as i64;
    if integer.signed { value << unused >> unused } else { value }
}

/// Writes the first `bytes` of `size`, or the live handle of one of `kinds` that they are.
#[inline(always)]
pub fn write_bytes(out: &mut Writer, handles: &Handles, bytes: &[u8], size: usize, kinds: &[KindId]) {
    if size == 8
        && let Some(handle) = kinds.iter().find_map(|&kind| handles.find_alive(kind, unsigned(bytes, 8)))
    {
        return out.head(Tag::Handle, handle.pack());
    }
    out.string(Tag::Bytes, bytes, size > bytes.len());
}

#[inline(always)]
pub fn write_pointer(out: &mut Writer, allocation: Handle, offset: u64) {
    out.head(Tag::Pair, POINTER);
    out.head(Tag::Handle, allocation.pack());
    out.head(Tag::Unsigned, offset);
}

/// By the allocation that it is in, if there is one.
fn write_address(out: &mut Writer, address: u64) {
    match addresses::find_alive(address) {
        Some(pointer) => write_pointer(out, pointer.name, pointer.offset),
        None => out.head(Tag::Address, address),
    }
}

impl Encoder<'_> {
    #[inline(always)]
    pub(super) fn memory(&self) -> Memory {
        self.capture.memory(self.stage)
    }

    #[inline(always)]
    fn members(&mut self, members: &[Member], scope: &Scope) {
        for member in members {
            self.value(&member.shape, &scope.bytes[member.offset as usize..], scope);
        }
    }

    /// `bytes` starts with the value, and may run on past it.
    #[inline(always)]
    pub fn value(&mut self, shape: &Shape, bytes: &[u8], scope: &Scope) {
        match *shape {
            Shape::Integer(Integer { size, signed: false }) => {
                self.out.head(Tag::Unsigned, unsigned(bytes, size.into()))
            }
            Shape::Handle { kind, reserved } => self.handle(kind, reserved, unsigned(bytes, 8)),
            Shape::Pointer(ref pointer) => match unsigned(bytes, 8) {
                address if address == 0 || self.stage == Stage::Entered => self.out.head(Tag::Unread, address),
                address => self.inner_pointer(pointer, address, scope),
            },
            _ => self.rarer_value(shape, bytes, scope),
        }
    }

    fn rarer_value(&mut self, shape: &Shape, bytes: &[u8], scope: &Scope) {
        let bytes_of = |shape: &Shape| &bytes[..shape.size()];
        match *shape {
            Shape::Integer(kind) => self.out.signed(integer(bytes, kind)),
            Shape::Float { size: 4 } => self.out.head(Tag::Float32, unsigned(bytes, 4)),
            Shape::Float { .. } => self.out.head(Tag::Float64, unsigned(bytes, 8)),
            Shape::Address { size } => write_address(&mut self.out, unsigned(bytes, size.into())),
            Shape::Constant { set, integer: kind } => self.out.constant(set, integer(bytes, kind)),
            Shape::Kernel { kind, launch } => self.kernel(kind, launch, unsigned(bytes, 8), scope),
            Shape::Version => self.out.head(Tag::Version, unsigned(bytes, 4)),
            Shape::Chars(_) => {
                self.out.string(Tag::Text, bytes_of(shape).split(|&byte| byte == 0).next().unwrap_or_default(), false)
            }
            Shape::Array { ref item, count } => self.list(item, bytes_of(shape), count.unwrap_or(0) as usize, scope),
            Shape::Struct { id, .. } => {
                let members = &self.tracer.api.structs[usize::from(id)].members;
                self.out.head(Tag::Struct, id.into());
                self.members(members, &Scope { members, bytes, index: 0 });
            }
            Shape::Choice { .. } => match self.choose(shape, scope) {
                Some(chosen) => self.any_value(chosen, bytes, scope),
                None => self.out.string(Tag::Bytes, bytes_of(shape), false),
            },
            _ => self.out.string(Tag::Bytes, bytes_of(shape), false),
        }
    }

    /// [`Encoder::value`], where inlining it would only add code.
    #[inline(never)]
    pub fn any_value(&mut self, shape: &Shape, bytes: &[u8], scope: &Scope) {
        self.value(shape, bytes, scope);
    }

    #[inline(always)]
    pub(super) fn handle(&mut self, kind: KindId, reserved: Option<SetId>, raw: u64) {
        match self.tracer.handles.find(kind, raw) {
            Some(handle) if matches!(self.flow, Flow::In | Flow::InOut) => self.out.head(Tag::Handle, handle.pack()),
            _ => self.unnamed_handle(kind, reserved, raw),
        }
    }

    /// An input that no call has produced stays an address: it may be rubbish.
    fn unnamed_handle(&mut self, kind: KindId, reserved: Option<SetId>, raw: u64) {
        let (handles, function) = (&self.tracer.handles, self.capture.plan.function);
        let is_reserved = |set: &SetId| table::dictionary().sets[usize::from(*set)].name(raw as i64).is_some();
        let handle = match self.flow {
            _ if raw == 0 => None,
            _ if let Some(set) = reserved.filter(is_reserved) => return self.out.constant(set, raw as i64),
            Flow::In | Flow::InOut => None,
            // The object that the call makes has its name by now.
            Flow::New if function.role.as_ref().is_none_or(|role| role.kind != kind) => handles.name_new(kind, raw),
            _ => handles.find_or_name(kind, raw, function.library).and_then(|slot| slot.name()),
        };
        match handle {
            Some(handle) => self.out.head(Tag::Handle, handle.pack()),
            None => self.out.head(Tag::Address, raw),
        }
    }

    /// Writes the items in `bytes`, which are the first of `count`.
    fn list(&mut self, item: &Shape, bytes: &[u8], count: usize, scope: &Scope) {
        self.out.head(Tag::List, 0);
        let (size, mut rest, mut index) = (item.size(), bytes, 0);
        while rest.len() >= size && self.has_room() {
            self.value(item, rest, &Scope { index, ..*scope });
            (rest, index) = (&rest[size..], index + 1);
        }
        self.out.head(Tag::End, (count - index) as u64);
    }

    /// A call's slot is smaller than the reserve, but holds only values of fixed size.
    pub(super) fn has_room(&self) -> bool {
        self.out.room() > RESERVE || self.stage == Stage::Entered
    }

    #[inline(never)]
    fn inner_pointer(&mut self, pointer: &Pointer, address: u64, scope: &Scope) {
        self.pointer(pointer, address, scope);
    }

    #[inline(always)]
    pub fn pointer(&mut self, pointer: &Pointer, address: u64, scope: &Scope) {
        // What lies behind a pointer inside an output is part of that output.
        let outer = self.flow;
        self.flow = if outer == Flow::In { pointer.flow } else { outer };
        if let (Flow::InOut, Some((_, before))) = (pointer.flow, self.capture.before) {
            self.out.head(Tag::Pair, CHANGE);
            self.any_value(&pointer.to, &before.to_le_bytes(), scope);
        }
        let is_written = self.stage == Stage::Succeeded || matches!(pointer.flow, Flow::In | Flow::InOut);
        if !is_written || self.pointee(pointer, address, scope).is_none() {
            self.out.head(Tag::Unread, address);
        }
        self.flow = outer;
    }

    /// Writes nothing if it gives `None`.
    #[inline(always)]
    fn pointee(&mut self, pointer: &Pointer, address: u64, scope: &Scope) -> Option<()> {
        let mut count = None;
        for &length in &pointer.lengths {
            let Some(length) = self.length(length, scope) else { continue };
            count = Some(count.map_or(length, |count: u64| count.min(length)));
        }
        let size = count.map(|count| (count as usize).saturating_mul(pointer.unit as usize));
        let shape = match pointer.to {
            Shape::Choice { .. } => self.choose(&pointer.to, scope).unwrap_or(&Shape::Bytes(None)),
            ref shape => shape,
        };
        match *shape {
            // OpenCL gives a terminated string the length zero.
            Shape::Chars(None) => {
                self.text(address, size.filter(|&size| size > 0 || pointer.flow != Flow::In), pointer.brief)
            }
            Shape::Properties { keys, cases } => self.properties(keys, cases, address, size),
            Shape::Array { ref item, count: None } => {
                let count = if pointer.unit == 1 { size? / item.size() } else { count? as usize };
                let mut bytes = self.memory().read(address, count.min(MAX_ITEMS) * item.size())?;
                if let Some((place, before)) = self.capture.before.filter(|_| pointer.flow == Flow::In) {
                    let word = bytes
                        .to_mut()
                        .get_mut(place.wrapping_sub(address) as usize..)
                        .and_then(|rest| rest.first_chunk_mut());
                    word.into_iter().for_each(|word| *word = before.to_le_bytes());
                }
                self.list(item, &bytes, count, scope);
                Some(())
            }
            Shape::BytesOrHandle(ref kinds) => self.bytes(address, size?, kinds),
            Shape::Bytes(None) => self.bytes(address, size?, &[]),
            // The driver gave less than the table expects.
            _ if let Some(size) = size.filter(|&size| size < shape.size()) => self.bytes(address, size, &[]),
            _ => {
                let bytes = self.memory().read(address, shape.size())?;
                self.value(shape, &bytes, scope);
                Some(())
            }
        }
    }

    #[inline(always)]
    fn bytes(&mut self, address: u64, size: usize, kinds: &[KindId]) -> Option<()> {
        let bytes = self.memory().read(address, size.min(MAX_BYTES))?;
        write_bytes(&mut self.out, &self.tracer.handles, &bytes, size, kinds);
        Some(())
    }

    fn text(&mut self, address: u64, size: Option<usize>, brief: bool) -> Option<()> {
        let most = if brief { MAX_BRIEF_TEXT } else { MAX_TEXT }.min(self.out.room().saturating_sub(RESERVE));
        let text = self.memory().string(address, size.unwrap_or(usize::MAX).min(most + 1))?;
        self.out.string(Tag::Text, &text[..text.len().min(most)], text.len() > most);
        Some(())
    }

    /// Always by checked reads: a key that the table lacks may have any number of values.
    #[cold]
    fn properties(&mut self, keys: SetId, cases: u8, address: u64, size: Option<usize>) -> Option<()> {
        let count = size.map_or(MAX_ITEMS, |size| MAX_ITEMS.min(size / 8)) as u64;
        let mut words = (0..count).map_while(|at| Memory::CHECKED.word(address.wrapping_add(8 * at))).peekable();
        if count > 0 {
            words.peek()?;
        }
        let (cases, scope) = (&self.tracer.api.choices[usize::from(cases)], Scope::NONE);
        self.out.head(Tag::List, 1);
        while let Some(key) = words.next().filter(|&key| key != 0 && self.has_room()) {
            self.out.constant(keys, key as i64);
            match cases.get(key as i64) {
                Some(Shape::Array { item, .. }) if item.size() <= 8 => {
                    self.out.head(Tag::List, 0);
                    for word in words.by_ref().take_while(|&word| word != 0) {
                        self.any_value(item, &word.to_le_bytes(), &scope);
                    }
                    self.out.head(Tag::End, 0);
                }
                shape => {
                    let shape = shape.filter(|shape| (1..=8).contains(&shape.size())).unwrap_or(&Shape::Bytes(Some(8)));
                    self.any_value(shape, &words.next().unwrap_or(0).to_le_bytes(), &scope);
                }
            }
        }
        self.out.head(Tag::End, 0);
        Some(())
    }

    #[inline(always)]
    fn choose(&self, choice: &Shape, scope: &Scope) -> Option<&'static Shape> {
        let Shape::Choice { cases, key, .. } = *choice else { return None };
        self.tracer.api.choices[usize::from(cases)].get(self.sibling(key, scope)? as i64)
    }

    #[inline(always)]
    fn length(&self, length: Length, scope: &Scope) -> Option<u64> {
        match length {
            Length::Fixed(length) => Some(length.into()),
            Length::Member(at) => self.sibling(at, scope),
        }
    }

    #[inline(always)]
    fn sibling(&self, at: u8, scope: &Scope) -> Option<u64> {
        let member = &scope.members[usize::from(at)];
        let bytes = &scope.bytes[member.offset as usize..];
        match member.shape {
            // A negative count is no count.
            Shape::Integer(kind) => {
                Some(if kind.signed { integer(bytes, kind).max(0) } else { integer(bytes, kind) } as u64)
            }
            Shape::Pointer(ref pointer) => self.sibling_behind(pointer, unsigned(bytes, 8), scope.index),
            ref shape => Some(unsigned(bytes, shape.size())),
        }
    }

    #[inline(always)]
    fn sibling_behind(&self, pointer: &Pointer, address: u64, index: usize) -> Option<u64> {
        let (size, index) = match &pointer.to {
            Shape::Array { item, .. } => (item.size(), index),
            shape => (shape.size(), 0),
        };
        let address = Some(address).filter(|&address| address != 0)?.wrapping_add((size * index) as u64);
        let value = unsigned(&self.memory().read(address, size)?, size);
        // An inout count is a capacity going in, and may be more than that coming out.
        Some(if pointer.flow == Flow::InOut { value.min(self.capture.before?.1) } else { value })
    }
}
