//! Call stacks, with the user's line first.

use super::out::{BOLD, DIM, Out};
use crate::kernel::brief_name;
use crate::stack::{Frame, Role, Stack, StackId, Stacks, Step, file_name};
use serde_json::{Value, json};

/// In text. JSON has all.
const MAX_LINES: usize = 16;
const MAX_FUNCTION: usize = 100;
const MAX_OWNERS: usize = 4;

/// `blur.c:42 in main`, or as much of that as is known.
pub fn describe(frame: &Frame, has_folders: bool) -> String {
    let function = frame.function.as_deref().map(|name| brief_name(name, MAX_FUNCTION));
    let place = match (&frame.file, frame.line, &frame.module, frame.offset) {
        (Some(file), Some(line), ..) => format!("{}:{line}", if has_folders { file } else { file_name(file) }),
        (_, _, Some(module), offset) => format!("{}+{:#x}", file_name(module), offset.unwrap_or(0)),
        (.., offset) => format!("{:#x}", offset.unwrap_or(0)),
    };
    function.map_or(place.clone(), |function| format!("{place} in {function}"))
}

/// Frames that are not the user's: how many, and whose.
fn summary(steps: &[Step]) -> String {
    let mut owners = Vec::new();
    for owner in steps.iter().rev().map(|step| step.place.owner()) {
        owners.extend(Some(owner).filter(|owner| !owners.contains(owner)));
    }
    if owners.len() > MAX_OWNERS {
        owners.splice(MAX_OWNERS - 2..owners.len() - 2, ["…"]);
    }
    format!("{} frame{} in {}", steps.len(), if steps.len() == 1 { "" } else { "s" }, owners.join(", "))
}

impl<const JSON: bool> Out<'_, JSON> {
    /// Goes on with a line of text: ` at blur.c:42 in blur, from main.c:9`.
    pub fn site(&mut self, frames: &[&Frame]) {
        for (at, frame) in frames.iter().enumerate() {
            self.put(if at == 0 { " at " } else { ", from " });
            let frame = Frame { function: frame.function.clone().filter(|_| at == 0), ..(*frame).clone() };
            self.escaped(describe(&frame, false).as_bytes(), false);
        }
    }

    /// Whole lines of text, with the frames that are not the user's folded.
    pub fn stack(&mut self, stack: &Stack) {
        let mut steps = stack.steps();
        steps.retain(|step| step.role != Role::Runtime);
        let (inner, rest) = steps.split_at(steps.iter().take_while(|step| step.role != Role::User).count());
        let runs: Vec<_> = rest.chunk_by(|a, b| a.role != Role::User && b.role != Role::User).collect();
        for (at, run) in runs.iter().enumerate().take(MAX_LINES) {
            match run[0].frame().filter(|_| run[0].role == Role::User) {
                Some(frame) if at == 0 => self.frame_line(BOLD, "at  ", &describe(frame, true)),
                Some(frame) => self.frame_line("", "from", &describe(frame, true)),
                None => self.frame_line(DIM, "from", &summary(run)),
            }
            if let (0, Some((entry, deeper))) = (at, inner.split_last()) {
                let entry = entry.frame().map(|frame| describe(frame, false)).unwrap_or_default();
                let deeper = if deeper.is_empty() { String::new() } else { format!(", and {}", summary(deeper)) };
                self.frame_line(DIM, "via ", &(entry + &deeper));
            }
        }
        if runs.len() > MAX_LINES {
            self.frame_line(DIM, "from", &summary(&runs[MAX_LINES..].concat()));
        }
    }

    fn frame_line(&mut self, style: &str, word: &str, text: &str) {
        self.put("    ");
        self.put(word);
        self.put(" ");
        self.styled(style, |out| out.escaped(text.as_bytes(), false));
        self.put("\n");
    }
}

/// Adds all the frames, and the user's innermost, to a JSON object.
pub fn with_stack(mut fields: Value, stacks: &dyn Stacks, id: Option<StackId>) -> Value {
    let stack = Stack::new(stacks, id);
    (fields["stack"], fields["site"]) = (json!(Vec::from_iter(stack.frames())), json!(stack.site(1).first()));
    fields
}
