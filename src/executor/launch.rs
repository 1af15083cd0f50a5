//! Checks, before anything is bound, that a harness's CLI can be started.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::project_code;
use crate::harness::{Harness, Launch, Needs, Program, Toolbox};
use crate::process::{self, Access, Tmux};
use crate::store::RunHead;
use crate::turn::{Failure, FailureKind, Permissions};

/// `cwd` is checked only if the client chose it.
pub async fn launch(
    harness: &Arc<Harness>,
    cwd: PathBuf,
    cwd_is_chosen: bool,
    is_confined: bool,
    asked: Toolbox,
    run: &RunHead,
) -> Result<Launch, Failure> {
    let (name, is_one_off) =
        (run.session_name.as_ref().unwrap_or(&run.id).clone(), run.session_name.is_none());
    let harness = Arc::clone(harness);
    let check = move || {
        let tools = harness.grant(asked).map_err(|why| Failure::new(FailureKind::InvalidRequest, why))?;
        let access = match tools.permissions {
            _ if !is_confined => Access::Unconfined,
            Permissions::Full => Access::Write,
            Permissions::ReadOnly | Permissions::None => Access::Read,
        };
        if cwd_is_chosen {
            process::check_dir(&cwd, access)
                .map_err(|why| Failure::new(FailureKind::InvalidRequest, format!("cwd {why}")))?;
        }
        let signs = if tools.is_limited() { (harness.description.project_code)(&tools) } else { &[] };
        if let Some(path) = project_code::find(&cwd, harness.settings.env.get("HOME").map(Path::new), signs) {
            let (name, path) = (harness.name(), path.display());
            let why =
                format!("cwd: {name} would run the code in {path}, which this turn's permissions forbid");
            return Err(Failure::new(FailureKind::InvalidRequest, why));
        }
        let missing = |why| Failure::new(FailureKind::CliMissing, format!("{}: {why}", harness.name()));
        Ok(Launch {
            kind: harness.settings.kind,
            command: find_command(&harness).map_err(missing)?,
            env: harness.settings.env.clone(),
            cwd,
            name,
            is_one_off,
            tools,
        })
    };
    tokio::task::spawn_blocking(check)
        .await
        .map_err(|error| Failure::new(FailureKind::Internal, error.to_string()))?
}

/// The harness's command with its program as a full path, or else what is missing and the fix. Blocks.
pub(super) fn find_command(harness: &Harness) -> Result<Vec<String>, String> {
    let settings = &harness.settings;
    if let (None, Program::BuiltIn(subcommand)) = (&settings.command, &harness.description.program) {
        return Ok(process::own_command(subcommand));
    }
    let path = settings.env.get("PATH");
    let program =
        process::find(harness.program(), path).and_then(|found| found.into_os_string().into_string().ok());
    let program =
        program.ok_or_else(|| format!("`{}` not found, {}", harness.program(), harness.install_fix()))?;
    match harness.description.needs {
        Needs::Nothing => {}
        Needs::Tmux => drop(Tmux::find_program(path).map_err(|error| error.to_string())?),
        Needs::Proxy { variable, fix } if harness.proxy().is_none() => {
            return Err(format!("{variable} is not set; {fix}"));
        }
        Needs::Proxy { .. } => {}
    }
    Ok([program].into_iter().chain(settings.command.iter().flatten().skip(1).cloned()).collect())
}
