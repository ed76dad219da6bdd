//! Knows which kernel a handle is. The hot path finds a kernel's id beside its name, in the table
//! of handles; the description behind the id is recorded once.

pub mod cuda;
mod functions;
mod signatures;
mod values;

pub use functions::{Functions, given_function};
pub use signatures::Signatures;
pub use values::{Set, Values};

use crate::capture::memory::Memory;
use crate::capture::{Capture, argument_addresses};
use crate::driver::Driver;
use crate::objects::Slot;
use crate::process::Process;
use crate::shared::Shared;
use gputrace_api::{KindId, Library};
use gputrace_trace::kernel::{Description, Kernel, KernelId, Param};
use gputrace_trace::recording::KERNELS;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;

/// One process's part of the state. The descriptions are the tracer's, as a forked child keeps them.
#[derive(Default)]
pub struct Kernels {
    ids: Shared<HashMap<Description, KernelId>>,
    origins: Shared<cuda::Origins>,
    /// Counts the changes to those.
    changes: AtomicU64,
}

impl Process {
    pub fn kernel_id(&self, description: Description) -> KernelId {
        let mut ids = self.kernels.ids.lock();
        *ids.entry(description).or_insert_with_key(|description| {
            let id = self.tracer.descriptions.push(Kernel::new(description.clone())) as KernelId;
            if let Some(Ok(recorder)) = self.files() {
                // If this fails the lanes will too, and say so.
                let _ = recorder.describe(KERNELS, id, description);
            }
            id
        })
    }

    /// Describes a graph or a command buffer by the kernels in it, in the order of their first use.
    pub fn graph_id(&self, kernels: impl IntoIterator<Item = KernelId>) -> KernelId {
        let (mut holds, mut places) = (Vec::<(KernelId, u32)>::new(), HashMap::new());
        for id in kernels {
            let at = *places.entry(id).or_insert(holds.len());
            holds.resize(holds.len().max(at + 1), (id, 0));
            holds[at].1 += 1;
        }
        self.kernel_id(Description { holds, ..Description::default() })
    }
}

const MOST_DIMENSIONS: u64 = 16;

/// The failures of a launch that come after the driver has found its kernel: a bad value, too many
/// resources, too large a cooperative launch, and a bad cluster size.
const KERNEL_WAS_FOUND: [i32; 4] = [1, 701, 720, 912];

impl Capture {
    /// The live kernel or graph that the call is given, if it has been described.
    pub fn kernel(&self) -> Option<(&'static Slot, &'static Kernel)> {
        let (tracer, (offset, kind)) = (crate::tracer::get(), self.plan.watch.kernel?);
        let slot = tracer.handles.live_slot(kind, self.arguments.word(offset))?;
        Some((slot, &tracer.descriptions[slot.kernel()? as usize]))
    }

    /// The bytes of an argument of a CUDA launch, by checked reads.
    pub fn passed_argument(&self, index: usize, param: &Param) -> Option<Vec<u8>> {
        let word = |address| Memory::CHECKED.word(address);
        let address = argument_addresses(self.arg("kernelParams"), self.arg("extra"), word).get(index, param, word);
        Memory::CHECKED.read(address, param.size as usize).map(Into::into)
    }

    /// A number that a CUDA launch has as a parameter, or in its configuration.
    pub fn launch_size(&self, name: &str) -> Option<u64> {
        self.field("config", &[name]).map(|field| field.0).or(self.param_named(name).map(|_| self.arg(name)))
    }

    /// Of its `grid` or its `block`.
    pub fn launch_sizes(&self, stem: &str) -> Option<[u64; 3]> {
        let [x, y, z] = ["X", "Y", "Z"].map(|axis| self.launch_size(&format!("{stem}Dim{axis}")));
        Some([x?, y?, z?])
    }

    /// One of an OpenCL launch's arrays of sizes. A task is one item.
    pub fn work_sizes(&self, name: &str) -> Vec<u64> {
        match self.param_named("work_dim") {
            None if name.ends_with("size") => vec![1],
            _ => Memory::CHECKED.words(self.arg(name), self.arg("work_dim").min(MOST_DIMENSIONS)),
        }
    }

    /// Describes it first, if a launch has just shown that it can be.
    pub fn launched_kernel(&self, process: &Process) -> Option<KernelId> {
        let (offset, kind) = self.plan.watch.kernel?;
        let now = || process.tracer.handles.slot(kind, self.arguments.word(offset))?.kernel();
        let known = self.launched.map(|launched| launched.id).or_else(now);
        known.or_else(|| {
            self.plan.watch.launch.and_then(|_| self.describe_kernel(kind, self.arguments.word(offset), true))
        })
    }

    /// For a CUDA launch that has returned. `is_param` says that the driver has seen the handle.
    #[cold]
    pub fn describe_kernel(&self, kind: KindId, raw: u64, is_param: bool) -> Option<KernelId> {
        let process = crate::process::get();
        let handles = &process.tracer.handles;
        if self.plan.function.library != Library::Cuda || raw == 0 {
            return None;
        } else if self.code == 0 && is_param && handles.slot(kind, raw).is_none() {
            handles.name_new(kind, raw);
        }
        let slot = handles.live_slot(kind, raw)?;
        let is_valid = self.code == 0 || KERNEL_WAS_FOUND.contains(&self.code);
        let id = cuda::describe(process, Driver(self.target), raw, is_valid)?;
        slot.set_kernel(is_valid.then_some(id));
        Some(id)
    }
}
