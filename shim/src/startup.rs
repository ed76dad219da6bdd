//! What the library notes when it is loaded, before the program can change it. Most processes
//! never make a GPU call, so this is all that they pay for.

use crate::builds;
use crate::clock::Origin;
use crate::sink::Place;
use gputrace_trace::options;
use once_cell::race::OnceBox;
use std::ffi::{OsString, c_char};
use std::path::PathBuf;

/// Where launchers put a process's rank: torchrun, Open MPI, PMIx, MPICH and Slurm.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

pub struct Startup {
    pub variables: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub origin: Origin,
    /// Stdout and stderr, unless they were closed.
    pub streams: [Option<Place>; 2],
}

/// Another library's constructor may make a GPU call before this one's has run.
pub fn get() -> &'static Startup {
    static STARTUP: OnceBox<Startup> = OnceBox::new();
    STARTUP.get_or_init(|| {
        // SAFETY: it touches no memory.
        let is_setuid = unsafe { libc::getauxval(libc::AT_SECURE) != 0 };
        let variables = match is_setuid {
            true => vec![("GPU_TRACE".into(), "none".into())],
            false => std::env::vars_os().filter(|(name, _)| options::is_variable(name)).collect(),
        };
        Box::new(Startup {
            variables,
            cwd: std::env::current_dir().unwrap_or_default(),
            origin: Origin::now(),
            streams: [1, 2].map(Place::of_descriptor),
        })
    })
}

/// Read at the first GPU call, as a worker that was forked sets its own.
pub fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        crate::route::object::keep_forks_out_of_walks();
        crate::thread::local().guard.always(|| {
            let variables = &get().variables;
            let is_set = |wanted: &&str| variables.iter().any(|(name, value)| name == wanted && !value.is_empty());
            if options::NEED_SOURCES.iter().any(is_set) {
                builds::caches::turn_off();
            }
        });
    }
    construct
};

/// AddressSanitizer otherwise refuses to start behind a preload.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
