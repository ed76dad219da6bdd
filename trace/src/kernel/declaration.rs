//! Reads a kernel's name and parameters from C++: from a mangled symbol, or from its source.

use super::{Param, Scalar};
use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// PyTorch's kernels nest deeper than the library's default allows.
const RECURSION_LIMIT: u32 = 200;

/// The positions of the characters that are inside no brackets, other than the brackets themselves.
fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0u32;
    text.char_indices().filter(move |&(_, c)| {
        let before = depth;
        match c {
            '(' | '<' | '[' | '{' => depth += 1,
            ')' | '>' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        before == 0 || depth == 0
    })
}

fn split_list(list: &str) -> Vec<&str> {
    let ends = outermost(list).filter(|&(_, c)| c == ',').map(|(at, _)| at).chain([list.len()]);
    let items = ends.scan(0, |start, end| Some(list[std::mem::replace(start, end + 1)..end].trim()));
    items.filter(|item| !item.is_empty() && *item != "void").collect()
}

/// Those of the first template in `text`.
pub fn template_arguments(text: &str) -> Vec<&str> {
    let list = text.find('<').map_or("", |start| &text[start..]);
    outermost(list).nth(1).map_or(Vec::new(), |(end, _)| split_list(&list[1..end]))
}

/// A short symbol can stand for a name of any length, as its parts refer to earlier ones.
struct Limited(String);

impl std::fmt::Write for Limited {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        if self.0.len() > 1 << 20 { Err(std::fmt::Error) } else { self.0.write_str(text) }
    }
}

/// The function's name, and its parameters' types.
pub fn demangle(symbol: &str) -> Option<(String, Vec<String>)> {
    // Without this, a kernel called `f` would be taken for the type `float`.
    symbol.strip_prefix("_Z")?;
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(RECURSION_LIMIT)).ok()?;
    let mut text = Limited(String::new());
    parsed
        .structured_demangle(&mut text, &DemangleOptions::new().no_return_type().recursion_limit(RECURSION_LIMIT))
        .ok()?;
    let (mut depth, text) = (0, text.0.trim_end_matches(['&', ' ']).trim_end_matches(" const"));
    let opens_list = |c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    };
    let (name, list) = text.split_at(text.rfind(opens_list).filter(|_| text.ends_with(')'))?);
    Some((name.into(), split_list(&list[1..list.len() - 1]).into_iter().map(String::from).collect()))
}

/// A name that fits a line: PyTorch's run to thousands of characters. The most deeply nested
/// arguments go first.
pub fn brief_name(name: &str, most: usize) -> String {
    let name = &name.replace("(anonymous namespace)::", "");
    let up_to = |deepest: u32| {
        let (mut brief, mut depth) = (String::new(), 0u32);
        for (at, c) in name.char_indices() {
            depth = depth.saturating_sub(matches!(c, '>' | ')').into());
            brief.extend((depth <= deepest).then_some(c));
            if matches!(c, '<' | '(') {
                brief.extend((depth == deepest && !name[at + 1..].starts_with(['>', ')'])).then_some('…'));
                depth += 1;
            }
        }
        brief
    };
    let name = (name.len() <= most).then(|| name.to_owned());
    name.or_else(|| (1..5).rev().map(up_to).find(|brief| brief.len() <= most)).unwrap_or_else(|| up_to(0))
}

pub fn base_name(name: &str) -> &str {
    let start = outermost(name).filter(|&(_, c)| c == ':').last().map_or(0, |(at, _)| at + 1);
    name[start..].split('<').next().unwrap_or(name)
}

pub fn without_comments(source: &str) -> String {
    let (mut code, mut rest) = (String::new(), source);
    while let Some((at, _)) = rest.match_indices('/').find(|&(at, _)| rest[at + 1..].starts_with(['/', '*'])) {
        let end = if rest[at + 1..].starts_with('/') { "\n" } else { "*/" };
        code.extend([&rest[..at], " "]);
        rest = rest[at + 2..].split_once(end).map_or("", |(_, after)| after);
    }
    code + rest
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Adds the names and types from the kernel's declaration in `code`, which has no comments. A wrong
/// name is worse than none, so anything in doubt is left alone: overloads, macros, `#if`.
pub fn add_declared(params: &mut [Param], symbol: &str, code: &str) -> Option<()> {
    let demangled = demangle(symbol);
    let name = demangled.as_ref().map_or(symbol, |(name, _)| base_name(name));
    let mut lists = code.match_indices(name).filter_map(|(at, _)| {
        let before = code[..at]
            .rsplit([';', '{', '}'])
            .next()
            .filter(|before| before.contains("__global__") && !before.ends_with(is_word));
        let after = before.and(Some(code[at + name.len()..].trim_start())).filter(|after| after.starts_with('('))?;
        Some(&after[1..outermost(after).nth(1)?.0])
    });
    let list = lists.next().filter(|&list| !list.contains('#') && lists.all(|other| other == list))?;
    let declared = Some(split_list(list)).filter(|declared| declared.len() == params.len())?;
    for (param, item) in params.iter_mut().zip(declared) {
        let item = item.split('=').next().unwrap_or(item).trim();
        let (item, is_array) = item.split_once('[').map_or((item, false), |(item, _)| (item.trim(), true));
        let ty = item.trim_end_matches(is_word);
        // With one word, or words that make a type, there is no name.
        if ty.replace("const", "").contains(is_word)
            && ty != item
            && !ty.ends_with(':')
            && Scalar::parse(item).is_none()
        {
            param.name = Some(item[ty.len()..].into());
            param.declare(format!("{}{}", ty.trim(), if is_array { " *" } else { "" }));
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_name_gives_the_name_and_types() {
        let (name, types) = demangle(
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_",
        )
        .unwrap();
        assert_eq!(base_name(&name), "vectorized_elementwise_kernel");
        assert!(name.starts_with("at::native::vectorized_elementwise_kernel<4, "), "{name}");
        assert_eq!((types.len(), &types[0][..], &types[1][..]), (3, "int", "at::native::FillFunctor<float>"));
        assert_eq!(demangle("_Z4nonev"), Some(("none".into(), Vec::new())));
        assert_eq!(demangle("f"), None);
    }

    #[test]
    fn a_long_name_loses_its_deepest_arguments() {
        let long = "x".repeat(400);
        assert_eq!(brief_name("a<b<c>, d(e)>", 300), "a<b<c>, d(e)>");
        assert_eq!(brief_name(&format!("n::a<4, b<c<{long}>, f()>, d(e)>"), 300), "n::a<4, b<c<…>, f()>, d(e)>");
        assert_eq!(brief_name(&format!("n::a<{long}>"), 300), "n::a<…>");
    }

    fn declared(source: &str) -> Vec<String> {
        let mut params = [".u64", ".f32"].map(|ty| Param {
            ty: Some(ty.into()),
            size: if ty == ".u64" { 8 } else { 4 },
            ..Param::default()
        });
        add_declared(&mut params, "k", &without_comments(source));
        params
            .iter()
            .map(|param| format!("{} {}", param.ty.as_ref().unwrap(), param.name.as_deref().unwrap_or("?")))
            .collect()
    }

    #[test]
    fn a_declaration_gives_names_only_when_it_is_plain() {
        let plain = "void pick(int a); extern \"C\" __global__ void __launch_bounds__(1) k (const A<1, 2> *in /* a, b */, T by) { k(1, 2); }";
        assert_eq!(declared(plain), ["const A<1, 2> * in", ".f32 by"]);
        assert_eq!(declared("__global__ void k(float a[], float b = 1) {}"), ["float * a", "float b"]);
        assert_eq!(declared("__global__ void k(float *a, const T) {}"), ["float * a", ".f32 ?"]);
        assert_eq!(declared("#define int float\n__global__ void k(float *a, int b) {}"), ["float * a", ".f32 b"]);
        for doubtful in [
            "__global__ void k(ARGUMENTS) {}",
            "__global__ void k(float *a,\n#if X\n float b\n#endif\n) {}",
            "__global__ void k(float *a, float b) {} __global__ void k(float *c, float d) {}",
        ] {
            assert_eq!(declared(doubtful), [".u64 ?", ".f32 ?"], "{doubtful}");
        }
    }
}
