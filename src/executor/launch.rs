//! Checks, before anything is bound, that a harness's CLI can be started.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{pool, project_code};
use crate::harness::{Harness, Launch, Needs, Program, ProjectCode, Toolbox};
use crate::process::{self, Access, Tmux};
use crate::turn::{Failure, FailureKind, Permissions};

/// `cwd` is checked only if the client chose it.
pub async fn launch(
    harness: &Arc<Harness>,
    cwd: PathBuf,
    cwd_is_chosen: bool,
    is_confined: bool,
    asked: Toolbox,
    name: String,
    is_one_off: bool,
) -> Result<Launch, Failure> {
    let harness = Arc::clone(harness);
    let check = move || {
        let tools = harness.grant(asked).map_err(|why| Failure::new(FailureKind::InvalidRequest, why))?;
        let bad_cwd = |why| Failure::new(FailureKind::InvalidRequest, format!("cwd: {why}"));
        let missing = |why| Failure::new(FailureKind::CliMissing, format!("{}: {why}", harness.name()));
        let (kind, env) = (harness.settings.kind, harness.settings.env.clone());
        let is_plain_chat = tools.permissions == Permissions::None && !cwd_is_chosen;
        let mut launch = Launch {
            kind,
            command: Vec::new(),
            version: None,
            env,
            cwd,
            name,
            is_one_off,
            is_plain_chat,
            tools,
        };
        match &harness.settings.pool {
            Some(pool) => {
                launch.env = pool::cli_env(&harness, pool);
                if cwd_is_chosen {
                    launch.cwd = pool::resolve_cwd(pool, &launch.cwd).map_err(bad_cwd)?;
                }
            }
            None => check_on_host(&launch, cwd_is_chosen, is_confined)?,
        }
        launch.command = find_command(&harness).map_err(missing)?;
        Ok(launch)
    };
    tokio::task::spawn_blocking(check)
        .await
        .map_err(|error| Failure::new(FailureKind::Internal, error.to_string()))?
}

/// Blocks.
fn check_on_host(launch: &Launch, cwd_is_chosen: bool, is_confined: bool) -> Result<(), Failure> {
    let refuse = |why| Failure::new(FailureKind::InvalidRequest, why);
    let access = match launch.tools.permissions {
        _ if !is_confined => Access::Unconfined,
        Permissions::Full => Access::Write,
        Permissions::ReadOnly | Permissions::None => Access::Read,
    };
    if cwd_is_chosen {
        process::check_dir(&launch.cwd, access).map_err(|why| refuse(format!("cwd {why}")))?;
    }
    check_project(launch)
}

/// Blocks.
pub(super) fn check_project(launch: &Launch) -> Result<(), Failure> {
    let found = project_code::find(&launch.cwd, launch.env.get("HOME").map(Path::new), launch.project_code());
    found.map_or(Ok(()), |path| {
        Err(Failure::new(FailureKind::InvalidRequest, format!("cwd: {}", ProjectCode::refusal(&path))))
    })
}

/// The harness's command, or else what is missing and the fix. On the host, its program is a full path. Blocks.
pub(super) fn find_command(harness: &Harness) -> Result<Vec<String>, String> {
    let settings = &harness.settings;
    if let (None, Program::BuiltIn(subcommand)) = (&settings.command, &harness.description.program) {
        return Ok(process::own_command(subcommand));
    }
    let path = settings.env.get("PATH");
    let program = match settings.pool {
        Some(_) => Some(harness.program().to_owned()),
        None => {
            process::find(harness.program(), path).and_then(|found| found.into_os_string().into_string().ok())
        }
    };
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
