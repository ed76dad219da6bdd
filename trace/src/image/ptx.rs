//! NVIDIA's assembly text.

use super::{Bytes, Format, Image, Part};
use crate::kernel::Param;
use memchr::memmem;

/// Any text is taken for PTX, as it is by the driver, whose complaints are then worth having.
pub(super) fn inspect(bytes: &impl Bytes) -> Option<Image> {
    let is_text = |text: &[u8]| text.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let text = bytes.get(0..4).filter(|start| is_text(start)).and_then(|_| bytes.text())?;
    if text.len() < 8 || !is_text(&text[..8]) || super::foreign_format(&text).is_some() {
        return None;
    }
    let target = memmem::find(&text, b".target").map_or(&[][..], |at| &text[at..]);
    let name = memmem::find(&target[..target.len().min(32)], b"sm_").map_or(&[][..], |at| &target[at + 3..]);
    let digits = name.iter().take(4).take_while(|byte| byte.is_ascii_digit()).count();
    let sm = name[..digits].iter().fold(0, |sm, digit| sm * 10 + u32::from(digit - b'0'));
    let suffix = ["a", "f"].into_iter().find(|suffix| name[digits..].starts_with(suffix.as_bytes())).unwrap_or("");
    Some(Image {
        format: Format::Ptx,
        size: text.len(),
        parts: vec![Part::plain(Format::Ptx, sm, suffix, 0..text.len())],
    })
}

/// Each kernel's symbol, with its parameters if all of them can be read.
pub fn entries(text: &[u8]) -> impl Iterator<Item = (String, Option<Vec<Param>>)> {
    memmem::find_iter(text, b".entry").filter_map(move |at| {
        let line = &text[memchr::memrchr(b'\n', &text[..at]).unwrap_or(0)..at];
        let rest = &text[at + ".entry".len()..];
        let header =
            &rest[..memchr::memchr3(b')', b'{', b';', rest).filter(|_| memmem::find(line, b"//").is_none())?];
        let header = crate::kernel::without_comments(&String::from_utf8_lossy(header));
        let (name, list) = header.split_once('(').unwrap_or((&header, ""));
        let mut end = 0;
        let params = list.split(',').filter(|text| !text.trim().is_empty()).map(|text| param(text, &mut end)).collect();
        Some((name.split_whitespace().next()?.into(), params))
    })
}

/// Reads `.param .u64 .ptr .align 1 name` or `.param .align 8 .b8 name[16]`, which is placed after `end`.
fn param(text: &str, end: &mut u32) -> Option<Param> {
    let words: Vec<_> = text.split_whitespace().collect();
    let bits =
        |word: &str| word.strip_prefix('.')?.get(1..)?.parse::<u32>().ok().filter(|bits| (8..=128).contains(bits));
    let at = words.iter().position(|word| bits(word).is_some())?;
    let (item, last) = (bits(words[at])? / 8, words.last()?);
    let (name, count) = last.split_once('[').unzip();
    let count: Option<u32> = count.map(|count| count.trim_end_matches(']').parse()).transpose().ok()?;
    // After the type, `.align` is about what a pointer points to.
    let align =
        words[..at].windows(2).find(|pair| pair[0] == ".align").map_or(Some(item), |pair| pair[1].parse().ok())?;
    let (offset, size) = (end.checked_next_multiple_of(align)?, item.checked_mul(count.unwrap_or(1))?);
    *end = offset.checked_add(size)?;
    let ty =
        count.is_none().then(|| if words.iter().any(|word| word.starts_with(".ptr")) { ".ptr" } else { words[at] });
    // Compilers make up names such as `kernel_param_0`; people choose better ones.
    let name = Some(name.unwrap_or(last)).filter(|name| !name.contains("_param_"));
    Some(Param { name: name.map(String::from), ty: ty.map(String::from), offset, size })
}

/// Such as `8.5`.
pub fn version(text: &[u8]) -> Option<String> {
    let rest = &text[memchr::memmem::find(text, b".version")? + 8..];
    Some(String::from_utf8_lossy(rest.trim_ascii_start().split(u8::is_ascii_whitespace).next()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_get_their_offsets_and_types() {
        let text = b"// .entry no(\n.visible .entry k(\n.param .u8 k_param_0, // a, b\n.param .u64 .ptr .global .align 1 data,\n\
            .param .align 16 .b8 k_param_2[24], .param .f32 k_param_3\n)\n.maxntid 1 {}\n.entry empty\n{ call(x); }";
        let found: Vec<_> = entries(text).collect();
        assert_eq!(found.iter().map(|entry| &entry.0).collect::<Vec<_>>(), ["k", "empty"]);
        let params =
            found[0].1.as_ref().unwrap().iter().map(|p| (p.name.as_deref(), p.ty.as_deref(), p.offset, p.size));
        let expected = [
            (None, Some(".u8"), 0, 1),
            (Some("data"), Some(".ptr"), 8, 8),
            (None, None, 16, 24),
            (None, Some(".f32"), 40, 4),
        ];
        assert!(params.eq(expected));
        assert_eq!(found[1].1, Some(Vec::new()));
    }
}
