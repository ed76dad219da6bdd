//! What a call was about to do wrong to an object.

use crate::stack::StackId;
use gputrace_api::Storage;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub message: String,
    pub function: String,
    /// Its name, or its address if it has none.
    pub object: String,
    pub stack: Option<StackId>,
    pub made: Option<StackId>,
    pub released: Option<StackId>,
}

/// How an object came to be gone.
#[derive(Clone, Copy)]
pub enum Ending {
    Released,
    /// With the context or module that it was part of.
    WithOwner,
}

pub enum Misuse {
    Use(Ending),
    /// As the argument of a kernel, which is described.
    Argument(Ending, String),
    DoubleRelease(Ending),
    /// A free of an address that is this far into an allocation.
    Inside(u64),
    /// A free of another kind of memory, with the call that is meant for it.
    WrongFree(Storage, &'static str),
    NeverAllocated,
}

impl Misuse {
    pub fn kind(&self) -> &'static str {
        match self {
            Misuse::Use(_) | Misuse::Argument(..) => "use_after_release",
            Misuse::DoubleRelease(_) => "double_release",
            Misuse::Inside(_) | Misuse::WrongFree(..) | Misuse::NeverAllocated => "bad_free",
        }
    }

    /// `object` is its name, with its size if it has one.
    pub fn message(&self, function: &str, object: &str) -> String {
        let gone = |ending: &Ending| match ending {
            Ending::Released => "was released",
            Ending::WithOwner => "went with its context or module",
        };
        match self {
            Misuse::Use(ending) => format!("{function} is given {object}, which {}", gone(ending)),
            Misuse::Argument(ending, argument) => {
                format!("{function} launches {argument} set to {object}, which {}", gone(ending))
            }
            Misuse::DoubleRelease(ending) => format!("{function} releases {object}, which {} already", gone(ending)),
            Misuse::Inside(offset) => {
                format!("{function} is given an address {offset} bytes into {object}; only its start can be freed")
            }
            Misuse::WrongFree(storage, right) => {
                format!("{function} cannot free {object}, which is {}; {right} can", storage.description())
            }
            Misuse::NeverAllocated => format!("{function} is given {object}, which is in no live allocation"),
        }
    }
}
