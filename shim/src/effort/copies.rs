//! The size and direction of a copy that has succeeded.

use crate::capture::{Capture, Stage};
use crate::driver::{CL_IMAGE_ELEMENT_SIZE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, Driver, function};
use crate::objects::addresses;
use crate::thread::Thread;
use gputrace_api::{Function, Library, Member, Storage, family};
use gputrace_trace::record::work::Route;

const CU_MEMORYTYPE_HOST: u64 = 1;
const CU_MEMORYTYPE_UNIFIED: u64 = 4;
const CU_MEMCPY_OPERAND_TYPE_POINTER: u64 = 1;

pub struct Copy {
    /// `None` if its addresses tell.
    pub route: Option<Route>,
    /// Its size is the product of these and `unit`. With none, an array or a struct has it.
    factors: Vec<&'static Member>,
    unit: u64,
    /// The addresses of its source and destination.
    ends: [Option<&'static Member>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Device,
    Pinned,
    Pageable,
}

impl Copy {
    pub fn new(function: &'static Function) -> Option<Copy> {
        let name = family(&function.name);
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let param = |names: &[&str]| function.params.iter().find(|param| names.contains(&&param.name[..]));
        let route = match () {
            _ if has(&["Advise", "Pipe", "Decompress", "Fabric"]) => return None,
            _ if has(&["Memset", "Fill"]) => Some(Route::Fill),
            _ if has(&["Prefetch", "Migrate"]) => Some(Route::Migration),
            _ if has(&["Unmap"]) => Some(Route::Unmap),
            _ if has(&["Map"]) => Some(Route::Map),
            _ if has(&["Hto", "Write"]) => Some(Route::HostToDevice),
            _ if has(&["toH", "Read"]) => Some(Route::DeviceToHost),
            _ if has(&["toD", "toA", "MemcpyPeer", "Copy"]) => Some(Route::DeviceToDevice),
            _ => None,
        };
        let factors = ["ByteCount", "size", "N", "Width", "Height", "count"].map(|name| param(&[name]));
        Some(Copy {
            route,
            factors: factors.into_iter().flatten().filter(|_| !has(&["Batch"])).collect(),
            unit: fill_unit(&function.name),
            ends: [param(&["src", "src_ptr", "srcHost"]), param(&["dst", "dst_ptr", "dstHost"])],
        })
    }
}

/// The bytes of each item that a `cuMemset*` counts.
pub fn fill_unit(function: &str) -> u64 {
    [("D16", 2), ("D32", 4)].into_iter().find(|unit| function.contains(unit.0)).map_or(1, |unit| unit.1)
}

impl Thread {
    fn side_of(&mut self, capture: &Capture, address: u64) -> Side {
        match addresses::find_alive(address).and_then(|pointer| pointer.slot.object().storage) {
            Some(Storage::Pinned | Storage::Registered) => return Side::Pinned,
            Some(_) => return Side::Device,
            None if capture.plan.function.library != Library::Cuda => return Side::Pageable,
            None => {}
        }
        // A module's variables and a graph's memory come from no allocation. This query never fails for a stranger.
        let get = function!(self.remembered(Driver(capture.target)), "cuPointerGetAttributes", (
            count: u32, names: &i32, values: &*mut u32, address: u64
        ));
        let mut kind = 0;
        get.map(|get| get(1, &CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &&raw mut kind, address));
        match u64::from(kind) {
            0 => Side::Pageable,
            CU_MEMORYTYPE_HOST => Side::Pinned,
            _ => Side::Device,
        }
    }

    /// Also says whether it is between a CUDA device and pageable memory. A batch goes by its first copy.
    pub(super) fn route_of(&mut self, capture: &Capture, copy: &Copy) -> (Route, bool) {
        let is_cuda = capture.plan.function.library == Library::Cuda;
        if let Some(route) = copy.route.filter(|_| !is_cuda || copy.ends.iter().all(Option::is_none)) {
            return (route, false);
        }
        let address = |end: &str, param: Option<&Member>| {
            let field = |name: &str| capture.field("pCopy", &[&format!("{end}{name}")]).map(|field| field.0);
            let operand = |path: &[&str]| capture.field("op opList", &[&[end], path].concat()).map(|field| field.0);
            match param {
                Some(param) => Some(capture.arguments.get(param)),
                None if copy.route.is_some() => None,
                None => match field("MemoryType") {
                    Some(CU_MEMORYTYPE_HOST) => field("Host"),
                    Some(CU_MEMORYTYPE_UNIFIED) => field("Device"),
                    Some(_) => None,
                    None if operand(&["type"]) == Some(CU_MEMCPY_OPERAND_TYPE_POINTER) => {
                        operand(&["op", "ptr", "ptr"])
                    }
                    None => capture.memory(Stage::Succeeded).word(capture.arg(&format!("{end}s"))),
                },
            }
        };
        let [from, to] = [address("src", copy.ends[0]), address("dst", copy.ends[1])]
            .map(|address| address.map_or(Side::Device, |address| self.side_of(capture, address)));
        let route = copy.route.unwrap_or(Route::between(from != Side::Device, to != Side::Device));
        (route, is_cuda && route != Route::HostToHost && [from, to].contains(&Side::Pageable))
    }

    /// `None` where the call does not say, as for an unmap.
    pub(super) fn bytes_of(&mut self, capture: &Capture, copy: &Copy) -> Option<u64> {
        let (memory, product) = (capture.memory(Stage::Succeeded), u64::saturating_mul);
        if !copy.factors.is_empty() {
            return Some(copy.factors.iter().map(|factor| capture.arguments.get(factor)).fold(copy.unit, product));
        } else if let Some((width, _)) = capture.field("pCopy", &["WidthInBytes"]) {
            let extent = |name| capture.field("pCopy", &[name]).map_or(1, |field| field.0);
            return Some([extent("Height"), extent("Depth")].into_iter().fold(width, product));
        } else if let Some(region) = capture.param_named("region") {
            let unit = match capture.arg("image src_image dst_image") {
                0 => 1,
                image => Driver(capture.target).number("clGetImageInfo", image, CL_IMAGE_ELEMENT_SIZE)?,
            };
            return Some(memory.words(capture.arguments.get(region), 3).into_iter().fold(unit, product));
        } else if let Some(operations) = capture.param_named("op opList") {
            let volume = |at| {
                let extent = |name| capture.field_of_item(operations, at, &["extent", name]).map_or(0, |field| field.0);
                ["width", "height", "depth"].map(extent).into_iter().fold(1, product)
            };
            return Some((0..capture.arg("numOps").max(1)).map(volume).fold(0, u64::saturating_add));
        }
        Some(
            memory
                .words(capture.arg("sizes"), capture.arg("count num_svm_pointers"))
                .into_iter()
                .fold(0, u64::saturating_add),
        )
    }
}
