//! Which GPUs can reach each other's memory.

use super::addresses::Pointer;
use super::slot::Slot;
use crate::capture::Capture;
use crate::driver::Driver;
use crate::hooks::{Hooked, Sequel};
use crate::thread::Thread;
use gputrace_api::Storage;

const CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: i32 = 704;

pub fn set_peer_access(_: &mut Hooked) -> Option<Sequel> {
    Some(Box::new(|call| {
        let (process, driver) = (call.thread.process, call.driver());
        let peer = process.tracer.handles.slot(process.tracer.kinds.ctx, call.arg("peerContext"));
        // A peer whose GPU is not known may be any.
        let pair = [call.thread.current_context(driver), peer].map(|context| context.and_then(Slot::device));
        match (call.function().name.contains("Enable"), call.code) {
            (true, 0 | CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => drop(process.objects.peers.lock().insert(pair)),
            (false, 0) => drop(process.objects.peers.lock().remove(&pair)),
            _ => {}
        }
    }))
}

impl Thread {
    /// The current GPU and that of the memory, if a kernel on the first cannot reach it. Other kinds
    /// of memory have their access set in other ways.
    pub(super) fn out_of_reach(&mut self, capture: &Capture, pointer: &Pointer) -> Option<[String; 2]> {
        let (process, object) = (self.process, pointer.slot.object());
        let other = object.device.filter(|_| object.storage == Some(Storage::Device))?;
        let own = self.current_context(Driver(capture.target))?.device().filter(|&own| own != other)?;
        let peers = process.objects.peers.lock();
        let is_reached = [Some(other), None].iter().any(|&peer| peers.contains(&[Some(own), peer]));
        (!is_reached).then(|| [own, other].map(|device| process.device(device).0.label.clone()))
    }
}
