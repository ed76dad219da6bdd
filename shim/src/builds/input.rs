//! An image that the program hands to a driver or a linker. It is examined before the call, by
//! checked reads, so that it is dumped even if the driver then crashes on it.

use super::dump::Files;
use super::{Product, content_id};
use crate::capture::memory::Memory;
use crate::driver::text_of;
use crate::kernels::Signatures;
use crate::route::object::Object;
use crate::thread::Thread;
use gputrace_trace::dump::Use;
use gputrace_trace::event::{self, Event};
use gputrace_trace::explain::builds::Code;
use gputrace_trace::image::{self, Bytes, Format, Image, Part, until_nul};
use gputrace_trace::recording::BlobId;
use std::borrow::Cow;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// What nvcc wraps around a fatbin: this, a version, and at offset 8 the fatbin's address.
const WRAPPER_MAGIC: usize = 0x4662_43b1;
/// A larger image is passed on without being read whole.
const MAX_SIZE: usize = 2 << 30;
/// Hashing this much costs less than the driver's load of it.
const SMALL: usize = 256 << 10;
/// PTX that is larger than this, compressed or not, is not kept or read for its signatures.
const MAX_SIGNATURE_PTX: [usize; 2] = [16 << 20, 256 << 10];

struct InMemory(u64);

impl Bytes for InMemory {
    fn get(&self, range: Range<usize>) -> Option<Cow<'_, [u8]>> {
        Memory::CHECKED.read(self.0.checked_add(range.start as u64)?, range.len())
    }

    fn text(&self) -> Option<Cow<'_, [u8]>> {
        Memory::CHECKED.string(self.0, MAX_SIZE)
    }
}

pub fn size_of_image(address: u64) -> Option<usize> {
    image::inspect(&InMemory(address)).map(|image| image.size)
}

#[derive(Default)]
pub struct Input {
    /// Where the image is, behind any wrapper. Zero for a file.
    pub address: u64,
    pub image: Option<Image>,
    /// All of it, if anything needs that.
    pub bytes: Option<Vec<u8>>,
    id: Option<BlobId>,
    origin: Option<String>,
    /// What is known of where it came from, and what to load instead.
    pub product: Product,
    was_built_here: bool,
    is_in_library: bool,
}

impl Input {
    /// CUDA gives no `size` for what it loads. `newest` is the newest architecture that every device runs.
    pub fn in_memory(thread: &mut Thread, mut address: u64, size: Option<usize>, newest: Option<u32>) -> Input {
        if size.is_none() && InMemory(address).number(0, 4) == Some(WRAPPER_MAGIC) {
            address = InMemory(address).number(8, 8).unwrap_or(0) as u64;
        }
        let path = |object: Object| Some(object.path.to_string_lossy().into_owned()).filter(|path| !path.is_empty());
        let origin =
            Object::at(address as usize).map(|object| path(object).unwrap_or(thread.process.info.program.clone()));
        let read = |size| InMemory(address).get(0..size).map(Cow::into_owned);
        let mut input = Input { address, is_in_library: origin.is_some(), origin, ..Input::default() };
        match size.filter(|&size| size > 0) {
            Some(size) => input.bytes = Some(size).filter(|&size| size <= MAX_SIZE).and_then(read),
            None => {
                input.image = image::inspect(&InMemory(address));
                // What the program has built itself is never a fatbin, and never inside a library.
                let is_needed = |image: &&Image| {
                    let is_worth_hashing = image.size <= SMALL || !thread.process.builds.products.lock().is_empty();
                    let is_loose_cubin = image.format == Format::Cubin && input.origin.is_none();
                    thread.settings().needs_sources()
                        || image.format == Format::Ptx
                        || (is_loose_cubin && is_worth_hashing)
                };
                input.bytes = input
                    .image
                    .as_ref()
                    .filter(is_needed)
                    .filter(|image| image.size <= MAX_SIZE)
                    .and_then(|image| read(image.size));
            }
        }
        input.examine(thread, newest)
    }

    pub fn in_file(thread: &mut Thread, path: u64, newest: Option<u32>) -> Input {
        let path = Memory::CHECKED.string(path, libc::PATH_MAX as usize).unwrap_or_default();
        let path = Path::new(OsStr::from_bytes(&path));
        // Reading a pipe would take its content from the driver.
        let is_plain = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SIZE as u64);
        let bytes = is_plain.then(|| std::fs::read(path).ok()).flatten();
        Input { bytes, origin: Some(path.display().to_string()), ..Input::default() }.examine(thread, newest)
    }

    fn examine(mut self, thread: &mut Thread, newest: Option<u32>) -> Input {
        if let Some(bytes) = &self.bytes {
            (self.image, self.id) = (image::inspect(&&bytes[..]), Some(content_id(bytes)));
        }
        let take = |id| {
            let mut products = thread.process.builds.products.lock();
            let product = products.get_mut(&id)?;
            product.was_loaded = true;
            Some(product.clone())
        };
        if let Some(product) = self.id.and_then(take) {
            if product.altered.is_some() {
                let message = format!("loading the altered build of {} instead of the original", product.object);
                thread.event(&Event::Notice { message }, &[]);
            }
            (self.origin, self.product, self.was_built_here) = (Some(product.object.clone()), product, true);
        } else {
            self.product.signatures.extend(self.signatures().map(Arc::new));
            self.dump_and_replace(thread, newest);
        }
        self.product.folders.iter().for_each(|folder| thread.mark(folder, Use::Loaded));
        self
    }

    fn ptx_parts(&self) -> impl Iterator<Item = &Part> {
        self.image.iter().flat_map(|image| &image.parts).filter(|part| part.format == Format::Ptx)
    }

    fn stored(&self, part: &Part) -> Option<Cow<'_, [u8]>> {
        match &self.bytes {
            Some(bytes) => bytes[..].get(part.stored.clone()).map(Cow::Borrowed),
            None => Memory::CHECKED.read(self.address + part.stored.start as u64, part.stored.len()),
        }
    }

    fn signatures(&self) -> Option<Signatures> {
        let part = self
            .ptx_parts()
            .last()
            .filter(|part| part.stored.len() <= MAX_SIGNATURE_PTX[usize::from(part.is_compressed())])?;
        Some(Signatures::of_part(part, &self.stored(part)?))
    }

    fn dump_and_replace(&mut self, thread: &mut Thread, newest: Option<u32>) {
        let (Some(bytes), Some(id), true) = (&self.bytes, self.id, thread.settings().needs_sources()) else { return };
        let folder = format!("{}-{id}", self.image.as_ref().map_or("binary", |image| image.format.extension()));
        thread.dump_program(&folder, || {
            let mut files = Files::default();
            files.add("origin.txt", format!("{}\n", self.origin.as_deref().unwrap_or("memory")));
            files.add_binary("", bytes);
            files
        });
        // IL is a source of its own, and so is PTX that Triton has left in a cubin or that a person wrote.
        let is_il = image::foreign_format(bytes).is_some_and(|format| format.1 == "spv");
        let is_compiled_ptx = text_of(&bytes[..bytes.len().min(200)]).contains("Generated by");
        if !self.is_in_library && !is_il && (self.ptx_parts().next().is_none() || is_compiled_ptx) {
            thread.notice(
                "the program loads binaries that it did not build in this process, so their source cannot be dumped or \
                 altered. If it keeps a cache of kernels on disk, turn that off or empty it"
                    .into(),
            );
        }
        let (edits, names) = (thread.edits_in(&folder), self.image.as_ref().map(Image::file_names).unwrap_or_default());
        let parts = self.image.iter().flat_map(|image| &image.parts).zip(&names);
        let mut edits: Vec<_> = parts.filter_map(|(part, name)| Some((part.sm, edits?.get_key_value(name)?))).collect();
        edits.sort_by_key(|&(sm, _)| (newest.is_none_or(|newest| sm <= newest), sm));
        if let Some((_, (name, text))) = edits.pop() {
            thread.say_replacing(&folder, name);
            for (_, (other, _)) in edits {
                thread.notice(format!("the edited {other} in {folder:?} is not used: {name} suits the GPU better"));
            }
            self.product.use_ptx(text);
        }
        self.product.folders = vec![folder];
    }

    /// The dump's folder for the image itself, unless it is in that of what built it.
    pub fn folder(&self) -> Option<&str> {
        self.product.folders.first().filter(|_| !self.was_built_here).map(String::as_str)
    }

    /// The PTX that the driver is given, or will take from the image.
    pub fn ptx(&self) -> Option<Vec<u8>> {
        match self.product.altered {
            Some(altered) => {
                image::inspect(&altered).filter(|image| image.format == Format::Ptx).map(|_| until_nul(altered).into())
            }
            None => {
                let mut parts = self.ptx_parts();
                let only = parts.next().filter(|_| parts.next().is_none())?;
                only.unpack(&self.stored(only)?)
            }
        }
    }

    /// Reading its PTX's version may take unpacking, so that is for when the driver has complained.
    pub fn code(&self, with_version: bool) -> Code {
        let parts = self.image.iter().flat_map(|image| &image.parts);
        let of = |format| parts.clone().filter(|part| part.format == format).map(Part::architecture).collect();
        let version = |part: &Part| image::ptx::version(&part.unpack(&self.stored(part)?)?);
        Code {
            origin: self.origin.clone().unwrap_or("the image".into()),
            cubins: of(Format::Cubin),
            ptx: of(Format::Ptx),
            ptx_version: self.ptx_parts().last().filter(|_| with_version).and_then(version),
        }
    }

    /// As [`Input::report`] gives it to PTX.
    pub fn source_id(&self) -> Option<BlobId> {
        let is_ptx = self.image.as_ref().is_some_and(|image| image.format == Format::Ptx);
        self.bytes.as_deref().filter(|_| is_ptx).map(|bytes| BlobId::of(until_nul(bytes))).or(self.id)
    }

    /// Logs the image, now that the object that it went into has a name.
    pub fn report(&self, thread: &mut Thread, object: &str) {
        if let (Some(bytes), Some(Format::Ptx), false) =
            (&self.bytes, self.image.as_ref().map(|image| image.format), self.was_built_here)
        {
            return thread.report_source(object, "PTX", self.origin.clone(), until_nul(bytes));
        }
        let size = self.image.as_ref().map(|image| image.size).or(self.bytes.as_ref().map(Vec::len));
        let parts = self.image.iter().flat_map(|image| &image.parts);
        let named = |part: &Part| match part.format {
            Format::Cubin => part.architecture(),
            format => format!("{} {}", part.architecture(), format.name()),
        };
        let foreign = || Some(image::foreign_format(self.bytes.as_ref()?)?.0);
        let format = self.image.as_ref().map(|image| image.format.name()).or_else(foreign).map(String::from);
        // Hashing a large image would read all of it, and its place tells it apart as well.
        let id =
            self.id.unwrap_or_else(|| BlobId::of(format!("{} {size:?} {:?}", self.address, self.origin).as_bytes()));
        let image = event::Image {
            object: object.into(),
            format,
            size,
            origin: self.origin.clone(),
            architectures: parts.map(named).collect(),
        };
        if thread.is_new_content(id) {
            thread.event(&Event::Image(image), &[]);
        }
    }
}
