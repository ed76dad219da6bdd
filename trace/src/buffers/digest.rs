//! Hashes that tell what a launch has written, without a copy of what was there.

use super::BLOCK;
use super::manifest::Buffer;
use serde::{Deserialize, Serialize};
use std::hash::Hasher;
use twox_hash::XxHash3_64;

/// A hash for each block.
#[derive(Default)]
pub struct Digest(Vec<[u8; 8]>);

/// A buffer after a launch. Memory that the launch has left alone may hold anything, and so may what
/// it has overwritten. So two outputs differ only if both hashes do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    /// Such as `arg1` or `arg0+8`, whatever the driver knows of names.
    pub place: String,
    /// Such as ``argument 1 (`float* out`)``.
    pub argument: String,
    pub buffer: String,
    pub bytes: u64,
    pub hash: String,
    /// Of the blocks that have changed.
    pub changed_bytes: u64,
    pub changed_hash: String,
}

impl Digest {
    pub fn add(&mut self, piece: &[u8]) {
        self.0.extend(piece.chunks(BLOCK).map(|block| XxHash3_64::oneshot(block).to_le_bytes()));
    }

    pub fn whole(&self) -> u64 {
        XxHash3_64::oneshot(self.0.as_flattened())
    }

    pub fn since(&self, before: &Digest, buffer: &Buffer) -> Output {
        let (place, bytes) = (buffer.before.split('.').next().unwrap_or_default().into(), buffer.bytes);
        let (mut changes, mut changed_bytes) = (XxHash3_64::new(), 0);
        for (at, (block, _)) in
            (0..).step_by(BLOCK).zip(self.0.iter().zip(&before.0)).filter(|(_, (new, old))| new != old)
        {
            changes.write([u64::to_le_bytes(at), *block].as_flattened());
            changed_bytes += (bytes - at).min(BLOCK as u64);
        }
        let [hash, changed_hash] = [self.whole(), changes.finish()].map(|hash| format!("{hash:016x}"));
        Output {
            place,
            argument: buffer.argument.clone(),
            buffer: buffer.object.clone(),
            bytes,
            hash,
            changed_bytes,
            changed_hash,
        }
    }
}

impl Output {
    pub fn differs_from(&self, other: &Output) -> bool {
        self.hash != other.hash && self.changed_hash != other.changed_hash
    }
}

#[test]
fn only_what_a_launch_writes_tells_two_runs_apart() {
    let run = |before: [u8; 2], after: [u8; 2]| {
        let [before, after] = [before, after].map(|blocks| {
            let mut digest = Digest::default();
            blocks.iter().for_each(|&byte| digest.add(&[byte; BLOCK]));
            digest
        });
        after.since(&before, &Buffer { bytes: 2 * BLOCK as u64, ..Buffer::default() })
    };
    let first = run([0, 0], [1, 0]);
    assert_eq!(first.changed_bytes, BLOCK as u64);
    assert!(!first.differs_from(&run([7, 7], [1, 7])) && !first.differs_from(&run([1, 0], [1, 0])));
    assert!(first.differs_from(&run([0, 0], [2, 0])) && first.differs_from(&run([0, 0], [0, 0])));
}
