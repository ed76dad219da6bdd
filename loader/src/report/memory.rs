//! Each device's memory over time, and what was alive at exit.

use super::peak::{Holder, Peak};
use gputrace_trace::objects::{Census, Change, Origin};
use gputrace_trace::recording::Process;
use gputrace_trace::render::site;
use gputrace_trace::stack::Frame;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_POINTS: usize = 2000;

#[derive(Default, Serialize)]
pub struct Device {
    /// Its place in the report's list.
    pub process: usize,
    pub device: String,
    pub name: Option<String>,
    pub peak_bytes: u64,
    /// At the end.
    pub live_bytes: u64,
    pub allocations: u64,
    pub at_peak: Vec<Holder>,
    #[serde(skip)]
    peak: Peak,
    /// By time in steps of two to this power: the most, and the time and bytes of the last change.
    #[serde(skip)]
    points: BTreeMap<u64, (u64, (u64, u64))>,
    #[serde(skip)]
    power: u32,
}

/// The objects from one line that were never released.
#[derive(Serialize)]
pub struct Alive {
    pub kind: String,
    pub function: String,
    pub site: Option<Frame>,
    pub count: u64,
    pub bytes: u64,
    /// They are a leak, rather than a pool.
    pub growing: bool,
}

#[derive(Default)]
pub struct Memory {
    devices: Vec<Device>,
    alive: BTreeMap<(String, String), Alive>,
}

/// For each change that is kept: its time, the most since the one before, and the bytes after it.
pub type Series = Vec<[u64; 3]>;

impl Device {
    fn add_point(&mut self, most: u64, last: (u64, u64)) {
        let point = self.points.entry(last.0 >> self.power).or_insert((most, last));
        *point = (point.0.max(most), if last.0 >= point.1.0 { last } else { point.1 });
    }
}

impl Memory {
    fn device(&mut self, process: usize, label: &str) -> &mut Device {
        let own = self.devices.iter().enumerate().rev().take_while(|(_, device)| device.process == process);
        let at = own.into_iter().find(|(_, device)| device.device == label).map_or(self.devices.len(), |found| found.0);
        if at == self.devices.len() {
            self.devices.push(Device { process, device: label.into(), ..Device::default() });
        }
        &mut self.devices[at]
    }

    pub fn add(&mut self, process: usize, time_ns: u64, change: &Change) {
        let device = self.device(process, &String::from_utf8_lossy(change.device));
        device.peak.add(change, change.live > device.peak_bytes);
        device.peak_bytes = device.peak_bytes.max(change.live);
        device.allocations += u64::from(!change.is_free && change.storage.takes_room());
        device.add_point(change.live, (time_ns, change.live));
        while device.points.len() > MOST_POINTS {
            device.power += 1;
            std::mem::take(&mut device.points).into_values().for_each(|(most, last)| device.add_point(most, last));
        }
    }

    pub fn add_census(&mut self, at: usize, census: &Census, process: &Process) {
        for usage in &census.devices {
            let device = self.device(at, &usage.device);
            (device.name, device.peak_bytes) = (usage.name.clone(), usage.peak_bytes);
            // Threads may log their changes in another order than they made them.
            device.add_point(
                usage.live_bytes,
                (device.points.values().next_back().map_or(0, |last| last.1.0), usage.live_bytes),
            );
        }
        for Origin { group, site: frames, .. } in Origin::merge(&census.groups, process) {
            let frame = frames.first().copied();
            let alive = self.alive.entry((group.function.clone(), site(frame))).or_insert_with(|| {
                let (kind, function) = (group.kind.clone(), group.function.clone());
                Alive { kind, function, site: frame.cloned(), count: 0, bytes: 0, growing: false }
            });
            (alive.count, alive.bytes) =
                (alive.count.saturating_add(group.count), alive.bytes.saturating_add(group.room()));
            alive.growing |= group.growing;
        }
    }

    pub fn end_process(&mut self, at: usize, process: &Process) {
        for device in self.devices.iter_mut().rev().take_while(|device| device.process == at) {
            device.at_peak = std::mem::take(&mut device.peak).holders(process);
        }
    }

    /// Adds a series for each device.
    pub fn finish(mut self, series: &mut Vec<Series>) -> (Vec<Device>, Vec<Alive>) {
        self.devices.retain(|device| device.peak_bytes > 0);
        self.devices.sort_by_key(|device| Reverse(device.peak_bytes));
        for device in &mut self.devices {
            series.push(device.points.values().map(|&(most, (time_ns, live))| [time_ns, most, live]).collect());
            device.live_bytes = device.points.values().next_back().map_or(0, |last| last.1.1);
        }
        let mut alive = Vec::from_iter(self.alive.into_values());
        alive.sort_by_key(|one| Reverse((one.growing, one.bytes, one.count)));
        (self.devices, alive)
    }
}
