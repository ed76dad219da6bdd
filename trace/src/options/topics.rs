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
        Topics(1 << topic as u8)
    }
}

impl Topics {
    pub const NONE: Topics = Topics(0);
    pub const ALL: Topics = Topics(u8::MAX);

    pub(super) fn parse(list: &str) -> Result<Topics, String> {
        let names = [
            ("calls", Topic::Calls.into()),
            ("errors", Topic::Errors.into()),
            ("build", Topic::Build.into()),
            ("source", Topic::Source.into()),
            ("mem", Topic::Mem.into()),
            ("summary", Topic::Summary.into()),
            ("all", Topics::ALL),
            ("none", Topics::NONE),
        ];
        items(list)?.into_iter().try_fold(Topics::NONE, |all, item| Ok(all.with(keyword(item, "topic", &names)?)))
    }

    pub fn with(self, more: impl Into<Topics>) -> Topics {
        Topics(self.0 | more.into().0)
    }

    pub fn has(self, topic: Topic) -> bool {
        self.with(topic) == self
    }
}
