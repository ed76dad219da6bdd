//! The description of a captured launch. `docs/launches.md` gives its fields.

use super::Element;
use crate::recording::BlobId;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Number;
use std::path::Path;

pub const FILE: &str = "launch.json";
/// The format that this build writes, and the newest that it reads.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub gputrace: u32,
    pub kernel: String,
    pub symbol: String,
    /// Among those that `--kernel` picks, from 1.
    pub launch: u64,
    pub device: String,
    /// Where it was launched.
    pub site: Option<String>,
    #[serde(flatten)]
    pub run: Run,
    pub arguments: Vec<Argument>,
    pub buffers: Vec<Buffer>,
    /// What is missing, and may make a replay differ.
    pub left_out: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "api", rename_all = "lowercase")]
pub enum Run {
    OpenCl(OpenCl),
    Cuda(Cuda),
}

#[derive(Default, Serialize, Deserialize)]
pub struct OpenCl {
    /// File names. There is a binary only if there is no source.
    pub source: Option<String>,
    pub binary: Option<String>,
    pub options: String,
    /// Empty where the program gave NULL.
    pub offset: Vec<u64>,
    pub global: Vec<u64>,
    pub local: Vec<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Cuda {
    /// The file that was loaded.
    pub image: Option<String>,
    /// The PTX in it, with the hash that tells an edit.
    pub ptx: Option<(String, BlobId)>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Argument {
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub ty: Option<String>,
    #[serde(flatten)]
    pub value: Value,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Value {
    /// One, or a vector's.
    Numbers {
        element: Element,
        values: Vec<Number>,
    },
    /// `pointers` has offsets in the bytes, each with the index of its buffer.
    Bytes {
        hex: String,
        pointers: Vec<(u32, usize)>,
    },
    Buffer {
        buffer: usize,
    },
    Local {
        bytes: u64,
    },
    Sampler {
        normalized: u32,
        addressing: u32,
        filter: u32,
    },
    Unknown,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Buffer {
    /// The first that points to it.
    pub argument: String,
    pub object: String,
    pub element: Option<Element>,
    pub bytes: u64,
    /// Of CUDA's memory and SVM. Buffers that touch are parts of one block.
    pub address: Option<u64>,
    pub image: Option<Image>,
    pub before: String,
    /// The file is missing if the launch never finished.
    pub after: String,
}

/// As OpenCL describes one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Image {
    pub kind: u32,
    pub order: u32,
    pub data_type: u32,
    /// An array's length is its last.
    pub size: [u64; 3],
}

impl Value {
    /// As numbers, if those give the same bytes back.
    pub fn plain(element: Option<Element>, bytes: &[u8]) -> Value {
        let numbers = element.filter(|element| bytes.len().is_multiple_of(element.size())).and_then(|element| {
            let values = bytes.chunks(element.size()).map(|one| element.to_number(one)).collect::<Option<_>>()?;
            Some(Value::Numbers { element, values })
        });
        numbers.unwrap_or_else(|| Value::with_pointers(bytes, Vec::new()))
    }

    pub fn with_pointers(bytes: &[u8], pointers: Vec<(u32, usize)>) -> Value {
        Value::Bytes { hex: hex::encode(bytes), pointers }
    }

    /// What to pass, given the address of each buffer. `None` if it is not passed as bytes, or is wrong.
    pub fn bytes(&self, address_of: impl Fn(usize) -> Option<u64>) -> Option<Vec<u8>> {
        match self {
            Value::Numbers { element, values } => {
                Some(values.iter().map(|value| element.bytes_of(value)).collect::<Option<Vec<_>>>()?.concat())
            }
            Value::Bytes { hex, pointers } => {
                let mut bytes = hex::decode(hex.trim()).ok()?;
                for &(at, buffer) in pointers {
                    *bytes.get_mut(at as usize..)?.first_chunk_mut()? = address_of(buffer)?.to_le_bytes();
                }
                Some(bytes)
            }
            Value::Buffer { buffer } => Some(address_of(*buffer)?.to_le_bytes().into()),
            _ => None,
        }
    }
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Manifest> {
        let path = folder.join(FILE);
        let text = crate::files::read(&path, 64 << 20)
            .and_then(|text| String::from_utf8(text).map_err(std::io::Error::other))
            .with_context(|| format!("cannot read {path:?}"))?;
        let wrong = || format!("{path:?} is no manifest of a launch");
        let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(wrong)?;
        let version = json["gputrace"].as_u64().with_context(wrong)?;
        ensure!(
            version <= VERSION.into(),
            "{path:?} has format {version}, and this gputrace reads up to {VERSION}: upgrade it"
        );
        let manifest: Manifest = serde_json::from_value(json).with_context(wrong)?;
        // A capture comes from someone else, and must not have other files read.
        let code = match &manifest.run {
            Run::OpenCl(run) => [run.source.as_ref(), run.binary.as_ref()],
            Run::Cuda(run) => [run.image.as_ref(), run.ptx.as_ref().map(|ptx| &ptx.0)],
        };
        for name in
            manifest.buffers.iter().flat_map(|buffer| [&buffer.before, &buffer.after]).chain(code.into_iter().flatten())
        {
            ensure!(!name.contains('/'), "{path:?} names {name:?}, which is outside its folder");
        }
        Ok(manifest)
    }
}
