//! The argument types whose values can be read: numbers, vectors of them, and pointers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Signed,
    Unsigned,
    Float,
    Bool,
    Pointer,
    /// PTX's `.u64`, which is an address or a number.
    Word,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub class: Class,
    /// The bytes in one lane.
    pub width: u8,
    pub lanes: u8,
}

fn base(name: &str) -> Option<(Class, u8)> {
    use Class::*;
    Some(match name {
        "bool" => (Bool, 1),
        "char" | "signed char" | "int8_t" | ".s8" => (Signed, 1),
        "unsigned char" | "uchar" | "uint8_t" | ".u8" => (Unsigned, 1),
        "short" | "int16_t" | ".s16" => (Signed, 2),
        "unsigned short" | "ushort" | "uint16_t" | ".u16" => (Unsigned, 2),
        // Compilers write `.u32` for an `int` too, and -1 is likelier than four billion.
        "int" | "int32_t" | ".s32" | ".u32" => (Signed, 4),
        "unsigned" | "unsigned int" | "uint" | "uint32_t" => (Unsigned, 4),
        "long" | "long long" | "longlong" | "int64_t" | "ptrdiff_t" | ".s64" => (Signed, 8),
        "unsigned long" | "unsigned long long" | "ulong" | "ulonglong" | "uint64_t" | "size_t" => (Unsigned, 8),
        "float" | ".f32" => (Float, 4),
        "double" | ".f64" => (Float, 8),
        ".u64" => (Word, 8),
        ".ptr" => (Pointer, 8),
        _ if name.ends_with('*') => (Pointer, 8),
        _ => return None,
    })
}

/// A C type without `const` and its kin, and with single spaces.
pub fn unqualified(ty: &str) -> String {
    let is_qualifier =
        |word: &&str| matches!(word.trim_matches('_'), "const" | "volatile" | "restrict" | "grid_constant");
    Vec::from_iter(ty.replace('*', "* ").split_whitespace().filter(|word| !is_qualifier(word))).join(" ")
}

impl Scalar {
    /// Reads a type of C++, OpenCL C or PTX.
    pub fn parse(ty: &str) -> Option<Scalar> {
        let name = unqualified(ty);
        let vector = || {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            Some((base(stem)?, name[stem.len()..].parse().ok().filter(|lanes| [2, 3, 4, 8, 16].contains(lanes))?))
        };
        let ((class, width), lanes) = base(&name).map(|base| (base, 1)).or_else(vector)?;
        Some(Scalar { class, width, lanes })
    }

    pub fn size(self) -> usize {
        usize::from(self.width) * usize::from(self.lanes)
    }

    /// OpenCL pads a vector of three to four.
    pub fn fits(self, size: usize) -> bool {
        size == self.size() || (self.lanes == 3 && size == 4 * usize::from(self.width))
    }
}
