//! Gives the command a copy of the library to carry, as `cargo install` installs nothing else.
//!
//! `GPUTRACE_LIBRARY` names one that is built already. If it is empty, or in a debug build, none is carried.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, error::Error, fs};

fn build_library(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let (target, folder) = (env::var("TARGET")?, out.join("shim"));
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--release", "--locked", "-p", "gputrace-shim", "--target", &target]);
    if !cargo.arg("--target-dir").arg(&folder).env("CARGO_BUILD_BUILD_DIR", &folder).status()?.success() {
        return Err("the library did not build".into());
    }
    for source in ["api", "trace", "shim", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    Ok(folder.join(target).join("release/libgputrace.so"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed=GPUTRACE_LIBRARY");
    let library = match env::var_os("GPUTRACE_LIBRARY") {
        Some(path) if !path.is_empty() => {
            println!("cargo::rerun-if-changed={}", path.display());
            fs::read(path)?
        }
        None if env::var("PROFILE")? == "release" => fs::read(build_library(&out)?)?,
        _ => Vec::new(),
    };
    println!("cargo::rustc-env=LIBRARY_ID={:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(&library));
    Ok(fs::write(out.join("library"), library)?)
}
