//! Merges the headers with the notes now, so that a traced program only has to load the result.

use std::{env, fs, path::PathBuf};

fn main() -> anyhow::Result<()> {
    let (api, dictionary) = gputrace_api::compile()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("api.bin"), postcard::to_vec(&api)?)?;
    fs::write(out.join("dictionary.bin"), postcard::to_vec(&dictionary)?)?;
    fs::write(out.join("dictionary.json"), serde_json::to_vec(&dictionary)?)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
