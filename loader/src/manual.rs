//! The man page, the shells' completions and `docs/options.md`, all from the command line's own definition.

use crate::cli;
use anyhow::Result;
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use gputrace_trace::options::{OPTIONS, Opt};
use std::io::{Write, stdout};

/// Less its hidden commands.
fn public() -> Command {
    let whole = cli::command();
    let top = Command::new("gputrace").version(env!("CARGO_PKG_VERSION")).disable_help_subcommand(true);
    let mut top = top
        .about(whole.get_about().cloned().unwrap_or_default())
        .after_help(whole.get_after_help().cloned().unwrap_or_default())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    top.build();
    top
}

fn usage(command: &Command) -> String {
    command.clone().render_usage().to_string().replace("Usage: ", "")
}

pub fn completions(shell: Shell) -> Result<()> {
    let with_words = |arg: Arg| match OPTIONS.iter().find(|option| arg.get_id() == option.flag).and_then(Opt::words) {
        Some(words) => arg.value_parser(words).value_hint(ValueHint::Unknown),
        None => arg,
    };
    let (mut top, mut script) = (public().mut_subcommands(|command| command.mut_args(with_words)), Vec::new());
    clap_complete::generate(shell, &mut top, "gputrace", &mut script);
    Ok(stdout().write_all(&script)?)
}

/// One page for all commands.
pub fn man() -> Result<()> {
    let (top, mut page) = (public(), Vec::new());
    let examples = |command: &Command| {
        command.get_after_help().map(|text| text.to_string().replace("Examples:\n", "").replace('-', "\\-"))
    };
    Man::new(top.clone()).render_title(&mut page)?;
    Man::new(top.clone()).render_name_section(&mut page)?;
    writeln!(page, ".SH SYNOPSIS\n.nf\n{}\n.fi", Vec::from_iter(top.get_subcommands().map(usage)).join("\n"))?;
    writeln!(page, ".SH EXAMPLES\n.nf\n{}\n.fi", examples(&top).unwrap_or_default())?;
    for command in top.get_subcommands() {
        let (about, mut options) = (command.get_about().cloned().unwrap_or_default(), Vec::new());
        writeln!(page, ".SH \"{}\"\n{about}.", usage(command).replace('-', "\\-"))?;
        examples(command).map(|text| writeln!(page, ".PP\n.nf\n{text}\n.fi")).transpose()?;
        Man::new(command.clone().mut_arg("help", |help| help.hide(true))).render_options_section(&mut options)?;
        page.extend(String::from_utf8(options)?.replace(".SH OPTIONS\n", "").replace(".SH ", ".SS ").bytes());
    }
    writeln!(
        page,
        ".SH ENVIRONMENT\nEach variable in brackets does the same for the library alone. A flag overrides it."
    )?;
    writeln!(page, ".SH \"EXIT STATUS\"\nrun ends as the program did. gputrace's own failure is {}.", crate::FAILURE)?;
    Ok(stdout().write_all(&page)?)
}

fn row(arg: &Arg) -> String {
    let flag = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default()
        + &arg.to_string().replace(['<', '>'], "");
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default().replace('*', "\\*");
    format!("| `{}` | {} |", flag.trim_end_matches("..."), help.replace(" [GPU_", " <br>`GPU_").replace(']', "`"))
}

pub fn reference() -> Result<()> {
    let (top, mut out) = (public(), stdout().lock());
    writeln!(out, "# Commands and options\n\n<!-- Generated from the option table: BLESS=1 scripts/test docs -->\n")?;
    writeln!(
        out,
        "A variable does the same as its flag for the library alone, and is 1 for a switch. A flag overrides it."
    )?;
    for command in top.get_subcommands() {
        let about = command.get_about().cloned().unwrap_or_default();
        writeln!(out, "\n## {}\n\n`{}`\n\n{about}.", command.get_name(), usage(command))?;
        let args =
            Vec::from_iter(command.get_arguments().filter(|arg| arg.get_id() != "help" && arg.get_help().is_some()));
        let mut headings = Vec::from_iter(args.iter().map(|arg| arg.get_help_heading()));
        headings.sort_by_key(|&heading| OPTIONS.iter().position(|option| Some(option.group.title) == heading));
        headings.dedup();
        for heading in headings {
            let group = OPTIONS.iter().map(|option| option.group).find(|group| Some(group.title) == heading);
            let title = group.map(|group| format!("[{}]({})", group.title, group.page)).unwrap_or_default();
            writeln!(out, "\n| {title} | |\n|---|---|")?;
            args.iter()
                .filter(|arg| arg.get_help_heading() == heading)
                .try_for_each(|arg| writeln!(out, "{}", row(arg)))?;
        }
    }
    Ok(())
}
