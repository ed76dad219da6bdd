//! Remembers how recent calls were written. Programs make the same ones over and over.

use super::Store;
use crate::record::Call;
use crate::record::wire::Damaged;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

const PLACES: usize = 512;
const MOST_BYTES: usize = 4096;

#[derive(Default)]
struct Place {
    /// Of the last call that came here. Only one that comes twice is kept.
    hash: u64,
    key: (usize, u64),
    values: Vec<u8>,
    text: Vec<u8>,
}

/// For one way of writing calls. The default one remembers none.
#[derive(Default)]
pub struct Memo(Vec<Place>);

impl Memo {
    pub fn new() -> Memo {
        Memo((0..PLACES).map(|_| Place::default()).collect())
    }

    /// Appends what `write` does, which must depend on nothing but the call's function, values and status.
    #[inline]
    pub(super) fn append(
        &mut self,
        (call, store): (&Call, &dyn Store),
        bytes: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Damaged>,
    ) -> Result<(), Damaged> {
        let Some((outcome, _)) = call.end.filter(|(outcome, _)| !outcome.injected && !self.0.is_empty()) else {
            return write(bytes);
        };
        let kind = u64::from(outcome.code as u32) << 32 | u64::from(outcome.routine) << 16 | u64::from(call.function);
        let (key, start) = ((std::ptr::from_ref(store).addr(), kind), bytes.len());
        let hash = FxBuildHasher.hash_one((key, call.values));
        let place = &mut self.0[hash as usize % PLACES];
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
