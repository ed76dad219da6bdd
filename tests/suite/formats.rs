//! What a released version has stored opens, whole, in this one.

use gputrace_tests::{Log, Run, Sandbox, root, source};
use serde_json::Value;

/// `rec`, `dump` and `capture` of `demo/heat.c`, with a CUDA program in `rec` too; `log.json` and `report.json` as they were read.
fn format_1() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.command(&["tar", "xf", &source("fixtures/format-1.tar.gz"), "--no-same-owner"]).ok();
    sandbox
}

/// Later versions may add fields, and word things anew.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (_, Value::Object(old)) => old
            .iter()
            .all(|(key, old)| ["text", "state", "standing", "notes"].contains(&&key[..]) || holds(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn a_recording_of_format_1() {
    let sandbox = format_1();
    let (shown, old) = (sandbox.gputrace("show rec -t all --format json").ok(), sandbox.read("log.json"));
    assert!(
        shown.stdout.lines().count() == old.lines().count() && !shown.stderr.contains("cannot"),
        "{}",
        shown.stderr
    );
    for (new, old) in shown.stdout.lines().zip(old.lines()) {
        assert!(holds(&serde_json::from_str(new).unwrap(), &serde_json::from_str(old).unwrap()), "{new}\n{old}");
    }
    assert!(
        Log::parse(&shown.stdout)
            .of_type("source")
            .iter()
            .any(|source| source["text"].to_string().contains("void spread"))
    );
    assert!(holds(&sandbox.report("rec"), &serde_json::from_str(&sandbox.read("report.json")).unwrap()));
    for reader in [
        "report rec --html page.html",
        "export rec --to perfetto -o trace",
        "export rec --to parquet -o tables",
        "diff rec rec",
    ] {
        sandbox.gputrace(reader).ok();
    }
}

#[test]
fn a_dump_of_format_1() {
    let sandbox = format_1();
    sandbox.command(&["cc", root().join("demo/heat.c").to_str().unwrap(), "-o", "heat", "-lOpenCL"]).ok();
    let run = || sandbox.gputrace("run -t errors --replace dump -- ./heat").ok().stdout;
    assert_eq!(run(), "the hot end is at 12.6\n");
    sandbox.shell("sed -i 's/sqrt(rate)/0/' dump/opencl-*/source.cl").ok();
    assert_eq!(run(), "the hot end is at 100.0\n");
}

#[test]
fn a_capture_of_format_1() {
    let sandbox = format_1();
    assert!(sandbox.gputrace("replay capture --tolerance 1e-5").ok().stdout.contains("`spread` took"));
    sandbox.gputrace("diff capture capture").ok();
    sandbox.shell("sed -i 's/sqrt(rate)/0/' capture/*/source.cl").ok();
    assert_eq!(sandbox.gputrace("replay capture --tolerance 1e-5").ran().status.code(), Some(1));
}
