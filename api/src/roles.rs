//! What each call does to the life of an object.

use crate::shapes::Shapes;
use crate::syntax::Notes;
use crate::{Flow, Function, KindId, Shape, family};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Role {
    pub verb: Verb,
    /// The parameter that is the object or points to it. `None` is the returned value.
    pub param: Option<u8>,
    pub kind: KindId,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Verb {
    /// With the kind of memory, if it is any.
    Makes(Option<Storage>),
    Retains,
    Releases,
    /// Releases memory that is known by its address, and must be one of these kinds.
    Frees(Vec<Storage>),
}

/// A kind of memory. Records hold its place in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    Device,
    Managed,
    Pooled,
    Pinned,
    Registered,
    Array,
    Physical,
    Reserved,
    Mapped,
    Imported,
    Buffer,
    Image,
    View,
    Shared,
}

/// Each kind, with its name in the notes and what the log calls it.
const STORAGES: [(Storage, &str, &str); 14] = [
    (Storage::Device, "device", "device memory"),
    (Storage::Managed, "managed", "managed memory"),
    (Storage::Pooled, "pooled", "pooled memory"),
    (Storage::Pinned, "pinned", "pinned memory"),
    (Storage::Registered, "registered", "registered memory"),
    (Storage::Array, "array", "array"),
    (Storage::Physical, "physical", "physical memory"),
    (Storage::Reserved, "reserved", "reserved addresses"),
    (Storage::Mapped, "mapped", "mapping"),
    (Storage::Imported, "imported", "imported memory"),
    (Storage::Buffer, "buffer", "buffer"),
    (Storage::Image, "image", "image"),
    (Storage::View, "view", "view of a buffer"),
    (Storage::Shared, "shared", "shared virtual memory"),
];

impl Storage {
    pub fn from_index(index: u64) -> Option<Storage> {
        STORAGES.get(index as usize).map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        STORAGES[self as usize].1
    }

    pub fn description(self) -> &'static str {
        STORAGES[self as usize].2
    }

    /// False for what is only another way to reach memory, or a place for it.
    pub fn takes_room(self) -> bool {
        !matches!(self, Storage::Reserved | Storage::Mapped | Storage::Imported | Storage::View)
    }

    fn parse(name: &str) -> Result<Storage> {
        STORAGES.iter().find(|row| row.1 == name).map(|row| row.0).with_context(|| format!("no memory is `{name}`"))
    }
}

/// The kind of handle that `shape` is or leads to, and whether the call makes it.
fn handle_in(shape: &Shape, is_new: bool) -> Option<(KindId, bool)> {
    match shape {
        &(Shape::Handle { kind, .. } | Shape::Kernel { kind, .. }) => Some((kind, is_new)),
        Shape::Array { item, .. } => handle_in(item, is_new),
        Shape::Pointer(pointer) => handle_in(&pointer.to, pointer.flow == Flow::New),
        _ => None,
    }
}

/// The parameters and the returned value, each with its place and name.
fn subjects(function: &Function) -> impl Iterator<Item = (Option<u8>, &str, &Shape)> {
    let params = (0..).zip(&function.params).map(|(at, param)| (Some(at), &param.name[..], &param.shape));
    function.returns.iter().map(|shape| (None, "return", shape)).chain(params)
}

fn noted(function: &Function, notes: &Notes, shapes: &mut Shapes) -> Result<Option<Role>> {
    for (param, name, shape) in subjects(function) {
        let target = format!("{}.{name}", family(&function.name));
        let on = |keyword| notes.on(keyword, &[&target]).pop();
        let verb = if let Some(storage) = on("allocates") {
            Verb::Makes(Some(Storage::parse(storage)?))
        } else if let Some(storages) = on("frees") {
            Verb::Frees(storages.split(' ').map(Storage::parse).collect::<Result<_>>()?)
        } else if on("retains").is_some() {
            Verb::Retains
        } else if on("releases").is_some() {
            Verb::Releases
        } else {
            continue;
        };
        // A mapping starts at the same address as the range that was reserved for it.
        let kind = match (handle_in(shape, false), &verb) {
            (Some((kind, _)), _) => kind,
            (_, Verb::Makes(Some(Storage::Mapped)) | Verb::Releases) => shapes.kind("map")?,
            _ => shapes.kind("buf")?,
        };
        return Ok(Some(Role { verb, param, kind }));
    }
    Ok(None)
}

/// Without a note, a call makes an object if it gives a new handle of a kind that some call releases.
pub(crate) fn assign(functions: &mut [Function], notes: &Notes, shapes: &mut Shapes) -> Result<()> {
    for function in &mut *functions {
        function.role = noted(function, notes, shapes).context(function.name.clone())?;
    }
    let roles = functions.iter().filter_map(|function| function.role.as_ref());
    let released: Vec<_> = roles.filter(|role| matches!(role.verb, Verb::Releases)).map(|role| role.kind).collect();
    for function in functions.iter_mut().filter(|function| function.role.is_none()) {
        let made = subjects(function).find_map(|(param, _, shape)| {
            let (kind, is_new) = handle_in(shape, param.is_none())?;
            (is_new && released.contains(&kind)).then_some(Role { verb: Verb::Makes(None), param, kind })
        });
        function.role = made;
    }
    Ok(())
}
