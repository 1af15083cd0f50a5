//! Checks, before anything is bound, that a harness's CLI can be started.

use std::path::PathBuf;
use std::sync::Arc;

use crate::harness::{Harness, Launch, Program};
use crate::process;
use crate::turn::{Failure, FailureKind, Permissions};

/// `cwd` has to exist only if the client chose it.
pub async fn launch(
    harness: &Arc<Harness>,
    cwd: PathBuf,
    cwd_is_chosen: bool,
    permission_limit: Permissions,
    is_one_off: bool,
) -> Result<Launch, Failure> {
    let harness = Arc::clone(harness);
    let check = move || {
        if cwd_is_chosen {
            // The `.` also tests that the directory may be entered.
            std::fs::metadata(cwd.join(".")).map_err(|error| {
                let message = format!("cwd {} is not a directory the bridge can use: {error}", cwd.display());
                Failure::new(FailureKind::InvalidRequest, message)
            })?;
        }
        let missing =
            || Failure::new(FailureKind::CliMissing, format!("{}: {}", harness.name(), not_found(&harness)));
        Ok(Launch {
            protocol: harness.description.protocol,
            command: find_command(&harness).ok_or_else(missing)?,
            env: harness.settings.env.clone(),
            cwd,
            is_one_off,
            permissions: harness.settings.permissions.min(permission_limit),
        })
    };
    tokio::task::spawn_blocking(check)
        .await
        .map_err(|error| Failure::new(FailureKind::Internal, error.to_string()))?
}

/// The harness's command with its program as a full path, if that is installed. Blocks.
pub(super) fn find_command(harness: &Harness) -> Option<Vec<String>> {
    let settings = &harness.settings;
    if let (None, Program::BuiltIn(subcommand)) = (&settings.command, &harness.description.program) {
        return Some(process::own_command(subcommand));
    }
    let program =
        process::find(harness.program(), settings.env.get("PATH"))?.into_os_string().into_string().ok()?;
    Some([program].into_iter().chain(settings.command.iter().flatten().skip(1).cloned()).collect())
}

pub(super) fn not_found(harness: &Harness) -> String {
    format!("`{}` not found, {}", harness.program(), harness.install_fix())
}
