//! Turns off the caches of well-known libraries, where a run needs to see sources being built.

use crate::route::linker;
use std::ffi::{CStr, c_char, c_int};

const SWITCHES: [(&CStr, &CStr); 4] = [
    (c"PYOPENCL_NO_CACHE", c"1"),
    (c"CUPY_CACHE_IN_MEMORY", c"1"),
    (c"OPENCV_OPENCL_CACHE_ENABLE", c"0"),
    (c"USE_PYTORCH_KERNEL_CACHE", c"0"),
];

/// Only for the library's constructor: later, the program may have read them, or have threads.
pub fn turn_off() {
    // The C library's own: bash has a `setenv` that does not work before its `main`.
    let Some(setenv) = linker::next_definition(c"setenv", None) else { return };
    for (variable, value) in SWITCHES {
        // SAFETY: that is the function's type.
        unsafe {
            let setenv = std::mem::transmute::<usize, unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> c_int>(
                setenv,
            );
            setenv(variable.as_ptr(), value.as_ptr(), 1);
        }
    }
}
