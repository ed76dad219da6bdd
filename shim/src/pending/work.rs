//! What a function does to the work in a stream or queue, worked out once from the table.

use gputrace_api::{Api, Function, FunctionNames, KindId, Library, Member, Shape, family};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act {
    /// Adds work that can fault or hang.
    Launch,
    /// Adds other work. With a `blocking` that is set, it waits too.
    Enqueue,
    WaitForStream,
    WaitForContext,
    WaitForEvents,
}

/// Where a function's stream or queue is.
pub struct StreamParam {
    pub param: Option<&'static Member>,
    /// The parameter is a struct's address, and the stream is at this offset.
    pub within: Option<u64>,
    /// NULL is the thread's own default stream, not the context's.
    pub is_per_thread: bool,
}

impl StreamParam {
    pub fn new(function: &'static Function, api: &Api) -> StreamParam {
        let is_stream = |param: &&Member| ["hStream", "stream", "command_queue", "config"].contains(&&param.name[..]);
        let (mut param, mut within) = (function.params.iter().find(is_stream), None);
        if let Some(&Shape::Struct { id, .. }) =
            param.and_then(|param| param.shape.pointer()).map(|pointer| &pointer.to)
        {
            let member = api.structs[usize::from(id)].members.iter().find(|member| member.name == "hStream");
            (param, within) = (member.and(param), member.map(|member| member.offset.into()));
        }
        StreamParam {
            param,
            within,
            is_per_thread: function.name.ends_with("_ptsz") || function.name.ends_with("_ptds"),
        }
    }
}

pub struct Work {
    pub act: Act,
    pub stream: StreamParam,
    pub stream_kind: KindId,
    /// The event that it records or waits for, or for OpenCL a pointer to the one that it makes.
    pub event: Option<&'static Member>,
    pub blocking: Option<&'static Member>,
}

impl Work {
    pub fn is_launch(&self) -> bool {
        self.act == Act::Launch
    }

    /// It is a wait or a poll, whose success says that work has finished.
    pub fn shows_progress(&self) -> bool {
        !matches!(self.act, Act::Launch | Act::Enqueue)
    }

    pub fn new(function: &'static Function, names: &FunctionNames, api: &Api) -> Option<Work> {
        let param = |wanted: &[&str]| function.params.iter().find(|param| wanted.contains(&&param.name[..]));
        let (name, is_cuda) = (family(&function.name), function.library == Library::Cuda);
        let stream = StreamParam::new(function, api);
        let act = match name {
            "cuStreamSynchronize" | "cuStreamQuery" | "cuMemcpyDtoH" | "clFinish" => Act::WaitForStream,
            "cuCtxSynchronize" => Act::WaitForContext,
            "cuEventSynchronize" | "cuEventQuery" | "clWaitForEvents" => Act::WaitForEvents,
            "cuEventRecord" | "cuEventRecordWithFlags" => Act::Enqueue,
            "cuStreamWaitValue32" | "cuStreamWaitValue64" => Act::Launch,
            _ if stream.param.is_none() || !(is_cuda || name.starts_with("clEnqueue")) => return None,
            _ if names.has_class("launch") => Act::Launch,
            _ if is_cuda => return None,
            _ => Act::Enqueue,
        };
        Some(Work {
            act,
            stream,
            stream_kind: crate::objects::kind_id(if is_cuda { "stream" } else { "queue" }),
            event: param(&["hEvent", "event"]),
            blocking: function.params.iter().find(|param| param.name.starts_with("blocking")),
        })
    }
}
