//! Sources and other large things, stored once under a hash of their content.

use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Written as 16 hex digits, so it is always safe as a file name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BlobId(u64);

impl BlobId {
    pub fn of(content: &[u8]) -> BlobId {
        BlobId(xxhash_rust::xxh3::xxh3_64(content))
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl From<BlobId> for String {
    fn from(id: BlobId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for BlobId {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<BlobId, Self::Error> {
        u64::from_str_radix(&digits, 16).map(BlobId)
    }
}

#[derive(Clone)]
pub struct Blobs {
    pub folder: PathBuf,
}

impl Blobs {
    pub fn in_recording(recording: &Path) -> Blobs {
        Blobs { folder: recording.join("blobs") }
    }

    pub fn path(&self, id: BlobId) -> PathBuf {
        self.folder.join(id.to_string())
    }

    pub fn read(&self, id: BlobId) -> io::Result<Vec<u8>> {
        let content = crate::files::read(&self.path(id), super::MOST_LARGE)?;
        if BlobId::of(&content) == id { Ok(content) } else { Err(io::Error::other("it is damaged")) }
    }
}
