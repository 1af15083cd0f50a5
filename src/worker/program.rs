//! Finds the program that a worker starts for a harness.

use crate::harness::{Harness, Needs, Program};
use crate::os;

/// Something that the CLI needs is missing. The message says how to fix that.
#[derive(Debug, thiserror::Error)]
pub enum MissingDependency {
    #[error("`{program}` not found, {fix}")]
    Program { program: String, fix: String },
    #[error("{variable} is not set; {fix}")]
    Proxy { variable: &'static str, fix: &'static str },
    #[error(transparent)]
    Tmux(std::io::Error),
}

/// Returns the harness's command. On the host, its program is a full path. Blocks.
pub fn find_command(harness: &Harness) -> Result<Vec<String>, MissingDependency> {
    let settings = &harness.settings;
    if let (None, Program::BuiltIn(subcommand)) = (&settings.command, &harness.description.program) {
        return Ok(os::own_command(subcommand));
    }
    let path = settings.env.get("PATH");
    let program = match settings.pool {
        Some(_) => Some(harness.program().to_owned()),
        None => os::find(harness.program(), path).and_then(|found| found.into_os_string().into_string().ok()),
    };
    let program = program.ok_or_else(|| MissingDependency::Program {
        program: harness.program().into(),
        fix: harness.install_fix(),
    })?;
    match harness.description.needs {
        Needs::Nothing => {}
        Needs::Tmux => drop(os::find_tmux(path).map_err(MissingDependency::Tmux)?),
        Needs::Proxy { variable, fix } if harness.proxy().is_none() => {
            return Err(MissingDependency::Proxy { variable, fix });
        }
        Needs::Proxy { .. } => {}
    }
    Ok([program].into_iter().chain(settings.command.iter().flatten().skip(1).cloned()).collect())
}
