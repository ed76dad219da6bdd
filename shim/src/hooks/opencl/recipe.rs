//! How a program was built, as its author asked. Following it again gives the program that an
//! untraced run would have had.

use crate::driver::{Driver, function, ok, terminated};
use crate::hooks::CStrings;
use std::ptr::null;
use std::sync::Arc;

/// A `Vec`, so that sharing a large source does not copy it.
pub type Text = Arc<Vec<u8>>;

pub struct Recipe {
    /// `None` is NULL, which some drivers tell from no options.
    pub options: Option<Vec<u8>>,
    pub step: Step,
}

pub enum Step {
    Build(Text),
    /// With the name and text of each header.
    Compile(Text, Vec<(Vec<u8>, Text)>),
    Link(Vec<Arc<Recipe>>),
    /// It has a part that did not come from source.
    Unknown,
}

/// A program of gputrace's own.
pub struct Twin {
    driver: Driver,
    pub handle: u64,
}

impl Drop for Twin {
    fn drop(&mut self) {
        function!(self.driver, "clReleaseProgram", (program: u64)).map(|release| release(self.handle));
    }
}

impl Twin {
    fn new(driver: Driver, handle: u64) -> Option<Twin> {
        (handle != 0).then(|| Twin { driver, handle })
    }

    fn of_source(driver: Driver, context: u64, source: &[u8]) -> Option<Twin> {
        let create = function!(driver, "clCreateProgramWithSource",
            (context: u64, count: u32, strings: &*const u8, lengths: usize, status: usize) -> u64)?;
        Twin::new(driver, create(context, 1, &terminated(source).as_ptr(), 0, 0))
    }
}

fn handles(twins: &[Twin]) -> Vec<u64> {
    twins.iter().map(|twin| twin.handle).collect()
}

/// OpenCL refuses an empty list that is not NULL.
fn list<T>(items: &[T]) -> *const T {
    if items.is_empty() { null() } else { items.as_ptr() }
}

impl Recipe {
    /// For all of the context's devices. `None` if that fails.
    pub fn follow(&self, driver: Driver, context: u64) -> Option<Twin> {
        let options = self.options.as_deref().map(terminated);
        let options = options.as_ref().map_or(null(), |options| options.as_ptr());
        match &self.step {
            Step::Build(source) => {
                let build = function!(driver, "clBuildProgram",
                    (program: u64, count: u32, devices: usize, options: *const u8, notify: usize, data: usize))?;
                Twin::of_source(driver, context, source).filter(|twin| build(twin.handle, 0, 0, options, 0, 0) == 0)
            }
            Step::Compile(source, headers) => {
                let compile = function!(driver, "clCompileProgram",
                    (program: u64, count: u32, devices: usize, options: *const u8, header_count: u32,
                     headers: *const u64, names: *const *const u8, notify: usize, data: usize))?;
                let twins: Vec<_> =
                    headers.iter().map(|header| Twin::of_source(driver, context, &header.1)).collect::<Option<_>>()?;
                let (twin, names) =
                    (Twin::of_source(driver, context, source)?, CStrings::new(headers.iter().map(|header| &header.0)));
                ok(compile(
                    twin.handle,
                    0,
                    0,
                    options,
                    twins.len() as u32,
                    list(&handles(&twins)),
                    list(&names.pointers),
                    0,
                    0,
                ))
                .map(|()| twin)
            }
            Step::Link(inputs) => {
                let link = function!(driver, "clLinkProgram",
                    (context: u64, count: u32, devices: usize, options: *const u8, input_count: u32,
                     inputs: *const u64, notify: usize, data: usize, status: &mut i32) -> u64)?;
                let twins: Vec<_> = inputs.iter().map(|input| input.follow(driver, context)).collect::<Option<_>>()?;
                let mut status = 0;
                let twin = Twin::new(
                    driver,
                    link(context, 0, 0, options, twins.len() as u32, list(&handles(&twins)), 0, 0, &mut status),
                );
                twin.filter(|_| status == 0)
            }
            Step::Unknown => None,
        }
    }
}
