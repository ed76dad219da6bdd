//! What is known of a kernel. It is described once, and launches refer to it by number.

mod declaration;
mod scalar;

pub use declaration::{add_declared, base_name, brief_name, demangle, template_arguments, without_comments};
pub use scalar::{Class, Scalar, unqualified};

use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};

const MAX_BRIEF_NAME: usize = 300;

/// Numbers a process's descriptions.
pub type KernelId = u32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Description {
    /// As the driver knows it: mangled, for C++. Empty for a graph.
    pub symbol: String,
    /// `None` if not even their sizes are known.
    pub params: Option<Vec<Param>>,
    /// For a graph or a command buffer: its kernels, and how often it holds each.
    pub holds: Vec<(KernelId, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Param {
    pub name: Option<String>,
    /// In C, or in PTX with a leading dot.
    pub ty: Option<String>,
    /// In CUDA's block of arguments. For OpenCL both are zero.
    pub offset: u32,
    pub size: u32,
}

pub struct Kernel {
    pub description: Description,
    signature: OnceBox<Signature>,
}

/// A description made readable. That takes demangling, so it is left until a line needs it.
pub struct Signature {
    pub name: String,
    /// For a line of text.
    pub brief_name: String,
    short_name: String,
    pub params: Vec<(Param, Option<Scalar>)>,
}

impl Kernel {
    pub fn new(description: Description) -> Kernel {
        Kernel { description, signature: OnceBox::new() }
    }

    /// Or a command buffer.
    pub fn is_graph(&self) -> bool {
        self.description.symbol.is_empty()
    }

    pub fn signature(&self) -> &Signature {
        self.signature.get_or_init(|| {
            let Description { symbol, params, .. } = &self.description;
            let mut params = params.clone().unwrap_or_default();
            let (name, types) = demangle(symbol).unwrap_or((symbol.clone(), Vec::new()));
            if types.len() == params.len() {
                params.iter_mut().zip(types).for_each(|(param, ty)| param.declare(ty));
            }
            let typed = |param: Param| (param.clone(), param.ty.as_deref().and_then(Scalar::parse));
            let brief_name = brief_name(&name, MAX_BRIEF_NAME);
            let short_name = declaration::base_name(&name).into();
            Box::new(Signature { name, brief_name, short_name, params: params.into_iter().map(typed).collect() })
        })
    }
}

impl Param {
    /// In OpenCL's local memory.
    pub fn is_local(&self) -> bool {
        self.ty.as_ref().is_some_and(|ty| ty.starts_with("local "))
    }

    /// Takes a C type, unless it cannot be read or, as macros may have it, is not what the PTX says.
    fn declare(&mut self, ty: String) {
        let is_float = |ty: &str| {
            Scalar::parse(ty)
                .filter(|scalar| scalar.size() == self.size as usize)
                .map(|scalar| scalar.class == Class::Float)
        };
        if self.ty.as_deref().and_then(is_float).is_none_or(|was_float| is_float(&ty) == Some(was_float)) {
            self.ty = Some(ty);
        }
    }
}

/// The sizes that a mangled name alone gives, if every parameter is a number or a pointer.
pub fn params_from_symbol(symbol: &str) -> Option<Vec<Param>> {
    let mut end = 0u32;
    let param = |ty: String| {
        let size = Scalar::parse(&ty).filter(|scalar| scalar.lanes == 1)?.size() as u32;
        end = end.next_multiple_of(size) + size;
        Some(Param { name: None, ty: Some(ty), offset: end - size, size })
    };
    demangle(symbol)?.1.into_iter().map(param).collect()
}

impl Signature {
    /// Without namespaces and template arguments.
    pub fn short_name(&self) -> &str {
        &self.short_name
    }
}

/// The same, of a symbol.
pub fn short_name(symbol: &str) -> String {
    demangle(symbol).map_or(symbol.into(), |(name, _)| declaration::base_name(&name).into())
}
