//! NumPy's files. Their content is written and read as plain bytes.

use super::Element;
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// NumPy has no bfloat16, so those are stored as their bits.
pub fn header(element: Element, shape: &[u64]) -> Vec<u8> {
    let kind = match element {
        Element::Float16 | Element::Float32 | Element::Float64 => 'f',
        _ if element.is_signed() => 'i',
        _ => 'u',
    };
    let (size, shape) = (element.size(), String::from_iter(shape.iter().map(|length| format!("{length},"))));
    let text = format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': ({shape})}}");
    let len = (text.len() + 11).next_multiple_of(64) - 10;
    [&b"\x93NUMPY\x01\x00"[..], &(len as u16).to_le_bytes(), format!("{text:0$}\n", len - 1).as_bytes()].concat()
}

/// The content of a file, which must have `bytes` of it.
pub fn read(path: &Path, bytes: u64) -> Result<Vec<u8>> {
    let mut file = crate::files::read(path, u64::MAX).with_context(|| format!("cannot read {path:?}"))?;
    let mut content = &file[..];
    let header = npyz::NpyHeader::from_reader(&mut content).with_context(|| format!("{path:?} is no .npy file"))?;
    ensure!(header.order() == npyz::Order::C, "{path:?} is in Fortran's order; save np.ascontiguousarray of it");
    let len = content.len();
    ensure!(len as u64 == bytes, "{path:?} holds {len} bytes, and its buffer has {bytes}");
    file.drain(..file.len() - len);
    Ok(file)
}
