//! The names behind the numbers in a record. Each recording carries its own copy.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Index into [`Dictionary::functions`] and [`crate::Api::functions`].
pub type FunctionId = u16;
/// Index into [`Dictionary::sets`].
pub type SetId = u16;
/// Index into [`Dictionary::structs`] and [`crate::Api::structs`].
pub type StructId = u16;
/// Index into [`Dictionary::kinds`].
pub type KindId = u8;

/// The most kinds of handle that a record can tell apart.
pub const MAX_KINDS: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Dictionary {
    pub functions: Vec<FunctionNames>,
    pub sets: Vec<ConstantSet>,
    /// The member names of each struct.
    pub structs: Vec<Vec<String>>,
    /// What handles are called: the `mem` of `mem#3`.
    pub kinds: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FunctionNames {
    pub name: String,
    pub params: Vec<String>,
    /// Bit `n` is set if parameter `n` is an output.
    pub outputs: u32,
    /// `launch`, `mem` and so on.
    pub classes: Vec<String>,
    /// Names the function's status codes.
    pub status: SetId,
}

impl Dictionary {
    /// Whether all its names can be printed as they are. One from a recording could be forged.
    pub fn is_plain(&self) -> bool {
        let functions = self.functions.iter().flat_map(|function| function.params.iter().chain([&function.name]));
        let constants = self.sets.iter().flat_map(|set| &set.constants).map(|constant| &constant.1);
        let mut names = functions.chain(constants).chain(self.structs.iter().flatten()).chain(&self.kinds);
        names.all(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
    }

    #[inline]
    pub fn function(&self, id: FunctionId) -> Option<&FunctionNames> {
        self.functions.get(usize::from(id))
    }

    /// Its number, if it has no name.
    pub fn status_name(&self, function: &FunctionNames, code: i32) -> Cow<'_, str> {
        let name = self.sets.get(usize::from(function.status)).and_then(|statuses| statuses.name(code.into()));
        name.map_or_else(|| code.to_string().into(), Cow::Borrowed)
    }
}

impl FunctionNames {
    pub fn has_class(&self, class: &str) -> bool {
        self.classes.iter().any(|own| own == class)
    }
}

/// An enum, or a set of flags.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConstantSet {
    pub flags: bool,
    /// Sorted by value, with one name for each.
    pub constants: Vec<(i64, String)>,
}

impl ConstantSet {
    #[inline]
    pub fn name(&self, value: i64) -> Option<&str> {
        // Most count up from their first. OpenCL's codes count down from zero, which is near their end.
        let guess = |at: i64| self.constants.get(at as usize).filter(|constant| constant.0 == value);
        let from_first = guess(value.wrapping_sub(self.constants.first()?.0));
        let zero = || self.constants.iter().rposition(|constant| constant.0 == 0);
        let from_zero = || guess(value + (value <= 0).then(zero)?? as i64);
        let search = || self.constants.get(self.constants.binary_search_by_key(&value, |constant| constant.0).ok()?);
        Some(&from_first.or_else(from_zero).or_else(search)?.1)
    }
}

/// A function's or struct's name without the suffixes that tell its ABIs apart:
/// `cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`.
pub fn family(name: &str) -> &str {
    let name = name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds")).unwrap_or(name);
    match name.rsplit_once('_') {
        Some((stem, suffix)) if matches!(suffix.as_bytes(), [b'v' | b'V', b'1'..=b'9']) => stem,
        _ => name,
    }
}
