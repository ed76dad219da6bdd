//! Gathers the headers' constants into enums and sets of flags.

use crate::syntax::{Constant, Headers, Note, Notes};
use crate::{ConstantSet, SetId};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, HashMap};

pub struct Sets<'a> {
    headers: &'a Headers<'a>,
    notes: &'a Notes<'a>,
    ids: HashMap<String, SetId>,
    pub sets: Vec<ConstantSet>,
}

impl<'a> Sets<'a> {
    pub fn new(headers: &'a Headers<'a>, notes: &'a Notes<'a>) -> Self {
        Sets { headers, notes, ids: HashMap::new(), sets: Vec::new() }
    }

    /// The set that a `set` note, an enum or a group of macros defines under `name`.
    pub fn get(&mut self, name: &str) -> Result<Option<SetId>> {
        if let Some(&id) = self.ids.get(name) {
            return Ok(Some(id));
        }
        let members = match self.notes.all("set").find(|note| note.arguments == name) {
            Some(note) => self.members_of(note)?,
            None => self.constants(|constant| constant.group == name && !is_bound(constant.name)),
        };
        if members.is_empty() {
            return Ok(None);
        }
        // Reversed, so that of two names for one value the first stays.
        let constants: BTreeMap<_, _> = members.into_iter().rev().collect();
        let flags =
            self.headers.aliases.get(name) == Some(&"cl_bitfield") || !self.notes.on("flags", &[name]).is_empty();
        let id = self.sets.len() as SetId;
        self.sets.push(ConstantSet { flags, constants: constants.into_iter().collect() });
        self.ids.insert(name.into(), id);
        Ok(Some(id))
    }

    pub fn require(&mut self, name: &str) -> Result<SetId> {
        self.get(name)?.with_context(|| format!("no set of constants is called `{name}`"))
    }

    pub fn value(&self, name: &str) -> Result<i64> {
        let constant = self.headers.constants.iter().find(|constant| constant.name == name);
        Ok(constant.with_context(|| format!("no constant is called `{name}`"))?.value)
    }

    /// A target is a glob, `@group`, `NAME=VALUE`, or `LOW..HIGH`, which narrows all the others.
    fn members_of(&self, note: &Note) -> Result<Vec<(i64, String)>> {
        let mut members = Vec::new();
        let mut range = i64::MIN..i64::MAX;
        for target in &note.targets {
            if let Some((name, value)) = target.text.split_once('=') {
                members.push((value.parse()?, name.into()));
                target.mark_used();
            } else if let Some((low, high)) = target.text.split_once("..") {
                range = low.parse()?..high.parse()?;
                target.mark_used();
            } else {
                members.extend(self.constants(|c| target.matches(c.name) || target.matches(&format!("@{}", c.group))));
            }
        }
        members.retain(|(value, _)| range.contains(value));
        Ok(members)
    }

    fn constants(&self, wanted: impl Fn(&Constant) -> bool) -> Vec<(i64, String)> {
        let constants = self.headers.constants.iter().filter(|constant| wanted(constant));
        constants.map(|constant| (constant.value, constant.name.into())).collect()
    }
}

/// Whether an enumerator only marks its enum's extent. Its value may be a real one in a later driver.
fn is_bound(name: &str) -> bool {
    ["_MASK", "_NUM_OPTIONS", "_ATTRIBUTE_MAX", "_LIMIT_MAX"].iter().any(|suffix| name.ends_with(suffix))
}
