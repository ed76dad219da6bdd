//! Traces a program whose OpenCL loader is linked in, with its symbols out of a preload's reach.
//!
//! Such a loader still asks each vendor's library for its platforms, through a pointer from `dlsym`,
//! and makes every later call through the table that those point to. That table is what is traced.

use super::object;
use super::symbols::Symbol;
use super::thunks;
use crate::capture::memory::Memory;
use crate::tracer;

/// The table's length in each version of OpenCL. A vendor's ends with the version that it knows.
const LENGTHS: [(&str, usize); 6] = [("3.0", 149), ("2.2", 146), ("2.1", 144), ("2.0", 137), ("1.2", 123), ("1.1", 93)];
const SHORTEST: usize = 81;

/// `vendor` is an address in the vendor's library, and `version` the platform's `CL_PLATFORM_VERSION`.
pub fn trace_dispatch_table(platform: u64, vendor: usize, version: &str) -> Option<()> {
    let version = version.strip_prefix("OpenCL ")?;
    let len = LENGTHS.iter().find(|(since, _)| version >= *since).map_or(SHORTEST, |&(_, len)| len);
    let (api, table) = (tracer::get().api, Memory::CHECKED.word(platform)?);
    for (place, function) in (table..).step_by(8).zip(&api.icd_dispatch[..len]) {
        let Some(function) = function else { continue };
        let symbol = Symbol::find(api.functions[usize::from(*function)].name.as_bytes())?;
        let target = thunks::unwrap(Memory::CHECKED.word(place)? as usize, vendor);
        object::with_object_at(vendor, |elf| {
            // Anything else is a gap, or the tag that tells a loader to build a table of its own.
            // SAFETY: the thunk stands for the function that is there.
            elf.span()
                .contains(&target)
                .then(|| unsafe { elf.overwrite(place as *mut usize, thunks::wrap(symbol, target)) })
        });
    }
    Some(())
}
