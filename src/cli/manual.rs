//! The man page and shell completions, made from the arguments' own definitions.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

pub fn completions(whole: &Command, shell: Shell) -> Vec<u8> {
    // clap_complete would offer the hidden subcommands too.
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = Command::new(env!("CARGO_PKG_NAME")).version(env!("CARGO_PKG_VERSION"));
    command = command.args(whole.get_arguments()).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, env!("CARGO_PKG_NAME"), &mut script);
    // For bash, clap_complete 4.6 spells a name with a hyphen in two ways, so that no subcommand matches.
    String::from_utf8_lossy(&script).replace("cli__subcmd__bridge", "cli__bridge").into()
}

/// One page, with a section for each subcommand.
pub fn page(whole: &Command) -> io::Result<Vec<u8>> {
    let (mut command, mut page) = (whole.clone().disable_help_subcommand(true), Vec::new());
    command.build();
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    render_subcommands(&command, &mut page)?;
    Ok(page)
}

fn render_subcommands(parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        if command.has_subcommands() {
            render_subcommands(command, page)?;
            continue;
        }
        writeln!(page, ".SH \"{}\"", command.get_bin_name().unwrap_or_default())?;
        let (man, mut sections) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        for line in String::from_utf8_lossy(&sections).lines() {
            writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    Ok(())
}
