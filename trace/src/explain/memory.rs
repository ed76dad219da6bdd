//! Running out of memory, and the leaks that lead there.

use super::{Explanation, Kind};
use crate::objects::Group;
use crate::words::{grouped, size};

/// A leak is a finding from this many objects on. The memory table shows smaller ones.
const FEWEST_FOR_FINDING: u64 = 100;

#[derive(Default)]
pub struct Shortage {
    pub device: String,
    pub asked: Option<u64>,
    pub most_at_once: Option<u64>,
    pub free: Option<u64>,
    pub total: Option<u64>,
    /// By this process, and the origin that holds most of that.
    pub held: u64,
    pub largest: Option<Group>,
}

pub fn shortage(facts: &Shortage) -> Explanation {
    let Shortage { device, held, .. } = facts;
    let asked =
        facts.asked.map_or("the call needs more memory than there is".into(), |asked| format!("{} asked", size(asked)));
    if let Some(asked) = facts.asked.filter(|&asked| asked >> 62 != 0) {
        let message = format!("{} bytes asked, which is likely {} or an overflow", grouped(asked), asked as i64);
        return Explanation::new(Kind::BadArgument, message).fix("check how the size is computed");
    } else if let Some(limit) = facts.most_at_once.filter(|&limit| facts.asked > Some(limit)) {
        let message = format!("{asked}, and {device} allows {} in one allocation", size(limit));
        return Explanation::new(Kind::OutOfMemory, message).fix("split the data among several buffers");
    } else if let Some(total) = facts.total.filter(|&total| facts.asked > Some(total)) {
        let message = format!("{asked}, and {device} has {} in all", size(total));
        return Explanation::new(Kind::OutOfMemory, message)
            .fix("check how the size is computed, or work in smaller pieces");
    }
    let mut message = match (facts.free, facts.total) {
        (Some(free), Some(total)) => format!("{asked}, and {} of {} is free on {device}", size(free), size(total)),
        (_, Some(total)) => format!("{asked}, and {device} has {}", size(total)),
        _ => format!("{asked} on {device}"),
    };
    message += &format!(". This process holds {}", size(*held));
    let others = facts.total.zip(facts.free).map(|(total, free)| total.saturating_sub(free).saturating_sub(*held));
    message.extend(others.map(|others| format!("; the driver and other processes hold {}", size(others))));
    let largest = facts.largest.as_ref().filter(|largest| largest.room() > 0);
    let fix = match largest {
        Some(largest) if largest.growing => "that number keeps growing, so it is likely a leak: free them",
        _ if others > Some(*held) => "see in nvidia-smi what else uses the GPU",
        _ => "free what is no longer needed, or work in smaller pieces; `-t mem` lists all that is held",
    };
    let explanation = Explanation::new(Kind::OutOfMemory, message).fix(fix);
    let Some(largest) = largest else { return explanation };
    let count = if largest.count > 1 { format!(", in {} allocations,", grouped(largest.count)) } else { String::new() };
    explanation.place(format!("{} of that{count} was allocated", size(largest.room())), largest.stack)
}

/// `alive` counts all of the origin's kind.
pub fn leak(origin: &Group, alive: u64, release: Option<&str>) -> Option<Explanation> {
    let Group { kind, count, function, .. } = origin;
    let bytes = if origin.room() > 0 { format!(" ({})", size(origin.room())) } else { String::new() };
    let share = if alive > *count { format!(", {}% of all that are", count * 100 / alive) } else { String::new() };
    let message =
        format!("{} × {kind}{bytes} from {function} are alive{share}, and their number keeps growing", grouped(*count));
    let explanation = Explanation::new(Kind::Leak, message);
    let fix = release.map(|release| format!("call {release} on each when it is no longer needed"));
    (origin.growing && *count >= FEWEST_FOR_FINDING).then_some(Explanation { fix, ..explanation })
}

#[test]
fn a_shortage_says_who_holds_the_memory() {
    use super::assert_says;
    let facts = Shortage {
        asked: Some(256 << 20),
        free: Some(41 << 20),
        total: Some(2048 << 20),
        held: 7 << 20,
        ..Default::default()
    };
    assert_says(
        Some(shortage(&facts)),
        &["256 MiB asked, and 41 MiB of 2 GiB", "holds 7 MiB", "hold 2.0 GiB", "nvidia-smi"],
    );
    assert_says(Some(shortage(&Shortage { asked: Some(-4i64 as u64), ..facts })), &["likely -4"]);
}
