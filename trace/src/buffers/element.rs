//! The types of number that a buffer can hold.

use crate::kernel::{Class, Scalar};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};
use serde_json::Number;

/// Named as NumPy names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Element {
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Bfloat16,
    Float32,
    Float64,
}

use Element::*;

impl Element {
    pub fn of_scalar(scalar: Scalar) -> Option<Element> {
        let by_width = match scalar.class {
            Class::Signed => [Int8, Int16, Int32, Int64],
            Class::Unsigned | Class::Bool | Class::Word => [Uint8, Uint16, Uint32, Uint64],
            Class::Float => return Some(if scalar.width == 4 { Float32 } else { Float64 }),
            Class::Pointer => return None,
        };
        by_width.into_iter().find(|element| element.size() == usize::from(scalar.width))
    }

    pub fn size(self) -> usize {
        match self {
            Int8 | Uint8 => 1,
            Int16 | Uint16 | Float16 | Bfloat16 => 2,
            Int32 | Uint32 | Float32 => 4,
            Int64 | Uint64 | Float64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Float16 | Bfloat16 | Float32 | Float64)
    }

    pub(super) fn is_signed(self) -> bool {
        matches!(self, Int8 | Int16 | Int32 | Int64)
    }

    fn integer(self, bytes: &[u8]) -> i128 {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | i128::from(byte));
        let unused = if self.is_signed() { 128 - 8 * self.size() } else { 0 };
        bits << unused >> unused
    }

    /// These three take the bytes of one element.
    pub fn value(self, bytes: &[u8]) -> f64 {
        let bits = self.integer(bytes);
        match self {
            Float16 => f16::from_bits(bits as u16).into(),
            Bfloat16 => bf16::from_bits(bits as u16).into(),
            Float32 => f32::from_bits(bits as u32).into(),
            Float64 => f64::from_bits(bits as u64),
            _ => bits as f64,
        }
    }

    pub fn text(self, bytes: &[u8]) -> String {
        match self {
            Float64 => format!("{:?}", self.value(bytes)),
            _ if self.is_float() => format!("{:?}", self.value(bytes) as f32),
            _ => self.integer(bytes).to_string(),
        }
    }

    /// `None` unless the number gives the same bytes back.
    pub fn to_number(self, bytes: &[u8]) -> Option<Number> {
        self.text(bytes).parse().ok().filter(|number| self.bytes_of(number).as_deref() == Some(bytes))
    }

    /// `None` if it does not fit.
    pub fn bytes_of(self, number: &Number) -> Option<Vec<u8>> {
        let bits = match self {
            Float16 => f16::from_f64(number.as_f64()?).to_bits().into(),
            Bfloat16 => bf16::from_f64(number.as_f64()?).to_bits().into(),
            Float32 => (number.as_f64()? as f32).to_bits().into(),
            Float64 => number.as_f64()?.to_bits().into(),
            _ => number.as_i128()?,
        };
        Some(bits.to_le_bytes()[..self.size()].to_vec()).filter(|bytes| self.integer(bytes) == bits)
    }
}

#[test]
fn numbers_keep_their_bytes_or_are_refused() {
    assert_eq!(Float32.to_number(&0.1f32.to_le_bytes()).unwrap().to_string(), "0.1");
    assert_eq!(Int16.to_number(&(-3i16).to_le_bytes()), Some((-3).into()));
    assert_eq!(Uint64.to_number(&[255; 8]), Some(u64::MAX.into()));
    assert_eq!(Float32.to_number(&f32::NAN.to_le_bytes()), None);
    assert_eq!([Uint8.bytes_of(&256.into()), Uint8.bytes_of(&(-1).into())], [None, None]);
}
