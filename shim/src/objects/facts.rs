//! Finds a new object's size, its device, and what it depends on.

use super::addresses;
use super::devices::Location;
use super::slot::{Life, Object, Slot};
use crate::capture::memory::unsigned;
use crate::capture::{Capture, Stage};
use crate::driver::{CL_MEM_ASSOCIATED_MEMOBJECT, CL_MEM_SIZE, Driver, function, words_of};
use crate::thread::Thread;
use gputrace_api::{Member, Shape, Storage};
use gputrace_trace::table;

const CL_CONTEXT_DEVICES: u32 = 0x1081;
const CL_MEM_USE_HOST_PTR: u64 = 8;

const CU_MEM_LOCATION_TYPE_DEVICE: u64 = 1;
const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: i32 = 9;
const CU_POINTER_ATTRIBUTE_RANGE_SIZE: i32 = 12;
const CUDA_ARRAY3D_LAYERED_OR_CUBEMAP: u64 = 1 | 4;
/// These have no memory of their own.
const CUDA_ARRAY3D_SPARSE_OR_DEFERRED: u64 = 0x40 | 0x80;

impl Capture {
    /// Its elements, without the driver's padding. Of a video format, one byte for each channel.
    fn array_size(&self) -> Option<u64> {
        let field = |name| self.field("pAllocateArray pMipmappedArrayDesc", &[name]);
        let number = |name| field(name).map_or(0, |field| field.0);
        let (format, &Member { shape: Shape::Constant { set, .. }, .. }) = field("Format")? else { return None };
        let (format, channels) =
            (table::dictionary().sets[usize::from(set)].name(format as i64)?, number("NumChannels"));
        let has = |parts: &[&str]| parts.iter().any(|part| format.contains(part));
        let bits = match () {
            _ if number("Flags") & CUDA_ARRAY3D_SPARSE_OR_DEFERRED != 0 => 0,
            _ if has(&["_BC1", "_BC4"]) => 4,
            _ if has(&["_BC"]) => 8,
            _ if has(&["INT32", "FLOAT"]) => 32 * channels,
            _ if has(&["INT16", "HALF"]) => 16 * channels,
            _ => 8 * channels,
        };
        let level = |level: u64| {
            let extent = |name| (number(name) >> level).max(1);
            let is_layered = number("Flags") & CUDA_ARRAY3D_LAYERED_OR_CUBEMAP != 0;
            let depth = if is_layered { number("Depth") } else { extent("Depth") };
            [extent("Width"), extent("Height"), depth].into_iter().fold(bits, u64::saturating_mul) / 8
        };
        // The driver stops at the level that has one element.
        let most = number("Width").max(number("Height")).max(number("Depth")).max(1).ilog2() + 1;
        Some((0..self.arg("numMipmapLevels").clamp(1, most.into())).map(level).fold(0, u64::saturating_add))
    }
}

impl Thread {
    pub(super) fn add_opencl_facts(&mut self, capture: &Capture, object: &mut Object) -> Life {
        let (process, watch, driver) = (self.process, &capture.plan.watch, Driver(capture.target));
        let (handles, kinds) = (&process.tracer.handles, &process.tracer.kinds);
        if let Some(&(offset, kind)) = watch.handles.first()
            && let Some(source) = handles.slot(kind, capture.arguments.word(offset))
        {
            object.device = source.device();
            object.parent = match kind {
                _ if kind == kinds.queue => None,
                _ if kind == kinds.kernel => source.object().parent,
                _ => Some(source),
            };
        }
        let devices = match watch.device.map(|device| capture.arguments.get(device)) {
            Some(device @ 1..) => Some(vec![device]),
            _ if object.name.kind == kinds.ctx => {
                driver.info("clGetContextInfo", object.raw, CL_CONTEXT_DEVICES).map(words_of)
            }
            _ => None,
        };
        if let Some(devices) = devices {
            object.device = process.device_id(Location::OpenCl(devices), driver);
        }
        self.tracker.device = object.device.or(self.tracker.device);

        if let Some(size) = watch.size.filter(|_| object.storage.is_some()) {
            object.bytes = capture.arguments.get(size);
            // On shared memory, with CL_MEM_USE_HOST_PTR.
            if object.name.kind == kinds.mem
                && addresses::find_alive(capture.arg("host_ptr")).is_some()
                && capture.arg("flags") & CL_MEM_USE_HOST_PTR != 0
            {
                object.storage = Some(Storage::View);
            }
        } else if object.storage.is_some() {
            let get = function!(self.remembered(driver), "clGetMemObjectInfo", (
                object: u64, key: u32, size: usize, value: &mut u64, size_ret: usize
            ));
            let mut buffer = 0;
            if let Some(get) = get {
                get(object.raw, CL_MEM_SIZE, 8, &mut object.bytes, 0);
                get(object.raw, CL_MEM_ASSOCIATED_MEMOBJECT, 8, &mut buffer, 0);
            }
            if let Some(buffer) = handles.slot(kinds.mem, buffer) {
                (object.storage, object.parent) = (Some(Storage::View), Some(buffer));
            }
        }
        Life::NEW
    }

    pub(super) fn add_cuda_facts(&mut self, capture: &Capture, object: &mut Object) -> Life {
        let (process, watch, driver) = (self.process, &capture.plan.watch, Driver(capture.target));
        if watch.is_bound || object.storage.is_some() {
            let context = self.current_context(driver);
            (object.parent, object.device) = (context.filter(|_| watch.is_bound), context.and_then(Slot::device));
        }
        let Some(storage) = object.storage else { return Life::NEW };
        object.bytes = watch.size.map_or(0, |size| capture.arguments.get(size));
        let mut location = None;
        match storage {
            Storage::Device
                if let Some(pitch) = watch.size.is_none().then(|| capture.param_named("pPitch")).flatten() =>
            {
                let size = pitch.shape.pointer().map_or(4, |pointer| pointer.to.size());
                let pitch = capture.memory(Stage::Succeeded).read(capture.arguments.get(pitch), size);
                object.bytes = pitch.map_or(0, |pitch| unsigned(&pitch, size)).saturating_mul(capture.arg("Height"));
            }
            Storage::Pinned | Storage::Registered => location = Some(Location::Host),
            Storage::Array => object.bytes = capture.array_size().unwrap_or(0),
            Storage::Physical => {
                let field = |name| capture.field("prop", &["location", name]).map(|field| field.0);
                let ordinal = field("id").filter(|_| field("type") == Some(CU_MEM_LOCATION_TYPE_DEVICE));
                location = Some(ordinal.map_or(Location::Host, |ordinal| Location::Cuda(ordinal as i32)));
            }
            Storage::Mapped => {
                object.parent = process.tracer.handles.slot(process.tracer.kind("allocation"), capture.arg("handle"));
                object.device = object.parent.and_then(Slot::device).or(object.device);
            }
            // It is the graph's: each launch allocates it anew.
            Storage::Pooled if self.is_capturing(capture, capture.arg("hStream")) => return Life::UNTRACKED,
            Storage::Pooled => {
                let ordinal = self.pointer_attribute(driver, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, object.raw).ok();
                location = ordinal.map(|ordinal| ordinal as i32).filter(|&ordinal| ordinal >= 0).map(Location::Cuda);
            }
            Storage::Imported => {
                object.bytes = self.pointer_attribute(driver, CU_POINTER_ATTRIBUTE_RANGE_SIZE, object.raw).unwrap_or(0)
            }
            _ => {}
        }
        object.device = location.map_or(object.device, |location| process.device_id(location, driver));
        Life::NEW
    }
}
