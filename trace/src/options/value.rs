//! Reads options' values as people type them.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;
use wildmatch::WildMatch;

/// An option's value as it was typed, and the folder that a path in it starts from.
pub(super) struct Value<'a> {
    pub raw: &'a OsStr,
    pub cwd: &'a Path,
}

impl Value<'_> {
    pub(super) fn folder(&self) -> Result<PathBuf, String> {
        match ["%p", "%h", "%r"].into_iter().find(|placeholder| self.text().contains(placeholder)) {
            Some(placeholder) => Err(format!("{placeholder} is only for --output; all processes share one folder")),
            None => self.path(),
        }
    }

    pub(super) fn text(&self) -> String {
        self.raw.to_string_lossy().into()
    }

    pub(super) fn switch(&self) -> Result<bool, String> {
        let words = ["1", "0", "true", "false", "yes", "no", "on", "off"];
        keyword(&self.text(), "value", &Vec::from_iter(words.into_iter().zip([true, false].into_iter().cycle())))
    }

    pub(super) fn size(&self) -> Result<u64, String> {
        let size = parse_size::Config::new().with_binary().parse_size(self.text().trim());
        size.ok()
            .filter(|&size| size >= 1 << 20)
            .ok_or_else(|| format!("{:?} is no size from 1M up, such as 500M or 2G", self.text()))
    }

    /// Drops the line ending that a variable picks up from a file saved on Windows.
    pub(super) fn path(&self) -> Result<PathBuf, String> {
        match self.raw.to_str().map(|text| text.trim_end_matches(['\r', '\n'])) {
            Some("") => Err("the path is empty".into()),
            Some(text) => Ok(self.cwd.join(text)),
            None => Ok(self.cwd.join(self.raw)),
        }
    }
}

/// The items of a list, which commas or spaces separate.
pub(super) fn items(list: &str) -> Result<Vec<&str>, String> {
    let items: Vec<_> = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty()).collect();
    if items.is_empty() { Err("the list is empty".into()) } else { Ok(items) }
}

/// A hint to end a message with, if one of the right names is close.
pub(super) fn nearest<'a>(wrong: &str, right: impl IntoIterator<Item = &'a str>) -> String {
    let wrong: String = wrong.to_lowercase().chars().take(64).collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase());
    let best = right.into_iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|best| best.0 >= 0.4).map(|best| format!("; the nearest is {}", best.1)).unwrap_or_default()
}

/// Looks `word` up in any letter case.
pub(super) fn keyword<T: Copy>(word: &str, what: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let word = word.trim();
    let names = || choices.iter().map(|choice| choice.0);
    choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(word)).map(|choice| choice.1).ok_or_else(|| {
        let all = names().collect::<Vec<_>>().join(", ");
        format!("there is no {what} {word:?}{} (choose from {all})", nearest(word, names()))
    })
}

/// `N`, `A..B`, `A..` or `..B`, counted from 1 with both ends.
pub(super) fn range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let end = |text: &str, open| if text.trim().is_empty() { Some(open) } else { text.trim().parse().ok() };
    let range = end(first, 1)
        .zip(end(last, u64::MAX))
        .filter(|&(first, last)| 1 <= first && first <= last && !text.trim().is_empty());
    range
        .map(|(first, last)| first..=last)
        .ok_or(format!("{:?} is not a number or a range from 1 up, such as 3, 3..5 or 3..", text.trim()))
}

/// A bare number is seconds.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(&text).ok()).filter(|duration| !duration.is_zero());
    duration.ok_or(format!("{text:?} is not a duration above zero, such as 500ms, 30s or 5m"))
}

pub(super) fn globs(list: &str) -> Result<Vec<WildMatch>, String> {
    Ok(items(list)?.into_iter().map(WildMatch::new_case_insensitive).collect())
}
