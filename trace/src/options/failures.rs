//! The values of the options that say what to do about failures.

use super::value::range;
use super::{Selector, items, keyword, nearest};
use crate::table;
use gputrace_api::{FunctionNames, Status};
use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    #[default]
    Continue,
    Exit,
    Abort,
    Trap,
}

impl OnError {
    pub(super) const NAMES: [(&str, OnError); 4] =
        [("continue", Self::Continue), ("exit", Self::Exit), ("abort", Self::Abort), ("trap", Self::Trap)];

    pub(super) fn parse(word: &str) -> Result<OnError, String> {
        keyword(word, "action", &OnError::NAMES)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Checks {
    pub fault: bool,
    pub sync: bool,
    pub nan: bool,
}

impl Checks {
    pub(super) const NAMES: [(&str, &str); 3] = [("fault", "fault"), ("sync", "sync"), ("nan", "nan")];

    pub(super) fn parse(list: &str) -> Result<Checks, String> {
        let words = items(list)?.into_iter().map(|item| keyword(item, "check", &Checks::NAMES));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        Ok(Checks { fault: words.contains(&"fault"), sync: words.contains(&"sync"), nan: words.contains(&"nan") })
    }
}

/// `CALL`, `CALL:CODE` or `CALL:CODE:NTH`.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// As it was typed.
    pub text: String,
    calls: Selector,
    code: Option<String>,
    /// Which of the calls, counted from 1.
    pub nth: RangeInclusive<u64>,
}

fn statuses(function: &FunctionNames) -> &'static [(i64, String)] {
    &table::dictionary().sets[usize::from(function.status)].constants
}

impl Pattern {
    /// `None` unless it is about the function. Otherwise its code there, if it has one.
    pub fn code_for(&self, function: &FunctionNames) -> Option<Option<i32>> {
        self.calls.matches(function).then_some(())?;
        let Some(code) = &self.code else { return Some(None) };
        let named = ["", "CUDA_ERROR_", "CL_", "NVRTC_ERROR_", "NVJITLINK_ERROR_"].into_iter().find_map(|prefix| {
            let is_it = |name: &str| name.strip_prefix(prefix).is_some_and(|rest| rest.eq_ignore_ascii_case(code));
            statuses(function).iter().find(|status| is_it(&status.1)).map(|status| status.0 as i32)
        });
        // A number that has lost its minus, or gained one.
        let is_known = |code: i32| statuses(function).iter().any(|status| status.0 == i64::from(code));
        let signed = |code: i32| if !is_known(code) && is_known(code.wrapping_neg()) { -code } else { code };
        named.or_else(|| code.parse().ok().map(signed)).filter(|&code| code != 0).map(Some)
    }

    fn parse(item: &str, injects: bool) -> Result<Pattern, String> {
        let (calls, code, nth) = match item.split(':').collect::<Vec<_>>()[..] {
            [calls] if !injects => (calls, None, None),
            [calls, code] => (calls, Some(code), None),
            [calls, code, nth] if injects => (calls, Some(code), Some(nth)),
            _ => {
                return Err(format!(
                    "{item:?} is not {}",
                    if injects { "CALL:CODE or CALL:CODE:NTH" } else { "CALL or CALL:CODE" }
                ));
            }
        };
        let pattern = Pattern {
            text: item.into(),
            calls: Selector::parse(calls)?,
            code: code.map(String::from),
            nth: nth.map_or(Ok(1..=u64::MAX), range)?,
        };
        let functions = &table::dictionary().functions;
        let Some(first) = functions.iter().position(|function| pattern.code_for(function).is_some()) else {
            let all = functions.iter().find(|function| pattern.calls.matches(function)).map_or(&[][..], statuses);
            let (code, names) =
                (code.unwrap_or_default(), all.iter().filter(|status| status.0 != 0).map(|status| &status.1[..]));
            return Err(format!("{code:?} is no failure of {calls}{}", nearest(code, names)));
        };
        let can_fail = || {
            let api = table::load_api();
            let mut picked =
                api.functions.iter().zip(functions).skip(first).filter(|(_, names)| pattern.code_for(names).is_some());
            picked.any(|(function, _)| function.status != Status::Infallible)
        };
        if injects && !can_fail() { Err(format!("{calls} has no way to fail")) } else { Ok(pattern) }
    }

    pub(super) fn parse_injections(list: &str) -> Result<Vec<Pattern>, String> {
        items(&tidy(list))?.into_iter().map(|item| Pattern::parse(item, true)).collect()
    }
}

fn tidy(list: &str) -> String {
    Vec::from_iter(list.split(':').map(str::trim)).join(":")
}

#[derive(Clone, Debug, Default)]
pub struct Ignored {
    pub calls: Vec<Pattern>,
    /// What CUDA logs outside any call.
    pub driver: bool,
}

impl Ignored {
    pub(super) fn parse(list: &str) -> Result<Ignored, String> {
        let list = tidy(list);
        let (driver, calls): (Vec<_>, _) =
            items(&list)?.into_iter().partition(|item| item.eq_ignore_ascii_case("driver"));
        let calls = calls.into_iter().map(|item| Pattern::parse(item, false)).collect::<Result<_, _>>()?;
        Ok(Ignored { calls, driver: !driver.is_empty() })
    }
}

#[test]
fn patterns_take_codes_as_people_write_them() {
    let function = |name: &str| table::dictionary().functions.iter().find(|function| function.name == name).unwrap();
    for list in [
        "cuMemAlloc:CUDA_ERROR_OUT_OF_MEMORY:3",
        "cumemalloc : out_of_memory : 3\r",
        "cuMem*:2:3..3",
        "cuMemAlloc:-2:3",
    ] {
        let pattern = Pattern::parse_injections(list).unwrap().remove(0);
        assert_eq!(
            (pattern.code_for(function("cuMemAlloc_v2")), pattern.code_for(function("cuInit"))),
            (Some(Some(2)), None)
        );
        assert_eq!(pattern.nth, 3..=3);
    }
    for (list, hint) in [
        ("cuInit", "CALL:CODE"),
        ("cuInit:CUDA_ERROR_NO_DEVISE", "nearest is CUDA_ERROR_NO_DEVICE"),
        ("clFinish:CL_SUCCESS", "no failure"),
        ("cuInit:1:0", "from 1 up"),
        ("clSVMFree:1", "no way to fail"),
    ] {
        assert!(Pattern::parse_injections(list).unwrap_err().contains(hint), "{list}");
    }
    assert_eq!(["1.5", " 1500MS", "1.5s"].map(|text| super::value::duration(text).unwrap().as_millis()), [1500; 3]);
}
