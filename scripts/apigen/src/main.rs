//! Reads vendors' headers with libclang and prints a table for `api/headers`.
//!
//! Usage: `apigen UMBRELLA.h INCLUDE_DIR...`. The umbrella is read once with each folder, newest
//! release first; a later one adds only what the earlier ones no longer declare.

mod macros;
mod table;

use anyhow::{Context, Result, anyhow, bail};
use clang::diagnostic::Severity;
use clang::{Clang, Index, TranslationUnit, Unsaved};
use std::path::Path;

/// One release of a vendor's headers.
struct Release<'a> {
    index: &'a Index<'a>,
    umbrella: &'a Path,
    include: &'a Path,
}

impl<'a> Release<'a> {
    /// Parses the umbrella followed by `extra`.
    fn parse(&self, extra: &str) -> Result<TranslationUnit<'a>> {
        let text = format!("#include \"{}\"\n{extra}", self.umbrella.display());
        let include = format!("-I{}", self.include.display());
        Ok(self
            .index
            .parser("apigen.c")
            .unsaved(&[Unsaved::new("apigen.c", text)])
            .arguments(&[&include, "-ferror-limit=0"])
            .detailed_preprocessing_record(true)
            .parse()?)
    }

    /// Whether the vendor declared `entity`, rather than the system.
    fn declares(&self, entity: clang::Entity) -> bool {
        let file = entity.get_location().and_then(|at| at.get_file_location().file);
        file.is_some_and(|file| file.get_path().starts_with(self.include))
    }
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let umbrella = std::path::absolute(args.next().context("usage: apigen UMBRELLA.h INCLUDE_DIR...")?)?;
    let clang = Clang::new().map_err(|error| anyhow!(error))?;
    let index = Index::new(&clang, false, false);
    let mut table = table::Table::default();
    for include in args {
        let release = Release { index: &index, umbrella: &umbrella, include: Path::new(&include) };
        let unit = release.parse("")?;
        if let Some(error) = unit.get_diagnostics().iter().find(|d| d.get_severity() >= Severity::Error) {
            bail!("{error}");
        }
        table.add_declarations(&release, &unit)?;
        table.add_macros(macros::constants(&release, &unit)?);
    }
    print!("{table}");
    Ok(())
}
