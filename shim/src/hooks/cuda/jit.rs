//! The options of the driver's JIT. It logs only into buffers that it is given, so a copy of the
//! program's options gets those that they lack.

use crate::capture::memory::{self, Memory, unsigned};
use crate::driver::text_of;
use crate::hooks::Hooked;
use gputrace_trace::table;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// `CU_JIT_INFO_LOG_BUFFER` and `CU_JIT_ERROR_LOG_BUFFER`. The option after each is its size, which
/// the driver overwrites with the length of the log.
const LOG_BUFFERS: [u32; 2] = [3, 5];
const CU_JIT_WALL_TIME: u32 = 2;
const LOG_SIZE: usize = 64 << 10;
const MAX_OPTIONS: u64 = 1024;

const COUNT: &str = "numOptions numJitOptions";
const KEYS: &str = "options jitOptions";
const VALUES: &str = "optionValues jitOptionsValues";

/// It must last as long as the library or link that it was given for: they may log later.
pub struct Jit {
    keys: Vec<u32>,
    values: Vec<AtomicU64>,
    /// The program's own values, and where they are.
    given: Vec<u64>,
    given_at: u64,
    /// The driver has the copy, and not the program's own.
    is_copy: bool,
    _buffers: Vec<Vec<u8>>,
}

impl Jit {
    /// `None` if the options cannot be read, which the driver is left to find.
    pub fn for_call(call: &Hooked) -> Option<Jit> {
        let (count, given_at) = (Some(call.arg(COUNT)).filter(|&count| count <= MAX_OPTIONS)?, call.arg(VALUES));
        let keys = call.memory().read(call.arg(KEYS), 4 * count as usize).unwrap_or_default();
        let mut keys: Vec<_> = keys.chunks(4).map(|key| unsigned(key, 4) as u32).collect();
        let given = Some(call.memory().words(given_at, count))
            .filter(|given| [given.len(), keys.len()] == [count as usize; 2])?;
        let (mut values, mut buffers) = (given.clone(), Vec::new());
        for key in LOG_BUFFERS {
            if !keys.contains(&key) && !keys.contains(&(key + 1)) {
                let mut buffer = vec![0; LOG_SIZE];
                keys.extend([key, key + 1]);
                values.extend([buffer.as_mut_ptr() as u64, LOG_SIZE as u64]);
                buffers.push(buffer);
            }
        }
        Some(Jit {
            keys,
            values: values.into_iter().map(AtomicU64::new).collect(),
            given,
            given_at,
            is_copy: !buffers.is_empty(),
            _buffers: buffers,
        })
    }

    /// The count, the keys and the values to pass.
    pub fn arguments(&self) -> [u64; 3] {
        [
            self.keys.len() as u64,
            self.keys.as_ptr() as u64,
            if self.is_copy { self.values.as_ptr() as u64 } else { self.given_at },
        ]
    }

    pub fn install(&self, call: &mut Hooked) {
        [COUNT, KEYS, VALUES].into_iter().zip(self.arguments()).for_each(|(names, value)| call.rewrite(names, value));
    }

    /// Hands the program the outputs among its options, and gives the log.
    pub fn finish_step(&self) -> String {
        let now = if self.is_copy {
            self.values.iter().map(|value| value.load(Relaxed)).collect()
        } else {
            Memory::CHECKED.words(self.given_at, self.given.len() as u64)
        };
        for (at, (&value, _)) in
            now.iter().zip(&self.given).enumerate().filter(|(_, (now, given))| self.is_copy && now != given)
        {
            // SAFETY: the driver would have written there.
            unsafe { memory::write(self.given_at + 8 * at as u64, value) };
        }
        let log = |key: u32| {
            let [buffer, size] = [key, key + 1].map(|key| self.keys.iter().position(|&own| own == key));
            // The program's own buffer may hold rubbish until the driver has set the length.
            let len = now.get(size?).filter(|&len| self.given.get(size.unwrap_or(0)) != Some(len))?;
            Memory::CHECKED.string(*now.get(buffer?)?, *len as u32 as usize).map(text_of).filter(|log| !log.is_empty())
        };
        LOG_BUFFERS.into_iter().filter_map(log).collect::<Vec<_>>().join("\n")
    }

    /// The program's own options, less the logs and the time that they ask for.
    pub fn inputs(&self) -> impl Iterator<Item = (u32, u64)> {
        let options = self.keys.iter().copied().zip(self.given.iter().copied());
        options.filter(|(key, _)| !(CU_JIT_WALL_TIME..=LOG_BUFFERS[1] + 1).contains(key))
    }

    pub fn describe(&self) -> String {
        let names = table::dictionary().sets.iter().find(|set| set.name(0) == Some("CU_JIT_MAX_REGISTERS"));
        let name = |key: u32| names.and_then(|names| names.name(key.into())).map_or(key.to_string(), String::from);
        // An address would make the same build look different in each run.
        let option = |(key, value): (u32, u64)| {
            if ["_NAMES", "_ADDRESSES"].iter().any(|end| name(key).ends_with(end)) {
                name(key)
            } else {
                format!("{}={}", name(key), value as u32)
            }
        };
        self.inputs().map(option).collect::<Vec<_>>().join(" ")
    }
}
