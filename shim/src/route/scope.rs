//! Works out which definition the dynamic linker would have bound, had this library not come first.
//! A caller is given by any address in its object.

use super::elf::Elf;
use super::linker;
use super::object::{self, is_in_shim};
use super::symbols::Symbol;
use std::ffi::{CStr, CString};
use std::ops::Range;

/// The definitions that come after this library's. One before it is the caller of this library's.
fn definitions(name: &CStr, version: Option<&CStr>) -> Vec<usize> {
    let mut is_after_shim = false;
    object::survey(|elf| {
        let found = is_after_shim.then(|| elf.definition(name, version)).flatten();
        is_after_shim |= is_in_shim(elf.span().start);
        found
    })
}

/// The definition that was loaded first.
pub fn first_loaded(symbol: Symbol) -> Option<usize> {
    definitions(symbol.name(), None).first().copied()
}

/// Where a reference to `symbol` in `caller` is bound.
///
/// A tail call, or a call through a pointer that another library took, gives the wrong caller. That
/// is harmless where there is one definition; [`super::rebind`] sees to the rest.
pub fn bound(symbol: Symbol, caller: usize) -> Option<usize> {
    let name = symbol.name();
    if let all @ ([] | [_]) = &definitions(name, None)[..] {
        return all.first().copied();
    }
    // NVRTC 12 and 13 differ only in their symbols' versions.
    let version = object::with_object_at(caller, |elf| elf.wanted_version(name).map(CString::from));
    let candidates = definitions(name, version.as_deref());
    let (graph, first) = (Graph::survey(), *candidates.first()?);
    // The program's own dependencies lead the global scope, as do other preloads'.
    if candidates.len() == 1 || graph.came_with_program(first) {
        return Some(first);
    }
    let global = [version.as_deref(), None]
        .into_iter()
        .find_map(|version| linker::next_definition(name, version).filter(|found| candidates.contains(found)));
    let local = graph.first_in_local_scope(caller, &candidates);
    // A library that joined the global scope only later came too late.
    let in_time = |&global: &usize| local.is_none_or(|local| graph.at(global) <= graph.at(caller).max(graph.at(local)));
    global.filter(in_time).or(local).or(Some(first))
}

/// What `dlsym(RTLD_DEFAULT)` finds beyond the global scope.
pub fn local(symbol: Symbol, caller: usize) -> Option<usize> {
    let candidates = definitions(symbol.name(), None);
    (!candidates.is_empty()).then(|| Graph::survey().first_in_local_scope(caller, &candidates))?
}

/// An address in the object that holds `root`, and in each of its dependencies.
pub fn dependencies(root: usize) -> Vec<usize> {
    let graph = Graph::survey();
    let nodes = graph.at(root).map(|root| graph.breadth_first(root)).unwrap_or_default();
    nodes.into_iter().map(|node| graph.0[node].span.start).collect()
}

/// Whether `caller` uses `target` with no dependency that keeps that loaded.
pub fn is_borrowed(target: usize, caller: usize) -> bool {
    Graph::survey().first_in_local_scope(caller, &[target]).is_none()
}

/// The loaded objects, in the order of loading, and which needs which.
struct Graph(Vec<Node>);

struct Node {
    span: Range<usize>,
    names: Vec<Vec<u8>>,
    needed: Vec<Vec<u8>>,
}

impl Node {
    fn new(elf: &Elf) -> Node {
        let path = elf.path.to_bytes();
        let names = [Some(path), path.rsplit(|&byte| byte == b'/').next(), elf.soname().map(CStr::to_bytes)];
        let needed = elf.needed().map(|name| name.to_bytes().into()).collect();
        Node { span: elf.span(), names: names.into_iter().flatten().map(Vec::from).collect(), needed }
    }
}

impl Graph {
    fn survey() -> Graph {
        Graph(object::survey(|elf| Some(Node::new(elf))))
    }

    fn at(&self, address: usize) -> Option<usize> {
        self.0.iter().position(|node| node.span.contains(&address))
    }

    /// The object that was opened, or started, and brought `node` along.
    fn root(&self, mut node: usize) -> usize {
        while let Some(parent) =
            self.0[..node].iter().position(|parent| parent.needed.iter().any(|name| self.0[node].names.contains(name)))
        {
            node = parent;
        }
        node
    }

    /// Preloads are loaded before the program's own dependencies.
    fn came_with_program(&self, address: usize) -> bool {
        self.at(address).is_some_and(|node| self.breadth_first(0).into_iter().any(|needed| needed >= node))
    }

    fn breadth_first(&self, root: usize) -> Vec<usize> {
        let (mut order, mut next) = (vec![root], 0);
        while let Some(&node) = order.get(next) {
            for name in &self.0[node].needed {
                order.extend(
                    self.0.iter().position(|node| node.names.contains(name)).filter(|found| !order.contains(found)),
                );
            }
            next += 1;
        }
        order
    }

    /// A local scope, which is all that a Python extension has, is its root's dependencies.
    fn first_in_local_scope(&self, caller: usize, candidates: &[usize]) -> Option<usize> {
        let scope = self.breadth_first(self.root(self.at(caller)?));
        scope
            .into_iter()
            .find_map(|node| candidates.iter().copied().find(|candidate| self.0[node].span.contains(candidate)))
    }
}
