//! The values of a query that takes and gives a few small numbers, written with no branch on its parameters.

use super::Capture;
use super::memory::{Memory, unsigned};
use super::steps::{StepKind, Steps};
use crate::tracer::Tracer;
use gputrace_api::{FunctionId, KindId};
use gputrace_trace::record::blank::{Blank, NOWHERE};
use gputrace_trace::record::wire::{Tag, Writer};

const FIELDS: usize = 3;
const ENTRY: usize = 48;

/// One parameter.
#[derive(Clone, Copy)]
struct Field {
    /// The bits of its word that count, and those that must be clear.
    mask: u64,
    forbidden: u64,
    is_output: bool,
    entry_place: u8,
    place: u8,
}

/// Only for a function whose outputs can be trusted. All that a call needs of its plan is in here, in few lines of the cache.
pub struct Template {
    pub id: FunctionId,
    fields: [Field; FIELDS],
    /// The first parameter is a place for a handle of this kind.
    handle: Option<KindId>,
    pub blank: Blank,
    entry: [u8; ENTRY],
    entry_len: u8,
}

impl Template {
    pub fn new(id: FunctionId, steps: &Steps) -> Option<Template> {
        let kinds = Vec::from_iter(steps.ahead.iter().chain(&steps.leading).chain(&steps.rest).map(|step| step.kind));
        let (mut entry, none) = (
            [0; ENTRY],
            Field { mask: 0, forbidden: 0, is_output: false, entry_place: ENTRY as u8 - 8, place: NOWHERE },
        );
        let (mut fields, mut handle, mut fits) = ([none; FIELDS], None, kinds.len() <= FIELDS);
        let mut before = Writer::new(&mut entry, 0);
        let blank = Blank::new(id, |after| {
            for (at, (field, &kind)) in fields.iter_mut().zip(&kinds).enumerate() {
                let (is_output, tag, set) = match kind {
                    StepKind::Unsigned32 | StepKind::Signed32 => (false, Tag::Unsigned, None),
                    StepKind::Constant32(set) => (false, Tag::Unsigned, Some(set)),
                    StepKind::Handle(_) => (false, Tag::Address, None),
                    StepKind::SignedOutput32 => (true, Tag::Unsigned, None),
                    StepKind::ConstantOutput32(set) => (true, Tag::Unsigned, Some(set)),
                    StepKind::HandleOutput(kind) if at == 0 => (handle.replace(kind).is_none(), Tag::Handle, None),
                    _ => return fits = false,
                };
                set.inspect(|&set| after.head(Tag::Constant, set.into()));
                set.filter(|_| !is_output).inspect(|&set| before.head(Tag::Constant, set.into()));
                let (mask, forbidden) = match (is_output, tag) {
                    (true, _) => (u64::MAX, 0),
                    (_, Tag::Address) => (u64::MAX, u64::MAX),
                    _ => (u32::MAX.into(), 0xffff_ff00),
                };
                let entry_place = before.blank_head(if is_output { Tag::Unread } else { tag }, 8);
                *field = Field {
                    mask,
                    forbidden,
                    is_output,
                    entry_place,
                    place: after.blank_head(tag, if at == 0 { 2 } else { 1 }),
                };
            }
        });
        let entry_len = before.position() as u8;
        fits.then_some(Template { id, fields, handle, blank, entry, entry_len })
    }

    #[inline(always)]
    fn words(&self, capture: &Capture) -> [u64; FIELDS] {
        [0, 1, 2].map(
            #[inline(always)]
            |at| capture.arguments.word(8 * at as u32) & self.fields[at].mask,
        )
    }

    /// Whether the call's numbers are small, and its handles NULL.
    #[inline(always)]
    pub fn admits(&self, capture: &Capture) -> bool {
        self.words(capture).iter().zip(&self.fields).fold(0, |bits, (word, field)| bits | word & field.forbidden) == 0
    }

    /// As [`Capture::entry`].
    #[inline(always)]
    pub fn entry(&self, capture: &Capture, slot: &mut [u8]) -> usize {
        slot[..ENTRY].copy_from_slice(&self.entry);
        for (word, field) in self.words(capture).into_iter().zip(&self.fields) {
            slot[field.entry_place.into()..][..8].copy_from_slice(&word.to_le_bytes());
        }
        self.entry_len.into()
    }

    /// Whether the handle that a call has given, if any, has a name.
    #[inline(always)]
    pub fn gave_known_handle(&self, capture: &Capture, tracer: &Tracer) -> bool {
        self.handle.is_none() || capture.gave_known_handles(tracer)
    }

    /// The numbers of a call that has succeeded, each with its place in the blank.
    #[inline(always)]
    pub fn numbers(&self, capture: &Capture, tracer: &Tracer) -> Option<[(u8, u64); FIELDS]> {
        // SAFETY: the driver has just written these outputs.
        let (memory, mut numbers) = (unsafe { Memory::trusted_if(true) }, [(0, 0); FIELDS]);
        for (at, (number, field)) in numbers.iter_mut().zip(&self.fields).enumerate() {
            let own = capture.arguments.frame() as u64 + 8 * at as u64;
            let address = std::hint::select_unpredictable(field.is_output, capture.arguments.word(8 * at as u32), own);
            *number = (field.place, unsigned(&memory.read(address, 4)?, 4) & field.mask);
        }
        if let Some(kind) = self.handle {
            numbers[0].1 = tracer.handles.find_alive(kind, memory.word(capture.arguments.word(0))?)?.pack();
        }
        Some(numbers)
    }
}
