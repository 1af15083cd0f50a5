//! Checks, before anything is bound, that a harness's CLI can be started.

use std::path::PathBuf;
use std::sync::Arc;

use crate::harness::{Harness, Launch, Program};
use crate::process::{self, Access, Tmux};
use crate::store::RunHead;
use crate::turn::{Failure, FailureKind, Permissions};

/// `cwd` is checked only if the client chose it.
pub async fn launch(
    harness: &Arc<Harness>,
    cwd: PathBuf,
    cwd_is_chosen: bool,
    is_confined: bool,
    permission_limit: Permissions,
    run: &RunHead,
) -> Result<Launch, Failure> {
    let (name, is_one_off) =
        (run.session_name.as_ref().unwrap_or(&run.id).clone(), run.session_name.is_none());
    let harness = Arc::clone(harness);
    let check = move || {
        let permissions = harness.settings.permissions.min(permission_limit);
        let access = match permissions {
            _ if !is_confined => Access::Unconfined,
            Permissions::Full => Access::Write,
            Permissions::ReadOnly | Permissions::None => Access::Read,
        };
        if cwd_is_chosen {
            process::check_dir(&cwd, access)
                .map_err(|why| Failure::new(FailureKind::InvalidRequest, format!("cwd {why}")))?;
        }
        let missing = |why| Failure::new(FailureKind::CliMissing, format!("{}: {why}", harness.name()));
        Ok(Launch {
            protocol: harness.description.protocol,
            command: find_command(&harness).map_err(missing)?,
            env: harness.settings.env.clone(),
            cwd,
            name,
            is_one_off,
            permissions,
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
    if harness.description.needs_tmux {
        Tmux::find_program(path).map_err(|error| error.to_string())?;
    }
    Ok([program].into_iter().chain(settings.command.iter().flatten().skip(1).cloned()).collect())
}
