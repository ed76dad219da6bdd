//! A launch's arguments, and the memory that they lead to.

use crate::capture::Capture;
use crate::capture::memory::unsigned;
use crate::driver::{CL_IMAGE_ELEMENT_SIZE, CL_MEM_ASSOCIATED_MEMOBJECT, CL_MEM_SIZE, Driver, function};
use crate::kernels::Set;
use crate::objects::{self, Object, addresses};
use gputrace_api::{Library, Storage};
use gputrace_trace::buffers::manifest::{Argument, Buffer, Image, Value};
use gputrace_trace::buffers::{Element, types};
use gputrace_trace::explain::arguments::argument;
use gputrace_trace::kernel::{Kernel, Scalar};

/// A pointer's memory is taken to reach the next pointer of the launch, the end of its block, or this far.
const MOST_BYTES: u64 = 1 << 30;

const CL_MEM_TYPE: u32 = 0x1100;
const CL_MEM_OBJECT_BUFFER: u64 = 0x10f0;
const CL_MEM_OBJECT_IMAGE1D_ARRAY: u64 = 0x10f5;
const CL_IMAGE_FORMAT: u32 = 0x1110;
/// Width, height, depth and the array's length.
const CL_IMAGE_SIZES: [u32; 4] = [0x1114, 0x1115, 0x1116, 0x1117];
/// Normalised coordinates, and the addressing and filter modes.
const CL_SAMPLER_MODES: [u32; 3] = [0x1152, 0x1153, 0x1154];

pub struct Region {
    /// The index of the first that leads to it.
    pub argument: usize,
    /// An address, or a `cl_mem`.
    pub raw: u64,
    pub buffer: Buffer,
}

#[derive(Default)]
pub struct Given {
    pub arguments: Vec<Argument>,
    pub regions: Vec<Region>,
    /// The memory that is not looked at.
    pub cuts: Vec<String>,
    /// What else a replay will lack.
    pub gaps: Vec<String>,
}

struct Finder {
    driver: Driver,
    kernel: &'static Kernel,
    given: Given,
    /// The buffer that each `cl_mem` is a part of, or itself.
    roots: Vec<u64>,
}

pub fn find(capture: &Capture, kernel: &'static Kernel) -> Result<Given, String> {
    let params = &kernel.signature().params;
    kernel.description.params.as_ref().ok_or("the sizes of its arguments are not known")?;
    let mut finder = Finder { driver: Driver(capture.target), kernel, given: Given::default(), roots: Vec::new() };
    for (index, (param, scalar)) in params.iter().enumerate() {
        let value = match capture.plan.function.library {
            Library::Cuda => capture.passed_argument(index, param).map(|bytes| finder.bytes(index, *scalar, &bytes)),
            _ => capture
                .kernel()
                .and_then(|(slot, _)| slot.values()?.get(index))
                .and_then(|set| finder.set(index, *scalar, set)),
        };
        if value.is_none() {
            finder.given.gaps.push(format!("the value of {} is not known", argument(kernel, index)));
        }
        let (name, ty) = (param.name.clone(), param.ty.clone());
        finder.given.arguments.push(Argument { name, ty, value: value.unwrap_or(Value::Unknown) });
    }
    finder.find_ends();
    Ok(finder.given)
}

/// By OpenCL's channel types, from `CL_SNORM_INT8` on. The packed ones have none.
fn channel(data_type: u32) -> Option<Element> {
    use Element::*;
    let normalised = [Int8, Int16, Uint8, Uint16];
    let plain = [Int8, Int16, Int32, Uint8, Uint16, Uint32, Float16, Float32];
    let at = |first: u32| data_type.wrapping_sub(first) as usize;
    normalised.get(at(0x10d0)).or(plain.get(at(0x10d7))).copied()
}

impl Finder {
    fn element(&self, index: usize) -> Option<Element> {
        self.kernel.signature().params[index].0.ty.as_deref().and_then(types::pointee)
    }

    /// Memory that two arguments take for different types has none.
    fn known(&mut self, index: usize, raw: u64) -> Option<usize> {
        let (at, element) = (self.given.regions.iter().position(|region| region.raw == raw)?, self.element(index));
        let buffer = &mut self.given.regions[at].buffer;
        buffer.element.take_if(|known| buffer.image.is_none() && element != Some(*known));
        Some(at)
    }

    /// `within` is the offset in a struct.
    fn add(&mut self, index: usize, within: Option<u32>, raw: u64, object: String) -> &mut Buffer {
        let (place, stem) = within.map(|at| (format!(" at byte {at}"), format!("+{at}"))).unwrap_or_default();
        let [before, after] = ["before", "after"].map(|when| format!("arg{index}{stem}.{when}.npy"));
        let element = self.element(index);
        let argument = argument(self.kernel, index) + &place;
        let buffer = Buffer { argument, object, element, bytes: 0, address: None, image: None, before, after };
        &mut self.given.regions.push_mut(Region { argument: index, raw, buffer }).buffer
    }

    fn pointer(&mut self, index: usize, within: Option<u32>, address: u64) -> Option<usize> {
        let pointer = addresses::find_alive(address)?;
        self.known(index, address).or_else(|| {
            let end = self.end_of(address, &pointer.slot.object()).filter(|&end| end > address)?;
            let offset = if pointer.offset == 0 { String::new() } else { format!("+{}", pointer.offset) };
            let buffer = self.add(index, within, address, objects::name(pointer.name) + &offset);
            (buffer.address, buffer.bytes) = (Some(address), end - address);
            self.known(index, address)
        })
    }

    /// A reserved range is good as far as it is mapped, piece after piece.
    fn end_of(&self, address: u64, object: &Object) -> Option<u64> {
        if !matches!(object.storage?, Storage::Reserved | Storage::Mapped) {
            return Some(object.raw + object.bytes);
        }
        let get = function!(self.driver, "cuMemGetAddressRange_v2", (start: &mut u64, size: &mut u64, address: u64))?;
        let (mut end, mut start, mut size) = (address, 0, 0);
        while end - address <= MOST_BYTES && get(&mut start, &mut size, end) == 0 && start + size > end {
            end = start + size;
        }
        Some(end)
    }

    fn find_ends(&mut self) {
        let starts = Vec::from_iter(self.given.regions.iter().filter_map(|region| region.buffer.address));
        for Region { buffer, .. } in &mut self.given.regions {
            let Some(address) = buffer.address else { continue };
            let gaps = starts.iter().filter(|&&start| start > address).map(|start| start - address);
            buffer.bytes = gaps.fold(buffer.bytes, u64::min);
            if buffer.bytes > MOST_BYTES {
                buffer.bytes = MOST_BYTES;
                self.given.cuts.push(format!("only the first GiB behind {} is looked at", buffer.argument));
            }
        }
    }

    fn bytes(&mut self, index: usize, scalar: Option<Scalar>, bytes: &[u8]) -> Value {
        let words = (0..).step_by(8).zip(bytes.as_chunks().0).filter(|_| bytes.len().is_multiple_of(8));
        let find =
            |(at, &word)| Some((at, self.pointer(index, (bytes.len() > 8).then_some(at), u64::from_le_bytes(word))?));
        match Vec::from_iter(words.filter_map(find))[..] {
            [] => {
                let is_pointer = scalar.is_some_and(|scalar| Element::of_scalar(scalar).is_none());
                if is_pointer && bytes.iter().any(|&byte| byte != 0) {
                    self.given.cuts.push(format!(
                        "{} is in no traced allocation, so it is not looked at",
                        argument(self.kernel, index)
                    ));
                }
                Value::plain(scalar.and_then(Element::of_scalar), bytes)
            }
            [(_, buffer)] if bytes.len() == 8 => Value::Buffer { buffer },
            ref pointers => Value::with_pointers(bytes, pointers.into()),
        }
    }

    fn set(&mut self, index: usize, scalar: Option<Scalar>, set: Set) -> Option<Value> {
        let tracer = crate::tracer::get();
        let is_local = self.kernel.signature().params[index].0.is_local();
        Some(match set {
            Set::Size(8) if !is_local => Value::plain(None, &[0; 8]),
            Set::Size(bytes) => Value::Local { bytes },
            Set::Address(address) => Value::Buffer { buffer: self.pointer(index, None, address)? },
            Set::Buffer(object) => {
                Value::Buffer { buffer: self.known(index, object.raw).or_else(|| self.memory_object(index, &object))? }
            }
            Set::Bytes(bytes) => {
                let raw = (bytes.len() == 8).then(|| unsigned(&bytes, 8));
                match raw.filter(|&raw| tracer.handles.find_alive(tracer.kind("sampler"), raw).is_some()) {
                    Some(raw) => {
                        let [normalized, addressing, filter] =
                            CL_SAMPLER_MODES.map(|key| self.driver.number("clGetSamplerInfo", raw, key));
                        Value::Sampler {
                            normalized: normalized? as u32,
                            addressing: addressing? as u32,
                            filter: filter? as u32,
                        }
                    }
                    None => self.bytes(index, scalar, &bytes),
                }
            }
        })
    }

    fn memory_object(&mut self, index: usize, object: &Object) -> Option<usize> {
        let (raw, ask) = (object.raw, |key| self.driver.number("clGetMemObjectInfo", object.raw, key));
        let (kind, root) =
            (ask(CL_MEM_TYPE)?, ask(CL_MEM_ASSOCIATED_MEMOBJECT).filter(|&root| root != 0).unwrap_or(raw));
        let (bytes, image) = if kind == CL_MEM_OBJECT_BUFFER {
            (ask(CL_MEM_SIZE)?, None)
        } else {
            let ask = |key| self.driver.number("clGetImageInfo", raw, key);
            let (format, [width, height, depth, layers]) =
                (ask(CL_IMAGE_FORMAT)?, CL_IMAGE_SIZES.map(|key| ask(key).unwrap_or(0).max(1)));
            let size =
                if kind == CL_MEM_OBJECT_IMAGE1D_ARRAY { [width, layers, 1] } else { [width, height, depth * layers] };
            let image = Image { kind: kind as u32, order: format as u32, data_type: (format >> 32) as u32, size };
            (ask(CL_IMAGE_ELEMENT_SIZE)? * size.iter().product::<u64>(), Some(image))
        };
        if self.roots.contains(&root) {
            let which = argument(self.kernel, index);
            self.given
                .gaps
                .push(format!("{which} is in the same buffer as an earlier one, and a replay gives each its own"));
        }
        self.roots.push(root);
        let buffer = self.add(index, None, raw, objects::name(object.name));
        (buffer.bytes, buffer.image) = (bytes, image);
        buffer.element = image.map_or(buffer.element, |image| channel(image.data_type));
        self.known(index, raw)
    }
}
