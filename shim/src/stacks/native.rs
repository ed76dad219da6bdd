//! Walks the machine's stack by the modules' unwind tables, with each address's rule cached.
//!
//! Only the thread's own stack is read directly, so a wrong table gives a short stack and no crash.

use super::Depth;
use crate::arch::Caller;
use crate::capture::memory::Memory;
use crate::guard::Uncancellable;
use crate::process::Process;
use crate::route::object;
use crate::shared::Shared;
use crate::{room, startup};
use framehop::{CacheNative, ExplicitModuleSectionInfo, FrameAddress, SharedCacheNative, UnwinderNative};
use gputrace_trace::stack::{Item, Module};
use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

const ORIGIN_FRAMES: usize = 12;
const MOST_FRAMES: usize = 256;
const PAGE: u64 = 4096;

/// A module, or a page of code that was made at run time.
struct Code {
    span: Range<u64>,
    base: u64,
    tables: Option<framehop::Module<&'static [u8]>>,
    module: Option<Module>,
}

/// What the threads share, so that they can share the rules too.
#[derive(Default)]
pub struct Modules {
    /// With the count of unloads that they are good for.
    known: Shared<(u64, Vec<Arc<Code>>)>,
    rules: OnceLock<Arc<SharedCacheNative>>,
}

pub struct Frame {
    /// In the call instruction.
    pub address: u64,
    /// Where its part of the stack ends.
    pub top: u64,
}

pub struct Unwinder {
    unloads: u64,
    /// Sorted.
    code: Vec<Arc<Code>>,
    cache: CacheNative,
}

impl Code {
    fn at(address: u64) -> Code {
        let found = object::with_object_at(address as usize, |elf| {
            let (span, base) = (elf.span().start as u64..elf.span().end as u64, elf.base as u64);
            let tables = elf.unwind_tables().map(|tables| {
                let [header, entries] = tables.map(|table| {
                    let start = table.as_ptr() as u64 - base;
                    // SAFETY: they are read only while the module has a frame on the stack.
                    (Some(start..start + table.len() as u64), Some(unsafe { &*std::ptr::from_ref(table) }))
                });
                let ((eh_frame_hdr_svma, eh_frame_hdr), (eh_frame_svma, eh_frame)) = (header, entries);
                let sections = ExplicitModuleSectionInfo {
                    eh_frame_hdr_svma,
                    eh_frame_hdr,
                    eh_frame_svma,
                    eh_frame,
                    ..Default::default()
                };
                framehop::Module::new(String::new(), span.clone(), base, sections)
            });
            Some((Code { span, base, tables, module: None }, elf.path.to_owned(), elf.build_id().map(Vec::from)))
        });
        let Some((code, path, build_id)) = found else {
            return Code {
                span: address / PAGE * PAGE..(address | (PAGE - 1)).saturating_add(1),
                base: 0,
                tables: None,
                module: None,
            };
        };
        let path = match OsStr::from_bytes(path.as_bytes()) {
            path if path.is_empty() => fs::read_link("/proc/thread-self/exe").unwrap_or_default(),
            path => [std::env::current_dir().unwrap_or_default(), startup::get().cwd.clone()]
                .iter()
                .map(|folder| folder.join(path))
                .find(|path| path.exists())
                .unwrap_or(path.into()),
        };
        // By its folder alone, as the file's own name says more than where a link leads.
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let path = folder.zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name));
        let stamp = Module::stamp(&path, build_id.as_deref());
        Code { module: Some(Module { path: path.to_string_lossy().into(), stamp }), ..code }
    }
}

impl Modules {
    fn at(&self, address: u64, unloads: u64) -> Arc<Code> {
        let find = |(age, known): &(u64, Vec<Arc<Code>>)| {
            known.iter().find(|code| *age == unloads && code.span.contains(&address)).cloned()
        };
        let found = find(&self.known.lock());
        found.unwrap_or_else(|| {
            // Not under the lock: this takes one of the dynamic linker's.
            let (code, mut known) = (Arc::new(Code::at(address)), self.known.lock());
            if known.0 < unloads {
                *known = (unloads, Vec::new());
            }
            find(&known).unwrap_or_else(|| {
                let is_current = known.0 == unloads;
                known.1.extend(is_current.then(|| code.clone()));
                code
            })
        })
    }
}

impl Unwinder {
    pub fn new(modules: &Modules, unloads: u64) -> Unwinder {
        let cache = CacheNative::with_shared(modules.rules.get_or_init(Arc::default).clone());
        Unwinder { unloads, code: Vec::new(), cache }
    }

    fn position(&self, address: u64) -> Result<usize, usize> {
        let after = self.code.partition_point(|code| code.span.start <= address);
        after.checked_sub(1).filter(|&at| address < self.code[at].span.end).ok_or(after)
    }

    #[cold]
    fn add_code(&mut self, process: &Process, address: u64) -> usize {
        let (_uncancellable, code) = (Uncancellable::begin(), process.stacks.modules.at(address, self.unloads));
        let at = self.code.partition_point(|known| known.span.start <= code.span.start);
        self.code.insert(at, code);
        at
    }

    /// Gives whether it met code that is new to the thread.
    pub fn walk(&mut self, process: &Process, caller: Caller, depth: Depth, frames: &mut Vec<Frame>) -> bool {
        let (mut registers, mut at, known) = (caller.registers(), 0, self.code.len());
        // A coroutine or a signal handler has a stack of its own, whose extent is not known.
        let own = room::own_stack();
        let own = if own.contains(&caller.stack) { caller.stack..own.end - 7 } else { 0..0 };
        // SAFETY: all of the thread's stack above this call is mapped.
        let mut read = |address| unsafe { Memory::trusted_if(own.contains(&address)) }.word(address).ok_or(());
        let mut next = FrameAddress::from_return_address(caller.address);
        frames.clear();
        for _ in 0..if depth == Depth::Origin { ORIGIN_FRAMES } else { MOST_FRAMES } {
            let Some(frame) = next else { break };
            let address = frame.address_for_lookup();
            if !self.code.get(at).is_some_and(|code| code.span.contains(&address)) {
                at = self.position(address).unwrap_or_else(|_| self.add_code(process, address));
            }
            let tables = self.code[at].tables.as_ref();
            next = UnwinderNative::unwind_frame_with_module(tables, frame, &mut registers, &mut self.cache, &mut read)
                .unwrap_or(None);
            if !object::is_in_shim(address as usize) {
                frames.push(Frame { address, top: registers.sp() });
            }
            // Past code without tables, a frame is a guess. One that leads to no module is a wrong one.
            if tables.is_none() && next.is_some_and(|next| self.is_unlikely(next.address_for_lookup())) {
                break;
            }
        }
        self.code.len() > known
    }

    #[cold]
    fn is_unlikely(&self, address: u64) -> bool {
        self.position(address).is_err() && object::Object::at(address as usize).is_none()
    }

    pub fn describe(&self, process: &Process, frame: &Frame) -> Item {
        let code = self.position(frame.address).ok().map(|at| &self.code[at]);
        let module = code.and_then(|code| code.module.clone()).map(|module| process.item_id(Item::Module(module)));
        Item::Native { module, offset: frame.address - code.map_or(0, |code| code.base) }
    }
}
