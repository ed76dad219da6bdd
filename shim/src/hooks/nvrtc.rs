//! NVRTC's sources and build logs.

use super::Finished;
use super::builds::text_of;
use crate::capture::memory::Memory;
use gputrace_trace::event::BuildLog;
use gputrace_trace::options::Topic;

/// The statuses that say that the program was not valid, so that nothing can be asked about it.
const REFUSED: [i32; 2] = [3, 4];

pub fn source(call: &mut Finished) {
    let Some(memory) = call.accepted().filter(|_| call.wants(Topic::Source)) else { return };
    let (Some(program), Some(text)) = (memory.word(call.arg("prog")), memory.string(call.arg("src"), usize::MAX))
    else {
        return;
    };
    let name = memory.string(call.arg("name"), usize::MAX).map(|name| text_of(&name));
    call.report_source(program, "CUDA", name, &text);
}

pub fn build(call: &mut Finished) {
    if !call.wants_build() || REFUSED.contains(&call.code) {
        return;
    }
    let program = call.arg("prog");
    let options = Memory::CHECKED.words(call.arg("options"), call.arg("numOptions"));
    let options: Vec<_> =
        options.into_iter().filter_map(|option| Some(text_of(&Memory::CHECKED.string(option, usize::MAX)?))).collect();
    let logs = log(call, program).map(|text| BuildLog { device: None, text });
    call.report_build(program, options.join(" "), logs.into_iter().collect());
}

fn log(call: &Finished, program: u64) -> Option<String> {
    // SAFETY: the types are the functions', and the buffer has the size that NVRTC asks for.
    unsafe {
        let get_size: unsafe extern "C" fn(u64, *mut usize) -> i32 = call.sibling("nvrtcGetProgramLogSize")?;
        let get: unsafe extern "C" fn(u64, *mut u8) -> i32 = call.sibling("nvrtcGetProgramLog")?;
        let mut size = 0;
        (get_size(program, &mut size) == 0).then_some(())?;
        let mut log = vec![0; size + 1];
        (get(program, log.as_mut_ptr()) == 0).then(|| text_of(&log))
    }
}
