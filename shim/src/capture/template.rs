//! The values of a query that takes and gives a few small numbers, written with no branch on its parameters.

use super::Capture;
use super::memory::{Memory, unsigned};
use super::steps::{StepKind, Steps};
use crate::thread::Local;
use crate::tracer::Tracer;
use gputrace_api::{FunctionId, KindId};
use gputrace_trace::record::blank::{Blank, NUMBERS};
use gputrace_trace::record::wire::{Handle, Tag, Writer};

const ENTRY: usize = 48;

/// Only for a function whose outputs can be trusted. It has all that a call needs of its plan, and what is needed without
/// a recording is in the first line of the cache.
#[repr(C, align(64))]
pub struct Template {
    /// For each parameter: the bits of its word that must be clear, and those that count.
    forbidden: [u64; NUMBERS],
    masks: [u64; NUMBERS],
    pub id: FunctionId,
    /// The first parameter is a place for a handle of this kind.
    handle: Option<KindId>,
    is_output: [bool; NUMBERS],
    entry_places: [u8; NUMBERS],
    entry_len: u8,
    entry: [u8; ENTRY],
    pub blank: Blank,
}

impl Template {
    pub fn new(id: FunctionId, steps: &Steps) -> Option<Template> {
        let kinds = Vec::from_iter(steps.ahead.iter().chain(&steps.leading).chain(&steps.rest).map(|step| step.kind));
        let (mut forbidden, mut masks, mut is_output, mut handle) =
            <([u64; NUMBERS], [u64; NUMBERS], [bool; NUMBERS], _)>::default();
        let (mut entry, mut entry_places, mut fits) = ([0; ENTRY], [ENTRY as u8 - 8; NUMBERS], kinds.len() <= NUMBERS);
        let mut before = Writer::new(&mut entry, 0);
        let blank = Blank::new(id, |after, places| {
            for (at, &kind) in kinds.iter().enumerate().take(NUMBERS) {
                let (tag, set);
                (is_output[at], tag, set) = match kind {
                    StepKind::Unsigned32 | StepKind::Signed32 => (false, Tag::Unsigned, None),
                    StepKind::Constant32(set) => (false, Tag::Unsigned, Some(set)),
                    StepKind::Handle(_) => (false, Tag::Address, None),
                    StepKind::SignedOutput32 => (true, Tag::Unsigned, None),
                    StepKind::ConstantOutput32(set) => (true, Tag::Unsigned, Some(set)),
                    StepKind::HandleOutput(kind) if at == 0 => {
                        (Option::replace(&mut handle, kind).is_none(), Tag::Handle, None)
                    }
                    _ => return fits = false,
                };
                set.inspect(|&set| after.head(Tag::Constant, set.into()));
                set.filter(|_| !is_output[at]).inspect(|&set| before.head(Tag::Constant, set.into()));
                (masks[at], forbidden[at]) = match (is_output[at], tag) {
                    (true, _) => (u64::MAX, 0),
                    (_, Tag::Address) => (u64::MAX, u64::MAX),
                    _ => (u32::MAX.into(), 0xffff_ff00),
                };
                entry_places[at] = before.blank_head(if is_output[at] { Tag::Unread } else { tag }, 8);
                places[at] = after.blank_head(tag, if at == 0 { 2 } else { 1 });
            }
        });
        let entry_len = before.position() as u8;
        fits.then_some(Template { forbidden, masks, id, handle, is_output, entry_places, entry_len, entry, blank })
    }

    /// The call's words, if its numbers are small and its handles NULL.
    #[inline(always)]
    pub fn admit(&self, capture: &Capture) -> Option<[u64; NUMBERS]> {
        let words = [0, 8, 16].map(|offset| capture.arguments.word(offset));
        (words.iter().zip(self.forbidden).fold(0, |bits, (word, forbidden)| bits | word & forbidden) == 0)
            .then_some(words)
    }

    /// As [`Capture::entry`].
    #[inline(always)]
    pub fn entry(&self, words: [u64; NUMBERS], slot: &mut [u8]) -> usize {
        slot[..ENTRY].copy_from_slice(&self.entry);
        for at in 0..NUMBERS {
            slot[self.entry_places[at].into()..][..8].copy_from_slice(&(words[at] & self.masks[at]).to_le_bytes());
        }
        self.entry_len.into()
    }

    /// The handle that a successful call has given, if it gives one. Nothing unless that has a name.
    #[inline(always)]
    pub fn given_handle(&self, capture: &Capture, local: &Local, tracer: &Tracer) -> Option<Option<Handle>> {
        let Some(kind) = self.handle else { return Some(None) };
        Some(tracer.handles.live_slot_again(&local.context, kind, self.given(capture)?)?.name())
    }

    /// The same, as the driver has it.
    #[inline(always)]
    pub fn given(&self, capture: &Capture) -> Option<u64> {
        // SAFETY: the driver has just written it.
        self.handle.and_then(|_| unsafe { Memory::trusted_if(true) }.word(capture.arguments.word(0)))
    }

    /// Those of a successful call.
    #[inline(always)]
    pub fn numbers(&self, capture: &Capture, handle: Option<Handle>) -> Option<[u64; NUMBERS]> {
        // SAFETY: the driver has just written these outputs.
        let (memory, mut numbers) = (unsafe { Memory::trusted_if(true) }, [0; NUMBERS]);
        for (at, number) in numbers.iter_mut().enumerate() {
            let own = capture.arguments.frame() as u64 + 8 * at as u64;
            let address =
                std::hint::select_unpredictable(self.is_output[at], capture.arguments.word(8 * at as u32), own);
            *number = unsigned(&memory.read(address, 4)?, 4) & self.masks[at];
        }
        numbers[0] = handle.map_or(numbers[0], Handle::pack);
        Some(numbers)
    }
}
