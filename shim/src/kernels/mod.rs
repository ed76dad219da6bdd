//! Knows which kernel a handle is. The hot path finds a kernel's id beside its name, in the table
//! of handles; the description behind the id is recorded once.

pub mod cuda;
mod signatures;
mod values;

pub use signatures::Signatures;
pub use values::Values;

use crate::process::Process;
use crate::shared::Shared;
use gputrace_trace::kernel::{Description, Kernel, KernelId};
use gputrace_trace::recording::KERNELS;
use std::collections::HashMap;

/// One process's part of the state. The descriptions are the tracer's, as a forked child keeps them.
#[derive(Default)]
pub struct Kernels {
    ids: Shared<HashMap<Description, KernelId>>,
    origins: Shared<cuda::Origins>,
}

impl Process {
    pub fn kernel_id(&self, description: Description) -> KernelId {
        let mut ids = self.kernels.ids.lock();
        *ids.entry(description).or_insert_with_key(|description| {
            let id = self.tracer.descriptions.push(Kernel::new(description.clone())) as KernelId;
            if let Some(Ok(recorder)) = self.recorder() {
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
