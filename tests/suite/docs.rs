//! The manual's commands run as they are written, and print what it shows.

use gputrace_tests::{Run, Sandbox, built, root};
use regex::Regex;
use std::path::PathBuf;

fn pages() -> Vec<PathBuf> {
    let files = ["", "docs", "docs/tasks"].into_iter().flat_map(|folder| root().join(folder).read_dir().unwrap());
    files.map(|file| file.unwrap().path()).filter(|file| file.extension().is_some_and(|kind| kind == "md")).collect()
}

/// What a line stands for: `…` is any text, and times, ids and spacing may differ.
fn pattern(line: &str) -> Regex {
    let varying = Regex::new(r"\d+\\\.\d+[num]?s\b|\d+\\\.\d{6}|\b\d{5}\b").unwrap();
    let words = Vec::from_iter(line.split_whitespace().map(regex::escape)).join(" +");
    Regex::new(&format!("(?m)^ *{}$", varying.replace_all(&words, r"[\d.]+[num]?s?").replace('…', ".*"))).unwrap()
}

#[test]
fn each_console_session_is_real() {
    let (mut commands, path) = (0, format!("{}:{}", built(""), std::env::var("PATH").unwrap()));
    for page in pages() {
        let (sandbox, text, mut output) = (Sandbox::default(), std::fs::read_to_string(&page).unwrap(), String::new());
        std::os::unix::fs::symlink(root().join("demo"), sandbox.path("demo")).unwrap();
        let blocks = text.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for line in blocks.flat_map(str::lines) {
            let Some(script) = line.strip_prefix("$ ") else {
                assert!(pattern(line).is_match(&output), "{page:?} shows\n{line}\nand not\n{output}");
                continue;
            };
            let mut command = sandbox.shell(&format!("exec 2>&1; {script}"));
            command.envs(
                ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"]
                    .map(|name| (name, "1")),
            );
            let ran = command.env("PATH", &path).ran();
            assert!(
                ran.status.success() || ["crash", "hang", "diff"].iter().any(|word| script.contains(word)),
                "{script}: {}",
                ran.stdout
            );
            (output, commands) = (ran.stdout, commands + 1);
        }
    }
    assert!(commands > 30, "only {commands} were found");
}

#[test]
fn each_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#]*)#?([^)]*)\)").unwrap();
    for page in pages() {
        for (_, [file, anchor]) in
            link.captures_iter(&std::fs::read_to_string(&page).unwrap()).map(|link| link.extract())
        {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_anchor = |line: &str| {
                line.starts_with('#')
                    && line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").replace(['`', ','], "")
                        == anchor
            };
            let has_anchor = || std::fs::read_to_string(&target).unwrap().lines().any(is_anchor);
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{page:?}: {file}#{anchor}");
        }
    }
}

#[test]
fn the_reference_of_options_is_current() {
    let (text, path) = (Sandbox::default().gputrace("reference").ok().stdout, root().join("docs/options.md"));
    if std::env::var_os("BLESS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "BLESS=1 scripts/test docs rewrites it");
}
