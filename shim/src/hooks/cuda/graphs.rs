//! Describes an executable graph by the kernels in it.

use crate::driver::{function, ok};
use crate::hooks::{Hooked, Sequel};
use crate::kernels;
use gputrace_trace::kernel::KernelId;
use std::collections::HashMap;

const CU_GRAPH_NODE_TYPE_KERNEL: i32 = 0;
const CU_GRAPH_NODE_TYPE_GRAPH: i32 = 4;

/// `CUDA_KERNEL_NODE_PARAMS_v2` in words, with room to grow. A kernel is in the first, or in the eighth.
type KernelParams = [u64; 32];
const KERN: usize = 7;

/// Each kernel node, with its kernel.
type Nodes = Vec<(u64, KernelId)>;

pub struct Graph {
    nodes: Nodes,
    /// Programs update every node at every step.
    places: HashMap<u64, usize>,
}

fn kernel_id(call: &Hooked, handle: u64) -> Option<KernelId> {
    let slot = call.slot("kernel", handle);
    slot.and_then(|slot| slot.kernel())
        .or_else(|| kernels::cuda::describe(call.thread.process, call.driver(), handle, true))
}

fn kernel_nodes(call: &Hooked, graph: u64) -> Option<Nodes> {
    let driver = call.driver();
    let get_nodes = function!(driver, "cuGraphGetNodes", (graph: u64, nodes: *mut u64, count: &mut usize))?;
    let get_type = function!(driver, "cuGraphNodeGetType", (node: u64, node_type: &mut i32))?;
    let get_child = function!(driver, "cuGraphChildGraphNodeGetGraph", (node: u64, graph: &mut u64))?;
    let newest = ["cuGraphKernelNodeGetParams_v2", "cuGraphKernelNodeGetParams"];
    let get_params =
        newest.into_iter().find_map(|name| function!(driver, name, (node: u64, params: &mut KernelParams)))?;

    let (mut graphs, mut found, mut ids) = (vec![graph], Nodes::new(), HashMap::new());
    while let Some(graph) = graphs.pop() {
        let mut count = 0;
        ok(get_nodes(graph, std::ptr::null_mut(), &mut count))?;
        let mut nodes = vec![0; count];
        if count > 0 {
            ok(get_nodes(graph, nodes.as_mut_ptr(), &mut count))?;
        }
        for node in nodes {
            let (mut node_type, mut child, mut params) = (-1, 0, KernelParams::default());
            get_type(node, &mut node_type);
            if node_type == CU_GRAPH_NODE_TYPE_GRAPH && get_child(node, &mut child) == 0 {
                graphs.push(child);
            } else if node_type == CU_GRAPH_NODE_TYPE_KERNEL && get_params(node, &mut params) == 0 {
                let handle = if params[0] != 0 { params[0] } else { params[KERN] };
                found.extend(ids.entry(handle).or_insert_with(|| kernel_id(call, handle)).map(|id| (node, id)));
            }
        }
    }
    Some(found)
}

fn attach(call: &Hooked, exec: u64, nodes: Nodes) -> Option<()> {
    call.slot("exec", exec)?.set_kernel(Some(call.thread.process.graph_id(nodes.iter().map(|node| node.1))));
    call.state()
        .graphs
        .lock()
        .insert(exec, Graph { places: nodes.iter().enumerate().map(|(at, node)| (node.0, at)).collect(), nodes });
    Some(())
}

pub fn instantiate(call: &mut Hooked) -> Option<()> {
    attach(call, call.arg_behind("phGraphExec")?, kernel_nodes(call, call.arg("hGraph"))?)
}

pub fn update(call: &mut Hooked) -> Option<()> {
    let (exec, mut nodes) = (call.arg("hGraphExec"), kernel_nodes(call, call.arg("hGraph"))?);
    // Later calls still name the nodes of the graph that it was made from.
    let old = call.state().graphs.lock().remove(&exec).map(|old| old.nodes).unwrap_or_default();
    nodes.iter_mut().zip(old).for_each(|(node, old)| node.0 = old.0);
    attach(call, exec, nodes)
}

pub fn set_kernel(call: &mut Hooked) -> Option<()> {
    let (exec, params) = (call.arg("hGraphExec"), call.arg("nodeParams"));
    let has_kern = call.function().name.ends_with("_v2");
    let handle = call.memory().word(params).filter(|&func| func != 0 || !has_kern);
    let handle = handle.or_else(|| call.memory().word(params + 8 * KERN as u64))?;
    let id = kernel_id(call, handle)?;
    let mut graphs = call.state().graphs.lock();
    let graph = graphs.get_mut(&exec)?;
    graph.nodes.get_mut(*graph.places.get(&call.arg("hNode"))?).filter(|node| node.1 != id)?.1 = id;
    let nodes = graphs.remove(&exec)?.nodes;
    drop(graphs);
    attach(call, exec, nodes)
}

pub fn destroy(call: &mut Hooked) -> Option<Sequel> {
    call.state().graphs.lock().remove(&call.arg("hGraphExec"));
    None
}
