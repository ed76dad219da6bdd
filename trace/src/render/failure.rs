//! Failures and findings, with their explanations.

use super::call::Line;
use super::event::quote;
use super::out::{BOLD, Out, RED};
use super::{Store, stack};
use crate::explain::{Explanation, Failure, Finding, Invocation, Kind, Launched, Tally};
use crate::kernel::brief_name;
use crate::record::wire::Damaged;
use crate::record::{Call, Entry, Outcome};
use crate::stack::{Stack, StackId};
use crate::words::{grouped, listed};
use gputrace_api::Dictionary;
use serde_json::{Value, json};

/// In text. JSON has all.
const MAX_LAUNCHES: usize = 12;
const MAX_NAME: usize = 120;
const MAX_FOLLOWERS: usize = 4;

pub struct Teller<'a> {
    pub entry: &'a Entry<'a>,
    pub dictionary: &'a Dictionary,
    pub store: &'a dyn Store,
}

fn labelled<const JSON: bool>(label: &str, text: &str, out: &mut Out<JSON>) {
    out.styled(BOLD, |out| out.put(label));
    out.line(format_args!("{text}"));
}

impl Teller<'_> {
    fn with_line<T>(&self, call: &Invocation, write: impl FnOnce(&Line) -> Result<T, Damaged>) -> Result<T, Damaged> {
        let call = Call { function: call.function, values: &call.values, end: None, work: None };
        write(&Line::new(self.entry, &call, self.dictionary, self.store)?)
    }

    pub fn invocation<const JSON: bool>(&self, call: &Invocation, out: &mut Out<JSON>) -> Result<(), Damaged> {
        self.with_line(call, |line| line.invocation(out).map(drop))
    }

    pub fn failure<const JSON: bool>(&self, failure: &Failure, out: &mut Out<JSON>) -> Result<(), Damaged> {
        out.begin("error", self.entry);
        out.styled(RED, |out| out.either("gputrace: error: ", ",\"result\":"));
        self.with_line(&failure.call, |line| line.status(Outcome { code: failure.code, ..Outcome::default() }, out))?;
        out.either(" from ", "");
        self.invocation(&failure.call, out)?;
        if JSON {
            let mut fields = self.json(&failure.explanation, failure.stack)?;
            fields["driver"] = json!(failure.driver);
            out.fields(fields);
            return Ok(());
        }
        out.put("\n");
        out.stack(&Stack::new(self.store, failure.stack));
        let label = if failure.explanation.kind == Kind::Other { "  meaning: " } else { "  cause: " };
        labelled(label, &failure.explanation.message, out);
        self.details(&failure.explanation, &failure.driver, out)
    }

    pub fn finding<const JSON: bool>(&self, finding: &Finding, out: &mut Out<JSON>) -> Result<(), Damaged> {
        out.begin("finding", self.entry);
        if JSON {
            finding.call.iter().try_for_each(|call| self.invocation(call, out))?;
            out.fields(self.json(&finding.explanation, finding.stack)?);
            return Ok(());
        }
        out.styled(RED, |out| out.put("gputrace: error: "));
        out.line(format_args!("{}", finding.explanation.message));
        // What the message leads up to comes first.
        self.launches(&finding.explanation.launches, out)?;
        if let Some(call) = finding.call.as_ref().filter(|call| !call.values.is_empty()) {
            out.put("  in ");
            self.invocation(call, out)?;
            out.put("\n");
        }
        out.stack(&Stack::new(self.store, finding.stack));
        self.details(&Explanation { launches: Vec::new(), ..finding.explanation.clone() }, &[], out)
    }

    fn details<const JSON: bool>(
        &self,
        explanation: &Explanation,
        driver: &[String],
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        explanation.quotes.iter().for_each(|text| quote(None, text, out));
        self.launches(&explanation.launches, out)?;
        for place in &explanation.places {
            out.line(format_args!("  {}", place.what));
            out.stack(&Stack::new(self.store, Some(place.stack)));
        }
        driver.iter().for_each(|text| labelled("  driver: ", text, out));
        explanation.fix.iter().for_each(|fix| labelled("  fix: ", fix, out));
        Ok(())
    }

    /// The kernels in a launch: one, or those of a graph.
    fn kernels(&self, launched: &Launched) -> Vec<&crate::kernel::Signature> {
        let kernel = launched.kernel.and_then(|id| self.store.kernel(id));
        let held = kernel
            .into_iter()
            .flat_map(|kernel| &kernel.description.holds)
            .filter_map(|held| self.store.kernel(held.0));
        kernel.filter(|kernel| !kernel.is_graph()).into_iter().chain(held).map(|kernel| kernel.signature()).collect()
    }

    pub fn launches<const JSON: bool>(&self, launches: &[Launched], out: &mut Out<JSON>) -> Result<(), Damaged> {
        let (earlier, shown) = launches.split_at(launches.len().saturating_sub(MAX_LAUNCHES));
        if !earlier.is_empty() {
            out.line(format_args!("    {} other kernels, and then", earlier.len()));
        }
        for launched in shown {
            out.put(if launched.stack.is_some() { "  launch: " } else { "    " });
            if launched.count > 1 {
                out.text(format_args!("{} × ", grouped(launched.count)));
            }
            let function = &self.dictionary.function(launched.call.function).ok_or(Damaged)?.name;
            match &self.kernels(launched)[..] {
                _ if !launched.call.values.is_empty() => self.invocation(&launched.call, out)?,
                [] => out.text(format_args!("{function} on {}", launched.stream)),
                [kernel] => out.text(format_args!("{} on {}", brief_name(&kernel.name, MAX_NAME), launched.stream)),
                kernels => {
                    let names = kernels.iter().take(MAX_LAUNCHES).map(|kernel| kernel.short_name());
                    out.text(format_args!("{function} of {} on {}", listed(names), launched.stream))
                }
            }
            out.put("\n");
            out.stack(&Stack::new(self.store, launched.stack));
        }
        Ok(())
    }

    fn json(&self, explanation: &Explanation, stack: Option<StackId>) -> Result<Value, Damaged> {
        let launch = |launched: &Launched| {
            let mut text = b"{\"count\":0".to_vec();
            self.invocation(&launched.call, &mut Out::<true> { bytes: &mut text, colour: false })?;
            let mut fields: Value = serde_json::from_slice(&[&text[..], b"}"].concat()).map_err(|_| Damaged)?;
            (fields["count"], fields["stream"]) = (launched.count.into(), json!(launched.stream));
            fields["names"] = self.kernels(launched).iter().map(|kernel| kernel.name.clone()).collect();
            Ok(stack::with_stack(fields, self.store, launched.stack))
        };
        let places = explanation
            .places
            .iter()
            .map(|place| stack::with_stack(json!({"what": place.what}), self.store, Some(place.stack)));
        let mut fields = json!(explanation);
        (fields["launches"], fields["places"]) =
            (explanation.launches.iter().map(launch).collect::<Result<_, _>>()?, places.collect());
        Ok(stack::with_stack(fields, self.store, stack))
    }

    pub fn tally<const JSON: bool>(&self, tallies: &[Tally], out: &mut Out<JSON>) {
        out.begin("tally", self.entry);
        if JSON {
            let errors: Value =
                tallies.iter().map(|tally| stack::with_stack(json!(tally), self.store, tally.stack)).collect();
            return out.fields(json!({"errors": errors}));
        }
        out.put("gputrace: errors that were repeated, or had consequences:\n");
        for tally in tallies {
            let what = tally
                .result
                .clone()
                .unwrap_or_else(|| json!(tally.kind).as_str().unwrap_or_default().replace('_', " "));
            out.text(format_args!("    {} × {what}", grouped(tally.count)));
            tally.function.iter().for_each(|function| out.text(format_args!(" from {function}")));
            out.site(&Stack::new(self.store, tally.stack).site(1));
            out.put(if tally.recovered { "; a retry succeeded\n" } else { "\n" });
            let (shown, rest) = tally.followers.split_at(tally.followers.len().min(MAX_FOLLOWERS));
            let shown =
                shown.iter().map(|one| format!("{} × {} from {}", grouped(one.count), one.result, one.function));
            let rest = (!rest.is_empty())
                .then(|| format!("{} more", grouped(rest.iter().map(|one| u128::from(one.count)).sum::<u128>())));
            if !tally.followers.is_empty() {
                out.line(format_args!("      which led to {}", listed(shown.chain(rest))));
            }
        }
    }
}
