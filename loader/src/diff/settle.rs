//! Rewrites a call's JSON without what differs from run to run: times, addresses and the numbers of objects.

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// The fields that are not compared. Sources are steps of their own.
const UNSTABLE: [&str; 9] = ["pid", "tid", "time_ns", "duration_ns", "stack", "site", "strings", "lengths", "pointers"];
/// NVRTC's source. In other libraries it is what a copy reads.
const SOURCE: &str = "src";

/// Numbers objects in the order in which one thread meets them, as the others may make theirs at any time.
#[derive(Default)]
pub struct Names {
    numbers: FxHashMap<String, usize>,
    out: Vec<u8>,
    is_nvrtc: bool,
}

impl Names {
    /// Empty for a damaged record. It builds no tree, which would take most of a `diff`'s time.
    pub fn settle(&mut self, json: &[u8], is_nvrtc: bool) -> &[u8] {
        self.is_nvrtc = is_nvrtc;
        self.out.clear();
        match (Settle { names: self, keeps_hex: false }).deserialize(&mut serde_json::Deserializer::from_slice(json)) {
            Ok(()) => &self.out,
            Err(_) => &[],
        }
    }

    fn put<E: Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut self.out, &value).map_err(E::custom)
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}

struct Settle<'a> {
    names: &'a mut Names,
    /// A hex number here is a value rather than an address.
    keeps_hex: bool,
}

impl<'de> DeserializeSeed<'de> for Settle<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Settle<'_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.names.put(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.names.put(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.names.put(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.names.put(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.names.put(value)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        // Untyped bytes may be padding.
        if text.starts_with('<') || (text.starts_with("0x") && !self.keeps_hex) {
            return self.names.put("");
        }
        let (name, offset) = text.split_once('+').unwrap_or((text, ""));
        let Some((kind, _)) = name.split_once('#').filter(|(_, number)| number.parse::<u64>().is_ok()) else {
            return self.names.put(text);
        };
        let (next, numbers) = (self.names.numbers.len(), &mut self.names.numbers);
        let number = numbers.get(name).copied().unwrap_or_else(|| *numbers.entry(name.into()).or_insert(next));
        self.names.put(format_args!("{kind}#{number}+{offset}"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.names.out.push(b'[');
        while items.next_element_seed(Settle { names: self.names, keeps_hex: false })?.is_some() {
            self.names.out.push(b',');
        }
        self.names.close(b']');
        Ok(())
    }

    /// Keys are the API's own names, which have no escapes.
    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.names.out.push(b'{');
        while let Some(key) = fields.next_key::<&str>()? {
            if UNSTABLE.contains(&key) || (key == SOURCE && self.names.is_nvrtc) {
                fields.next_value::<IgnoredAny>()?;
                continue;
            }
            self.names.put(key)?;
            self.names.out.push(b':');
            fields.next_value_seed(Settle { names: self.names, keeps_hex: matches!(key, "arg_value" | "pattern") })?;
            self.names.out.push(b',');
        }
        self.names.close(b'}');
        Ok(())
    }
}

#[test]
fn it_keeps_values_and_renumbers_objects() {
    let call = r##"{"pid":7,"stack":[{"a":1}],"args":{"arg_value":"0x10","p":"0x7f00","all":["buf#9+16","mem#4","buf#9",[],{},
        "<8 bytes>","a\"#b",-1,0.5,null,true],"site":{}}}"##;
    let settled = r##"{"args":{"arg_value":"0x10","p":"","all":["buf#0+16","mem#1+","buf#0+",[],{},"","a\"#b",-1,0.5,null,true]}}"##;
    let mut names = Names::default();
    assert_eq!(str::from_utf8(names.settle(call.as_bytes(), false)), Ok(settled));
    assert!(names.settle(b"{\"a\":", false).is_empty());
    assert_eq!([true, false].map(|is_nvrtc| names.settle(br#"{"src":1}"#, is_nvrtc) == b"{}"), [true, false]);
}
