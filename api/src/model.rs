//! How each function's arguments are laid out in memory.

use crate::{FunctionId, KindId, Role, SetId, StructId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Api {
    /// Sorted by name.
    pub functions: Vec<Function>,
    /// Every name that the shim exports, sorted. Twins share a function.
    pub symbols: Vec<(String, FunctionId)>,
    pub structs: Vec<Struct>,
    pub choices: Vec<Cases>,
    /// The function in each slot of an OpenCL driver's dispatch table.
    pub icd_dispatch: Vec<Option<FunctionId>>,
}

/// The library that a function belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Library {
    Cuda,
    Nvrtc,
    JitLink,
    OpenCl,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub library: Library,
    /// Their offsets are left at zero: where arguments lie depends on the processor.
    pub params: Vec<Member>,
    /// What it returns, unless that is its status or nothing.
    pub returns: Option<Shape>,
    pub status: Status,
    /// The status that says that there is no driver.
    pub no_driver: i32,
    /// Failures that healthy programs provoke all the time.
    pub routine: Vec<i32>,
    /// Success does not prove that the driver read what the pointers point to.
    pub checked: bool,
    pub role: Option<Role>,
}

/// Where a call says whether it worked. Zero is success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Returned,
    /// OpenCL's `errcode_ret`.
    LastParam,
    /// It returns NULL on failure, which is recorded as status 1.
    NonNull,
    Infallible,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Struct {
    pub size: u32,
    pub members: Vec<Member>,
}

/// A struct's field or a function's parameter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub offset: u32,
    pub shape: Shape,
}

/// What some bytes mean. Sizes are in bytes. A length of `None` is given by the pointer to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[repr(u8)]
pub enum Shape {
    Integer(Integer),
    Float {
        size: u8,
    },
    /// A pointer that is not followed, or a device address.
    Address {
        size: u8,
    },
    Constant {
        set: SetId,
        integer: Integer,
    },
    /// `reserved` names the values that stand for no object, such as `CU_STREAM_LEGACY`.
    Handle {
        kind: KindId,
        reserved: Option<SetId>,
    },
    /// The handle of a kernel or a graph, which is shown with its name.
    Kernel {
        kind: KindId,
        launch: Option<Launch>,
    },
    /// OpenCL's packed `cl_version`.
    Version,
    Chars(Option<u32>),
    Bytes(Option<u32>),
    /// Bytes that may be a handle of one of these kinds: the value in `clSetKernelArg`.
    BytesOrHandle(Vec<KindId>),
    Array {
        item: Box<Shape>,
        count: Option<u32>,
    },
    Struct {
        id: StructId,
        size: u32,
    },
    Pointer(Box<Pointer>),
    /// One of [`Api::choices`]`[cases]`, picked by the value of the sibling member `key`.
    Choice {
        cases: u8,
        key: u8,
        size: u32,
    },
    /// OpenCL's zero-terminated list of keys from the set `keys`, each followed by its value.
    Properties {
        keys: SetId,
        cases: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Integer {
    pub size: u8,
    pub signed: bool,
}

/// The siblings that hold a launch's arguments. OpenCL has neither: they were set earlier.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub params: Option<u8>,
    pub extra: Option<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pointer {
    pub to: Shape,
    pub flow: Flow,
    /// The pointee is the smallest of these, times `unit`, bytes long. With none it has its
    /// shape's own size, or a terminator.
    pub lengths: Vec<Length>,
    pub unit: u32,
    /// Only the start of the text belongs in the call's line.
    pub brief: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    In,
    Out,
    /// An output whose handles are new objects, though the driver may have used the address before.
    New,
    InOut,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Length {
    Fixed(u32),
    /// The value of this sibling, or of what it points to.
    Member(u8),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cases {
    pub cases: FxHashMap<i64, Shape>,
    pub otherwise: Option<Shape>,
}

impl Cases {
    #[inline]
    pub fn get(&self, key: i64) -> Option<&Shape> {
        self.cases.get(&key).or(self.otherwise.as_ref())
    }
}

impl Shape {
    /// Zero where the length is open.
    #[inline]
    pub fn size(&self) -> usize {
        match *self {
            Shape::Integer(integer) | Shape::Constant { integer, .. } => integer.size.into(),
            Shape::Float { size } | Shape::Address { size } => size.into(),
            Shape::Version => 4,
            Shape::Handle { .. } | Shape::Kernel { .. } | Shape::Pointer(_) => 8,
            Shape::Chars(count) | Shape::Bytes(count) => count.unwrap_or(0) as usize,
            Shape::Array { ref item, count } => item.size() * count.unwrap_or(0) as usize,
            Shape::Struct { size, .. } | Shape::Choice { size, .. } => size as usize,
            Shape::BytesOrHandle(_) | Shape::Properties { .. } => 0,
        }
    }

    pub fn pointer(&self) -> Option<&Pointer> {
        match self {
            Shape::Pointer(pointer) => Some(pointer),
            _ => None,
        }
    }
}

impl Api {
    pub fn function_id(&self, name: &str) -> Option<FunctionId> {
        let at = self.functions.binary_search_by(|function| function.name.as_str().cmp(name)).ok()?;
        Some(at as FunctionId)
    }
}

impl Function {
    /// The parameters that are logged: all but `errcode_ret`, which is logged as the result.
    pub fn logged_params(&self) -> &[Member] {
        &self.params[..self.params.len() - usize::from(self.status == Status::LastParam)]
    }
}
