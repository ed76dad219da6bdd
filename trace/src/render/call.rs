//! A call's line, and the line for its failure.

use super::Store;
use super::out::{BOLD, DIM, Out, RED, YELLOW};
use super::stack;
use super::value::{Values, constant};
use crate::record::wire::Damaged;
use crate::record::{Call, Entry, Outcome};
use crate::stack::{Stack, StackId};
use gputrace_api::{Dictionary, FunctionNames};
use serde_json::json;

pub struct Line<'a> {
    pub entry: &'a Entry<'a>,
    pub call: &'a Call<'a>,
    pub names: &'a FunctionNames,
    pub dictionary: &'a Dictionary,
    pub store: &'a dyn Store,
}

impl<'a> Line<'a> {
    pub fn call<const JSON: bool>(&self, with_stack: bool, out: &mut Out<JSON>) -> Result<(), Damaged> {
        out.begin("call", self.entry);
        if JSON {
            out.put(",\"duration_ns\":");
            match self.call.end {
                Some((_, duration)) => out.number(duration),
                None => out.put("null"),
            }
        }
        let mut rest = self.invocation(out)?;
        let Some((outcome, duration)) = self.call.end else {
            out.styled(YELLOW, |out| out.either(" = ? <unfinished>", ",\"result\":null}"));
            out.put("\n");
            return Ok(());
        };
        let returns = rest.reader.peek().is_some();
        if returns {
            out.either(" = ", ",\"returned\":");
            rest.next(out)?;
        }
        if JSON || !returns || outcome.code != 0 {
            out.either(if returns { " " } else { " = " }, ",\"result\":");
            self.status(outcome, out)?;
        }
        if !JSON {
            out.styled(DIM, |out| {
                out.put(" <");
                out.duration(duration);
                out.put(">");
            });
        }
        self.end(outcome.stack.filter(|_| with_stack), out);
        Ok(())
    }

    #[inline]
    fn end<const JSON: bool>(&self, stack: Option<StackId>, out: &mut Out<JSON>) {
        match stack.map(|stack| Stack::new(self.store, Some(stack))) {
            None => out.either("\n", "}\n"),
            Some(stack) if JSON => out.fields(json!({"site": stack::json_site(&stack), "stack": stack::json(&stack)})),
            Some(stack) => {
                out.put("\n");
                out.stack(&stack);
            }
        }
    }

    pub fn error<const JSON: bool>(&self, outcome: Outcome, out: &mut Out<JSON>) -> Result<(), Damaged> {
        out.begin("error", self.entry);
        out.styled(RED, |out| out.either("gputrace: error: ", ",\"result\":"));
        self.status(outcome, out)?;
        out.either(" from ", "");
        self.invocation(out)?;
        self.end(outcome.stack, out);
        Ok(())
    }

    /// Writes the function and its arguments, and gives the values that follow those.
    fn invocation<const JSON: bool>(&self, out: &mut Out<JSON>) -> Result<Values<'a>, Damaged> {
        out.either("", ",\"function\":");
        out.styled(BOLD, |out| out.word(|out| out.name(&self.names.name)));
        out.either("(", ",\"args\":{");
        let mut values = Values::new(self.call.values, self.dictionary, self.store);
        values.members(&self.names.params, self.names.outputs, out)?;
        out.either(")", "}");
        values.kernels(out)?;
        Ok(values)
    }

    fn status<const JSON: bool>(&self, outcome: Outcome, out: &mut Out<JSON>) -> Result<(), Damaged> {
        let set = self.dictionary.sets.get(usize::from(self.names.status)).ok_or(Damaged)?;
        let write = |out: &mut Out<JSON>| constant(set, outcome.code.into(), out);
        match outcome {
            Outcome { code: 0, .. } => write(out),
            Outcome { routine, .. } => out.styled(if routine { YELLOW } else { RED }, write),
        }
        Ok(())
    }
}
