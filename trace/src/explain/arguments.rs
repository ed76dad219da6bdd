//! Arguments, ranges and handles that the driver refuses.

use super::{Explanation, Kind};
use crate::kernel::{Class, Kernel};
use crate::stack::StackId;
use crate::words::{counted, grouped, listed};

fn bad(message: String) -> Explanation {
    Explanation::new(Kind::BadArgument, message)
}

/// ``argument 5 (`float limit`)``.
pub fn argument(kernel: &Kernel, index: usize) -> String {
    let param = kernel.signature().params.get(index).map(|(param, _)| param);
    let words = param
        .into_iter()
        .flat_map(|param| [param.ty.as_deref().filter(|ty| !ty.starts_with('.')), param.name.as_deref()]);
    match Vec::from_iter(words.flatten()).join(" ") {
        declaration if declaration.is_empty() => format!("argument {index}"),
        declaration => format!("argument {index} (`{declaration}`)"),
    }
}

/// Of a failed `clSetKernelArg`. The text goes on from the argument's name.
pub fn setting(
    kernel: &Kernel,
    index: usize,
    size: u64,
    is_null: bool,
    is_object: bool,
) -> Option<(String, Option<String>)> {
    let Some((param, scalar)) = kernel.signature().params.get(index) else {
        return Some((
            format!("does not exist: the kernel has {}, counted from 0", kernel.signature().params.len()),
            None,
        ));
    };
    let ty = param.ty.as_deref()?;
    let is_handle = ty.starts_with("image") || scalar.is_some_and(|scalar| scalar.class == Class::Pointer);
    let (why, fix) = match scalar {
        _ if ty.starts_with("local ") && !is_null => {
            ("is local memory, and is given a value".into(), "pass its size, and NULL".into())
        }
        _ if ty.starts_with("local ") => {
            ((size == 0).then(|| "is given 0 bytes of local memory".into())?, "give it at least 1".into())
        }
        _ if is_handle && size != 8 => (
            format!("is given {}, and takes a cl_mem", counted(size, "byte", "bytes")),
            "pass sizeof(cl_mem), and the address of the cl_mem".into(),
        ),
        _ if is_handle && !is_null && !is_object => (
            "takes a cl_mem, and what arg_value points to is none".into(),
            "pass the address of the cl_mem, not the cl_mem itself or the data".into(),
        ),
        Some(scalar) if !is_handle && !scalar.fits(size as usize) => {
            let needed = if scalar.lanes == 3 { scalar.size() / 3 * 4 } else { scalar.size() };
            (
                format!("is given {}, and takes {needed}", counted(size, "byte", "bytes")),
                format!("pass a cl_{ty} and its size"),
            )
        }
        _ if !is_handle && is_null => ("is given NULL".into(), "pass the address of its value".into()),
        _ => return None,
    };
    Some((why, Some(fix)))
}

pub fn refused_argument(kernel: &Kernel, index: usize, (why, fix): (String, Option<String>)) -> Explanation {
    Explanation { fix, ..bad(format!("`{}`: {} {why}", kernel.signature().short_name(), argument(kernel, index))) }
}

/// With each index, where setting it failed, if it did.
pub fn unset(kernel: &Kernel, unset: &[(usize, Option<StackId>)]) -> Option<Explanation> {
    let (names, verb) =
        (listed(unset.iter().map(|&(index, _)| argument(kernel, index))), if unset.len() > 1 { "are" } else { "is" });
    let mut explanation = bad(format!("`{}`: {names} {verb} unset", kernel.signature().short_name()));
    for &(index, stack) in unset {
        explanation = explanation.place(format!("setting argument {index} failed"), stack);
    }
    let fix = if explanation.places.is_empty() {
        "call clSetKernelArg for every argument"
    } else {
        "mend that call, and check its result"
    };
    (!unset.is_empty()).then(|| explanation.fix(fix))
}

/// A part of a buffer that a call reads, writes or maps.
pub struct Span {
    /// The parameter.
    pub role: String,
    pub buffer: String,
    pub size: u64,
    pub made: Option<StackId>,
    pub offset: u64,
    pub bytes: u128,
}

pub fn range(span: &Span) -> Option<Explanation> {
    let Span { role, buffer, .. } = span;
    if let negative @ ..0 = span.offset as i64 {
        return Some(bad(format!("{role} starts at {negative}, before {buffer}")).fix("check the offset's arithmetic"));
    }
    let past = (u128::from(span.offset) + span.bytes).checked_sub(span.size.into()).filter(|&past| past > 0)?;
    let ([past, bytes], [offset, size]) =
        ([past, span.bytes].map(|count| counted(count, "byte", "bytes")), [span.offset, span.size].map(grouped));
    let message = format!("{role} ends {past} past {buffer}: {bytes} from offset {offset}, and it has {size}");
    let fix = "sizes and offsets are in bytes: check this call's against the allocation's";
    Some(bad(message).place(format!("{buffer} was made"), span.made).fix(fix))
}

pub fn overlap(from: &Span, to: &Span) -> Option<Explanation> {
    let shared = from.bytes.checked_sub(from.offset.abs_diff(to.offset).into()).filter(|&shared| shared > 0)?;
    let message = format!("the source and the destination share {} bytes of {}", grouped(shared), from.buffer);
    (from.buffer == to.buffer).then(|| bad(message).fix("copy through another buffer"))
}

pub fn misaligned(offset: u64, alignment: u64) -> Option<Explanation> {
    let message =
        format!("the sub-buffer starts at {}, and the device needs a multiple of {alignment} bytes", grouped(offset));
    (!offset.is_multiple_of(alignment)).then(|| bad(message).fix("pad the parts of the buffer to that multiple"))
}

/// Of a list that is NULL but not empty, or empty but not NULL.
pub fn list(count: &str, len: u64, list: &str) -> Explanation {
    match len {
        0 => bad(format!("{count} is 0, and {list} is not NULL"))
            .fix("an empty list must be NULL, which an empty vector's data() need not be"),
        _ => bad(format!("{count} is {len}, and {list} is NULL")).fix("pass the list, or a count of 0"),
    }
}

pub fn zero(param: &str) -> Explanation {
    bad(format!("{param} is 0, which the call does not accept")).fix("skip the call when there is nothing to do")
}

/// `is_host` says that the process can read it.
pub fn stray_pointer(param: &str, address: u64, is_host: bool) -> Explanation {
    match address {
        0 => bad(format!("{param} is NULL")),
        _ if is_host => {
            bad(format!("{param} ({address:#x}) is in the host's ordinary memory, where the device's is needed"))
                .fix("check the order of the pointers, and the direction of the copy")
        }
        _ => bad(format!("{param} ({address:#x}) is in no live allocation")),
    }
}

/// `actual` is its name, if it is a handle of another kind.
pub fn stray_handle(param: &str, kind: &str, raw: u64, actual: Option<String>) -> Explanation {
    let fix = (kind == "device" && actual.is_none()).then(|| {
        "check the result of clGetDeviceIDs: `gputrace doctor` lists the devices here, with their types".into()
    });
    let message = match actual {
        _ if raw == 0 => format!("{param} is NULL"),
        Some(actual) => format!("{param} is {actual}, which is no {kind}"),
        None => format!(
            "{param} ({raw:#x}) is no {kind} that a traced call has given: likely it was never set, or is a pointer to one"
        ),
    };
    Explanation { fix, ..bad(message) }
}

/// Each object's name, with that of its context or GPU.
pub fn mixed(owners: &[(String, String)]) -> Option<Explanation> {
    let ((first, its), others) = owners.split_first()?;
    let (other, theirs) = others.iter().find(|other| other.1 != *its)?;
    Some(bad(format!("{first} belongs to {its}, and {other} to {theirs}")).fix("use objects of one context in a call"))
}

pub fn no_context() -> Explanation {
    bad("no context is current on this thread".into())
        .fix("call cuCtxSetCurrent, or cudaSetDevice, on each thread before it uses the driver's API")
}

pub fn no_such_device(ordinal: i32, count: i32, visible: Option<&str>) -> Option<Explanation> {
    let visible = visible.map(|list| format!(", with CUDA_VISIBLE_DEVICES={list:?}")).unwrap_or_default();
    let message = format!("device {ordinal} is asked for, and the process sees {count}{visible}");
    (!(0..count).contains(&ordinal)).then(|| bad(message).fix("the devices that a process sees are numbered from 0"))
}

pub fn no_such_kernel(name: &str, owner: &str, mut names: Vec<String>) -> Option<Explanation> {
    const MOST: usize = 8;
    names.sort_by_key(|known| (!known.contains(name), strsim::levenshtein(known, name)));
    let is_mangled = names.first().is_some_and(|known| known.starts_with("_Z") && known.contains(name));
    let more = names.len().checked_sub(MOST).filter(|&more| more > 0).map(|more| format!("{more} more"));
    let known = listed(names.iter().take(MOST).map(|known| format!("`{known}`")).chain(more));
    let fix = is_mangled.then(|| "declare the kernel extern \"C\", or ask for its mangled name".into());
    (!names.is_empty()).then(|| Explanation { fix, ..bad(format!("{owner} has no kernel `{name}`; it has {known}")) })
}
