//! Finds the source lines that a build log complains about.

use crate::event::Excerpt;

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

/// Drivers give the program's source a made-up name, such as `<kernel>` or that of a file that they
/// have since deleted.
fn is_main_source(file: &str) -> bool {
    let path = std::path::Path::new(file.rsplit(' ').next().unwrap_or(file));
    let is_header = path.extension().is_some_and(|extension| extension != "cl" && extension != "ptx");
    !is_header
        && !file.contains("built-in")
        && !file.contains("command line")
        && !file.contains("scratch space")
        && !path.is_file()
}

pub fn excerpts(log: &str, source: &str) -> Vec<Excerpt> {
    let (messages, lines): (Vec<_>, Vec<_>) = (log.lines().collect(), source.lines().collect());
    // After a `#line`, the compiler's numbers are not the text's.
    let renumbers = |line: &&str| {
        let directive = line.trim_start().strip_prefix('#').unwrap_or_default().trim_start();
        directive.starts_with("line") || directive.starts_with(|c: char| c.is_ascii_digit())
    };
    let excerpt = |(after, message): (usize, &&str)| {
        let (_, line, column) = location(message).filter(|(file, ..)| is_main_source(file))?;
        let text = *lines.get(line.checked_sub(1)?)?;
        // Some compilers quote the line themselves, and several messages may be about one line.
        let is_shown_next = messages.get(after + 1).is_some_and(|next| {
            location(next).map_or(next.contains(text.trim()), |(_, next_line, next_column)| {
                (next_line, next_column) == (line, column)
            })
        });
        (!is_shown_next).then(|| Excerpt { after, line, column, text: text.into() })
    };
    if lines.iter().any(renumbers) {
        Vec::new()
    } else {
        messages.iter().enumerate().filter_map(excerpt).take(MAX_EXCERPTS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(log: &str, source: &str) -> Vec<(usize, String, Option<usize>)> {
        excerpts(log, source).into_iter().map(|excerpt| (excerpt.after, excerpt.text, excerpt.column)).collect()
    }

    #[test]
    fn each_compilers_location_is_understood() {
        let source = "one\n  two\nthree";
        assert_eq!(found("error: /gone/tempfile_x.cl:2:3: bad\nfailed", source), [(0, "  two".into(), Some(3))]);
        let ptxas = "ptxas application ptx input, line 3; error : a\nptxas application ptx input, line 3; error : b";
        assert_eq!(found(ptxas, source), [(1, "three".into(), None)]);
    }

    #[test]
    fn no_line_is_shown_twice_or_from_the_wrong_text() {
        assert_eq!(found("<kernel>:2:3: error: bad\n  two\n  ^", "one\n  two"), []);
        assert_eq!(found("error: ./my.h:1:1: bad\n<built-in>:1:9: note\n<kernel>:9:1: past the end", "one"), []);
        assert_eq!(found("<kernel>:1:1: error: bad", "#line 1\none"), []);
    }
}
