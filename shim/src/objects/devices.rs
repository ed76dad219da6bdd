//! The places where memory is, and how much each holds.

use crate::driver::{CL_DEVICE_NAME, Driver, text_of};
use crate::process::Process;
use gputrace_api::Library;
use std::num::NonZeroU8;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub type DeviceId = NonZeroU8;

#[derive(PartialEq, Eq)]
pub enum Location {
    Host,
    Cuda(i32),
    /// A buffer belongs to all the devices of its context.
    OpenCl(Vec<u64>),
}

pub struct Device {
    pub location: Location,
    pub label: String,
    pub name: Option<String>,
    /// The numbers by which `print_mem_info` asks for it.
    pub indexes: Vec<i32>,
}

#[derive(Default)]
pub struct Usage {
    pub live: AtomicU64,
    pub peak: AtomicU64,
}

impl Usage {
    /// Both give the bytes that are then live.
    pub fn add(&self, bytes: u64) -> u64 {
        let live = self.live.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
        live
    }

    pub fn subtract(&self, bytes: u64) -> u64 {
        self.live.fetch_sub(bytes, Relaxed).wrapping_sub(bytes)
    }
}

impl Process {
    pub fn device(&self, id: DeviceId) -> (&'static Device, &Usage) {
        let at = usize::from(id.get() - 1);
        (&self.tracer.devices[at], &self.objects.usages[at])
    }

    pub fn device_ids(&self) -> impl Iterator<Item = DeviceId> {
        self.tracer.devices.iter().filter_map(|(at, _)| DeviceId::new(u8::try_from(at + 1).ok()?))
    }

    pub fn find_device(&self, location: &Location) -> Option<DeviceId> {
        self.device_ids().find(|&id| self.device(id).0.location == *location)
    }

    /// `None` once there are more than an id can tell apart.
    pub fn device_id(&self, location: Location, driver: Driver) -> Option<DeviceId> {
        if let Some(id) = self.find_device(&location) {
            return Some(id);
        } else if self.tracer.devices.count() >= self.objects.usages.len() {
            return None;
        }
        let device = self.describe_device(location, driver);
        let is_gpu = |location: &Location| matches!(location, Location::Cuda(_));
        if is_gpu(&device.location) && self.device_ids().any(|id| is_gpu(&self.device(id).0.location)) {
            self.objects.has_several_gpus.store(true, Relaxed);
        }
        let _one_at_a_time = self.objects.adding_device.lock();
        self.find_device(&device.location)
            .or_else(|| DeviceId::new(u8::try_from(self.tracer.devices.push(device) + 1).ok()?))
    }

    #[cold]
    fn describe_device(&self, location: Location, driver: Driver) -> Device {
        let (label, name, indexes) = match &location {
            Location::Host => ("host".into(), Some("pinned memory".into()), Vec::new()),
            &Location::Cuda(ordinal) => (format!("GPU {ordinal}"), driver.gpu_name(ordinal), vec![ordinal]),
            Location::OpenCl(devices) => {
                let (handles, kind) = (&self.tracer.handles, self.tracer.kind("device"));
                let number = |&device: &u64| Some(handles.find_or_name(kind, device, Library::OpenCl)?.name()?.number);
                let numbers: Vec<_> = devices.iter().filter_map(number).collect();
                let labels: Vec<_> = numbers.iter().map(|number| format!("device#{number}")).collect();
                let name = |&device: &u64| driver.info("clGetDeviceInfo", device, CL_DEVICE_NAME).map(text_of);
                let mut names: Vec<_> = devices.iter().filter_map(name).collect();
                names.dedup();
                (labels.join("+"), Some(names.join(", ")), numbers.iter().map(|&number| number as i32 - 1).collect())
            }
        };
        Device { location, label, name, indexes }
    }
}
