//! The rules that find wasted time in a summary.

use super::{BuildRow, Slow, Summary, WaitRow};
use crate::record::work::Block;
use crate::render::duration;
use crate::words::grouped;

/// Less is not worth a user's attention.
const LEAST_NS: u64 = 20_000_000;
/// In each process. A few may be one for each context or device.
const FEWEST_BUILDS: u64 = 9;
const FEWEST_COPIES: u64 = 10;

pub fn findings(summary: &Summary) -> Vec<Slow> {
    let calls_of =
        |function: &str| summary.calls.iter().find(|row| row.function == function).map_or(0, |row| row.times.count);
    let copies = summary.waits.iter().filter_map(|row| blocked_copies(row, calls_of(&row.function)));
    summary.builds.iter().filter_map(repeated_build).chain(copies).filter(|slow| slow.total_ns >= LEAST_NS).collect()
}

fn repeated_build(row: &BuildRow) -> Option<Slow> {
    let (count, total_ns) = (row.times.count, row.times.total_ns);
    (!row.sources.is_empty() && count >= FEWEST_BUILDS * row.processes).then_some(())?;
    let processes = if row.processes > 1 { format!(" in {} processes", row.processes) } else { String::new() };
    Some(Slow {
        message: format!(
            "the same source and options were built {} times{processes}, {} in all",
            grouped(count),
            duration(total_ns)
        ),
        fix: "build it once, and keep the program or module".into(),
        site: row.site.clone(),
        total_ns,
    })
}

/// `calls` counts all calls of the row's function.
fn blocked_copies(row: &WaitRow, calls: u64) -> Option<Slow> {
    let (count, total_ns) = (row.times.count - row.harmless.0, row.times.total_ns.saturating_sub(row.harmless.1));
    let (why, fix) = match row.block {
        Block::Pageable => (
            "their host memory is pageable",
            "use pinned memory: cudaMallocHost, cudaHostRegister, or pin_memory in PyTorch",
        ),
        // A busy machine slows some calls of any kind.
        Block::Stalled if count * 2 > calls => (
            "likely their host memory is pageable",
            "copy through memory that is mapped from a CL_MEM_ALLOC_HOST_PTR buffer",
        ),
        _ => return None,
    };
    (count >= FEWEST_COPIES && count * 2 > row.times.count).then(|| Slow {
        message: format!(
            "{} async copies by {} blocked for {}: {why}",
            grouped(count),
            row.function,
            duration(total_ns)
        ),
        fix: fix.into(),
        site: row.site.clone(),
        total_ns,
    })
}

#[test]
fn only_waste_is_found() {
    let times = |count| super::Times { count, total_ns: 8_000_000_000, ..Default::default() };
    let sources = vec![crate::recording::BlobId::of(b"")];
    let built = |count, processes| {
        repeated_build(&BuildRow { sources: sources.clone(), times: times(count), processes, ..BuildRow::default() })
    };
    assert!(built(900, 1).unwrap().message.contains("built 900 times, 8.0s in all"));
    assert!(built(64, 64).is_none(), "once in each rank");
    assert!(built(8, 1).is_none(), "once for each device");

    let copied = |block, harmless, calls| {
        blocked_copies(&WaitRow { block, times: times(2000), harmless: (harmless, 0), ..WaitRow::default() }, calls)
    };
    assert!(copied(Block::Pageable, 0, 2000).unwrap().message.starts_with("2,000 async copies"));
    assert!(copied(Block::Stalled, 0, 2000).unwrap().message.contains("likely"));
    assert!(copied(Block::Pageable, 1950, 2000).is_none(), "the program waits for each anyway");
    assert!(copied(Block::Stalled, 0, 100_000).is_none(), "a few were preempted");
    assert!(copied(Block::Waits, 0, 2000).is_none());
}
