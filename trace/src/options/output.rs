//! Where the log goes, and in which form.

use super::{Value, keyword};
use crate::event::ProcessInfo;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    pub(super) const NAMES: [(&str, Format); 2] = [("text", Format::Text), ("json", Format::Json)];

    pub(super) fn parse(word: &str) -> Result<Format, String> {
        keyword(word, "format", &Format::NAMES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Output {
    #[default]
    Stderr,
    Stdout,
    File(FilePattern),
}

/// An absolute path in which `%p`, `%h`, `%r` and `%%` are still to be replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilePattern(pub PathBuf);

impl Output {
    /// The standard stream, if it is one.
    pub fn descriptor(&self) -> Option<i32> {
        match self {
            Output::Stderr => Some(2),
            Output::Stdout => Some(1),
            Output::File(_) => None,
        }
    }

    pub(super) fn parse(value: &Value) -> Result<Output, String> {
        match value.text().trim().to_lowercase().as_str() {
            "stderr" | "/dev/stderr" | "/dev/fd/2" => return Ok(Output::Stderr),
            "stdout" | "/dev/stdout" | "/dev/fd/1" | "-" => return Ok(Output::Stdout),
            _ => {}
        }
        // A percent sign in the current folder's name is no placeholder.
        let cwd = value.cwd.as_os_str().as_encoded_bytes().split(|&byte| byte == b'%');
        let cwd = OsString::from_vec(cwd.collect::<Vec<_>>().join(&b"%%"[..]));
        let pattern = FilePattern(Value { raw: value.raw, cwd: Path::new(&cwd) }.path()?);
        match pattern.replace(|_| Some(String::new())) {
            Some(_) => Ok(Output::File(pattern)),
            None => Err(format!("in {:?}, a % must start %p (process id), %h (host), %r (rank) or %%", value.text())),
        }
    }
}

impl FilePattern {
    pub fn for_process(&self, process: &ProcessInfo) -> PathBuf {
        let value = |letter| match letter {
            b'p' => Some(process.pid.to_string()),
            b'h' => Some(process.host.replace('/', "_")),
            _ => Some(process.rank.unwrap_or(0).to_string()),
        };
        self.replace(value).expect("it was checked when it was parsed")
    }

    /// The file, if all processes share one.
    pub fn fixed(&self) -> Option<PathBuf> {
        self.replace(|_| None)
    }

    fn replace(&self, value: impl Fn(u8) -> Option<String>) -> Option<PathBuf> {
        let mut path = Vec::new();
        let mut bytes = self.0.as_os_str().as_encoded_bytes().iter().copied();
        while let Some(byte) = bytes.next() {
            match (byte == b'%').then(|| bytes.next()) {
                None | Some(Some(b'%')) => path.push(byte),
                Some(Some(letter @ (b'p' | b'h' | b'r'))) => path.extend(value(letter)?.bytes()),
                Some(_) => return None,
            }
        }
        Some(OsString::from_vec(path).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_in_the_value_alone() {
        let value = Value { raw: "%h.%r.%p.100%%".as_ref(), cwd: Path::new("/a%pb") };
        let Ok(Output::File(pattern)) = Output::parse(&value) else { panic!("not a file") };
        let (program, host) = ("app".into(), "node".into());
        let process = ProcessInfo { pid: 7, parent: 1, program, host, rank: Some(3), start_unix_ns: 0 };
        assert_eq!(pattern.for_process(&process), Path::new("/a%pb/node.3.7.100%"));
        assert_eq!(pattern.fixed(), None);
    }
}
