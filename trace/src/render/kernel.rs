//! Kernels and their arguments, as calls in the source would read.

use super::Store;
use super::out::Out;
use super::value::{Values, bytes, float, separator};
use crate::image::Bytes;
use crate::kernel::{Class, Kernel, Param, Scalar};
use crate::record::wire::{BYTES_WITH_POINTERS, Damaged, Reader, Tag};

/// In text. JSON has all.
const MAX_HELD_KERNELS: usize = 8;
const MAX_STRUCT_BYTES: usize = 64;

/// A kernel that a call has named.
#[derive(Clone, Copy)]
pub struct Mention<'a> {
    pub kernel: &'a Kernel,
    /// At the first of the arguments that the call gives, with that one's index.
    pub arguments: Option<(Reader<'a>, usize)>,
    pub is_launch: bool,
}

impl<'a> Values<'a> {
    /// Renders the value after a `Kernel` head. In JSON that is only the handle: see [`Values::kernels`].
    pub(super) fn kernel<const JSON: bool>(&mut self, number: u64, out: &mut Out<JSON>) -> Result<(), Damaged> {
        let (kernel, is_launch) = (self.store.kernel((number / 2) as u32), number % 2 == 1);
        let start = out.bytes.len();
        self.next(out)?;
        let end = out.bytes.len();
        let arguments = is_launch.then(|| self.reader.head()).transpose()?.map(|_| (self.reader, 0));
        if is_launch && !JSON {
            if let Some(kernel) = kernel {
                out.bytes.truncate(start);
                out.escaped(kernel.signature().brief_name.as_bytes(), false);
            }
            out.put("(");
            self.arguments(kernel, 0, usize::MAX, out)?;
            out.put(")");
        } else if is_launch {
            while self.reader.peek() != Some(Tag::End) {
                self.next(out)?;
            }
            out.bytes.truncate(end);
        } else if let Some(kernel) = kernel.filter(|_| !JSON) {
            label(kernel, self.store, out);
        }
        if is_launch {
            self.reader.head()?;
        }
        self.launched |= is_launch;
        self.mention = kernel.map(|kernel| Mention { kernel, arguments, is_launch });
        if JSON {
            self.mentions.extend(self.mention);
        }
        Ok(())
    }

    /// Renders up to `most` arguments, of which the first has the index `first`.
    fn arguments<const JSON: bool>(
        &mut self,
        kernel: Option<&Kernel>,
        first: usize,
        most: usize,
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        let unknown = (Param::default(), None);
        for count in 0..most {
            if self.reader.peek() == Some(Tag::End) {
                break;
            }
            let (param, scalar) =
                kernel.and_then(|kernel| kernel.signature().params.get(first + count)).unwrap_or(&unknown);
            separator(count, out);
            if JSON {
                out.put("{\"index\":");
                out.number(first + count);
                for (key, text) in [(",\"name\":", &param.name), (",\"type\":", &param.ty)] {
                    let Some(text) = text else { continue };
                    out.put(key);
                    out.quoted(text.as_bytes(), false);
                }
                out.put(",\"value\":");
            } else if let Some(name) = &param.name {
                out.name(name);
                out.put("=");
            }
            self.argument(param, *scalar, out)?;
            out.either("", "}");
        }
        Ok(())
    }

    /// `clSetKernelArg`'s index, with the argument's name.
    pub(super) fn argument_index<const JSON: bool>(
        &mut self,
        mention: Mention,
        out: &mut Out<JSON>,
    ) -> Result<Option<usize>, Damaged> {
        let index = self.reader.unsigned()? as usize;
        out.unsigned(index as u64);
        if !JSON && let Some((Param { name: Some(name), .. }, _)) = mention.kernel.signature().params.get(index) {
            out.put(" ");
            out.quoted(name.as_bytes(), false);
        }
        Ok(Some(index))
    }

    /// `clSetKernelArg`'s value, with its type.
    pub(super) fn argument_value<const JSON: bool>(
        &mut self,
        mention: Mention,
        index: usize,
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        if let Some(last) = self.mentions.last_mut() {
            last.arguments = Some((self.reader, index));
        }
        let mut ahead = self.reader;
        match (ahead.head()?, mention.kernel.signature().params.get(index)) {
            ((Tag::Bytes, number), Some((param, Some(scalar)))) if !JSON && scalar.fits((number / 2) as usize) => {
                out.name(param.ty.as_deref().unwrap_or_default());
                out.put(" ");
                self.argument(param, Some(*scalar), out)
            }
            _ => self.next(out),
        }
    }

    fn argument<const JSON: bool>(
        &mut self,
        param: &Param,
        scalar: Option<Scalar>,
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        let mut ahead = self.reader;
        match ahead.head()? {
            (Tag::Bytes, number) => match (ahead.string(number)?, scalar) {
                ((content, false), Some(scalar)) if scalar.fits(content.len()) => typed(content, scalar, out),
                ((content, cut), _) if JSON || matches!(content.len(), 1 | 2 | 4 | 8) => bytes(content, cut, out),
                ((content, cut), _) => self.words(content, cut, param, &[], out)?,
            },
            (Tag::Pair, BYTES_WITH_POINTERS) => {
                let (_, number) = ahead.head()?;
                let (content, cut) = ahead.string(number)?;
                self.reader = ahead;
                let pointers = self.pointers()?;
                if !JSON {
                    return self.words(content, cut, param, &pointers, out);
                }
                bytes(content, cut, out);
                out.put(",\"pointers\":{");
                for (count, [at, handle, offset]) in pointers.into_iter().enumerate() {
                    separator(count, out);
                    out.format(format_args!("\"{at}\":"));
                    self.handle(handle, offset, out)?;
                }
                out.put("}");
                return Ok(());
            }
            (Tag::Unsigned, size) => out.word(|out| out.format(format_args!("<{size} bytes of local memory>"))),
            (Tag::Negative, _) => out.word(|out| out.put("<unset>")),
            (Tag::Unread, _) if param.size > 0 => out.word(|out| out.put("<unreadable>")),
            _ => return self.next(out),
        }
        self.reader = ahead;
        Ok(())
    }

    /// A struct as the widest words that divide it. Of a long one, only the start and the pointers.
    fn words<const JSON: bool>(
        &self,
        content: &[u8],
        cut: bool,
        param: &Param,
        pointers: &[[u64; 3]],
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        let size = content.len().max(param.size as usize);
        let width = [8, 4, 2].into_iter().find(|width| size.is_multiple_of(*width)).unwrap_or(1);
        out.put("<");
        out.number(size);
        out.put(if cut && size == content.len() { "+ bytes:" } else { " bytes:" });
        let mut shown = 0;
        for (at, word) in (0..).step_by(width).zip(content.chunks_exact(width)) {
            let pointer = pointers.iter().find(|pointer| pointer[0] == at as u64);
            if at < MAX_STRUCT_BYTES || pointer.is_some() {
                out.put(if at > shown { " … " } else { " " });
                match pointer {
                    Some(&[_, handle, offset]) => self.handle(handle, offset, out)?,
                    None => out.hex(word.number(0, width).unwrap_or(0) as u64),
                }
                shown = at + width;
            }
        }
        out.put(if cut || size > shown { " …>" } else { ">" });
        Ok(())
    }

    /// JSON's `kernels` field: all that the call has mentioned.
    pub(super) fn kernels<const JSON: bool>(&mut self, out: &mut Out<JSON>) -> Result<(), Damaged> {
        if self.mentions.is_empty() {
            return Ok(());
        }
        let (after, store) = (self.reader, self.store);
        let (mut written, mentions) = (0, std::mem::take(&mut self.mentions));
        out.put(",\"kernels\":[");
        let mut begin = |kernel: &Kernel, out: &mut Out<JSON>| {
            separator(written, out);
            written += 1;
            out.put("{\"name\":");
            out.quoted(kernel.signature().name.as_bytes(), false);
            out.put(",\"symbol\":");
            out.quoted(kernel.description.symbol.as_bytes(), false);
        };
        for Mention { kernel, arguments, is_launch } in mentions {
            for (held, count) in held(kernel, store) {
                begin(held, out);
                out.format(format_args!(",\"count\":{count}}}"));
            }
            if kernel.is_graph() {
                continue;
            }
            begin(kernel, out);
            if let Some((reader, first)) = arguments {
                self.reader = reader;
                out.put(",\"args\":[");
                self.arguments(Some(kernel), first, if is_launch { usize::MAX } else { 1 }, out)?;
                out.put("]");
            }
            out.put("}");
        }
        out.put("]");
        self.reader = after;
        Ok(())
    }
}

fn held<'a>(graph: &'a Kernel, store: &'a dyn Store) -> impl Iterator<Item = (&'a Kernel, u32)> {
    graph.description.holds.iter().filter_map(|&(id, count)| Some((store.kernel(id)?, count)))
}

/// Follows a handle: `"blur"` for a kernel, `{2× blur, sum}` for a graph.
fn label<const JSON: bool>(kernel: &Kernel, store: &dyn Store, out: &mut Out<JSON>) {
    out.put(" ");
    if !kernel.is_graph() {
        return out.quoted(kernel.signature().short_name().as_bytes(), false);
    }
    out.put("{");
    for (at, (held, count)) in held(kernel, store).take(MAX_HELD_KERNELS).enumerate() {
        separator(at, out);
        if count > 1 {
            out.format(format_args!("{count}× "));
        }
        out.name(held.signature().short_name());
    }
    if let Some(more @ 1..) = kernel.description.holds.len().checked_sub(MAX_HELD_KERNELS) {
        out.format(format_args!(", … {more} more"));
    }
    out.put("}");
}

fn typed<const JSON: bool>(content: &[u8], scalar: Scalar, out: &mut Out<JSON>) {
    let (width, is_vector) = (usize::from(scalar.width), scalar.lanes > 1);
    if is_vector {
        out.either("(", "[");
    }
    for lane in 0..usize::from(scalar.lanes) {
        separator(lane, out);
        let (bits, unused) = (content.number(lane * width, width).unwrap_or(0) as u64, 64 - 8 * width);
        match scalar.class {
            Class::Signed => out.number((bits as i64) << unused >> unused),
            Class::Float if width == 4 => float(f32::from_bits(bits as u32), out),
            Class::Float => float(f64::from_bits(bits), out),
            Class::Bool => out.put(if bits == 0 { "false" } else { "true" }),
            Class::Pointer if bits == 0 => out.either("NULL", "null"),
            Class::Unsigned => out.number(bits),
            Class::Word if bits >> 32 == 0 => out.number(bits),
            Class::Pointer | Class::Word => out.word(|out| out.hex(bits)),
        }
    }
    if is_vector {
        out.either(")", "]");
    }
}
