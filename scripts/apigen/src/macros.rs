//! Integer constants that the headers give as `#define`s.

use crate::Release;
use anyhow::Result;
use clang::{EntityKind, EvaluationResult, TranslationUnit};
use std::collections::HashMap;

pub struct Constant {
    /// The type that the nearest comment above names, as in `/* cl_mem_flags - bitfield */`.
    pub group: String,
    pub name: String,
    pub value: i64,
}

pub fn constants(release: &Release, unit: &TranslationUnit) -> Result<Vec<Constant>> {
    let mut found = Vec::new();
    let mut files = HashMap::new();
    for entity in unit.get_entity().get_children() {
        if entity.get_kind() != EntityKind::MacroDefinition || !release.declares(entity) {
            continue;
        }
        let (Some(name), Some(at)) = (entity.get_name(), entity.get_location()) else { continue };
        let at = at.get_file_location();
        let Some(file) = at.file.filter(|_| is_constant_name(&name)) else { continue };
        let text = files.entry(file.get_path()).or_insert_with(|| file.get_contents().unwrap_or_default());
        found.push((name, group_above(&text[..at.offset as usize])));
    }

    // The compiler works out the values; a macro that is no integer fails to evaluate.
    let probes: String = found.iter().map(|(name, _)| format!("const long probe_{name} = ({name}) | 0;\n")).collect();
    let probed = release.parse(&probes)?;
    let mut values = HashMap::new();
    for entity in probed.get_entity().get_children() {
        if entity.get_kind() == EntityKind::VarDecl
            && let Some(EvaluationResult::SignedInteger(value)) = entity.evaluate()
        {
            values.insert(entity.get_name().unwrap_or_default(), value);
        }
    }
    let constant = |(name, group)| Some(Constant { value: *values.get(&format!("probe_{name}"))?, name, group });
    Ok(found.into_iter().filter_map(constant).collect())
}

fn is_constant_name(name: &str) -> bool {
    ["CL_", "CU_", "CUDA_", "NVRTC_"].iter().any(|prefix| name.starts_with(prefix))
        && !name.contains(char::is_lowercase)
        && !name.ends_with("_EXTENSION_VERSION")
}

fn group_above(text: &str) -> String {
    for line in text.lines().rev() {
        if line.starts_with("/***") {
            break;
        }
        let Some(comment) = line.strip_prefix("/* ") else { continue };
        match comment.split_whitespace().next().unwrap_or_default() {
            // It goes on to name a struct's field, not a type.
            "cl_uint" => break,
            word if word.starts_with("cl_") => return word.trim_end_matches([':', '.', '?']).into(),
            "Error" => return "errors".into(),
            // Remarks on one value, in the middle of a group.
            word if word == "reserved" || word.starts_with("0x") => {}
            _ => break,
        }
    }
    "other".into()
}
