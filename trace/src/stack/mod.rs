//! Call stacks. A process describes each module, place in the code and stack once, by addresses
//! alone, and refers to it by number. Names are looked up when a line needs them.

mod roles;
mod symbols;
mod symtab;

pub use roles::{Role, python_role};
pub use symbols::{Symbol, Symbolizer, build_id_in};

use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

/// Numbers a process's items.
pub type ItemId = NonZeroU32;
/// That of an [`Item::Stack`].
pub type StackId = ItemId;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Module(Module),
    /// A call instruction. Without a module, `offset` is its address.
    Native {
        module: Option<ItemId>,
        offset: u64,
    },
    Python {
        file: String,
        line: u32,
        function: String,
    },
    /// Places, the innermost first.
    Stack(Vec<ItemId>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// Tells this build of the file from another: see [`Module::stamp`].
    pub stamp: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// A Python frame has neither.
    pub module: Option<String>,
    pub offset: Option<u64>,
    pub inlined: bool,
    pub role: Role,
}

impl Frame {
    fn is_launch_stub(&self) -> bool {
        self.function.as_ref().is_some_and(|name| name.starts_with("__device_stub") || name.starts_with("__wrapper__"))
    }

    fn is_bare_main(&self) -> bool {
        self.function.as_deref() == Some("main") && self.line.is_none()
    }

    /// What two frames share if they are at one line. The optimiser may have made several calls of it.
    pub fn position(&self) -> (Option<&str>, Option<u64>) {
        match self.line {
            Some(line) => (self.file.as_deref(), Some(line.into())),
            None => (self.module.as_deref(), self.offset),
        }
    }
}

/// An item, and for a place its frames once they are known: several, where functions were inlined.
pub struct Node {
    pub item: Item,
    pub frames: OnceBox<Vec<Frame>>,
}

impl From<Item> for Node {
    fn from(item: Item) -> Node {
        Node { item, frames: OnceBox::new() }
    }
}

/// Has one process's items.
pub trait Stacks {
    fn node(&self, id: ItemId) -> Option<&Node>;
    fn symbols(&self, module: &Module, offset: u64) -> Vec<Symbol>;
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    node: &'a Node,
    stacks: &'a dyn Stacks,
}

impl<'a> Place<'a> {
    pub fn new(stacks: &'a dyn Stacks, id: ItemId) -> Option<Place<'a>> {
        Some(Place { node: stacks.node(id)?, stacks })
    }

    fn module(self) -> Option<&'a Module> {
        let Item::Native { module, .. } = self.node.item else { return None };
        if let Item::Module(module) = &self.stacks.node(module?)?.item { Some(module) } else { None }
    }

    /// As far as it can be told without opening a file. A frame's own may be further from the user.
    pub fn role(self) -> Role {
        match &self.node.item {
            Item::Python { file, .. } => python_role(file.as_bytes()),
            _ => self.module().map_or(Role::Library, |module| roles::module_role(&module.path)),
        }
    }

    /// The name of its module, or of its Python package.
    pub fn owner(self) -> &'a str {
        match &self.node.item {
            Item::Python { file, .. } => roles::package_of(file).unwrap_or(file_name(file)),
            _ => self.module().map_or("generated code", |module| file_name(&module.path)),
        }
    }

    pub fn frames(self) -> &'a [Frame] {
        self.node.frames.get_or_init(|| Box::new(self.resolve()))
    }

    fn resolve(self) -> Vec<Frame> {
        let (mut symbols, offset) = match &self.node.item {
            Item::Python { file, line, function } => {
                let (function, file, line) = (Some(function.clone()), Some(file.clone()), Some(*line));
                (vec![Symbol { function, file, line }], None)
            }
            &Item::Native { offset, .. } => {
                (self.module().map(|module| self.stacks.symbols(module, offset)).unwrap_or_default(), Some(offset))
            }
            _ => return Vec::new(),
        };
        symbols.resize_with(symbols.len().max(1), Symbol::default);
        let last = symbols.len() - 1;
        let frame = |(at, symbol): (usize, Symbol)| Frame {
            role: if offset.is_some() { self.role().max(roles::symbol_role(&symbol)) } else { self.role() },
            function: symbol.function,
            file: symbol.file,
            line: symbol.line,
            module: self.module().map(|module| module.path.clone()),
            offset,
            inlined: at < last,
        };
        symbols.into_iter().enumerate().map(frame).collect()
    }
}

/// One frame of a stack. It has been looked up only if it may be the user's.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub place: Place<'a>,
    frame: Option<&'a Frame>,
    pub role: Role,
}

impl<'a> Step<'a> {
    pub fn frame(self) -> Option<&'a Frame> {
        self.frame.or_else(|| self.place.frames().last())
    }
}

pub struct Stack<'a>(Vec<Place<'a>>);

impl<'a> Stack<'a> {
    /// Empty if it is not known.
    pub fn new(stacks: &'a dyn Stacks, id: Option<StackId>) -> Stack<'a> {
        let Some(Node { item: Item::Stack(places), .. }) = id.and_then(|id| stacks.node(id)) else {
            return Stack(Vec::new());
        };
        Stack(places.iter().filter_map(|&place| Place::new(stacks, place)).collect())
    }

    pub fn frames(&self) -> impl Iterator<Item = &'a Frame> {
        self.0.iter().flat_map(|place| place.frames())
    }

    /// The frames, of which those with the role `User` are the ones worth showing. Where the user
    /// wrote none, they are those of the package that was run, or else of the libraries.
    pub fn steps(&self) -> Vec<Step<'a>> {
        let mut steps = Vec::new();
        for &place in &self.0 {
            match place.role() {
                Role::User => steps.extend(place.frames().iter().map(|frame| Step {
                    place,
                    frame: Some(frame),
                    role: frame.role,
                })),
                role => steps.push(Step { place, frame: None, role }),
            }
        }
        // What calls a kernel's launch stub is the kernel's own name, which nvcc has given that body.
        for at in 1..steps.len() {
            if steps[at - 1].frame.is_some_and(Frame::is_launch_stub) {
                steps[at].role = Role::Driver;
            }
        }
        // In a stripped program nothing else tells `_start`, which calls the C library, from the rest.
        if let [.., callee, last] = &mut steps[..]
            && callee.place.owner().starts_with("libc.so")
        {
            last.role = Role::Runtime;
        }
        // Nor is the `main` that rustc writes the user's.
        if let Some(at) = steps.iter().rposition(|step| step.frame.is_some_and(Frame::is_bare_main))
            && at > 0
            && steps[at - 1].role == Role::Runtime
        {
            steps[at].role = Role::Runtime;
        }
        let has_line = |step: &Step| step.frame.is_some_and(|frame| frame.line.is_some());
        if let Some(first) = steps.iter().position(|step| step.role == Role::User && has_line(step)) {
            steps[..first].iter_mut().for_each(|step| step.role = step.role.max(Role::Library));
            return steps;
        }
        let package = |step: &Step<'a>| match &step.place.node.item {
            Item::Python { file, .. } => roles::package_of(file),
            _ => None,
        };
        if let Some(outermost) = steps.iter().rev().find_map(package) {
            let role = |step: &Step<'a>| if package(step) == Some(outermost) { Role::User } else { Role::Library };
            steps.iter_mut().filter(|step| step.role < Role::Driver).for_each(|step| step.role = role(step));
        } else if let Some(nearest) = steps.iter().map(|step| step.role).min() {
            let most = if nearest == Role::Runtime { 1 } else { usize::MAX };
            steps.iter_mut().filter(|step| step.role == nearest).take(most).for_each(|step| step.role = Role::User);
        }
        steps
    }

    /// The user's innermost `count` lines. Bare addresses may be a static runtime's, so more are given of those.
    pub fn site(&self, count: usize) -> Vec<&'a Frame> {
        let mut site: Vec<&Frame> = Vec::new();
        let mut frames = self.steps().into_iter().filter(|step| step.role == Role::User).filter_map(Step::frame);
        while site.iter().filter(|frame| frame.line.is_some()).count() < count
            && site.len() < count * count
            && let Some(frame) = frames.next()
        {
            site.extend(site.last().is_none_or(|last| last.position() != frame.position()).then_some(frame));
        }
        site
    }

    /// Enough of the user's lines to tell one call from another. One could be a helper's.
    pub fn origin(&self) -> Vec<&'a Frame> {
        self.site(3)
    }

    /// False where a library's own thread has made the call.
    pub fn has_program(&self) -> bool {
        self.0.iter().any(|place| place.role() == Role::User || matches!(place.node.item, Item::Python { .. }))
    }

    /// The module or package that made the call, behind any runtime.
    pub fn caller(&self) -> Option<&'a str> {
        self.0.iter().find(|place| place.role() < Role::Driver).map(|place| place.owner())
    }
}
