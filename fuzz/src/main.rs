//! libFuzzer's entry. `FUZZ_TARGET` picks the target.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| gputrace_fuzz::target(&std::env::var("FUZZ_TARGET").unwrap_or_default()).expect("no such target"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
