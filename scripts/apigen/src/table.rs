//! Turns C declarations into rows of the table. `api/src/syntax.rs` has the grammar.

use crate::Release;
use crate::macros::Constant;
use anyhow::{Context, Result, bail};
use clang::{Entity, EntityKind, StorageClass, TranslationUnit, Type, TypeKind};
use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Write};

#[derive(Default)]
pub struct Table {
    types: BTreeMap<String, String>,
    functions: BTreeMap<String, String>,
    /// In the headers' order, which decides between two names for one value.
    macros: Vec<Constant>,
}

impl Table {
    pub fn add_declarations(&mut self, release: &Release, unit: &TranslationUnit) -> Result<()> {
        for entity in unit.get_entity().get_children() {
            let Some(name) = entity.get_name().filter(|_| release.declares(entity)) else { continue };
            match entity.get_kind() {
                // `__nvJitLinkCreate_13_5` and its kin are twins of the plain names: see the notes.
                EntityKind::FunctionDecl if name.starts_with("__") => {}
                EntityKind::FunctionDecl if entity.get_storage_class() != Some(StorageClass::Static) => {
                    self.add_function(release, entity, name)?;
                }
                // Many types appear in no signature: flags, and the results of queries.
                EntityKind::TypedefDecl if is_data_type(entity, &name) => {
                    self.spell(release, entity.get_type().context("no type")?, &name)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn add_macros(&mut self, constants: Vec<Constant>) {
        let mut known: HashSet<_> = self.macros.iter().map(|constant| constant.name.clone()).collect();
        self.macros.extend(constants.into_iter().filter(|constant| known.insert(constant.name.clone())));
    }

    fn add_function(&mut self, release: &Release, function: Entity, name: String) -> Result<()> {
        if self.functions.contains_key(&name) {
            return Ok(());
        }
        let mut params = Vec::new();
        for param in function.get_arguments().unwrap_or_default() {
            let param_name = param.get_name().with_context(|| format!("{name} has an unnamed parameter"))?;
            let mut spelled = self.spell(release, param.get_type().context("no type")?, &name)?;
            if let Some(item) = spelled.strip_prefix("[]") {
                spelled = format!("*mut {item}");
            }
            params.push(format!("{param_name}: {spelled}"));
        }
        let result = self.spell(release, function.get_result_type().context("no result type")?, &name)?;
        let row = format!("fn {name}({}) -> {result}\n", params.join(", "));
        self.functions.insert(name, row);
        Ok(())
    }

    /// Spells `ty`, adding rows for the types that it names. A struct, union or enum that is
    /// reached without a typedef is called `context`.
    fn spell(&mut self, release: &Release, ty: Type, context: &str) -> Result<String> {
        Ok(match ty.get_kind() {
            TypeKind::Elaborated => self.spell(release, ty.get_elaborated_type().context("no type")?, context)?,
            TypeKind::Typedef => self.spell_typedef(release, ty)?,
            TypeKind::Pointer => {
                let pointee = ty.get_pointee_type().context("no pointee")?;
                let canonical = pointee.get_canonical_type();
                // Functions, and structs that are opaque or that point to their own kind.
                if canonical.get_result_type().is_some() || pointee.get_display_name().contains("struct ") {
                    return Ok("address".into());
                }
                let access = if pointee.is_const_qualified() { "const" } else { "mut" };
                format!("*{access} {}", self.spell(release, pointee, context)?)
            }
            TypeKind::ConstantArray | TypeKind::IncompleteArray => {
                let count = ty.get_size().map(|count| count.to_string()).unwrap_or_default();
                format!("[{count}]{}", self.spell(release, ty.get_element_type().context("no element")?, context)?)
            }
            TypeKind::Record | TypeKind::Enum => {
                if !self.types.contains_key(context) {
                    let row = self.define(release, ty, context)?;
                    self.types.insert(context.into(), row);
                }
                context.into()
            }
            TypeKind::Void => "void".into(),
            TypeKind::CharS => "char".into(),
            TypeKind::Float | TypeKind::Double => format!("f{}", ty.get_sizeof()? * 8),
            _ if ty.is_signed_integer() => format!("i{}", ty.get_sizeof()? * 8),
            _ if ty.is_unsigned_integer() => format!("u{}", ty.get_sizeof()? * 8),
            kind => bail!("{context}: no spelling for a {kind:?}"),
        })
    }

    fn spell_typedef(&mut self, release: &Release, ty: Type) -> Result<String> {
        let declaration = ty.get_declaration().context("no declaration")?;
        let name = declaration.get_name().context("no name")?;
        let underlying = declaration.get_typedef_underlying_type().context("no type")?;
        if !release.declares(declaration) {
            return self.spell(release, underlying.get_canonical_type(), &name);
        }
        if !self.types.contains_key(&name) {
            let spelled = self.spell(release, underlying, &name)?;
            if spelled != name {
                self.types.insert(name.clone(), format!("alias {name} = {spelled}\n"));
            }
        }
        Ok(name)
    }

    fn define(&mut self, release: &Release, ty: Type, name: &str) -> Result<String> {
        let declaration = ty.get_declaration().context("no declaration")?;
        if ty.get_kind() == TypeKind::Enum {
            let mut row = format!("enum {name}\n");
            for constant in declaration.get_children() {
                if let (Some(name), Some((value, _))) = (constant.get_name(), constant.get_enum_constant_value()) {
                    writeln!(row, "  {name} {value}")?;
                }
            }
            return Ok(row);
        }
        let keyword = if declaration.get_kind() == EntityKind::UnionDecl { "union" } else { "struct" };
        let mut row = format!("{keyword} {name} {}\n", ty.get_sizeof()?);
        for field in ty.get_fields().unwrap_or_default() {
            let Some(field_name) = field_name(field) else { continue };
            let spelled = self.spell(release, field.get_type().context("no type")?, &format!("{name}.{field_name}"))?;
            writeln!(row, "  {} {field_name} {spelled}", field.get_offset_of_field()? / 8)?;
        }
        Ok(row)
    }
}

/// A field's name, or `None` for padding. An anonymous union takes the name of its first member.
fn field_name(field: Entity) -> Option<String> {
    match field.get_name().filter(|name| !name.is_empty() && !name.contains(' ')) {
        Some(name) => (!["reserved", "pad", "_"].iter().any(|prefix| name.starts_with(prefix))).then_some(name),
        None => field.get_type()?.get_fields()?.into_iter().find_map(field_name),
    }
}

/// Leaves out function types, and OpenCL's vector types, which only kernels use.
fn is_data_type(typedef: Entity, name: &str) -> bool {
    let Some(ty) = typedef.get_type().map(|ty| ty.get_canonical_type()) else { return false };
    let in_platform_header = (typedef.get_location().and_then(|at| at.get_file_location().file))
        .is_some_and(|file| file.get_path().ends_with("cl_platform.h"));
    let is_function = ty.get_pointee_type().unwrap_or(ty).get_result_type().is_some();
    !is_function && (!in_platform_header || name == "cl_float") && ty.get_sizeof().is_ok()
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "# @generated by scripts/generate-api from the vendors' headers. Do not edit.\n")?;
        self.functions.values().try_for_each(|row| out.write_str(row))?;
        writeln!(out)?;
        self.types.values().try_for_each(|row| out.write_str(row))?;
        writeln!(out)?;
        for group in self.macros.chunk_by(|a, b| a.group == b.group) {
            writeln!(out, "macros {}", group[0].group)?;
            group.iter().try_for_each(|constant| writeln!(out, "  {} {}", constant.name, constant.value))?;
        }
        Ok(())
    }
}
