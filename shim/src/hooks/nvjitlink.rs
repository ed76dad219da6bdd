//! nvJitLink's side of [`super::links`].

use super::links::{self, Addition, Linker};
use super::{CStrings, Hooked, joined};
use crate::driver::{Driver, function, ok, terminated, text_of};

const NVJITLINK_INPUT_PTX: u64 = 2;

struct JitLink {
    options: Vec<Vec<u8>>,
}

pub fn create(call: &mut Hooked) -> Option<()> {
    links::start(call, call.arg_behind("handle")?, JitLink { options: call.strings("options", "numOptions") });
    Some(())
}

impl JitLink {
    fn linked(&self, driver: Driver, handle: u64) -> Option<Vec<u8>> {
        let has = |option: &str| self.options.iter().any(|own| own == option.as_bytes());
        driver.output(if has("-ptx") { "nvJitLinkGetLinkedPtx" } else { "nvJitLinkGetLinkedCubin" }, handle)
    }
}

impl Linker for JitLink {
    fn options(&self) -> String {
        joined(&self.options)
    }

    fn ptx_type(&self) -> u64 {
        NVJITLINK_INPUT_PTX
    }

    fn log(&self, driver: Driver, handle: u64) -> String {
        ["nvJitLinkGetInfoLog", "nvJitLinkGetErrorLog"]
            .iter()
            .filter_map(|getter| driver.output(getter, handle))
            .map(text_of)
            .collect()
    }

    fn create(&self, driver: Driver) -> Option<u64> {
        let create = function!(driver, "nvJitLinkCreate", (handle: &mut u64, count: u32, options: *const *const u8))?;
        let (options, mut handle) = (CStrings::new(&self.options), 0);
        ok(create(&mut handle, options.pointers.len() as u32, options.pointers.as_ptr())).map(|()| handle)
    }

    fn add(&self, driver: Driver, handle: u64, input: &Addition, bytes: &[u8]) -> Option<i32> {
        let add = function!(driver, "nvJitLinkAddData", (
            handle: u64, input_type: u32, data: *const u8, size: usize, name: *const u8
        ))?;
        Some(add(handle, input.input_type, bytes.as_ptr(), bytes.len(), terminated(input.name.as_bytes()).as_ptr()))
    }

    fn destroy(&self, driver: Driver, mut handle: u64) {
        function!(driver, "nvJitLinkDestroy", (handle: &mut u64)).map(|destroy| destroy(&mut handle));
    }

    fn output(&self, call: &Hooked) -> Option<Vec<u8>> {
        self.linked(call.driver(), call.arg("handle"))
    }

    /// The getters are sent to the twin once it is the link's stand-in.
    fn hand_over(&self, call: &Hooked, twin: u64) -> Option<Vec<u8>> {
        ok(function!(call.driver(), "nvJitLinkComplete", (handle: u64))?(twin))?;
        self.linked(call.driver(), twin)
    }
}
