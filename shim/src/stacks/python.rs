//! Reads the calling thread's Python frames straight from CPython's memory.
//!
//! That needs no GIL: a thread's frames do not change while it is in a call, and they keep their
//! code objects alive, whose names and line tables never change.

use super::Depth;
use crate::capture::memory::Memory;
use crate::driver::text_of;
use crate::route::object;
use gputrace_trace::stack::{Item, Role, python_role};
use std::ffi::{CStr, c_int};
use std::mem::transmute;
use xxhash_rust::xxh3::xxh3_64;

const MOST_FRAMES: usize = 256;

/// Of every object, and of `bytes` and `str`.
const TYPE: u64 = 8;
const LENGTH: u64 = 16;
const CONTENT_OF_BYTES: u64 = 32;
const STATE_OF_STR: u64 = 32;

/// How a frame is tied to the native call of the interpreter that runs it.
#[derive(Clone, Copy)]
enum Entries {
    /// The thread has a list of structs on the native stack, with its link at `previous`. There is
    /// one for each frame, or for each that has a flag set at `is_entry`.
    Listed { previous: u64, is_entry: Option<u64> },
    /// A frame of no function, whose owner at this offset is the interpreter, lies on the native stack.
    Marked { owner: u64 },
}

/// Offsets, from each version's headers.
struct Layout {
    minor: &'static str,
    /// In a thread's state: the list of [`Entries::Listed`], and the pointers that lead to its frame.
    entries: (u64, Entries),
    frame: &'static [u64],
    /// In a frame.
    previous: u64,
    code: u64,
    instruction: u64,
    /// In a code object. Without `bytecode`, a frame holds its instruction's index.
    file: u64,
    name: u64,
    first_line: u64,
    line_table: u64,
    bytecode: Option<u64>,
    /// Where the characters of an ASCII `str` start, and those of any other.
    characters: [u64; 2],
}

const V3_10: Layout = Layout {
    minor: "10",
    entries: (48, Entries::Listed { previous: 8, is_entry: None }),
    frame: &[24],
    previous: 24,
    code: 32,
    instruction: 96,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    bytecode: None,
    characters: [48, 72],
};
const V3_11: Layout = Layout {
    minor: "11",
    entries: (56, Entries::Listed { previous: 16, is_entry: Some(68) }),
    frame: &[56, 8],
    previous: 48,
    instruction: 56,
    file: 112,
    name: 128,
    first_line: 72,
    line_table: 136,
    bytecode: Some(184),
    ..V3_10
};
const V3_12: Layout = Layout {
    minor: "12",
    entries: (0, Entries::Marked { owner: 70 }),
    frame: &[56, 0],
    previous: 8,
    code: 0,
    first_line: 68,
    bytecode: Some(192),
    characters: [40, 56],
    ..V3_11
};
const V3_13: Layout = Layout { minor: "13", frame: &[72], bytecode: Some(200), ..V3_12 };
const V3_14: Layout = Layout { minor: "14", entries: (0, Entries::Marked { owner: 74 }), bytecode: Some(208), ..V3_13 };
static LAYOUTS: [Layout; 5] = [V3_10, V3_11, V3_12, V3_13, V3_14];

const FRAME_OWNED_BY_INTERPRETER: u8 = 3;

#[derive(Clone, Copy)]
pub struct Interpreter {
    layout: &'static Layout,
    code_type: u64,
    is_initialized: extern "C" fn() -> c_int,
    this_thread: extern "C" fn() -> u64,
    line_of: extern "C" fn(u64, c_int) -> c_int,
}

pub struct Frame {
    code: u64,
    /// In bytes.
    instruction: c_int,
    /// From the code's content, as another may come to have its address.
    pub key: u64,
    /// An address in the native frame that runs it.
    pub anchor: u64,
}

/// Only for the fields of this thread's state, its frames, and the objects that they keep alive.
fn read<T>(address: u64) -> T {
    // SAFETY: see the module. The layout is that of this interpreter.
    unsafe { (address as *const T).read_unaligned() }
}

fn slice<'a>(address: u64, len: usize) -> &'a [u8] {
    // SAFETY: as above.
    unsafe { std::slice::from_raw_parts(address as *const u8, len) }
}

impl Interpreter {
    /// `None` for another version, for a beta, and for a build whose objects have another header:
    /// one without a GIL, or one that traces references.
    #[cold]
    pub fn find() -> Option<Interpreter> {
        let find = |name: &CStr| object::survey(|elf| elf.definition(name, None)).first().copied();
        // SAFETY: these have had the same prototypes in every version, and none needs the GIL.
        let (version, is_initialized, this_thread, line_of) = unsafe {
            (
                transmute::<usize, extern "C" fn() -> u64>(find(c"Py_GetVersion")?),
                transmute::<usize, extern "C" fn() -> c_int>(find(c"Py_IsInitialized")?),
                transmute::<usize, extern "C" fn() -> u64>(find(c"PyGILState_GetThisThreadState")?),
                transmute::<usize, extern "C" fn(u64, c_int) -> c_int>(find(c"PyCode_Addr2Line")?),
            )
        };
        let code_type = find(c"PyCode_Type")? as u64;
        (read::<u64>(code_type + TYPE) == find(c"PyType_Type")? as u64).then_some(())?;
        // SAFETY: it gives a terminated string that is never freed.
        let version = text_of(unsafe { Memory::trusted_if(true) }.string(version(), 32)?);
        let (minor, patch) = version.split(' ').next()?.strip_prefix("3.")?.split_once('.')?;
        let layout = LAYOUTS.iter().find(|layout| layout.minor == minor && !patch.contains(['a', 'b']))?;
        Some(Interpreter { layout, code_type, is_initialized, this_thread, line_of })
    }

    /// The characters of a `str`, and the size of each. Empty for a subclass, which keeps them elsewhere.
    fn characters(&self, string: u64) -> (&[u8], usize) {
        let state: u32 = read(string + STATE_OF_STR);
        let (width, is_compact, is_ascii) = ((state >> 2 & 7) as usize, state & 0x20 != 0, state & 0x40 != 0);
        let len = if is_compact { read::<usize>(string + LENGTH) * width } else { 0 };
        (slice(string + self.layout.characters[usize::from(!is_ascii)], len), width.max(1))
    }

    fn text(&self, string: u64) -> String {
        let (bytes, width) = self.characters(string);
        let character = |bytes| char::from_u32(crate::capture::memory::unsigned(bytes, width) as u32);
        bytes.chunks_exact(width).map(|bytes| character(bytes).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }

    pub fn walk(&self, depth: Depth, frames: &mut Vec<Frame>) -> Option<()> {
        // An interpreter that shuts down frees the states of its other threads.
        let state = ((self.is_initialized)() != 0).then(|| (self.this_thread)()).filter(|&state| state != 0)?;
        let (layout, follow) =
            (self.layout, |at: u64, offset: &u64| Some(read::<u64>(at + offset)).filter(|&to| to != 0));
        let mut next = layout.frame.iter().try_fold(state, follow);
        let (mut entry, mut anchored) = (follow(state, &layout.entries.0), 0);
        while let Some(frame) = next.filter(|_| frames.len() < MOST_FRAMES) {
            next = follow(frame, &layout.previous);
            let anchor = match layout.entries.1 {
                Entries::Marked { owner } => (read::<u8>(frame + owner) >= FRAME_OWNED_BY_INTERPRETER).then_some(frame),
                Entries::Listed { previous, is_entry } if is_entry.is_none_or(|flag| read::<u8>(frame + flag) != 0) => {
                    let own = entry;
                    entry = own.and_then(|own| follow(own, &previous));
                    own
                }
                Entries::Listed { .. } => None,
            };
            let found = self.frame(frame).filter(|_| anchor != Some(frame));
            let is_enough =
                depth == Depth::Origin && found.as_ref().is_some_and(|(_, file)| python_role(file) == Role::User);
            frames.extend(found.map(|(frame, _)| frame));
            if let Some(anchor) = anchor {
                frames[anchored..].iter_mut().for_each(|frame| frame.anchor = anchor);
                anchored = frames.len();
            }
            if is_enough {
                break;
            }
        }
        Some(())
    }

    /// With its file's name.
    fn frame(&self, frame: u64) -> Option<(Frame, &[u8])> {
        // From 3.14 the low bits are a tag.
        let (layout, code) = (self.layout, read::<u64>(frame + self.layout.code) & !7);
        (code != 0 && read::<u64>(code + TYPE) == self.code_type).then_some(())?;
        let [file, name, table]: [u64; 3] = [layout.file, layout.name, layout.line_table].map(|at| read(code + at));
        // The interpreter's own stubs, such as the one that follows an `__init__`, are named after no file.
        (file != name).then_some(())?;
        let instruction = match layout.bytecode {
            Some(start) => read::<u64>(frame + layout.instruction).wrapping_sub(code + start) as c_int,
            None => 2 * read::<c_int>(frame + layout.instruction),
        };
        let position = u64::from(read::<u32>(code + layout.first_line)) << 32 | u64::from(instruction as u32);
        let parts =
            [self.characters(file).0, self.characters(name).0, slice(table + CONTENT_OF_BYTES, read(table + LENGTH))];
        let key = parts.iter().fold(position, |key, part| key.rotate_left(23) ^ xxh3_64(part));
        Some((Frame { code, instruction, key, anchor: u64::MAX }, parts[0]))
    }

    pub fn describe(&self, frame: &Frame) -> Option<Item> {
        let [file, function] = [self.layout.file, self.layout.name].map(|at| self.text(read(frame.code + at)));
        Some(Item::Python { file, line: (self.line_of)(frame.code, frame.instruction).try_into().ok()?, function })
    }
}
