//! For `--time`, has every queue keep the times of its commands, and hides that from the program.

use super::disguise::answer_bytes;
use crate::driver::{CL_EVENT_COMMAND_QUEUE, CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_PROPERTIES, Driver, function};
use crate::hooks::{Hooked, Sequel, sequel};

const CL_PROFILING_INFO_NOT_AVAILABLE: i32 = -7;
const CL_QUEUE_PROFILING_ENABLE: u64 = 2;
const CL_QUEUE_ON_DEVICE: u64 = 4;
const CL_QUEUE_PROPERTIES_ARRAY: u32 = 0x1098;
const CL_EVENT_REFERENCE_COUNT: u32 = 0x11d2;
const MOST_PROPERTIES: u64 = 64;

/// The program's list with its terminator, or empty for NULL.
fn given_list(call: &Hooked) -> Option<Vec<u64>> {
    let (address, mut list) = (call.arg("properties"), Vec::new());
    while address != 0 && (list.len() % 2 == 0 || list.last() != Some(&0)) {
        let at = Some(list.len() as u64).filter(|&at| at < MOST_PROPERTIES)?;
        list.push(call.memory().word(address.wrapping_add(8 * at))?);
    }
    Some(list)
}

pub fn create_queue(call: &mut Hooked) -> Option<Sequel> {
    let takes_list = call.family() != "clCreateCommandQueue";
    let given = if takes_list { given_list(call) } else { Some(Vec::new()) };
    let mut pairs = given.as_deref().unwrap_or_default().as_chunks::<2>().0.to_vec();
    let at = pairs.iter().position(|pair| pair[0] == u64::from(CL_QUEUE_PROPERTIES)).unwrap_or_else(|| {
        pairs.push([CL_QUEUE_PROPERTIES.into(), if takes_list { 0 } else { call.arg("properties") }]);
        pairs.len() - 1
    });
    let given = given.filter(|_| pairs[at][1] & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE) == 0);
    pairs[at][1] |= CL_QUEUE_PROFILING_ENABLE;
    pairs.push([0; 2]);
    if given.is_some() {
        call.rewrite("properties", if takes_list { pairs.as_ptr() as u64 } else { pairs[at][1] });
    }
    sequel(move |call| {
        drop(pairs);
        let mut queues = call.state().profiled_queues.lock();
        match given.filter(|_| call.code == 0) {
            Some(given) => queues.insert(call.result, given),
            None => queues.remove(&call.result),
        };
    })
}

pub fn queue_info(call: &mut Hooked) -> Option<Sequel> {
    let (queue, key) = (call.arg("command_queue"), call.arg("param_name") as u32);
    call.thread.tracer.handles.live_slot(call.thread.tracer.kinds.queue, queue)?;
    // Their events count as references.
    call.thread.read_times(&call.call.capture, false);
    let (given, name) = (call.state().profiled_queues.get(&queue)?, "clGetCommandQueueInfo");
    let answer = match key {
        CL_QUEUE_PROPERTIES => {
            (call.driver().number(name, queue, key)? & !CL_QUEUE_PROFILING_ENABLE).to_le_bytes().into()
        }
        CL_QUEUE_PROPERTIES_ARRAY => list_of_twin(call.driver(), queue, &given)?,
        _ => return None,
    };
    answer_bytes(call, &answer);
    None
}

/// PoCL gives a list back as it came, and NVIDIA only what it has used. A queue made from the program's own tells which.
fn list_of_twin(driver: Driver, queue: u64, given: &[u64]) -> Option<Vec<u8>> {
    let name = "clGetCommandQueueInfo";
    driver.info(name, queue, CL_QUEUE_PROPERTIES_ARRAY)?;
    if given.is_empty() {
        return Some(Vec::new());
    }
    let create = function!(driver, "clCreateCommandQueueWithProperties", (context: u64, device: u64, list: *const u64, status: u64) -> u64)?;
    let (context, device) =
        (driver.number(name, queue, CL_QUEUE_CONTEXT)?, driver.number(name, queue, CL_QUEUE_DEVICE)?);
    let twin = Some(create(context, device, given.as_ptr(), 0)).filter(|&twin| twin != 0)?;
    let list = driver.info(name, twin, CL_QUEUE_PROPERTIES_ARRAY);
    function!(driver, "clReleaseCommandQueue", (queue: u64))?(twin);
    list
}

pub fn event_times(call: &mut Hooked) -> Option<Sequel> {
    call.thread.tracer.handles.live_slot(call.thread.tracer.kinds.event, call.arg("event"))?;
    let queue = call.driver().number("clGetEventInfo", call.arg("event"), CL_EVENT_COMMAND_QUEUE)?;
    call.detour.answer = call.state().profiled_queues.get(&queue).and(Some(CL_PROFILING_INFO_NOT_AVAILABLE));
    None
}

pub fn event_info(call: &mut Hooked) -> Option<Sequel> {
    let (event, key) = (call.arg("event"), call.arg("param_name") as u32);
    (key == CL_EVENT_REFERENCE_COUNT && call.thread.process.timers.held.lock().contains(&event)).then_some(())?;
    let count = call.driver().number("clGetEventInfo", event, key)? as u32;
    answer_bytes(call, &count.saturating_sub(1).to_le_bytes());
    None
}

pub fn context_info(call: &mut Hooked) -> Option<Sequel> {
    call.thread.read_times(&call.call.capture, false);
    None
}
