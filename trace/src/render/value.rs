//! Renders one encoded value.

use super::Store;
use super::kernel::Mention;
use super::out::Out;
use crate::record::wire::{CHANGE, Damaged, Handle, POINTER, Reader, Tag};
use gputrace_api::{ConstantSet, Dictionary};

/// No API nests values this deep; a damaged record might.
const MAX_DEPTH: u8 = 16;

pub struct Values<'a> {
    pub reader: Reader<'a>,
    dictionary: &'a Dictionary,
    pub(super) store: &'a dyn Store,
    depth: u8,
    /// The last kernel that the call has named, and for JSON all of them.
    pub(super) mention: Option<Mention<'a>>,
    pub(super) mentions: Vec<Mention<'a>>,
    pub(super) launched: bool,
}

impl<'a> Values<'a> {
    pub fn new(bytes: &'a [u8], dictionary: &'a Dictionary, store: &'a dyn Store) -> Self {
        Values {
            reader: Reader(bytes),
            dictionary,
            store,
            depth: 0,
            mention: None,
            mentions: Vec::new(),
            launched: false,
        }
    }

    /// A call's arguments, or a struct's fields. Bit `n` of `outputs` marks the `n`th as an output.
    pub fn members<const JSON: bool>(
        &mut self,
        names: &[String],
        outputs: u32,
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        let (mut members, mut index) = (names.iter().enumerate(), None);
        while let Some((at, name)) = members.next() {
            // A launch has shown what these point to.
            if !JSON && self.launched && matches!(name.as_str(), "kernelParams" | "extra") {
                let start = out.bytes.len();
                self.next(out)?;
                out.bytes.truncate(start);
                continue;
            }
            separator(at, out);
            if !JSON && let Some(stem) = name.strip_suffix("DimX").filter(|_| members.len() >= 2) {
                members.nth(1);
                self.dimensions(stem, out)?;
                continue;
            }
            let is_output = outputs.checked_shr(at as u32).is_some_and(|outputs| outputs & 1 == 1);
            let tag = self.reader.peek();
            // Among a call's arguments in text, a handle's name says what it is.
            if JSON || is_output || self.depth > 0 || !matches!(tag, Some(Tag::Handle | Tag::Kernel)) {
                key(name, out);
            }
            if is_output && tag != Some(Tag::Unread) {
                out.either(">", "");
            }
            match (self.mention, name.as_str()) {
                (Some(mention), "arg_index") => index = self.argument_index(mention, out)?,
                (Some(mention), "arg_value") if let Some(index) = index => self.argument_value(mention, index, out)?,
                _ => self.next(out)?,
            }
        }
        Ok(())
    }

    fn dimensions<const JSON: bool>(&mut self, name: &str, out: &mut Out<JSON>) -> Result<(), Damaged> {
        key(name, out);
        for opening in ["(", ",", ","] {
            out.put(opening);
            self.next(out)?;
        }
        out.put(")");
        Ok(())
    }

    pub fn next<const JSON: bool>(&mut self, out: &mut Out<JSON>) -> Result<(), Damaged> {
        let (tag, number) = self.reader.head()?;
        match tag {
            Tag::Unsigned => out.unsigned(number),
            Tag::Negative => out.number((number as i64).wrapping_neg()),
            Tag::Address | Tag::Unread if number == 0 => out.either("NULL", "null"),
            Tag::Address | Tag::Unread => out.word(|out| out.hex(number)),
            Tag::Float32 => float(f32::from_bits(number as u32), out),
            Tag::Float64 => float(f64::from_bits(number), out),
            Tag::Handle => self.handle(number, 0, out)?,
            Tag::Pair if number == POINTER => {
                let ((_, handle), offset) = (self.reader.head()?, self.reader.unsigned()?);
                self.handle(handle, offset, out)?;
            }
            Tag::Constant => {
                constant(self.dictionary.sets.get(number as usize).ok_or(Damaged)?, self.reader.signed()?, out)
            }
            Tag::Text => self.reader.string(number).map(|(text, cut)| out.quoted(text, cut))?,
            Tag::Bytes => self.reader.string(number).map(|(content, cut)| bytes(content, cut, out))?,
            Tag::Version => {
                out.word(|out| out.format(format_args!("{}.{}.{}", number >> 22, number >> 12 & 1023, number & 4095)))
            }
            Tag::End => return Err(Damaged),
            Tag::List | Tag::Kernel | Tag::Struct | Tag::Pair => {
                self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH).ok_or(Damaged)?;
                self.nested(tag, number, out)?;
                self.depth -= 1;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn handle<const JSON: bool>(
        &self,
        packed: u64,
        offset: u64,
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        let handle = Handle::unpack(packed);
        let kind = self.dictionary.kinds.get(usize::from(handle.kind)).ok_or(Damaged)?;
        out.word(|out| {
            out.put(kind);
            out.put("#");
            out.unsigned(handle.number);
            if offset > 0 {
                out.put("+");
                out.number(offset);
            }
        });
        Ok(())
    }

    /// The list that follows a struct's bytes: where each pointer is, its allocation and its offset.
    pub(super) fn pointers(&mut self) -> Result<Vec<[u64; 3]>, Damaged> {
        let mut pointers = Vec::new();
        self.reader.head()?;
        while let (Tag::Unsigned, at) = self.reader.head()? {
            self.reader.head()?;
            pointers.push([at, self.reader.head()?.1, self.reader.unsigned()?]);
        }
        Ok(pointers)
    }

    fn nested<const JSON: bool>(&mut self, tag: Tag, number: u64, out: &mut Out<JSON>) -> Result<(), Damaged> {
        match tag {
            Tag::Struct => {
                out.put("{");
                self.members(self.dictionary.structs.get(number as usize).ok_or(Damaged)?, 0, out)?;
                out.put("}");
            }
            Tag::Pair if number == CHANGE => {
                out.either("", "{\"in\":");
                self.next(out)?;
                out.either("=>", ",\"out\":");
                self.next(out)?;
                out.either("", "}");
            }
            Tag::Pair => {
                self.next(out)?;
                self.pointers()?;
            }
            Tag::Kernel => self.kernel(number, out)?,
            _ => self.items(number == 1, out)?,
        }
        Ok(())
    }

    fn items<const JSON: bool>(&mut self, is_map: bool, out: &mut Out<JSON>) -> Result<(), Damaged> {
        out.put(if is_map { "{" } else { "[" });
        let mut count = 0;
        while self.reader.peek() != Some(Tag::End) {
            separator(count, out);
            count += 1;
            if is_map {
                let start = out.bytes.len();
                self.next(out)?;
                if JSON && out.bytes[start] != b'"' {
                    out.bytes.insert(start, b'"');
                    out.put("\"");
                }
                out.either("=", ":");
            }
            self.next(out)?;
        }
        let (_, left_out) = self.reader.head()?;
        if left_out > 0 && !is_map {
            separator(count, out);
            out.word(|out| out.format(format_args!("… {left_out} more")));
        }
        out.put(if is_map { "}" } else { "]" });
        Ok(())
    }
}

#[inline]
pub fn separator<const JSON: bool>(index: usize, out: &mut Out<JSON>) {
    if index > 0 {
        out.either(", ", ",");
    }
}

#[inline]
fn key<const JSON: bool>(name: &str, out: &mut Out<JSON>) {
    out.word(|out| out.put(name));
    out.either("=", ":");
}

/// JSON has no number for NaN or infinity, so there they are strings.
pub fn float<const JSON: bool>(value: impl std::fmt::Debug + Into<f64> + Copy, out: &mut Out<JSON>) {
    let write = |out: &mut Out<JSON>| out.format(format_args!("{value:?}"));
    if value.into().is_finite() { write(out) } else { out.word(write) }
}

/// Bytes of an integer's size read as one, with its leading zeros; any others in memory order.
pub fn bytes<const JSON: bool>(content: &[u8], cut: bool, out: &mut Out<JSON>) {
    out.word(|out| {
        if matches!(content.len(), 1 | 2 | 4 | 8) && !cut {
            out.put("0x");
            return out.hex_bytes(content.iter().rev());
        }
        out.put("<");
        out.hex_bytes(content.iter());
        out.put(if cut { "…>" } else { ">" });
    });
}

#[inline]
pub fn constant<const JSON: bool>(set: &ConstantSet, value: i64, out: &mut Out<JSON>) {
    if let Some(name) = set.name(value) {
        return out.word(|out| out.put(name));
    }
    unnamed(set, value, out)
}

fn unnamed<const JSON: bool>(set: &ConstantSet, value: i64, out: &mut Out<JSON>) {
    // OpenCL's enumerators, which start at 0x900, are known by their hex values.
    if value == 0 || (!set.flags && (JSON || value < 0x900)) {
        return out.number(value);
    }
    out.word(|out| {
        let mut rest = value as u64;
        for (bit, name) in &set.constants {
            if set.flags && bit.count_ones() == 1 && rest & *bit as u64 != 0 {
                rest &= !*bit as u64;
                out.put(name);
                out.put(if rest == 0 { "" } else { "|" });
            }
        }
        if rest != 0 {
            out.hex(rest);
        }
    });
}
