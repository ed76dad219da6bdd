//! What is said of objects: memory as it comes and goes, and what is alive.

mod census;
mod growth;

pub use census::{Census, Group, Origin, Usage};
pub use growth::History;

use crate::record::wire::{Damaged, Handle, Reader, Tag, Writer};
use crate::stack::StackId;
use gputrace_api::Storage;

/// An allocation or its end. They can be as frequent as calls, so they have a record of their own.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub is_free: bool,
    pub object: Handle,
    pub storage: Storage,
    pub bytes: u64,
    /// Zero for memory that is known by a handle.
    pub address: u64,
    pub device: &'a [u8],
    /// The bytes that are then live on the device.
    pub live: u64,
    pub stack: Option<StackId>,
}

impl<'a> Change<'a> {
    pub fn write(&self, out: &mut Writer) {
        let (what, stack) = (self.storage as u64 * 2 + u64::from(self.is_free), self.stack.map_or(0, StackId::get));
        for number in [what, self.object.pack(), self.bytes, self.address, self.live, stack.into()] {
            out.head(Tag::Unsigned, number);
        }
        out.raw(self.device);
    }

    pub fn read(bytes: &'a [u8]) -> Result<Change<'a>, Damaged> {
        let mut reader = Reader(bytes);
        let what = reader.unsigned()?;
        Ok(Change {
            is_free: what % 2 == 1,
            storage: Storage::from_index(what / 2).ok_or(Damaged)?,
            object: Handle::unpack(reader.unsigned()?),
            bytes: reader.unsigned()?,
            address: reader.unsigned()?,
            live: reader.unsigned()?,
            stack: StackId::new(reader.unsigned()? as u32),
            device: reader.0,
        })
    }
}

/// Such as `96 B`, `4 KiB` and `1.5 GiB`. Only a size that is exact has no decimal.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    let (unit, name) = (1 << (10 * power), ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize]);
    match bytes {
        _ if bytes.is_multiple_of(unit) => format!("{} {name}", bytes / unit),
        ..10_000 => format!("{bytes} B"),
        _ => format!("{:.1} {name}", bytes as f64 / unit as f64),
    }
}

#[test]
fn sizes_are_exact_where_they_look_it() {
    let sizes = [0, 96, 4000, 4096, 3 << 20, (3 << 20) + 1, 3 << 29, u64::MAX].map(size);
    assert_eq!(sizes, ["0 B", "96 B", "4000 B", "4 KiB", "3 MiB", "3.0 MiB", "1.5 GiB", "16.0 EiB"]);
}
