//! What a function's calls can do to objects, worked out once from the table.

use crate::stacks::Depth;
use gputrace_api::{Flow, Function, FunctionNames, KindId, Length, Library, Member, Shape, Verb};
use gputrace_trace::table;

/// The kinds of handle that are treated in a way of their own.
pub struct Kinds {
    pub buf: KindId,
    pub map: KindId,
    pub mem: KindId,
    pub ctx: KindId,
    pub queue: KindId,
    pub stream: KindId,
    pub event: KindId,
    pub kernel: KindId,
    /// A bit for each kind that some call releases.
    mortal: u64,
}

pub fn kind_id(name: &str) -> KindId {
    table::dictionary().kinds.iter().position(|kind| kind == name).expect("the notes define it") as KindId
}

impl Kinds {
    pub fn new(functions: &[Function]) -> Kinds {
        let [buf, map, mem, ctx, queue, stream, event, kernel] =
            ["buf", "map", "mem", "ctx", "queue", "stream", "event", "kernel"].map(kind_id);
        let roles = functions.iter().filter_map(|function| function.role.as_ref());
        Kinds {
            buf,
            map,
            mem,
            ctx,
            queue,
            stream,
            event,
            kernel,
            mortal: roles.fold(0, |all, role| all | 1 << role.kind),
        }
    }
}

#[derive(Default)]
pub struct Watch {
    /// The offset and kind of each handle that the call uses.
    pub handles: Box<[(u32, KindId)]>,
    /// The same for the one that it releases, and for its kernel or graph.
    pub released: Option<(u32, KindId)>,
    pub kernel: Option<(u32, KindId)>,
    /// Any of the fields from here to `is_work` says something.
    pub has_more: bool,
    /// Arrays of handles, each with its count.
    pub lists: Vec<(&'static Member, &'static Member, KindId)>,
    /// Those that may point into an allocation.
    pub addresses: Vec<&'static Member>,
    /// The kernel that it launches.
    pub launch: Option<&'static Member>,
    /// A function that the driver will give the call's object to.
    pub callback: Option<&'static Member>,
    /// It is a launch, a copy or a wait.
    pub is_work: bool,
    pub is_launch: bool,
    pub releases: bool,
    /// Of the stack at which its object is made or released.
    pub depth: Depth,
    /// The size of what it allocates.
    pub size: Option<&'static Member>,
    /// The OpenCL device that its object is for.
    pub device: Option<&'static Member>,
    /// What it makes ends with CUDA's current context.
    pub is_bound: bool,
}

/// By the documentation of `cuCtxDestroy`.
fn is_bound(function: &Function) -> bool {
    use gputrace_api::Storage::{Array, Device, Managed, Pinned, Registered};
    const KINDS: [&str; 9] =
        ["module", "stream", "event", "texture", "surface", "texref", "resource", "extmem", "semaphore"];
    let (Some(role), Library::Cuda) = (&function.role, function.library) else { return false };
    match role.verb {
        Verb::Makes(Some(storage)) => matches!(storage, Device | Managed | Pinned | Registered | Array),
        Verb::Makes(None) if function.name == "cuGreenCtxStreamCreate" => false,
        Verb::Makes(None) => KINDS.iter().any(|name| kind_id(name) == role.kind),
        _ => false,
    }
}

impl Watch {
    pub fn new(function: &'static Function, names: &FunctionNames, kinds: &Kinds) -> Watch {
        let (role, params) = (function.role.as_ref(), &function.params);
        let releases = role.is_some_and(|role| matches!(role.verb, Verb::Releases | Verb::Frees(_)));
        let mut watch = Watch { releases, is_bound: is_bound(function), ..Watch::default() };
        let is_mortal = |kind: KindId| kinds.mortal & 1 << kind != 0;
        let (mut handles, is_cuda) = (Vec::new(), function.library == Library::Cuda);
        watch.is_work = names.classes.iter().any(|class| matches!(&class[..], "launch" | "copy" | "sync"));
        watch.is_launch = names.has_class("launch");
        for (at, param) in (0..).zip(params) {
            match (&param.shape, &param.name[..]) {
                _ if releases && role.is_some_and(|role| role.param == Some(at)) => {
                    if let Shape::Handle { kind, .. } | Shape::Kernel { kind, .. } = param.shape {
                        watch.released = Some((param.offset, kind));
                    }
                }
                (&Shape::Handle { kind, .. }, _) if is_mortal(kind) => handles.push((param.offset, kind)),
                (&Shape::Kernel { kind, launch }, _) => {
                    handles.push((param.offset, kind));
                    watch.kernel = Some((param.offset, kind));
                    watch.launch = launch.and(Some(param));
                }
                (Shape::Pointer(pointer), _) => {
                    if let (Shape::Array { item, .. }, Flow::In, &[Length::Member(count)]) =
                        (&pointer.to, pointer.flow, &pointer.lengths[..])
                        && let (&Shape::Handle { kind, .. }, count) = (&**item, &params[usize::from(count)])
                        && is_mortal(kind)
                    {
                        watch.lists.push((param, count, kind));
                    }
                }
                (_, "pfn_notify" | "pfn_free_func") => watch.callback = Some(param),
                (Shape::Address { size: 8 }, "svm_ptr") => watch.addresses.push(param),
                (Shape::Address { size: 8 }, _) if is_cuda && names.has_class("copy") => watch.addresses.push(param),
                (_, "size" | "bytesize") => watch.size = Some(param),
                (_, "device") if !is_cuda => watch.device = Some(param),
                _ => {}
            }
        }
        watch.handles = handles.into();
        watch.has_more = watch.is_work
            || watch.launch.is_some()
            || watch.callback.is_some()
            || !(watch.lists.is_empty() && watch.addresses.is_empty());
        let is_frequent = role.is_some_and(|role| [kinds.event, kinds.kernel].contains(&role.kind));
        watch.depth = if is_frequent { Depth::Origin } else { Depth::Whole };
        watch
    }
}
