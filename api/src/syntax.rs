//! The grammar of the header tables and the notes.
//!
//! Both are lists of statements: a line, plus the indented lines below it. `#` starts a comment.
//! Types are written `name`, `*const T`, `*mut T`, `[4]T` or `[]T`.
//!
//! ```text
//! fn NAME(PARAM: TYPE, ...) -> TYPE
//! alias NAME = TYPE
//! struct NAME SIZE, union NAME SIZE     and below it: OFFSET NAME TYPE
//! enum NAME, macros GROUP               and below it: NAME VALUE
//! ```
//!
//! A note is `KEYWORD ARGUMENTS: TARGETS`. `docs/architecture.md` lists the keywords.

use anyhow::{Context, Result, bail, ensure};
use std::cell::Cell;
use std::collections::BTreeMap;
use wildmatch::WildMatch;

fn statements(text: &str) -> Vec<(&str, Vec<&str>)> {
    let mut all: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in text.lines().filter_map(|line| line.split('#').next()).filter(|line| !line.trim().is_empty()) {
        match all.last_mut() {
            Some((_, body)) if line.starts_with(' ') => body.push(line.trim()),
            _ => all.push((line.trim(), Vec::new())),
        }
    }
    all
}

pub struct Prototype<'a> {
    /// Names and types.
    pub params: Vec<(&'a str, &'a str)>,
    pub result: &'a str,
}

pub struct Field<'a> {
    pub offset: u32,
    pub name: &'a str,
    pub ty: &'a str,
}

pub struct Record<'a> {
    pub is_union: bool,
    pub size: u32,
    pub fields: Vec<Field<'a>>,
}

pub struct Constant<'a> {
    /// The enum, or the group of macros, that it belongs to.
    pub group: &'a str,
    pub name: &'a str,
    pub value: i64,
}

#[derive(Default)]
pub struct Headers<'a> {
    pub functions: BTreeMap<&'a str, Prototype<'a>>,
    pub aliases: BTreeMap<&'a str, &'a str>,
    pub records: BTreeMap<&'a str, Record<'a>>,
    pub constants: Vec<Constant<'a>>,
}

impl<'a> Headers<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut headers = Headers::default();
        for (head, body) in statements(text) {
            headers.add(head, &body).with_context(|| format!("cannot read `{head}`"))?;
        }
        Ok(headers)
    }

    fn add(&mut self, head: &'a str, body: &[&'a str]) -> Option<()> {
        let (keyword, rest) = head.split_once(' ')?;
        match keyword {
            "fn" => {
                let (name, rest) = rest.split_once('(')?;
                let (params, result) = rest.split_once(") -> ")?;
                let params =
                    params.split_terminator(", ").map(|param| param.split_once(": ")).collect::<Option<_>>()?;
                self.functions.insert(name, Prototype { params, result });
            }
            "alias" => self.aliases.extend([rest.split_once(" = ")?]),
            "struct" | "union" => {
                let (name, size) = rest.split_once(' ')?;
                let field = |line: &&'a str| {
                    let (offset, rest) = line.split_once(' ')?;
                    let (name, ty) = rest.split_once(' ')?;
                    Some(Field { offset: offset.parse().ok()?, name, ty })
                };
                let fields = body.iter().map(field).collect::<Option<_>>()?;
                self.records.insert(name, Record { is_union: keyword == "union", size: size.parse().ok()?, fields });
            }
            "enum" | "macros" => {
                for line in body {
                    let (name, value) = line.split_once(' ')?;
                    self.constants.push(Constant { group: rest, name, value: value.parse().ok()? });
                }
            }
            _ => return None,
        }
        Some(())
    }
}

const KEYWORDS: [&str; 16] = [
    "library",
    "twins",
    "class",
    "routine",
    "checked",
    "fails-with-null",
    "handle",
    "set",
    "flags",
    "retype",
    "member",
    "case",
    "allocates",
    "frees",
    "retains",
    "releases",
];

pub(crate) struct Note<'a> {
    keyword: &'a str,
    pub arguments: &'a str,
    pub targets: Vec<Target<'a>>,
}

/// A glob, which remembers whether it ever matched.
pub(crate) struct Target<'a> {
    pub text: &'a str,
    glob: WildMatch,
    used: Cell<bool>,
}

impl Target<'_> {
    pub fn matches(&self, name: &str) -> bool {
        // Most globs fail on their literal ends, which is much the quicker test.
        let mut literals = self.text.split(['*', '?']);
        let found = name.starts_with(literals.next().unwrap_or_default())
            && name.ends_with(literals.next_back().unwrap_or_default())
            && self.glob.matches(name);
        self.used.set(self.used.get() || found);
        found
    }

    pub fn mark_used(&self) {
        self.used.set(true);
    }
}

impl Note<'_> {
    /// Whether a target matches one of `names`. One that starts with `!` excludes instead.
    pub fn covers(&self, names: &[&str]) -> bool {
        let (mut included, mut excluded) = (false, false);
        for target in &self.targets {
            match target.text.starts_with('!') {
                true => excluded |= included && names.iter().any(|name| target.matches(&format!("!{name}"))),
                false => included |= names.iter().any(|name| target.matches(name)),
            }
        }
        included && !excluded
    }
}

pub(crate) struct Notes<'a>(Vec<Note<'a>>);

impl<'a> Notes<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let note = |(head, body): (&'a str, Vec<&'a str>)| {
            let (head, first) = head.split_once(':').with_context(|| format!("`{head}` has no colon"))?;
            let (keyword, arguments) = head.split_once(' ').unwrap_or((head, ""));
            ensure!(KEYWORDS.contains(&keyword), "unknown kind of note `{keyword}`");
            let words = [first].into_iter().chain(body).flat_map(str::split_whitespace);
            let targets = words.map(|text| Target { text, glob: WildMatch::new(text), used: Cell::new(false) });
            Ok(Note { keyword, arguments, targets: targets.collect() })
        };
        statements(text).into_iter().map(note).collect::<Result<_>>().map(Notes)
    }

    pub fn all(&self, keyword: &'static str) -> impl Iterator<Item = &Note<'a>> {
        self.0.iter().filter(move |note| note.keyword == keyword)
    }

    /// The arguments of the notes that cover one of `names`, in the order written.
    pub fn on(&self, keyword: &'static str, names: &[&str]) -> Vec<&'a str> {
        self.all(keyword).filter(|note| note.covers(names)).map(|note| note.arguments).collect()
    }

    pub fn check_all_used(&self) -> Result<()> {
        let targets = self.0.iter().flat_map(|note| &note.targets);
        let unused: Vec<_> = targets.filter(|target| !target.used.get()).map(|target| target.text).collect();
        if !unused.is_empty() {
            bail!("these notes match nothing: {}", unused.join(" "));
        }
        Ok(())
    }
}
