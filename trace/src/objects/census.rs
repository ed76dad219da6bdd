//! What is alive at one moment.

use crate::stack::{Frame, Stack, StackId, Stacks};
use gputrace_api::Storage;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Census {
    /// What the program gave to `print_mem_info`. `None` at exit.
    pub message: Option<String>,
    pub devices: Vec<Usage>,
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// Such as `GPU 0`, `device#1` or `host`.
    pub device: String,
    pub name: Option<String>,
    pub live_bytes: u64,
    pub peak_bytes: u64,
}

/// Like objects that one call stack has made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub kind: String,
    /// The number in the name of the oldest.
    pub first: u64,
    pub memory: Option<Storage>,
    pub device: Option<String>,
    pub function: String,
    pub count: u64,
    pub bytes: u64,
    pub growing: bool,
    /// They were never released, but are gone with their context.
    pub abandoned: bool,
    pub stack: Option<StackId>,
}

/// The groups that the same lines of the user's have made.
pub struct Origin<'a> {
    pub group: Group,
    pub site: Vec<&'a Frame>,
    /// The module or package that called the driver.
    pub allocator: Option<&'a str>,
}

impl Group {
    /// The memory that they take up.
    pub fn room(&self) -> u64 {
        if self.memory.is_some_and(Storage::takes_room) { self.bytes } else { 0 }
    }

    pub fn absorb(&mut self, other: &Group) {
        (self.count, self.bytes) = (self.count.saturating_add(other.count), self.bytes.saturating_add(other.bytes));
        (self.first, self.growing) = (self.first.min(other.first), self.growing | other.growing);
    }
}

impl<'a> Origin<'a> {
    /// Those that grow come first, and then the largest.
    pub fn merge(groups: &[Group], stacks: &'a dyn Stacks) -> Vec<Origin<'a>> {
        let (mut origins, mut places) = (Vec::<Origin>::new(), HashMap::new());
        for group in groups {
            let stack = Stack::new(stacks, group.stack);
            let allocator = stack.caller();
            let site = match allocator {
                _ if stack.has_program() => stack.origin(),
                Some(_) => Vec::new(),
                None => stack.site(1),
            };
            let lines: Vec<_> = site.iter().map(|frame| frame.position()).collect();
            let key = (lines, allocator, &group.function, group.memory, &group.device, group.abandoned);
            match *places.entry(key).or_insert(origins.len()) {
                at if at < origins.len() => origins[at].group.absorb(group),
                _ => origins.push(Origin { group: group.clone(), site, allocator }),
            }
        }
        origins.sort_by_key(|Origin { group, .. }| (!group.growing, Reverse((group.room(), group.count))));
        origins
    }
}

impl Usage {
    /// The live bytes of each allocator, the largest first.
    pub fn allocators<'a>(&self, origins: &[Origin<'a>]) -> Vec<(&'a str, u64)> {
        let mut bytes = BTreeMap::new();
        for Origin { group, allocator, .. } in origins {
            if group.device.as_ref() == Some(&self.device) && !group.abandoned && group.room() > 0 {
                let sum: &mut u64 = bytes.entry(allocator.unwrap_or("unknown")).or_default();
                *sum = sum.saturating_add(group.room());
            }
        }
        let mut bytes = Vec::from_iter(bytes);
        bytes.sort_by_key(|&(_, bytes)| Reverse(bytes));
        bytes
    }
}
