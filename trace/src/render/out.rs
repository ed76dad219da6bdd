//! The words that lines are made of, as text or as JSON.

use crate::record::Entry;
use std::io::Write;

pub const RED: &str = "\x1b[1;31m";
pub const YELLOW: &str = "\x1b[33m";
pub const BOLD: &str = "\x1b[1m";
pub const DIM: &str = "\x1b[2m";

const HEX: &[u8; 16] = b"0123456789abcdef";

pub struct Out<'a, const JSON: bool> {
    pub bytes: &'a mut Vec<u8>,
    pub colour: bool,
}

impl<const JSON: bool> Out<'_, JSON> {
    /// For gputrace's own words and a dictionary's: nothing is escaped.
    #[inline]
    pub fn put(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
    }

    #[inline]
    pub fn either(&mut self, text: &str, json: &str) {
        self.put(if JSON { json } else { text });
    }

    #[inline]
    pub fn number(&mut self, number: impl itoa::Integer) {
        self.put(itoa::Buffer::new().format(number));
    }

    /// The same. Most are so short that calling `memcpy` would cost more than all else.
    #[inline]
    pub fn unsigned(&mut self, number: u64) {
        match number {
            ..10 => self.bytes.push(b'0' + number as u8),
            10..100 => self.bytes.extend_from_slice(&[b'0' + number as u8 / 10, b'0' + number as u8 % 10]),
            _ => self.number(number),
        }
    }

    pub fn hex(&mut self, number: u64) {
        self.put("0x");
        let digits = (number | 1).bit_width().div_ceil(4);
        self.bytes.extend((0..digits).rev().map(|digit| HEX[(number >> (digit * 4)) as usize & 15]));
    }

    pub fn hex_bytes<'b>(&mut self, bytes: impl Iterator<Item = &'b u8>) {
        self.bytes.extend(bytes.flat_map(|&byte| [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]));
    }

    pub fn format(&mut self, arguments: std::fmt::Arguments) {
        self.bytes.write_fmt(arguments).expect("a Vec takes any write");
    }

    /// Words that hold someone else's text.
    pub fn text(&mut self, arguments: std::fmt::Arguments) {
        self.escaped(arguments.to_string().as_bytes(), false);
    }

    pub fn line(&mut self, arguments: std::fmt::Arguments) {
        self.text(arguments);
        self.put("\n");
    }

    /// Ends a line of JSON with the fields of `object`.
    pub fn fields(&mut self, object: serde_json::Value) {
        for (name, value) in object.as_object().into_iter().flatten() {
            self.format(format_args!(",\"{name}\":{value}"));
        }
        self.put("}\n");
    }

    /// A bare word in text, and a string in JSON.
    #[inline]
    pub fn word<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.either("", "\"");
        let result = write(self);
        self.either("", "\"");
        result
    }

    #[inline]
    pub fn styled<T>(&mut self, style: &str, write: impl FnOnce(&mut Self) -> T) -> T {
        if !self.colour {
            return write(self);
        }
        self.put(style);
        let result = write(self);
        self.put("\x1b[0m");
        result
    }

    /// Someone else's text, in quotes.
    pub fn quoted(&mut self, text: &[u8], cut: bool) {
        self.put("\"");
        self.escaped(text, true);
        self.put(if cut { "…\"" } else { "\"" });
    }

    /// Someone else's text, such that it stays on its line and sends nothing to a terminal.
    #[inline]
    pub fn escaped(&mut self, text: &[u8], in_quotes: bool) {
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
        // Without a short cut, so that the compiler checks many bytes at once.
        if text.iter().fold(true, |plain, &byte| plain & is_plain(byte)) {
            return self.bytes.extend_from_slice(text);
        }
        self.escaped_slowly(text, in_quotes);
    }

    #[cold]
    fn escaped_slowly(&mut self, text: &[u8], in_quotes: bool) {
        let text = String::from_utf8_lossy(text);
        if JSON {
            let string = serde_json::Value::from(text).to_string();
            return self.put(&string[1..string.len() - 1]);
        }
        for c in text.chars() {
            match c {
                '\'' => self.put("'"),
                '"' | '\\' | '\t' if !in_quotes => self.bytes.push(c as u8),
                _ => self.format(format_args!("{}", c.escape_debug())),
            }
        }
    }

    /// A name from the program's code.
    #[inline]
    pub fn name(&mut self, name: &str) {
        self.escaped(name.as_bytes(), true);
    }

    /// Starts a line: its time and thread, and in JSON its type.
    #[inline]
    pub fn begin(&mut self, kind: &str, entry: &Entry) {
        if JSON {
            self.put("{\"type\":\"");
            self.put(kind);
            self.put("\",\"pid\":");
            self.number(entry.pid);
            if let Some(rank) = entry.rank {
                self.put(",\"rank\":");
                self.number(rank);
            }
            self.put(",\"tid\":");
            self.number(entry.tid);
            self.put(",\"time_ns\":");
            return self.number(entry.time_ns);
        }
        self.styled(DIM, |out| {
            out.unsigned(entry.time_ns / 1_000_000_000);
            let micros = (entry.time_ns / 1000 % 1_000_000) as u32;
            let [a, b, c, d, e, f] = [100_000, 10_000, 1000, 100, 10, 1].map(|unit| b'0' + (micros / unit % 10) as u8);
            out.bytes.extend_from_slice(&[b'.', a, b, c, d, e, f, b' ', b'[']);
            if let Some(rank) = entry.rank {
                out.put("rank ");
                out.number(rank);
                out.put(": ");
            }
            out.number(entry.tid);
            out.put("] ");
        });
    }

    pub fn duration(&mut self, ns: u64) {
        let (tenths, unit) = match ns {
            ..1_000 => {
                self.unsigned(ns);
                return self.put("ns");
            }
            1_000..1_000_000 => ((ns + 50) / 100, "us"),
            1_000_000..1_000_000_000 => ((ns + 50_000) / 100_000, "ms"),
            _ => (ns.saturating_add(50_000_000) / 100_000_000, "s"),
        };
        self.unsigned(tenths / 10);
        self.bytes.extend([b'.', b'0' + (tenths % 10) as u8]);
        self.put(unit);
    }
}
