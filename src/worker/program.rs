//! Finds the program that a worker starts for a harness.

use anyhow::{Context, Result, bail};

use crate::harness::{Harness, Needs, Program};
use crate::os;

/// Returns the harness's command. On the host, its program is a full path. An error names what the CLI needs and
/// lacks, and says how to fix that. Blocks.
pub fn find_command(harness: &Harness) -> Result<Vec<String>> {
    let settings = &harness.settings;
    if let (None, Program::BuiltIn(subcommand)) = (&settings.command, &harness.description.program) {
        return Ok(os::own_command(subcommand));
    }
    let path = settings.env.get("PATH");
    let program = match settings.pool {
        Some(_) => Some(harness.program().to_owned()),
        None => os::find(harness.program(), path).and_then(|found| found.into_os_string().into_string().ok()),
    };
    let program =
        program.with_context(|| format!("`{}` not found, {}", harness.program(), harness.install_fix()))?;
    match harness.description.needs {
        Needs::Tmux => drop(os::find_tmux(path)?),
        Needs::Proxy { variable, fix } if harness.proxy().is_none() => bail!("{variable} is not set; {fix}"),
        Needs::Proxy { .. } | Needs::Nothing => {}
    }
    Ok([program].into_iter().chain(settings.command.iter().flatten().skip(1).cloned()).collect())
}
