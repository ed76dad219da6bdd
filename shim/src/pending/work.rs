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

pub struct Work {
    pub act: Act,
    pub stream: Option<&'static Member>,
    /// The parameter is a struct's address, and the stream is at this offset.
    pub within: Option<u64>,
    pub stream_kind: KindId,
    /// NULL is the thread's own default stream, not the context's.
    pub is_per_thread: bool,
    /// The event that it records or waits for, or for OpenCL a pointer to the one that it makes.
    pub event: Option<&'static Member>,
    pub blocking: Option<&'static Member>,
}

impl Work {
    pub fn is_launch(&self) -> bool {
        self.act == Act::Launch
    }

    pub fn new(function: &'static Function, names: &FunctionNames, api: &Api) -> Option<Work> {
        let param = |wanted: &[&str]| function.params.iter().find(|param| wanted.contains(&&param.name[..]));
        let (name, is_cuda) = (family(&function.name), function.library == Library::Cuda);
        let mut stream = param(&["hStream", "stream", "command_queue", "config"]);
        let act = match name {
            "cuStreamSynchronize" | "cuStreamQuery" | "cuMemcpyDtoH" | "clFinish" => Act::WaitForStream,
            "cuCtxSynchronize" => Act::WaitForContext,
            "cuEventSynchronize" | "cuEventQuery" | "clWaitForEvents" => Act::WaitForEvents,
            "cuEventRecord" | "cuEventRecordWithFlags" => Act::Enqueue,
            "cuStreamWaitValue32" | "cuStreamWaitValue64" => Act::Launch,
            _ if stream.is_none() || !(is_cuda || name.starts_with("clEnqueue")) => return None,
            _ if names.has_class("launch") => Act::Launch,
            _ if is_cuda => return None,
            _ => Act::Enqueue,
        };
        let mut within = None;
        if let Some(&Shape::Struct { id, .. }) =
            stream.and_then(|stream| stream.shape.pointer()).map(|pointer| &pointer.to)
        {
            within = api.structs[usize::from(id)]
                .members
                .iter()
                .find(|member| member.name == "hStream")
                .map(|member| member.offset.into());
            stream = stream.filter(|_| within.is_some());
        }
        Some(Work {
            act,
            stream,
            within,
            stream_kind: crate::objects::kind_id(if is_cuda { "stream" } else { "queue" }),
            is_per_thread: function.name.ends_with("_ptsz") || function.name.ends_with("_ptds"),
            event: param(&["hEvent", "event"]),
            blocking: function.params.iter().find(|param| param.name.starts_with("blocking")),
        })
    }
}
