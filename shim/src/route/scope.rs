//! Works out which definition the dynamic linker would have bound, had this library not come first.

use super::linker;
use super::object::Object;
use super::symbols::Symbol;

/// The global scope comes first, and then the caller's own dependencies. Those are all that a
/// Python extension has, as it is loaded into a local scope.
pub fn resolve(symbol: Symbol, caller: Option<&Object>) -> Option<usize> {
    let global = linker::next_definition(symbol.name(), None);
    let Some((caller, own)) = caller.and_then(|caller| Some((caller, caller.lookup(symbol.name())?))) else {
        // The linker keeps a library loaded for a caller that uses it without depending on it.
        global.and_then(Object::at).inspect(|object| std::mem::forget(object.open()));
        return global;
    };
    global.filter(|&global| global == own || is_bound_to(symbol, caller, global, own)).or(Some(own))
}

/// Whether `caller` is bound to the global definition, when its dependencies have another.
fn is_bound_to(symbol: Symbol, caller: &Object, global: usize, own: usize) -> bool {
    let (Some(global_object), Some(own_object)) = (Object::at(global), Object::at(own)) else { return true };
    if global_object.order > caller.order.max(own_object.order) {
        return false;
    }
    // NVRTC 12 and 13 differ only in their symbols' versions.
    let wanted = caller.open().and_then(|caller| caller.wanted_version(symbol.name()));
    let is_versioned = || global_object.open().is_some_and(|object| object.defines_versions());
    wanted
        .is_none_or(|version| !is_versioned() || linker::next_definition(symbol.name(), Some(&version)) == Some(global))
}

/// The definition that was loaded first. It serves a call whose return address misleads: a tail
/// call, or a call through a pointer that another library took. See also [`super::rebind`].
pub fn anywhere(symbol: Symbol) -> Option<usize> {
    Object::all().iter().find_map(|object| object.lookup(symbol.name()))
}
