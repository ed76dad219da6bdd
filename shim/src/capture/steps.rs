//! Short cuts for the commonest kinds of parameter, which save walking their shapes at each call.

use gputrace_api::{Api, Flow, Function, Integer, KindId, Length, Member, Pointer, SetId, Shape, Verb};
use std::num::NonZero;

pub struct Step {
    pub kind: StepKind,
    pub offset: u32,
    pub is_pointer: bool,
    pub param: &'static Member,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum StepKind {
    Unsigned32,
    Unsigned64,
    Signed32,
    Address,
    /// A CUDA launch's `kernelParams` or `extra`. It is never named, so that a launch's site can keep its bytes.
    ArgumentList,
    Constant32(SetId),
    Handle(KindId),
    /// A kernel that is named but not launched.
    Kernel(KindId),
    Launch(KindId),
    /// A pointer to a kernel's argument, with the offset of its size.
    Argument(u32, &'static [KindId]),
    /// Pointers to one value that the call writes.
    SignedOutput32,
    ConstantOutput32(SetId),
    HandleOutput(KindId),
    /// The answer of a `clGet*Info`.
    Answer(Query),
    Pointer,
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

/// A function's parameters, split at the first pointer. Those before it are encoded once, on entry:
/// by the time a release returns, another thread may have been given its handle for a new object.
pub struct Steps {
    /// A launch that comes first, whose arguments are known only afterwards.
    pub ahead: Option<Step>,
    pub leading: Box<[Step]>,
    pub rest: Box<[Step]>,
    pub outputs: Outputs,
    pub launch: Option<LaunchOffsets>,
}

/// Those of a CUDA launch's kernel, and of its `kernelParams` and `extra`. The driver must vouch for its arguments.
#[derive(Clone, Copy)]
pub struct LaunchOffsets {
    pub kernel: u32,
    pub lists: [Option<NonZero<u32>>; 2],
}

/// The handles that a successful call can give the program, other than that of an object that it makes.
#[derive(Clone, Copy)]
pub enum Outputs {
    None,
    /// One, through the parameter at this offset.
    Handle(u32, KindId),
    /// In the answer of a query, whose key is at this offset.
    Answer(u32),
    Other,
}

fn holds_handle(api: &Api, shape: &Shape) -> bool {
    match shape {
        Shape::Handle { .. } | Shape::Kernel { .. } | Shape::Choice { .. } => true,
        Shape::Array { item, .. } => holds_handle(api, item),
        Shape::Pointer(pointer) => holds_handle(api, &pointer.to),
        Shape::Struct { id, .. } => {
            api.structs[usize::from(*id)].members.iter().any(|member| holds_handle(api, &member.shape))
        }
        _ => false,
    }
}

/// For each key of OpenCL's queries, whether the answer may hold a handle.
pub fn handle_keys(api: &Api) -> Box<[bool]> {
    let mut keys = vec![false; 1 << 16];
    for (&key, _) in api.choices.iter().flat_map(|choice| &choice.cases).filter(|(_, shape)| holds_handle(api, shape)) {
        keys.get_mut(key as usize).into_iter().for_each(|is_handle| *is_handle = true);
    }
    keys.into()
}

impl Outputs {
    fn new(api: &Api, function: &'static Function) -> Outputs {
        let made = function.role.as_ref().filter(|role| matches!(role.verb, Verb::Makes(_))).map(|role| role.param);
        let gives = |(at, param): &(u8, &Member)| {
            made != Some(Some(*at))
                && param
                    .shape
                    .pointer()
                    .is_some_and(|pointer| pointer.flow != Flow::In && holds_handle(api, &pointer.to))
        };
        let returns = made != Some(None) && function.returns.as_ref().is_some_and(|shape| holds_handle(api, shape));
        let mut params =
            (0..).zip(&function.params).filter(gives).map(|(_, param)| (param.offset, kind(function, &param.shape)));
        match (returns, params.next(), params.next()) {
            (false, None, _) => Outputs::None,
            (false, Some((offset, StepKind::HandleOutput(kind))), None) => Outputs::Handle(offset, kind),
            (false, Some((_, StepKind::Answer(query))), None) => Outputs::Answer(query.key),
            _ => Outputs::Other,
        }
    }
}

const U32: Integer = Integer { size: 4, signed: false };
const U64: Integer = Integer { size: 8, signed: false };
const I32: Integer = Integer { size: 4, signed: true };

fn kind(function: &Function, shape: &'static Shape) -> StepKind {
    match shape {
        Shape::Integer(U32) => StepKind::Unsigned32,
        Shape::Integer(U64) => StepKind::Unsigned64,
        Shape::Integer(I32) => StepKind::Signed32,
        Shape::Address { size: 8 } => StepKind::Address,
        &Shape::Constant { set, integer: U32 } => StepKind::Constant32(set),
        &Shape::Handle { kind, .. } => StepKind::Handle(kind),
        &Shape::Kernel { kind, launch: None } => StepKind::Kernel(kind),
        &Shape::Kernel { kind, launch: Some(_) } => StepKind::Launch(kind),
        Shape::Pointer(pointer) => match (&**pointer, &pointer.lengths[..]) {
            (Pointer { to: Shape::BytesOrHandle(kinds), .. }, &[Length::Member(size)]) => {
                StepKind::Argument(function.params[usize::from(size)].offset, kinds)
            }
            (Pointer { to: Shape::Integer(I32), flow: Flow::Out, .. }, []) => StepKind::SignedOutput32,
            (&Pointer { to: Shape::Constant { set, integer: U32 }, flow: Flow::Out, .. }, []) => {
                StepKind::ConstantOutput32(set)
            }
            (&Pointer { to: Shape::Handle { kind, .. }, flow: Flow::Out, .. }, []) => StepKind::HandleOutput(kind),
            _ => Query::new(function, pointer).map_or(StepKind::Pointer, StepKind::Answer),
        },
        _ => StepKind::Other,
    }
}

impl Steps {
    pub fn new(api: &Api, function: &'static Function) -> Steps {
        let step = |param: &'static Member| Step {
            kind: match &param.name[..] {
                "kernelParams" | "extra" if matches!(param.shape, Shape::Address { .. }) => StepKind::ArgumentList,
                _ => kind(function, &param.shape),
            },
            offset: param.offset,
            is_pointer: param.shape.pointer().is_some(),
            param,
        };
        let mut params = function.logged_params();
        let ahead = params.first().map(step).filter(|first| matches!(first.kind, StepKind::Launch(..)));
        params = &params[usize::from(ahead.is_some())..];
        let is_value =
            |param: &&Member| !matches!(param.shape, Shape::Pointer(_) | Shape::Kernel { launch: Some(_), .. });
        let (leading, rest) = params.split_at(params.iter().take_while(is_value).count());
        let offset = |at: Option<u8>| NonZero::new(function.params[usize::from(at?)].offset);
        let launch = function.params.iter().find_map(|param| match param.shape {
            Shape::Kernel { launch: Some(launch), .. } if launch.params.is_some() && !function.checked => {
                Some(LaunchOffsets { kernel: param.offset, lists: [launch.params, launch.extra].map(offset) })
            }
            _ => None,
        });
        Steps {
            launch,
            ahead,
            leading: leading.iter().map(step).collect(),
            rest: rest.iter().map(step).collect(),
            outputs: Outputs::new(api, function),
        }
    }
}
