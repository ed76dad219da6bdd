//! What the log is about.

use super::{items, keyword};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Calls,
    Errors,
    Build,
    Source,
    Mem,
    Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topics(u8);

impl From<Topic> for Topics {
    fn from(topic: Topic) -> Topics {
        Topics::of(topic)
    }
}

impl Topics {
    pub const NONE: Topics = Topics(0);
    pub const ALL: Topics = Topics(u8::MAX);

    pub(super) const NAMES: [(&str, Topics); 8] = [
        ("calls", Topics::of(Topic::Calls)),
        ("errors", Topics::of(Topic::Errors)),
        ("build", Topics::of(Topic::Build)),
        ("source", Topics::of(Topic::Source)),
        ("mem", Topics::of(Topic::Mem)),
        ("summary", Topics::of(Topic::Summary)),
        ("all", Topics::ALL),
        ("none", Topics::NONE),
    ];

    const fn of(topic: Topic) -> Topics {
        Topics(1 << topic as u8)
    }

    pub(super) fn parse(list: &str) -> Result<Topics, String> {
        items(list)?
            .into_iter()
            .try_fold(Topics::NONE, |all, item| Ok(all.with(keyword(item, "topic", &Topics::NAMES)?)))
    }

    pub fn with(self, more: impl Into<Topics>) -> Topics {
        Topics(self.0 | more.into().0)
    }

    pub fn has(self, topic: Topic) -> bool {
        self.with(topic) == self
    }
}
