//! The arguments that are set on an OpenCL kernel, kept for its launches to show.
//!
//! OpenCL lets one thread at a time set them. They are atomic so that a program that breaks that
//! rule gets a wrong line, and nothing worse.

use crate::capture::memory::{Memory, unsigned};
use crate::capture::write_pointer;
use crate::objects::{ARGUMENT, Object, Slot, addresses};
use crate::tracer::Tracer;
use gputrace_trace::record::wire::{Handle, Tag, Writer};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

/// Enough for the widest vector, `double16`.
const WORDS: usize = 16;

const UNSET: u64 = 0;
const BYTES: u64 = 1;
/// A size with no value: local memory, or a NULL buffer.
const SIZE_ALONE: u64 = 2;
const ADDRESS: u64 = 3;
/// The words hold a buffer's name, which it keeps when its handle is used again.
const BUFFER: u64 = 4;
/// The same, and an offset.
const POINTER: u64 = 5;

#[derive(Default)]
struct Value {
    /// Eight times the size, plus one of the constants above.
    state: AtomicU64,
    slot: AtomicPtr<Slot>,
    words: [AtomicU64; WORDS],
}

impl Value {
    fn set_object(&self, state: u64, slot: &'static Slot, name: Handle, offset: u64) {
        slot.mark(ARGUMENT);
        self.slot.store(std::ptr::from_ref(slot).cast_mut(), Relaxed);
        self.words[0].store(name.pack(), Relaxed);
        self.words[1].store(offset, Relaxed);
        self.state.store(state, Relaxed);
    }

    #[inline]
    fn live_slot(&self) -> Option<&'static Slot> {
        // SAFETY: it is null, or a slot, and none is ever freed.
        unsafe { self.slot.load(Relaxed).as_ref() }.filter(|slot| slot.has_alive(self.object().0))
    }

    fn object(&self) -> (Handle, u64) {
        (Handle::unpack(self.words[0].load(Relaxed)), self.words[1].load(Relaxed))
    }
}

/// An argument as it was set.
pub enum Set {
    Bytes(Vec<u8>),
    /// Of local memory, or of a NULL buffer.
    Size(u64),
    Address(u64),
    Buffer(Object),
}

pub struct Values(Box<[Value]>);

impl Values {
    /// Uses `old`, which was that of an earlier kernel in the same slot, if it is large enough. They
    /// are never freed, so that a launch of a released kernel reads nothing that is gone.
    pub fn fresh(count: usize, old: Option<&'static Values>) -> &'static Values {
        let new = || &*Box::leak(Box::new(Values((0..count.next_power_of_two()).map(|_| Value::default()).collect())));
        let values = old.filter(|old| old.0.len() >= count).unwrap_or_else(new);
        values.0.iter().for_each(|value| value.state.store(UNSET, Relaxed));
        values
    }

    pub fn copy_from(&self, other: &Values) {
        for (to, from) in self.0.iter().zip(&other.0) {
            to.slot.store(from.slot.load(Relaxed), Relaxed);
            to.words
                .iter()
                .zip(&from.words)
                .chain([(&to.state, &from.state)])
                .for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
        }
    }

    /// `size` is `None` for a shared pointer, which is then `pointer` itself.
    #[inline(always)]
    pub fn set(&self, tracer: &Tracer, index: usize, size: Option<u64>, pointer: u64, memory: Memory) -> Option<()> {
        let value = self.0.get(index)?;
        let Some(size) = size else {
            value.words[0].store(pointer, Relaxed);
            value.state.store(ADDRESS, Relaxed);
            let pointer = addresses::find_alive(pointer)?;
            value.set_object(POINTER, pointer.slot, pointer.name, pointer.offset);
            return Some(());
        };
        value.state.store(size << 3 | if pointer == 0 { SIZE_ALONE } else { BYTES }, Relaxed);
        let bytes = memory.read(pointer, (size as usize).min(8 * WORDS))?;
        if let 4 | 8 = size {
            let (word, kind) = (unsigned(&bytes, size as usize), tracer.kinds.mem);
            value.words[0].store(word, Relaxed);
            let slot = (size == 8).then(|| tracer.handles.slot(kind, word))?.filter(|slot| !slot.life().is_gone())?;
            value.set_object(BUFFER, slot, slot.name()?, 0);
            return Some(());
        }
        for (word, piece) in value.words.iter().zip(bytes.chunks(8)) {
            word.store(piece.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
        }
        Some(())
    }

    /// `None` if it is unset, released, or too large to have been kept.
    pub fn get(&self, index: usize) -> Option<Set> {
        let value = self.0.get(index)?;
        let state = value.state.load(Relaxed);
        Some(match state & 7 {
            BYTES => {
                let words = value.words.each_ref().map(|word| word.load(Relaxed).to_le_bytes());
                Set::Bytes(words.as_flattened().get(..(state >> 3) as usize)?.into())
            }
            SIZE_ALONE => Set::Size(state >> 3),
            ADDRESS if value.words[0].load(Relaxed) == 0 => Set::Size(8),
            BUFFER => Set::Buffer(value.live_slot()?.object()),
            POINTER => Set::Address(value.live_slot()?.object().raw + value.object().1),
            _ => return None,
        })
    }

    /// Whether it was set from eight bytes.
    pub fn has_word(&self, index: usize) -> bool {
        self.0.get(index).is_some_and(|value| [BUFFER, 8 << 3 | BYTES].contains(&value.state.load(Relaxed)))
    }

    pub fn is_unset(&self, index: usize) -> bool {
        self.0.get(index).is_some_and(|value| value.state.load(Relaxed) == UNSET)
    }

    /// The arguments that the program has released since it set them: index, name and offset.
    #[inline]
    pub fn released_objects(&self) -> impl Iterator<Item = (usize, Handle, u64)> {
        let objects =
            self.0.iter().enumerate().filter(|(_, value)| matches!(value.state.load(Relaxed), BUFFER | POINTER));
        objects
            .filter(|(_, value)| value.live_slot().is_none())
            .map(|(index, value)| (index, value.object().0, value.object().1))
    }

    /// `bytes` writes an argument's bytes, given the first of them and their whole size.
    #[inline]
    pub fn write(&self, index: usize, is_local: bool, out: &mut Writer, bytes: impl FnOnce(&mut Writer, &[u8], usize)) {
        let Some(value) = self.0.get(index) else { return out.signed(-1) };
        let state = value.state.load(Relaxed);
        match (state & 7, (state >> 3) as usize) {
            (UNSET, _) => out.signed(-1),
            (SIZE_ALONE, size) if is_local || size != 8 => out.head(Tag::Unsigned, size as u64),
            (SIZE_ALONE, _) => out.head(Tag::Address, 0),
            (ADDRESS, _) => out.head(Tag::Address, value.words[0].load(Relaxed)),
            (BUFFER, _) => out.head(Tag::Handle, value.object().0.pack()),
            (POINTER, _) => write_pointer(out, value.object().0, value.object().1),
            (_, size @ ..=8) => bytes(out, &value.words[0].load(Relaxed).to_le_bytes()[..size], size),
            (_, size) => {
                let words = value.words.each_ref().map(|word| word.load(Relaxed).to_le_bytes());
                bytes(out, &words.as_flattened()[..size.min(8 * WORDS)], size);
            }
        }
    }
}
