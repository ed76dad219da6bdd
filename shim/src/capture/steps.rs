//! Short cuts for the commonest kinds of parameter, which save walking their shapes at each call.

use gputrace_api::{Flow, Function, Integer, KindId, Length, Member, Pointer, SetId, Shape};

pub struct Step {
    pub kind: StepKind,
    pub offset: u32,
    pub param: &'static Member,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum StepKind {
    Unsigned32,
    Unsigned64,
    Address,
    Constant32(SetId),
    Handle(KindId),
    /// A kernel that is named but not launched.
    Kernel(KindId),
    /// A pointer to a kernel's argument, with the offset of its size.
    Argument(u32, &'static [KindId]),
    /// A pointer to one `int` that the call writes.
    Output32,
    Pointer(Target),
    Other,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// One handle that the call looks up.
    Handle(KindId),
    /// The answer of a `clGet*Info`.
    Answer(Query),
    Other,
}

/// The types that an answer can have, and the offsets of the parameters that pick one and give its size.
#[derive(Clone, Copy)]
pub struct Query {
    pub cases: u8,
    pub key: u32,
    pub room: u32,
    pub filled: u32,
}

impl Query {
    fn new(function: &Function, pointer: &Pointer) -> Option<Query> {
        let (Shape::Choice { cases, key, .. }, Flow::Out, 1, &[Length::Member(room), Length::Member(filled)]) =
            (&pointer.to, pointer.flow, pointer.unit, &pointer.lengths[..])
        else {
            return None;
        };
        let [key, room, filled] = [*key, room, filled].map(|at| &function.params[usize::from(at)]);
        let is_usual = matches!(
            (&key.shape, &room.shape, &filled.shape.pointer()?.to),
            (Shape::Constant { integer: U32, .. }, Shape::Integer(U64), Shape::Integer(U64))
        );
        is_usual.then_some(Query { cases: *cases, key: key.offset, room: room.offset, filled: filled.offset })
    }
}

/// A function's parameters, split at the first pointer or launch. Those before it are encoded once, on entry:
/// by the time a release returns, another thread may have been given its handle for a new object.
pub struct Steps {
    pub leading: Box<[Step]>,
    pub rest: Box<[Step]>,
}

const U32: Integer = Integer { size: 4, signed: false };
const U64: Integer = Integer { size: 8, signed: false };
const I32: Integer = Integer { size: 4, signed: true };

fn kind(function: &Function, shape: &'static Shape) -> StepKind {
    match shape {
        Shape::Integer(U32) => StepKind::Unsigned32,
        Shape::Integer(U64) => StepKind::Unsigned64,
        Shape::Address { size: 8 } => StepKind::Address,
        &Shape::Constant { set, integer: U32 } => StepKind::Constant32(set),
        &Shape::Handle { kind, .. } => StepKind::Handle(kind),
        &Shape::Kernel { kind, launch: None } => StepKind::Kernel(kind),
        Shape::Pointer(pointer) => match (&**pointer, &pointer.lengths[..]) {
            (Pointer { to: Shape::BytesOrHandle(kinds), .. }, &[Length::Member(size)]) => {
                StepKind::Argument(function.params[usize::from(size)].offset, kinds)
            }
            (Pointer { to: Shape::Integer(I32), flow: Flow::Out, .. }, []) => StepKind::Output32,
            (&Pointer { to: Shape::Handle { kind, .. }, flow: Flow::Out, .. }, []) => {
                StepKind::Pointer(Target::Handle(kind))
            }
            _ => StepKind::Pointer(Query::new(function, pointer).map_or(Target::Other, Target::Answer)),
        },
        _ => StepKind::Other,
    }
}

impl Steps {
    pub fn new(function: &'static Function) -> Steps {
        let step = |param: &'static Member| Step { kind: kind(function, &param.shape), offset: param.offset, param };
        let params = function.logged_params();
        let is_value =
            |param: &&Member| !matches!(param.shape, Shape::Pointer(_) | Shape::Kernel { launch: Some(_), .. });
        let (leading, rest) = params.split_at(params.iter().take_while(is_value).count());
        Steps { leading: leading.iter().map(step).collect(), rest: rest.iter().map(step).collect() }
    }
}

/// The offsets of the parameters of a function that sets an OpenCL kernel's argument.
pub struct Setter {
    pub kind: KindId,
    pub kernel: u32,
    pub index: u32,
    /// Those that take a shared pointer have none.
    pub size: Option<u32>,
    pub value: u32,
}

impl Setter {
    pub fn new(function: &Function) -> Option<Setter> {
        let [kernel @ Member { shape: Shape::Kernel { kind, .. }, .. }, index, size @ .., value] = &function.params[..]
        else {
            return None;
        };
        let (kind, size) = (*kind, size.first().map(|size| size.offset));
        function.name.starts_with("clSetKernelArg").then_some(Setter {
            kind,
            kernel: kernel.offset,
            index: index.offset,
            size,
            value: value.offset,
        })
    }
}
