//! The CUDA driver's side of [`crate::hooks::links`].

use super::jit::Jit;
use crate::capture::memory::{self, Memory};
use crate::driver::{Driver, function, ok, terminated};
use crate::hooks::links::{self, Addition, Linker};
use crate::hooks::{Hooked, Sequel, sequel};

const CU_JIT_INPUT_PTX: u64 = 1;

pub fn create(call: &mut Hooked) -> Option<Sequel> {
    let jit = Jit::for_call(call)?;
    jit.install(call);
    sequel(move |call| {
        jit.finish_step();
        if let Some(handle) = (call.code == 0).then(|| call.arg_behind("stateOut")).flatten() {
            links::start(call, handle, jit);
        }
    })
}

impl Linker for Jit {
    fn options(&self) -> String {
        self.describe()
    }

    fn ptx_type(&self) -> u64 {
        CU_JIT_INPUT_PTX
    }

    fn log(&self, _: Driver, _: u64) -> String {
        self.finish_step()
    }

    fn create(&self, driver: Driver) -> Option<u64> {
        let create =
            function!(driver, "cuLinkCreate_v2", (count: u32, keys: *const u32, values: *const u64, handle: &mut u64))?;
        let ((keys, values), mut handle): ((Vec<_>, Vec<_>), _) = (self.inputs().unzip(), 0);
        // The driver may keep both arrays.
        ok(create(keys.len() as u32, keys.leak().as_ptr(), values.leak().as_mut_ptr(), &mut handle)).map(|()| handle)
    }

    fn add(&self, driver: Driver, handle: u64, input: &Addition, bytes: &[u8]) -> Option<i32> {
        let add = function!(driver, "cuLinkAddData_v2", (
            handle: u64, input_type: u32, data: *const u8, size: usize, name: *const u8, count: u32, keys: *const u32,
            values: *mut u64
        ))?;
        let ((keys, mut values), name): ((Vec<_>, Vec<_>), _) =
            (input.options.iter().copied().unzip(), terminated(input.name.as_bytes()));
        let (data, count) = (bytes.as_ptr(), keys.len() as u32);
        Some(add(handle, input.input_type, data, bytes.len(), name.as_ptr(), count, keys.as_ptr(), values.as_mut_ptr()))
    }

    fn destroy(&self, driver: Driver, handle: u64) {
        function!(driver, "cuLinkDestroy", (handle: u64)).map(|destroy| destroy(handle));
    }

    /// The program need not ask for the size, as a cubin says its own.
    fn output(&self, call: &Hooked) -> Option<Vec<u8>> {
        let cubin = call.arg_behind("cubinOut")?;
        let size =
            call.arg_behind("sizeOut").map(|size| size as usize).or_else(|| crate::builds::size_of_image(cubin))?;
        Memory::CHECKED.read(cubin, size).map(Vec::from)
    }

    fn hand_over(&self, call: &Hooked, twin: u64) -> Option<Vec<u8>> {
        let (mut cubin, mut size) = (0, 0);
        ok(function!(call.driver(), "cuLinkComplete", (handle: u64, cubin: &mut u64, size: &mut usize))?(
            twin, &mut cubin, &mut size,
        ))?;
        // SAFETY: the driver has just written to both, and the twin lasts as long as the program's link.
        unsafe {
            memory::write(call.arg("cubinOut"), cubin);
            memory::write(call.arg("sizeOut"), size);
        }
        Memory::CHECKED.read(cubin, size).map(Vec::from)
    }
}
