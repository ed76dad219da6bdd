//! The handles, ranges and kernel arguments that a call was given.

use super::Scene;
use crate::capture::memory::Memory;
use crate::driver::{
    CL_INVALID_VALUE, CL_PROGRAM_KERNEL_NAMES, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CUDA_ERROR_INVALID_VALUE, text_of,
};
use crate::objects::{Object, addresses};
use gputrace_api::{KindId, Library, MAX_KINDS, Member, family};
use gputrace_trace::explain::Explanation;
use gputrace_trace::explain::arguments::{self, Span};

const CUDA_ERROR_INVALID_DEVICE: i32 = 101;
const CUDA_ERROR_INVALID_CONTEXT: i32 = 201;
const CUDA_ERROR_INVALID_HANDLE: i32 = 400;
const CUDA_ERROR_NOT_FOUND: i32 = 500;

const CL_MEM_COPY_OVERLAP: i32 = -8;
const CL_MISALIGNED_SUB_BUFFER_OFFSET: i32 = -13;
const CL_INVALID_CONTEXT: i32 = -34;
const CL_INVALID_KERNEL_NAME: i32 = -46;
const CL_INVALID_KERNEL_ARGS: i32 = -52;
const CL_INVALID_EVENT_WAIT_LIST: i32 = -57;
const CL_INVALID_BUFFER_SIZE: i32 = -61;
const CL_DEVICE_MEM_BASE_ADDR_ALIGN: u32 = 0x1019;

/// The status with which OpenCL refuses each kind of handle.
const REFUSALS: [(&str, i32); 9] = [
    ("platform", -32),
    ("device", -33),
    ("ctx", CL_INVALID_CONTEXT),
    ("queue", -36),
    ("mem", -38),
    ("sampler", -41),
    ("program", -44),
    ("kernel", -48),
    ("event", -58),
];

impl Scene<'_> {
    fn name(&self, object: &Object) -> String {
        crate::objects::name(object.name)
    }

    fn stray(&self, param: &str, kind: KindId, raw: u64) -> Explanation {
        let actual = (0..MAX_KINDS as KindId).find_map(|other| self.tracer.handles.find_alive(other, raw));
        let kind_name = &gputrace_trace::table::dictionary().kinds[usize::from(kind)];
        arguments::stray_handle(param, kind_name, raw, actual.map(crate::objects::name)).place(
            format!("a call that would have made a {kind_name} failed"),
            self.thread.process.failed_making(kind).filter(|_| raw == 0),
        )
    }

    pub(super) fn stray_handle(&self) -> Option<Explanation> {
        let is_refused = |kind: KindId, raw: u64| match self.call.plan.function.library {
            Library::OpenCl => REFUSALS.iter().any(|&(name, code)| code == self.code && self.tracer.kind(name) == kind),
            // NULL and two more stand for default streams, and for the current context.
            _ => {
                self.code == CUDA_ERROR_INVALID_HANDLE
                    && (raw > crate::driver::CU_STREAM_PER_THREAD
                        || ![self.tracer.kinds.stream, self.tracer.kinds.ctx].contains(&kind))
            }
        };
        let is_stray = |kind, raw| self.tracer.handles.slot(kind, raw).is_none();
        if let Some((param, kind, raw)) =
            self.handles().find(|&(_, kind, raw)| is_refused(kind, raw) && is_stray(kind, raw))
        {
            return Some(self.stray(param, kind, raw));
        }
        (self.call.plan.function.library == Library::OpenCl).then_some(())?;
        let devices = self.call.param_named("devices device_list").zip(self.call.param_named("num_devices"));
        let devices = devices.filter(|(_, count)| count.shape.pointer().is_none());
        let devices = devices.map(|(list, count)| (list, count, self.tracer.kind("device")));
        let (list, count, kind) = self.call.plan.watch.lists.iter().copied().chain(devices).rfind(|list| {
            is_refused(list.2, 0) || (self.code == CL_INVALID_EVENT_WAIT_LIST && list.2 == self.tracer.kinds.event)
        })?;
        let len = self.call.arguments.get(count);
        if (self.call.arguments.get(list) == 0) != (len == 0) {
            return Some(arguments::list(&count.name, len, &list.name));
        }
        self.listed(list, count)
            .find(|&(_, raw)| is_stray(kind, raw))
            .map(|(at, raw)| self.stray(&format!("{}[{at}]", list.name), kind, raw))
    }

    /// The handles in a list, with their indexes.
    fn listed(&self, list: &Member, count: &Member) -> impl Iterator<Item = (u64, u64)> + use<> {
        let (address, len) = (self.call.arguments.get(list), self.call.arguments.get(count));
        (0..len).map_while(move |at| Some((at, Memory::CHECKED.word(address.wrapping_add(8 * at))?)))
    }

    fn span(&self, role: &str, object: &Object, offset: u64, bytes: u128) -> Span {
        Span { role: role.into(), buffer: self.name(object), size: object.bytes, made: object.made, offset, bytes }
    }

    /// The part of a buffer that an OpenCL call is about.
    fn buffer_span(&self, param: &str, object: &Object) -> Option<Span> {
        let (call, stem) = (self.call, param.strip_suffix("buffer")?);
        let role = if stem.is_empty() { "the range" } else { &format!("the range in {param}") };
        let triple = |name: &str| <[u64; 3]>::try_from(Memory::CHECKED.words(call.arg(name), 3)).ok();
        if let Some(&[origin, size]) = Memory::CHECKED.words(call.arg("buffer_create_info"), 2).first_chunk() {
            return Some(self.span("the sub-buffer", object, origin, size.into()));
        } else if call.param_named("size").is_some() {
            return Some(self.span(role, object, call.arg(&format!("{stem}offset")), call.arg("size").into()));
        }
        let stem = if stem.is_empty() { "buffer_" } else { stem };
        let ([x, y, z], [width, height, depth]) = (triple(&format!("{stem}origin"))?, triple("region")?);
        let pitch =
            |name: &str, packed| Some(call.arg(&format!("{stem}{name}_pitch"))).filter(|&pitch| pitch > 0).or(packed);
        let row = pitch("row", Some(width))?;
        let slice = pitch("slice", row.checked_mul(height))?;
        let at = |x: u64, y: u64, z: u64| z.checked_mul(slice)?.checked_add(y.checked_mul(row)?)?.checked_add(x);
        Some(self.span(role, object, at(x, y, z)?, at(width, height.checked_sub(1)?, depth.checked_sub(1)?)?.into()))
    }

    pub(super) fn opencl_argument(&self) -> Option<Explanation> {
        let (call, process) = (self.call, self.thread.process);
        if let Some(setter) = &call.plan.setter {
            let (index, value) = (call.arguments.word(setter.index) as u32 as usize, call.arguments.word(setter.value));
            let is_object = Memory::CHECKED
                .word(value)
                .is_some_and(|raw| raw == 0 || self.tracer.handles.find_alive(self.tracer.kinds.mem, raw).is_some());
            let (kernel, size) = (call.kernel()?.1, call.arguments.word(setter.size?));
            return Some(arguments::refused_argument(
                kernel,
                index,
                arguments::setting(kernel, index, size, value == 0, is_object)?,
            ));
        }
        let spans = || Vec::from_iter(self.objects().filter_map(|(param, object)| self.buffer_span(param, &object)));
        let zero = || call.param_named("size").filter(|_| call.arg("size") == 0).map(|_| arguments::zero("size"));
        let null = || {
            call.param_named("ptr").filter(|_| call.arg("ptr") == 0).map(|_| arguments::stray_pointer("ptr", 0, false))
        };
        match self.code {
            CL_INVALID_KERNEL_ARGS => {
                let (slot, kernel) = call.kernel()?;
                let unset = (0..kernel.signature().params.len())
                    .filter(|&index| slot.values().is_some_and(|values| values.is_unset(index)));
                arguments::unset(
                    kernel,
                    &Vec::from_iter(
                        unset.map(|index| (index, process.failed_setting(slot.object().name.number, index))),
                    ),
                )
            }
            CL_INVALID_KERNEL_NAME => {
                let names =
                    text_of(self.driver.info("clGetProgramInfo", call.arg("program"), CL_PROGRAM_KERNEL_NAMES)?);
                self.no_such_kernel(call.arg("kernel_name"), names.split_terminator(';').map(String::from).collect())
            }
            CL_INVALID_VALUE => spans().iter().find_map(arguments::range).or_else(zero).or_else(null),
            CL_INVALID_BUFFER_SIZE => zero(),
            CL_MEM_COPY_OVERLAP if call.param_named("size").is_some() => {
                arguments::overlap(spans().first()?, spans().last()?)
            }
            CL_MISALIGNED_SUB_BUFFER_OFFSET if call.plan.function.name == "clCreateSubBuffer" => {
                let bits = self
                    .opencl_devices()
                    .iter()
                    .filter_map(|&device| self.device_number(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN))
                    .min()?;
                arguments::misaligned(spans().first()?.offset, (bits / 8).max(1))
            }
            CL_INVALID_CONTEXT => self.mixed_contexts(None),
            _ => None,
        }
    }

    /// `current` is the name of CUDA's current context.
    fn mixed_contexts(&self, current: Option<String>) -> Option<Explanation> {
        let context_of = |object: Object| {
            let mut line =
                std::iter::successors(Some(object), |object| object.parent.map(|parent| parent.object())).take(8);
            line.find(|object| object.name.kind == self.tracer.kinds.ctx)
                .map(|context| (self.name(&object), self.name(&context)))
        };
        let listed = self.call.plan.watch.lists.iter().flat_map(|&(list, count, kind)| {
            self.listed(list, count).map_while(move |(_, raw)| Some(self.tracer.handles.slot(kind, raw)?.object()))
        });
        let owners = self.objects().map(|(_, object)| object).chain(listed).filter_map(context_of);
        arguments::mixed(&Vec::from_iter(owners.chain(current.map(|current| ("the calling thread".into(), current)))))
    }

    fn no_such_kernel(&self, name: u64, names: Vec<String>) -> Option<Explanation> {
        arguments::no_such_kernel(&text_of(Memory::CHECKED.string(name, 4096)?), &self.call.code_object()?, names)
    }

    pub(super) fn cuda_argument(&mut self) -> Option<Explanation> {
        let call = self.call;
        match self.code {
            CUDA_ERROR_INVALID_CONTEXT
                if call.plan.watch.handles.iter().all(|handle| handle.1 != self.tracer.kinds.ctx) =>
            {
                self.thread.current_context(self.driver).is_none().then(arguments::no_context)
            }
            CUDA_ERROR_INVALID_HANDLE => {
                let current = self.thread.current_context(self.driver).map(|context| self.name(&context.object()));
                self.mixed_contexts(current)
            }
            CUDA_ERROR_INVALID_DEVICE => {
                let (asked, count) = (call.arguments.get(call.param_named("ordinal dev")?), self.driver.gpu_count()?);
                arguments::no_such_device(asked as i32, count, std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref())
            }
            CUDA_ERROR_NOT_FOUND
                if matches!(family(&call.plan.function.name), "cuModuleGetFunction" | "cuLibraryGetKernel") =>
            {
                self.no_such_kernel(call.arg("name"), self.thread.process.kernels_in(call.arg("hmod library")))
            }
            CUDA_ERROR_INVALID_VALUE if call.plan.watch.size.is_some() && call.arg("bytesize size") == 0 => {
                Some(arguments::zero("the size"))
            }
            CUDA_ERROR_INVALID_VALUE => self.cuda_range(),
            _ => None,
        }
    }

    fn cuda_range(&mut self) -> Option<Explanation> {
        let (call, name) = (self.call, &self.call.plan.function.name);
        let unit = u128::from(crate::effort::fill_unit(name));
        let bytes = u128::from(call.arguments.get(call.param_named("ByteCount N")?)) * unit;
        call.plan.watch.addresses.iter().find_map(|param| {
            let address = call.arguments.get(param);
            if let Some(pointer) = addresses::find_alive(address) {
                return arguments::range(&self.span(
                    &format!("the range at {}", param.name),
                    &pointer.slot.object(),
                    pointer.offset,
                    bytes,
                ));
            }
            let is_unknown =
                self.thread.pointer_attribute(self.driver, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address).is_err();
            let is_host = Memory::CHECKED.read(address, 1).is_some();
            (is_unknown && (param.name.ends_with("Device") || !is_host))
                .then(|| arguments::stray_pointer(&param.name, address, is_host))
        })
    }
}
