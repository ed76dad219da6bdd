//! The calls that set an OpenCL kernel's argument.

use super::memory::Memory;
use super::{Capture, Leading, Stage, encoder};
use crate::objects::Slot;
use crate::tracer::Tracer;
use gputrace_api::{Function, Member, Shape};
use gputrace_trace::record::wire::{Tag, Writer};

/// The offsets of such a function's parameters.
#[derive(PartialEq, Eq)]
pub struct Setter {
    pub kernel: u32,
    pub index: u32,
    /// Those that take a shared pointer have none.
    pub size: Option<u32>,
    pub value: u32,
}

impl Setter {
    /// That of `clSetKernelArg` itself.
    pub const PLAIN: Setter = Setter { kernel: 0, index: 8, size: Some(SIZE), value: 24 };

    pub fn new(function: &Function) -> Option<Setter> {
        let [kernel @ Member { shape: Shape::Kernel { .. }, .. }, index, size @ .., value] = &function.params[..]
        else {
            return None;
        };
        let size = size.first().map(|size| size.offset);
        let setter = Setter { kernel: kernel.offset, index: index.offset, size, value: value.offset };
        function.name.starts_with("clSetKernelArg").then_some(setter)
    }
}

const SIZE: u32 = 16;

/// Keeps what a successful call has set, for the launches to show.
#[inline(always)]
pub fn keep_argument(tracer: &Tracer, capture: &Capture, setter: &Setter) -> Option<()> {
    let word = |offset| capture.arguments.word(offset);
    let values = capture.slot(tracer, tracer.kinds.kernel, setter.kernel)?.values()?;
    let index = word(setter.index) as u32 as usize;
    values.set(tracer, index, setter.size.map(word), word(setter.value), capture.memory(Stage::Succeeded))
}

/// These are for [`Setter::PLAIN`], with a value of four or eight bytes.
impl Capture {
    /// The kernel, if it is alive and the call is such a one.
    #[inline(always)]
    pub fn kernel_given_word(&self, tracer: &Tracer) -> Option<&'static Slot> {
        (matches!(self.arguments.word(SIZE), 4 | 8) && self.arguments.word(Setter::PLAIN.value) != 0).then_some(())?;
        let slot = tracer.handles.live_slot(tracer.kinds.kernel, self.arguments.word(Setter::PLAIN.kernel))?;
        self.found.set(Some((Setter::PLAIN.kernel, slot)));
        Some(slot)
    }

    /// As [`Capture::entry`], if the kernel has been described.
    #[inline(always)]
    pub fn word_entry(&self, kernel: &Slot, slot: &mut [u8]) -> Option<(usize, Leading)> {
        let (mut out, id, name) = (Writer::new(slot, 0), kernel.kernel()?, kernel.name()?);
        out.head(Tag::Kernel, u64::from(id) * 2);
        out.head(Tag::Handle, name.pack());
        out.head(Tag::Unsigned, (self.arguments.word(Setter::PLAIN.index) as u32).into());
        out.head(Tag::Unsigned, if self.arguments.word(SIZE) == 4 { 4 } else { 8 });
        let leading = Leading { start: 0, len: out.position() as u16 };
        out.wide_head(Tag::Unread, self.arguments.word(Setter::PLAIN.value));
        Some((out.position(), leading))
    }

    /// Once the call has succeeded.
    #[inline(always)]
    pub fn write_word(&self, tracer: &Tracer, out: &mut Writer) {
        // SAFETY: the driver has just read it.
        let (memory, address) = (unsafe { Memory::trusted_if(true) }, self.arguments.word(Setter::PLAIN.value));
        match self.arguments.word(SIZE) {
            4 if let Some(bytes) = memory.read(address, 4) => out.string(Tag::Bytes, &bytes, false),
            8 if let Some(bytes) = memory.read(address, 8) => {
                encoder::write_bytes(out, &tracer.handles, &bytes, 8, tracer.argument_kinds)
            }
            _ => out.head(Tag::Unread, address),
        }
    }
}
