//! A launch that has made a NaN or an infinity.

use super::{Explanation, Kind};
use crate::buffers::finite::Added;
use crate::words::{grouped, listed};

pub struct NotFinite {
    pub is_nan: bool,
    pub launch: u64,
    pub kernel: String,
    pub argument: String,
    pub added: Added,
    /// `None` where the buffer's end is not known.
    pub elements: Option<u64>,
    /// The buffers that were not finite before. `None` unless all were looked at, and all ends are known.
    pub tainted: Option<Vec<String>>,
}

pub fn not_finite(facts: NotFinite) -> Explanation {
    let NotFinite { launch, kernel, argument, .. } = &facts;
    let (what, count, first) =
        (if facts.is_nan { "NaN" } else { "infinity" }, grouped(facts.added.count), facts.added.first);
    let elements = match facts.elements {
        Some(all) => format!(" of {} elements", grouped(all)),
        None => if facts.added.count == 1 { " element" } else { " elements" }.into(),
    };
    let inputs = match facts.tainted.as_deref() {
        None => String::new(),
        Some([]) => ". Its buffers were finite before".into(),
        Some(tainted) => format!(". Before it, {} already held values that are not finite", listed(tainted)),
    };
    let message = format!(
        "{what} first appears after launch {launch} (`{kernel}`), in {argument}, at {count}{elements}, from index {first}{inputs}"
    );
    Explanation::new(Kind::Nan, message)
        .fix(format!("--capture DIR --launches {launch} saves its buffers, for numpy and `gputrace replay`"))
}
