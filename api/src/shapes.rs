//! Turns the headers' C types into shapes, as the notes direct.

use crate::constants::Sets;
use crate::syntax::{Field, Headers, Notes};
use crate::{
    Cases, Flow, Integer, KindId, Launch, Length, MAX_KINDS, Member, Pointer, Shape, Struct, StructId, family,
};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, HashMap};

const ADDRESS: Shape = Shape::Address { size: 8 };

pub struct Shapes<'a> {
    headers: &'a Headers<'a>,
    notes: &'a Notes<'a>,
    named: HashMap<String, Shape>,
    choice_ids: HashMap<String, u8>,
    pub sets: Sets<'a>,
    pub structs: Vec<Struct>,
    pub choices: Vec<Cases>,
    pub kinds: Vec<String>,
}

/// What the `member` notes say of one parameter or field.
#[derive(Default)]
struct Traits<'a> {
    flow: Option<Flow>,
    address: bool,
    brief: bool,
    labelled: bool,
    launched: bool,
    name: Option<&'a str>,
    ty: Option<&'a str>,
    /// The sibling that picks the type, and the name of the cases.
    choice: Option<(&'a str, &'a str)>,
    count: Option<&'a str>,
    size: Option<&'a str>,
    /// The lengths of the strings in an array of them.
    each: Option<&'a str>,
}

impl<'a> Traits<'a> {
    fn parse(notes: &[&'a str]) -> Result<Self> {
        let mut traits = Traits::default();
        for item in notes.iter().flat_map(|note| note.split(", ")) {
            match item.split_once(' ').unwrap_or((item, "")) {
                ("in", "") => traits.flow = Some(Flow::In),
                ("out", "") => traits.flow = Some(Flow::Out),
                ("new", "") => traits.flow = Some(Flow::New),
                ("inout", "") => traits.flow = Some(Flow::InOut),
                ("address", "") => traits.address = true,
                ("brief", "") => traits.brief = true,
                ("labelled", "") => traits.labelled = true,
                ("launched", "") => traits.launched = true,
                ("name", name) => traits.name = Some(name),
                ("as", ty) => traits.ty = Some(ty),
                ("by", choice) => traits.choice = Some(choice.split_once(" in ").context("`by` needs `in`")?),
                ("count", lengths) => traits.count = Some(lengths),
                ("size", lengths) => traits.size = Some(lengths),
                ("each", lengths) => traits.each = Some(lengths),
                _ => bail!("unknown trait `{item}`"),
            }
        }
        Ok(traits)
    }
}

fn split_pointer(ty: &str) -> Option<(Flow, &str)> {
    let input = ty.strip_prefix("*const ").map(|to| (Flow::In, to));
    input.or(ty.strip_prefix("*mut ").map(|to| (Flow::Out, to)))
}

fn pointer(to: Shape, flow: Flow, lengths: Vec<Length>, unit: usize, brief: bool) -> Shape {
    Shape::Pointer(Box::new(Pointer { to, flow, lengths, unit: unit as u32, brief }))
}

fn sibling(siblings: &[Field], name: &str) -> Option<u8> {
    siblings.iter().position(|field| field.name == name).map(|at| at as u8)
}

/// Reads a list of numbers and sibling names. Names that this owner lacks are dropped, so that
/// one note can serve functions that call the same thing by different names.
fn lengths(siblings: &[Field], list: Option<&str>) -> Result<Vec<Length>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let length = |word: &str| word.parse().ok().map(Length::Fixed).or(sibling(siblings, word).map(Length::Member));
    let lengths: Vec<_> = list.split(' ').filter_map(length).collect();
    ensure!(!lengths.is_empty(), "it has no sibling `{list}`");
    Ok(lengths)
}

impl<'a> Shapes<'a> {
    pub fn new(headers: &'a Headers<'a>, notes: &'a Notes<'a>) -> Self {
        Shapes {
            headers,
            notes,
            named: HashMap::new(),
            choice_ids: HashMap::new(),
            sets: Sets::new(headers, notes),
            structs: Vec::new(),
            choices: Vec::new(),
            kinds: Vec::new(),
        }
    }

    /// A function's pointers are followed unless a note says otherwise. A struct's often hold
    /// rubbish when they are not in use, so they are followed only where a note gives a count.
    pub fn members(&mut self, owner: &str, fields: &[Field], is_function: bool) -> Result<Vec<Member>> {
        let member = |field: &Field| {
            let names = [format!("{owner}.{}", field.name), format!("{}.{}", family(owner), field.name)];
            let mut traits = Traits::parse(&self.notes.on("member", &[&names[0], &names[1]]))?;
            traits.address |= !is_function && traits.count.is_none() && split_pointer(field.ty).is_some();
            let shape = self.member(field.ty, &traits, fields).with_context(|| names[0].clone())?;
            Ok(Member { name: traits.name.unwrap_or(field.name).into(), offset: field.offset, shape })
        };
        fields.iter().map(member).collect()
    }

    fn member(&mut self, ty: &str, traits: &Traits, siblings: &[Field]) -> Result<Shape> {
        if traits.address {
            return Ok(ADDRESS);
        }
        let Some((flow, to)) = split_pointer(ty) else { return self.leaf(ty, traits, siblings) };
        let flow = traits.flow.unwrap_or(flow);
        let is_typed = traits.ty.is_some() || traits.choice.is_some();
        let item = match split_pointer(to) {
            Some((_, "char")) => pointer(Shape::Chars(None), flow, lengths(siblings, traits.each)?, 1, traits.brief),
            Some((_, to)) if traits.choice.is_some() && traits.ty.is_none() => {
                pointer(self.leaf(to, traits, siblings)?, flow, Vec::new(), 1, false)
            }
            _ if is_typed => self.leaf(to, traits, siblings)?,
            _ if to == "char" && (flow == Flow::In || traits.size.is_some()) => Shape::Chars(None),
            _ if to == "void" && traits.size.is_some() => Shape::Bytes(None),
            _ if to == "void" || to == "char" => return Ok(ADDRESS),
            _ => self.shape(to)?,
        };
        if traits.count.is_none() {
            return Ok(pointer(item, flow, lengths(siblings, traits.size)?, 1, traits.brief));
        }
        let unit = item.size();
        ensure!(unit > 0, "its items have no size");
        let array = Shape::Array { item: Box::new(item), count: None };
        Ok(pointer(array, flow, lengths(siblings, traits.count)?, unit, traits.brief))
    }

    fn leaf(&mut self, ty: &str, traits: &Traits, siblings: &[Field]) -> Result<Shape> {
        let declared = if ty == "void" || ty == "char" { Shape::Bytes(None) } else { self.shape(ty)? };
        let shape = match traits.ty {
            Some(ty) => self.retype(&declared, ty)?,
            None => declared,
        };
        if let (Shape::Handle { kind, .. }, true) = (&shape, traits.labelled || traits.launched) {
            let launch = Launch { params: sibling(siblings, "kernelParams"), extra: sibling(siblings, "extra") };
            return Ok(Shape::Kernel { kind: *kind, launch: traits.launched.then_some(launch) });
        }
        let Some((key, cases)) = traits.choice else { return Ok(shape) };
        let key = key.split(' ').find_map(|key| sibling(siblings, key)).context("it has no such sibling")?;
        Ok(Shape::Choice { cases: self.cases(cases)?, key, size: shape.size() as u32 })
    }

    /// `ty` in place of `declared`. An integer that becomes a constant or an address keeps its size.
    fn retype(&mut self, declared: &Shape, ty: &str) -> Result<Shape> {
        Ok(match (declared, self.shape(ty)?) {
            (&(Shape::Integer(integer) | Shape::Constant { integer, .. }), Shape::Constant { set, .. }) => {
                Shape::Constant { set, integer }
            }
            (Shape::Integer(integer), Shape::Address { .. }) => Shape::Address { size: integer.size },
            (_, shape) => shape,
        })
    }

    /// The shape of a value of type `ty`, with any pointer in it left unfollowed.
    pub fn shape(&mut self, ty: &str) -> Result<Shape> {
        if ty == "address" || split_pointer(ty).is_some() {
            return Ok(ADDRESS);
        }
        if let Some((count, item)) = ty.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let count = count.parse().ok();
            return Ok(match item {
                "char" => Shape::Chars(count),
                "u8" => Shape::Bytes(count),
                _ => Shape::Array { item: Box::new(self.shape(item)?), count },
            });
        }
        if let Some((kind, bits)) = ty.split_at_checked(1)
            && let Ok(bits) = bits.parse::<u8>()
        {
            let size = bits / 8;
            return Ok(if kind == "f" {
                Shape::Float { size }
            } else {
                Shape::Integer(Integer { size, signed: kind == "i" })
            });
        }
        if !self.named.contains_key(ty) {
            let shape = self.named(ty).with_context(|| format!("type {ty}"))?;
            self.named.insert(ty.into(), shape);
        }
        Ok(self.named[ty].clone())
    }

    fn named(&mut self, name: &str) -> Result<Shape> {
        if name == "version" {
            return Ok(Shape::Version);
        }
        if let Some((keys, cases)) = name.strip_prefix("properties ").and_then(|rest| rest.split_once(' ')) {
            return Ok(Shape::Properties { keys: self.sets.require(keys)?, cases: self.cases(cases)? });
        }
        if let Some(kinds) = name.strip_prefix("bytes-or ") {
            return Ok(Shape::BytesOrHandle(kinds.split(' ').map(|kind| self.kind(kind)).collect::<Result<_>>()?));
        }
        if let Some(note) = self.notes.on("handle", &[name]).pop() {
            let (kind, reserved) = note.split_once(' ').unzip();
            let reserved = reserved.map(|set| self.sets.require(set)).transpose()?;
            return Ok(Shape::Handle { kind: self.kind(kind.unwrap_or(note))?, reserved });
        }
        let aliased = self.headers.aliases.get(name).map(|ty| self.shape(ty)).transpose()?;
        if let Some(ty) = self.notes.on("retype", &[name]).pop() {
            return self.retype(&aliased.unwrap_or(ADDRESS), ty);
        }
        if let Some(record) = self.headers.records.get(name) {
            // Unless a `by` note picks among them, a union shows its first member.
            let fields = if record.is_union { &record.fields[..1] } else { &record.fields[..] };
            let mut members = self.members(name, fields, false)?;
            if record.is_union && members[0].shape.size() == record.size as usize {
                return Ok(members.remove(0).shape);
            }
            self.structs.push(Struct { size: record.size, members });
            return Ok(Shape::Struct { id: (self.structs.len() - 1) as StructId, size: record.size });
        }
        match (aliased, self.sets.get(name)?) {
            (Some(Shape::Integer(integer)), Some(set)) => Ok(Shape::Constant { set, integer }),
            (Some(shape), _) => Ok(shape),
            (None, Some(set)) => {
                let signed = self.sets.sets[usize::from(set)].constants[0].0 < 0;
                Ok(Shape::Constant { set, integer: Integer { size: 4, signed } })
            }
            (None, None) => bail!("it is not defined"),
        }
    }

    pub fn kind(&mut self, name: &str) -> Result<KindId> {
        let at = self.kinds.iter().position(|kind| kind == name).unwrap_or_else(|| {
            self.kinds.push(name.into());
            self.kinds.len() - 1
        });
        ensure!(at < MAX_KINDS, "too many kinds of handle");
        Ok(at as KindId)
    }

    /// Gathers the `case NAME TYPE` notes. Where two cover one key, the later wins.
    fn cases(&mut self, name: &str) -> Result<u8> {
        if let Some(&id) = self.choice_ids.get(name) {
            return Ok(id);
        }
        // Registered before it is filled, as a query's result can be a list of properties.
        let id = u8::try_from(self.choices.len())?;
        self.choice_ids.insert(name.into(), id);
        self.choices.push(Cases::default());
        let (mut cases, mut otherwise) = (BTreeMap::new(), None);
        for note in self.notes.all("case") {
            let Some((_, ty)) = note.arguments.split_once(' ').filter(|(of, _)| *of == name) else { continue };
            let shape = self.shape(ty)?;
            if note.covers(&["_"]) {
                otherwise = Some(shape.clone());
            }
            let keys = self.headers.constants.iter().filter(|constant| note.covers(&[constant.name]));
            cases.extend(keys.map(|key| (key.value, shape.clone())));
        }
        ensure!(!cases.is_empty(), "no cases are called `{name}`");
        self.choices[usize::from(id)] = Cases { cases: cases.into_iter().collect(), otherwise };
        Ok(id)
    }
}
