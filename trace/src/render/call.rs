//! A call's line.

use super::out::{BOLD, DIM, Out, RED, YELLOW};
use super::stack;
use super::value::{Values, constant};
use super::{Memo, Store};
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
    #[inline]
    pub fn new(
        entry: &'a Entry<'a>,
        call: &'a Call<'a>,
        dictionary: &'a Dictionary,
        store: &'a dyn Store,
    ) -> Result<Line<'a>, Damaged> {
        Ok(Line { entry, call, names: dictionary.function(call.function).ok_or(Damaged)?, dictionary, store })
    }

    pub fn call<const JSON: bool>(&self, memo: &mut Memo, out: &mut Out<JSON>) -> Result<(), Damaged> {
        out.begin("call", self.entry);
        if JSON {
            out.put(",\"duration_ns\":");
            match self.call.end {
                Some((_, duration)) => out.number(duration),
                None => out.put("null"),
            }
        }
        memo.append((self.call, self.store), out.bytes, |bytes| {
            let out = &mut Out::<JSON> { bytes, colour: out.colour };
            self.result(self.invocation(out)?, out)
        })?;
        let Some((outcome, duration)) = self.call.end else {
            self.end(self.call.work.and_then(|work| work.site), out);
            return Ok(());
        };
        if !JSON {
            out.styled(DIM, |out| {
                out.put(" <");
                out.duration(duration);
                out.put(">");
            });
        }
        self.end(outcome.stack, out);
        Ok(())
    }

    /// `rest` has the values that follow the arguments.
    #[inline]
    pub fn result<const JSON: bool>(&self, mut rest: Values, out: &mut Out<JSON>) -> Result<(), Damaged> {
        let Some((outcome, _)) = self.call.end else {
            out.styled(YELLOW, |out| out.either(" = ? <unfinished>", ",\"result\":null"));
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
        if outcome.injected {
            out.either(" (injected)", ",\"injected\":true");
        }
        Ok(())
    }

    #[inline]
    fn end<const JSON: bool>(&self, stack: Option<StackId>, out: &mut Out<JSON>) {
        match stack {
            None => out.either("\n", "}\n"),
            _ if JSON => out.fields(stack::with_stack(json!({}), self.store, stack)),
            _ => {
                out.put("\n");
                out.stack(&Stack::new(self.store, stack));
            }
        }
    }

    /// Writes the function and its arguments, and gives the values that follow those.
    pub fn invocation<const JSON: bool>(&self, out: &mut Out<JSON>) -> Result<Values<'a>, Damaged> {
        out.either("", ",\"function\":");
        out.styled(BOLD, |out| out.word(|out| out.put(&self.names.name)));
        let mut values = Values::new(self.call.values, self.dictionary, self.store);
        if self.call.values.is_empty() && !self.names.params.is_empty() {
            return Ok(values);
        }
        out.either("(", ",\"args\":{");
        values.members(&self.names.params, self.names.outputs, out)?;
        out.either(")", "}");
        values.kernels(out)?;
        Ok(values)
    }

    pub fn status<const JSON: bool>(&self, outcome: Outcome, out: &mut Out<JSON>) -> Result<(), Damaged> {
        let set = self.dictionary.sets.get(usize::from(self.names.status)).ok_or(Damaged)?;
        match outcome {
            Outcome { code: 0, .. } => constant(set, 0, out),
            Outcome { code, routine, .. } => {
                out.styled(if routine { YELLOW } else { RED }, |out| constant(set, code.into(), out))
            }
        }
        Ok(())
    }
}
