//! Picks calls by glob and by class.

use super::{items, keyword, nearest};
use crate::table;
use gputrace_api::{FunctionNames, family};
use wildmatch::WildMatch;

const CLASSES: [&str; 6] = ["launch", "mem", "copy", "sync", "build", "query"];

#[derive(Clone, Debug)]
pub struct Selector(Vec<Term>);

#[derive(Clone, Debug)]
enum Term {
    Class(&'static str),
    Glob(WildMatch),
}

impl Term {
    fn parse(item: &str) -> Result<Term, String> {
        if let Some(class) = item.strip_prefix('%') {
            return keyword(class, "class", &CLASSES.map(|class| (class, class))).map(Term::Class);
        }
        let term = Term::Glob(WildMatch::new_case_insensitive(item));
        let functions = &table::dictionary().functions;
        if functions.iter().any(|function| term.matches(function)) {
            return Ok(term);
        }
        let hint = match CLASSES.iter().find(|class| class.eq_ignore_ascii_case(item)) {
            Some(class) => format!("; the class is written %{class}"),
            None if item.starts_with("cuda") => {
                "; the log shows the driver's cu* calls, which the runtime's cuda* calls make".into()
            }
            None => nearest(item, functions.iter().map(|function| family(&function.name))),
        };
        Err(format!("no call matches {item:?}{hint}"))
    }

    /// `cuMemAlloc` also picks `cuMemAlloc_v2`, which is what a program that says the first calls.
    fn matches(&self, function: &FunctionNames) -> bool {
        match self {
            Term::Class(class) => function.has_class(class),
            Term::Glob(glob) => glob.matches(&function.name) || glob.matches(family(&function.name)),
        }
    }
}

impl Selector {
    pub(super) fn parse(list: &str) -> Result<Selector, String> {
        items(list)?.into_iter().map(Term::parse).collect::<Result<_, _>>().map(Selector)
    }

    pub fn matches(&self, function: &FunctionNames) -> bool {
        self.0.iter().any(|term| term.matches(function))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(list: &str) -> Vec<&'static str> {
        let selector = Selector::parse(list).unwrap();
        table::dictionary().functions.iter().filter(|f| selector.matches(f)).map(|f| f.name.as_str()).collect()
    }

    #[test]
    fn a_name_picks_all_its_forms() {
        assert_eq!(picked("cumemcpyhtod"), ["cuMemcpyHtoD", "cuMemcpyHtoD_v2", "cuMemcpyHtoD_v2_ptds"]);
        assert_eq!(picked("clFl*, cuMemAlloc_v2"), ["clFlush", "cuMemAlloc_v2"]);
    }

    #[test]
    fn classes_span_both_apis() {
        for (class, inside, outside) in [
            ("%launch", ["cuLaunchKernelEx_ptsz", "clEnqueueNDRangeKernel"], "clFinish"),
            ("%MEM", ["cuMemFree_v2", "clReleaseMemObject"], "cuMemcpy"),
            ("%copy", ["cuMemsetD8_v2", "clEnqueueReadBuffer"], "clEnqueueSVMFree"),
            ("%sync", ["cuCtxSynchronize_v2", "clFinish"], "cuInit"),
            ("%build", ["nvrtcCompileProgram", "clBuildProgram"], "nvrtcGetPTX"),
            ("%query", ["cuCtxGetDevice_v2", "clGetDeviceInfo"], "cuLaunchKernel"),
        ] {
            let picked = picked(class);
            assert!(inside.iter().all(|name| picked.contains(name)) && !picked.contains(&outside), "{class}");
        }
    }
}
