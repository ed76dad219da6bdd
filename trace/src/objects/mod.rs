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
