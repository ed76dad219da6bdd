//! Finds the source lines that a build log complains about.

use crate::event::Excerpt;
use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs;
use std::path::Path;

const MAX_EXCERPTS: usize = 50;

/// The file, line and column in `FILE:LINE:COLUMN:` (clang) or `FILE, line LINE;` (ptxas).
fn location(message: &str) -> Option<(&str, usize, Option<usize>)> {
    if let Some((file, rest)) = message.split_once(", line ") {
        return Some((file, rest.split([';', ':']).next()?.parse().ok()?, None));
    }
    let fields: Vec<_> = message.split(':').collect();
    fields
        .windows(4)
        .find_map(|fields| Some((fields[0].trim(), fields[1].parse().ok()?, Some(fields[2].parse().ok()?))))
}

/// A larger file is not opened for one line.
const MAX_FILE: u64 = 16 << 20;

/// The text that the log calls `file`. Drivers give the program's own source a made-up name, such
/// as `<kernel>` or that of a file that they have since deleted.
fn text_of(file: &str, source: &str, headers: &[(&str, &[u8])]) -> Option<String> {
    let path = Path::new(file.strip_prefix("In file included from ").unwrap_or(file));
    if let Some((_, text)) =
        headers.iter().find(|(name, _)| !name.is_empty() && path.ends_with(name.trim_start_matches("./")))
    {
        return Some(String::from_utf8_lossy(text).into());
    }
    if path.metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_FILE) {
        return fs::read_to_string(path).ok();
    }
    let is_included = path
        .file_name()
        .is_some_and(|name| ['"', '>'].iter().any(|end| source.contains(&format!("{}{end}", name.display()))));
    let is_header = is_included || path.extension().is_some_and(|extension| extension != "cl" && extension != "ptx");
    let is_compilers = ["built-in", "command line", "scratch space"].iter().any(|name| file.contains(name));
    (!is_header && !is_compilers).then(|| source.into())
}

/// After a `#line`, the compiler's numbers are not the text's.
fn renumbers(line: &str) -> bool {
    let directive = line.trim_start().strip_prefix('#').unwrap_or_default().trim_start();
    directive.starts_with("line") || directive.starts_with(|c: char| c.is_ascii_digit())
}

/// `headers` are those that the program gave from memory, with their names.
pub fn excerpts(log: &str, source: &[u8], headers: &[(&str, &[u8])]) -> Vec<Excerpt> {
    let (messages, source) = (log.lines().collect::<Vec<_>>(), LazyCell::new(|| String::from_utf8_lossy(source)));
    let mut texts = HashMap::new();
    let excerpt = |(after, message): (usize, &&str)| {
        let (file, line, column) = location(message)?;
        let lines = texts.entry(file.to_owned()).or_insert_with(|| {
            let text = text_of(file, &source, headers).filter(|text| !text.lines().any(renumbers));
            text.unwrap_or_default().lines().map(String::from).collect::<Vec<_>>()
        });
        let text = lines.get(line.checked_sub(1)?)?;
        // Some compilers quote the line themselves, and several messages may be about one line.
        let is_shown_next = messages
            .get(after + 1)
            .is_some_and(|next| location(next).map_or(next.contains(text.trim()), |next| next == (file, line, column)));
        (!is_shown_next).then(|| Excerpt { after, line, column, text: text.clone() })
    };
    messages.iter().enumerate().filter_map(excerpt).take(MAX_EXCERPTS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(log: &str, source: &str) -> Vec<(usize, String, Option<usize>)> {
        excerpts(log, source.as_bytes(), &[("lib/given.cl", b"in header")])
            .into_iter()
            .map(|excerpt| (excerpt.after, excerpt.text, excerpt.column))
            .collect()
    }

    #[test]
    fn each_compilers_location_is_understood() {
        let source = "one\n  two\nthree";
        assert_eq!(found("error: /gone/tempfile_x.cl:2:3: bad\nfailed", source), [(0, "  two".into(), Some(3))]);
        assert_eq!(found("error: /gone/lib/given.cl:1:4: bad", source), [(0, "in header".into(), Some(4))]);
        let ptxas = "ptxas application ptx input, line 3; error : a\nptxas application ptx input, line 3; error : b";
        assert_eq!(found(ptxas, source), [(1, "three".into(), None)]);
    }

    #[test]
    fn no_line_is_shown_twice_or_from_the_wrong_text() {
        assert_eq!(found("<kernel>:2:3: error: bad\n  two\n  ^", "one\n  two"), []);
        assert_eq!(found("error: ./my.h:1:1: bad\n<built-in>:1:9: note\n<kernel>:9:1: past the end", "one"), []);
        assert_eq!(found("error: /gone/other.cl:1:1: bad", "#include \"other.cl\""), []);
        assert_eq!(found("<kernel>:1:1: error: bad", "#line 1\none"), []);
    }
}
