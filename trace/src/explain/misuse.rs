//! What a call is about to do wrong to an object.

use super::{Explanation, Kind};
use gputrace_api::Storage;

/// How an object came to be gone.
#[derive(Clone, Copy)]
pub enum Ending {
    Released,
    /// With the context or module that it was part of.
    WithOwner,
}

/// Where one is a kernel's argument, the text names both.
pub enum Misuse {
    Use(Ending),
    Argument(Ending, String),
    DoubleRelease(Ending),
    /// A free of an address that is this far into an allocation.
    Inside(u64),
    /// A free of another kind of memory, with the call that is meant for it.
    WrongFree(Storage, &'static str),
    NeverAllocated,
    /// With the GPU that the kernel runs on, and the one that the memory is on.
    OtherGpu(String, [String; 2]),
}

impl Misuse {
    /// `object` is its name, with its size if it has one.
    pub fn explain(&self, function: &str, object: &str) -> Explanation {
        let gone = |ending: &Ending| match ending {
            Ending::Released => "was released",
            Ending::WithOwner => "went with its context or module",
        };
        let later = "release it after its last use";
        match self {
            Misuse::Use(ending) => {
                Explanation::new(Kind::UseAfterRelease, format!("{function} is given {object}, which {}", gone(ending))).fix(later)
            }
            Misuse::Argument(ending, argument) => {
                let message = format!("{function} launches {argument} set to {object}, which {}", gone(ending));
                Explanation::new(Kind::UseAfterRelease, message).fix(later)
            }
            Misuse::DoubleRelease(ending) => {
                Explanation::new(Kind::DoubleRelease, format!("{function} releases {object}, which {} already", gone(ending)))
                    .fix("give it one owner: a copied wrapper or a late destructor is the usual second")
            }
            Misuse::Inside(offset) => Explanation::new(
                Kind::BadFree,
                format!("{function} is given an address {offset} bytes into {object}; only its start can be freed"),
            ),
            Misuse::WrongFree(storage, right) => Explanation::new(
                Kind::BadFree,
                format!("{function} cannot free {object}, which is {}; {right} can", storage.description()),
            ),
            Misuse::NeverAllocated => {
                Explanation::new(Kind::BadFree, format!("{function} is given {object}, which is in no live allocation"))
            }
            Misuse::OtherGpu(argument, [own, other]) => Explanation::new(
                Kind::OtherGpu,
                format!("{function} launches {argument} set to {object}, which is on {other}. It runs on {own}, and peer access is off"),
            )
            .fix(format!("make {other} current for the launch, copy the data to {own}, or enable peer access")),
        }
    }
}

/// PoCL crashes on it.
pub fn null_kernel(function: &str) -> Explanation {
    Explanation::new(Kind::BadArgument, format!("{function} is given a NULL kernel, which crashes some drivers"))
}
