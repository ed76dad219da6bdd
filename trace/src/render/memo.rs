//! Remembers how recent calls were written. Programs make the same ones over and over.

use super::Store;
use crate::record::Call;
use crate::record::wire::Damaged;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

const PLACES: usize = 512;
/// It takes no memory before so many calls.
const FEW: usize = 100;
const MOST_BYTES: usize = 4096;

#[derive(Default)]
struct Place {
    /// Of the last call that came here. Only one that comes twice is kept.
    hash: u64,
    key: (usize, u64),
    values: Vec<u8>,
    text: Vec<u8>,
}

/// For one way of writing calls: one format, and either whole lines or bare calls.
#[derive(Default)]
pub struct Memo {
    calls: usize,
    places: Vec<Place>,
}

impl Memo {
    /// Appends what `write` does, which must depend on nothing but the call's function, values and status.
    #[inline]
    pub(super) fn append(
        &mut self,
        (call, store): (&Call, &dyn Store),
        bytes: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Damaged>,
    ) -> Result<(), Damaged> {
        self.calls += 1;
        let is_wanted = self.calls > FEW && call.values.len() <= MOST_BYTES;
        let Some((outcome, _)) = call.end.filter(|(outcome, _)| is_wanted && !outcome.injected) else {
            return write(bytes);
        };
        if self.places.is_empty() {
            self.places.resize_with(PLACES, Place::default);
        }
        let kind = u64::from(outcome.code as u32) << 32 | u64::from(outcome.routine) << 16 | u64::from(call.function);
        let (key, start) = ((store.identity(), kind), bytes.len());
        let hash = FxBuildHasher.hash_one((key, call.values));
        let place = &mut self.places[hash as usize % PLACES];
        let is_repeat = std::mem::replace(&mut place.hash, hash) == hash;
        if place.key == key && place.values == call.values {
            bytes.extend_from_slice(&place.text);
            return Ok(());
        }
        write(bytes)?;
        if is_repeat && bytes.len() - start <= MOST_BYTES {
            place.key = key;
            call.values.clone_into(&mut place.values);
            bytes[start..].clone_into(&mut place.text);
        }
        Ok(())
    }
}
