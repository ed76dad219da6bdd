//! The parameters of the kernels in an image, as its PTX gives them.

use gputrace_trace::image::{Part, ptx};
use gputrace_trace::kernel::{Param, add_declared, without_comments};
use std::collections::HashMap;
use std::sync::OnceLock;

type Table = HashMap<String, Vec<Param>>;

pub struct Signatures {
    table: OnceLock<Table>,
    /// Compressed PTX, which is unpacked only if a kernel that needs it is launched.
    packed: Option<(Part, Vec<u8>)>,
}

fn parse(text: &[u8]) -> Table {
    ptx::entries(text).filter_map(|(symbol, params)| Some((symbol, params?))).collect()
}

impl Signatures {
    /// `source` is the CUDA that the PTX was compiled from.
    pub fn of_ptx(text: &[u8], source: Option<&[u8]>) -> Signatures {
        let mut table = parse(text);
        if let Some(code) = source.map(|source| without_comments(&String::from_utf8_lossy(source))) {
            for (symbol, params) in &mut table {
                add_declared(params, symbol, &code);
            }
        }
        Signatures { table: table.into(), packed: None }
    }

    pub fn of_part(part: &Part, stored: &[u8]) -> Signatures {
        match part.is_compressed() {
            true => Signatures { table: OnceLock::new(), packed: Some((part.clone(), stored.into())) },
            false => Signatures::of_ptx(&part.unpack(stored).unwrap_or_default(), None),
        }
    }

    pub fn symbols(&self) -> impl Iterator<Item = &String> {
        self.params("", true);
        self.table.get().into_iter().flat_map(HashMap::keys)
    }

    /// `may_unpack` is false where the symbol is mangled and the driver has given the sizes.
    pub fn params(&self, symbol: &str, may_unpack: bool) -> Option<&Vec<Param>> {
        let unpack = || parse(&self.packed.as_ref().and_then(|(part, stored)| part.unpack(stored)).unwrap_or_default());
        if may_unpack { self.table.get_or_init(unpack) } else { self.table.get()? }.get(symbol)
    }
}
