//! Counts what is alive, for the memory table.

use super::devices::{DeviceId, Location};
use super::slot::Object;
use crate::driver::Driver;
use crate::thread::Thread;
use gputrace_api::{Function, FunctionId, Library, Storage, Verb, family};
use gputrace_trace::event::Event;
use gputrace_trace::explain::Finding;
use gputrace_trace::explain::memory::{self, Shortage};
use gputrace_trace::objects::{Census, Group, History, Origin, Usage};
use gputrace_trace::stack::StackId;
use gputrace_trace::table;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

/// Before the exit, a leak is reported only from this many on: a program may yet release them all.
pub const LEAK_WHILE_RUNNING: u64 = 100_000;

/// What the objects of a group share.
pub type Key = (Option<StackId>, FunctionId, Option<DeviceId>, Option<u8>);

impl Thread {
    fn groups(&mut self, objects: impl IntoIterator<Item = Object>) -> Vec<(Key, Group)> {
        let (process, now, mut groups) = (self.process, self.work_so_far(), BTreeMap::<Key, (Group, Vec<u64>)>::new());
        let function = |id: FunctionId| process.tracer.plans[usize::from(id)].function;
        for object in objects.into_iter().filter(|object| object.pid == process.info.pid) {
            let key = (object.made, object.function, object.device, object.storage.map(|storage| storage as u8));
            let (group, births) = groups.entry(key).or_insert_with(|| {
                let group = Group {
                    kind: table::dictionary().kinds[usize::from(object.name.kind)].clone(),
                    first: u64::MAX,
                    memory: object.storage,
                    device: object.device.map(|device| process.device(device).0.label.clone()),
                    function: function(object.function).name.clone(),
                    count: 0,
                    bytes: 0,
                    growing: false,
                    abandoned: false,
                    stack: object.made,
                };
                (group, Vec::new())
            });
            (group.count, group.bytes) = (group.count + 1, group.bytes.saturating_add(object.bytes));
            group.first = group.first.min(object.name.number);
            births.push(object.born);
        }
        let judge = |(key, (group, births)): (Key, (Group, Vec<u64>))| {
            let start = key.0.map_or(0, |stack| process.first_met(stack));
            let is_single_use = function(key.1).library == Library::OpenCl && group.kind == "event";
            let history = History { start, births: &births, now, is_memory: group.memory.is_some(), is_single_use };
            // Its growth is that of the memory behind it.
            (key, Group { growing: group.memory != Some(Storage::Mapped) && history.is_growing(), ..group })
        };
        groups.into_iter().map(judge).collect()
    }

    pub(super) fn count_abandoned(&mut self, objects: Vec<Object>) {
        for (key, group) in self.groups(objects) {
            let mut all = self.process.objects.abandoned.lock();
            all.entry(key).and_modify(|old| old.absorb(&group)).or_insert(Group { abandoned: true, ..group });
        }
    }

    /// The devices that `print_mem_info` means by `index`, or `None` for all.
    fn devices_at(&mut self, index: i32) -> Option<Vec<DeviceId>> {
        let (process, cuda) = (self.process, self.process.objects.cuda.load(Relaxed));
        let indexes = match index {
            0.. => vec![index],
            _ => {
                let context = (cuda != 0).then(|| self.current_context(Driver(cuda))).flatten();
                process.device(context.and_then(|context| context.device()).or(self.tracker.device)?).0.indexes.clone()
            }
        };
        let is_meant = |&id: &DeviceId| process.device(id).0.indexes.iter().any(|index| indexes.contains(index));
        let mut devices: Vec<_> = process.device_ids().filter(is_meant).collect();
        if devices.is_empty() {
            self.notice(format!("print_mem_info: the program has made nothing on a device {index}"));
        }
        devices.extend(process.find_device(&Location::Host));
        Some(devices)
    }

    fn alive_groups(&mut self, is_wanted: impl Fn(Option<DeviceId>) -> bool, with_abandoned: bool) -> Vec<Group> {
        let process = self.process;
        // What only another object keeps alive is not the program's to release, but may take room.
        let alive = process.tracer.handles.slots().filter_map(|slot| {
            let life = Some(slot.life()).filter(|life| life.is_alive())?;
            Some(slot.object())
                .filter(|object| (life.references() > 0 || object.room() > 0) && is_wanted(object.device))
        });
        let mut groups: Vec<_> = self.groups(alive).into_iter().map(|(_, group)| group).collect();
        groups.extend(process.objects.abandoned.lock().values().filter(|_| with_abandoned).cloned());
        groups
    }

    /// Fills in what the process holds on a device.
    pub fn add_holdings(&mut self, device: Option<DeviceId>, facts: &mut Shortage) {
        let Some((known, usage)) = device.map(|device| self.process.device(device)) else {
            return facts.device = "the device".into();
        };
        (facts.device, facts.held) = (known.label.clone(), usage.live.load(Relaxed));
        let mut groups = self.alive_groups(|own| own == device, false);
        groups.retain(|group| group.room() > 0);
        facts.largest =
            Origin::merge(&groups, self.process).into_iter().map(|origin| origin.group).max_by_key(Group::room);
    }

    /// Of groups with at least so many.
    pub fn report_leaks(&mut self, fewest: u64) {
        let (process, groups) = (self.process, self.alive_groups(|_| true, true));
        if !groups.iter().any(|group| group.growing) {
            return;
        }
        for Origin { group, .. } in
            Origin::merge(&groups, process).into_iter().filter(|origin| origin.group.count >= fewest)
        {
            let alive = groups.iter().filter(|other| other.kind == group.kind).map(|other| other.count).sum();
            let (functions, kind) = (&process.tracer.api.functions, super::kind_id(&group.kind));
            let undoes = |function: &&Function| match function
                .role
                .as_ref()
                .filter(|role| role.kind == kind)
                .map(|role| &role.verb)
            {
                Some(Verb::Frees(storages)) => group.memory.is_some_and(|storage| storages.contains(&storage)),
                verb => matches!(verb, Some(Verb::Releases)),
            };
            let release = functions.iter().filter(undoes).filter(|release| release.name[..2] == group.function[..2]);
            let release = release.map(|release| family(&release.name)).min_by_key(|name| name.len());
            if let Some(explanation) = memory::leak(&group, alive, release) {
                self.find(Finding { call: None, stack: group.stack, explanation }, 0);
            }
        }
    }

    /// Logs the table: at exit, or for the program's message and device.
    pub fn take_census(&mut self, request: Option<(String, i32)>) {
        let (process, wanted) = (self.process, request.as_ref().and_then(|&(_, index)| self.devices_at(index)));
        let is_wanted =
            |device: Option<DeviceId>| device.zip(wanted.as_ref()).is_none_or(|(id, all)| all.contains(&id));
        let groups = self.alive_groups(is_wanted, request.is_none());
        let usage = |id| {
            let (device, usage) = process.device(id);
            let (live_bytes, peak_bytes) = (usage.live.load(Relaxed), usage.peak.load(Relaxed));
            Usage { device: device.label.clone(), name: device.name.clone(), live_bytes, peak_bytes }
        };
        let mut devices: Vec<_> = process.device_ids().filter(|&id| is_wanted(Some(id))).map(usage).collect();
        devices.retain(|usage| usage.peak_bytes > 0 || wanted.is_some());
        devices.sort_by_key(|usage| (usage.device == "host", usage.device.len(), usage.device.clone()));
        self.event(&Event::Memory(Census { message: request.map(|(message, _)| message), devices, groups }), &[]);
    }
}
