//! Lists the exports, from the API table.

use std::fmt::Write;
use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let symbols = gputrace_trace::table::load_api().symbols;
    let (mut names, mut rows, mut exports) = (String::new(), String::new(), String::new());
    let mut start = 0;
    for (index, (name, function)) in symbols.iter().enumerate() {
        write!(names, "{name}\\0")?;
        writeln!(rows, "Row {{ start: {start}, len: {}, function: {function} }},", name.len())?;
        writeln!(exports, "crate::arch::export!({name}, {index});")?;
        start += name.len() + 1;
    }
    let count = symbols.len();
    let code = format!(
        "pub const COUNT: usize = {count};\nconst NAMES: &[u8] = b\"{names}\";\nstatic ROWS: [Row; COUNT] = [\n{rows}];\n{exports}"
    );
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("symbols.rs"), code)?;
    println!("cargo::rerun-if-changed=build.rs");
    // The library's own calls to what it exports must not be interposed, and it is never unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic,-z,nodelete");
    Ok(())
}
