//! What is kept of one object. Any thread may read a slot at any time, so all of it is atomic.

use super::devices::DeviceId;
use crate::arch;
use crate::kernels::Values;
use gputrace_api::{FunctionId, KindId, Storage};
use gputrace_trace::explain::misuse::Ending;
use gputrace_trace::kernel::KernelId;
use gputrace_trace::record::wire::Handle;
use gputrace_trace::stack::StackId;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// The program's references to an object, the holds that other objects have on it, and some flags.
/// They share a word so that exactly one thread sees the object end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Life(u64);

const COUNT: u64 = (1 << 28) - 1;
const HOLD: u64 = 1 << 28;
/// It was seen to be made, so its references can be counted.
const TRACKED: u64 = 1 << 56;
const GONE: u64 = 1 << 57;
const CLAIMED: u64 = 1 << 58;
const WITH_OWNER: u64 = 1 << 59;
/// A callback will be given it, and may use it after the program's last release.
pub const LENT: u64 = 1 << 60;
/// It has been set as a kernel's argument.
pub const ARGUMENT: u64 = 1 << 61;

impl Life {
    pub const UNTRACKED: Life = Life(0);
    pub const NEW: Life = Life(TRACKED | 1);

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    pub fn is_gone(self) -> bool {
        self.has(GONE)
    }

    pub fn is_claimed(self) -> bool {
        self.has(CLAIMED)
    }

    pub fn is_tracked(self) -> bool {
        self.has(TRACKED)
    }

    pub fn is_alive(self) -> bool {
        self.is_tracked() && !self.is_gone()
    }

    pub fn references(self) -> u64 {
        self.0 & COUNT
    }

    pub fn ending(self) -> Ending {
        if self.has(WITH_OWNER) { Ending::WithOwner } else { Ending::Released }
    }

    /// A count that reaches its limit stays there.
    fn count(self, unit: u64, is_up: bool) -> Option<Life> {
        let count = (self.0 / unit) & COUNT;
        let next = match is_up {
            _ if !self.is_alive() || count == COUNT => return None,
            true => self.0 + unit,
            false => self.0 - unit * u64::from(count > 0),
        };
        (next != self.0).then_some(Life(if next & (COUNT | (COUNT * HOLD)) == 0 { next | GONE } else { next }))
    }
}

/// A copy of a slot, which stays true when that is used again.
#[derive(Clone, Copy)]
pub struct Object {
    pub name: Handle,
    pub raw: u64,
    /// The process that made it. A forked child answers only for its own.
    pub pid: u32,
    pub function: FunctionId,
    pub storage: Option<Storage>,
    pub bytes: u64,
    pub device: Option<DeviceId>,
    /// By [`super::Objects::work`].
    pub born: u64,
    /// What it keeps alive, or for CUDA the context that it ends with.
    pub parent: Option<&'static Slot>,
    pub made: Option<StackId>,
    pub released: Option<StackId>,
}

impl Object {
    pub fn new(name: Handle, raw: u64) -> Object {
        let (storage, device, parent, made, released) = (None, None, None, None, None);
        Object { name, raw, pid: 0, function: 0, storage, bytes: 0, device, born: 0, parent, made, released }
    }

    /// The memory that it takes up.
    pub fn room(&self) -> u64 {
        if self.storage.is_some_and(Storage::takes_room) { self.bytes } else { 0 }
    }
}

/// All zeros is an empty one. Where a field is optional, zero is none and the rest are one more.
#[repr(C)]
pub struct Slot {
    life: AtomicU64,
    /// Packed. Numbers alone do not tell objects apart, as each kind has its own.
    name: AtomicU64,
    /// Those of an earlier kernel stay, for the next one to use.
    values: AtomicPtr<Values>,
    /// For a kernel or a graph: the id of its description.
    kernel: AtomicU32,
    pid: AtomicU32,
    made: AtomicU32,
    released: AtomicU32,
    raw: AtomicU64,
    bytes: AtomicU64,
    /// When it was born, and once it is gone the ticks at its end.
    time: AtomicU64,
    parent: AtomicPtr<Slot>,
    /// For an event: its track in the top byte, and how many launches there are before it.
    position: AtomicU64,
    function: AtomicU16,
    device: AtomicU8,
    storage: AtomicU8,
}

impl Slot {
    #[inline(always)]
    pub fn life(&self) -> Life {
        Life(self.life.load(Acquire))
    }

    #[inline(always)]
    pub fn name(&self) -> Option<Handle> {
        Some(self.name.load(Relaxed)).filter(|&name| name != 0).map(Handle::unpack)
    }

    /// Whether it still holds this object.
    #[inline(always)]
    pub fn has(&self, name: Handle) -> bool {
        self.name.load(Relaxed) == name.pack()
    }

    /// And that is not gone.
    #[inline(always)]
    pub fn has_alive(&self, name: Handle) -> bool {
        !self.life().is_gone() && self.has(name)
    }

    /// Whether it is the slot of this handle, whose object is alive.
    #[inline(always)]
    pub(super) fn is_live_one_of(&self, kind: KindId, raw: u64) -> bool {
        !self.life().has(GONE | CLAIMED)
            && self.raw.load(Relaxed) == raw
            && self.name().is_some_and(|name| name.kind == kind)
    }

    pub(super) fn time(&self) -> u64 {
        self.time.load(Relaxed)
    }

    pub fn device(&self) -> Option<DeviceId> {
        DeviceId::new(self.device.load(Relaxed))
    }

    pub fn set_device(&self, device: Option<DeviceId>) {
        self.device.store(device.map_or(0, DeviceId::get), Relaxed);
    }

    #[inline(always)]
    pub fn kernel(&self) -> Option<KernelId> {
        self.kernel.load(Acquire).checked_sub(1)
    }

    pub fn set_kernel(&self, id: Option<KernelId>) {
        self.kernel.store(id.map_or(0, |id| id + 1), Release);
    }

    #[inline(always)]
    pub fn values(&self) -> Option<&'static Values> {
        // SAFETY: it is null, or what `set_values` was given.
        unsafe { self.values.load(Acquire).as_ref() }
    }

    pub fn set_values(&self, values: &'static Values) {
        self.values.store(ptr::from_ref(values).cast_mut(), Release);
    }

    pub fn position(&self) -> Option<(usize, u64)> {
        let position = self.position.load(Relaxed);
        Some((((position >> 56) as usize).checked_sub(1)?, position << 8 >> 8))
    }

    pub fn set_position(&self, position: Option<(usize, u64)>) {
        self.position.store(position.map_or(0, |(track, count)| (track as u64 + 1) << 56 | count), Relaxed);
    }

    pub fn object(&self) -> Object {
        Object {
            name: Handle::unpack(self.name.load(Relaxed)),
            raw: self.raw.load(Relaxed),
            pid: self.pid.load(Relaxed),
            function: self.function.load(Relaxed),
            storage: self.storage.load(Relaxed).checked_sub(1).and_then(|index| Storage::from_index(index.into())),
            bytes: self.bytes.load(Relaxed),
            device: self.device(),
            born: self.time(),
            // SAFETY: it is null, or a slot, and none is ever freed.
            parent: unsafe { self.parent.load(Relaxed).as_ref() },
            made: StackId::new(self.made.load(Relaxed)),
            released: StackId::new(self.released.load(Relaxed)),
        }
    }

    /// Gives the life that it had, if that `may` be replaced.
    pub(super) fn claim(&self, may: impl Fn(Life) -> bool) -> Option<Life> {
        self.life.try_update(AcqRel, Acquire, |life| may(Life(life)).then_some(CLAIMED)).ok().map(Life)
    }

    pub(super) fn publish(&self, life: Life) {
        self.life.store(life.0, Release);
    }

    /// Puts an object in a claimed slot, and publishes it.
    pub(super) fn fill(&self, object: &Object, life: Life) {
        self.name.store(object.name.pack(), Relaxed);
        self.raw.store(object.raw, Relaxed);
        self.pid.store(object.pid, Relaxed);
        self.function.store(object.function, Relaxed);
        self.storage.store(object.storage.map_or(0, |storage| storage as u8 + 1), Relaxed);
        self.bytes.store(object.bytes, Relaxed);
        self.time.store(object.born, Relaxed);
        self.parent.store(object.parent.map_or(ptr::null(), ptr::from_ref).cast_mut(), Relaxed);
        self.made.store(object.made.map_or(0, StackId::get), Relaxed);
        self.set_released(None);
        self.set_device(object.device);
        self.set_kernel(None);
        self.set_position(None);
        self.publish(life);
    }

    pub(super) fn set_released(&self, stack: Option<StackId>) {
        self.released.store(stack.map_or(0, StackId::get), Relaxed);
    }

    #[inline(always)]
    pub fn mark(&self, flag: u64) {
        if !self.life().has(flag) {
            self.life.fetch_or(flag, Relaxed);
        }
    }

    /// Gives the new life, unless `change` leaves it as it is.
    fn update(&self, change: impl Fn(Life) -> Option<Life>) -> Option<Life> {
        let new = change(Life(self.life.try_update(AcqRel, Acquire, |life| Some(change(Life(life))?.0)).ok()?))?;
        // If another object has the slot by now, its time is the one to keep.
        if new.is_gone() && self.life().is_gone() {
            self.time.store(arch::ticks().0, Relaxed);
        }
        Some(new)
    }

    /// A driver that lets an object be retained has kept it, in a way that gputrace has not seen.
    pub(super) fn retain(&self) {
        self.update(|life| if life.is_gone() { Some(Life::UNTRACKED) } else { life.count(1, true) });
    }

    pub(super) fn release(&self) -> Option<Life> {
        self.update(|life| life.count(1, false))
    }

    /// For a release of `object` that the driver has refused.
    pub(super) fn undo_release(&self, object: &Object) {
        if self.has(object.name) && self.update(|life| Life(life.0 & !GONE).count(1, true)).is_some() {
            self.time.store(object.born, Relaxed);
        }
    }

    pub(super) fn hold(&self) -> bool {
        self.update(|life| life.count(HOLD, true)).is_some()
    }

    /// Gives whether that has ended it.
    pub(super) fn let_go(&self) -> bool {
        self.update(|life| life.count(HOLD, false)).is_some_and(Life::is_gone)
    }

    /// Ends it whatever its counts, unless it is gone already.
    pub fn end_with_owner(&self, released: Option<StackId>) -> bool {
        let end = |life: Life| (!life.is_gone() && !life.is_claimed()).then_some(Life(TRACKED | GONE | WITH_OWNER));
        self.update(end).inspect(|_| self.set_released(released)).is_some()
    }
}
