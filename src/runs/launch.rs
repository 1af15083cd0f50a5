//! Works out how a harness's CLI is started for a turn, and refuses the turn if the CLI cannot be started safely.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Context;
use super::jail::JailWanted;
use crate::harness::{Harness, Launch, Limits, ProjectCode, ToolSet, project_code_of};
use crate::model::{Failure, FailureKind, Permissions, ToolAccess};
use crate::os::container::Container;
use crate::os::{self, DirAccess};
use crate::pool;
use crate::worker::{find_command, project_code};

/// The fields of a [`Launch`] that depend on the turn, and not on the harness's settings.
pub struct LaunchRequest {
    /// A scratch directory may not exist yet.
    pub cwd: PathBuf,
    pub jail: JailWanted,
    pub tools: ToolSet,
    pub is_plain_chat: bool,
    pub name: String,
    pub is_one_off: bool,
    pub has_named_session: bool,
}

/// Checks the directory, finds the program and chooses the jail. The launch that it returns has no version.
pub async fn check(
    context: &Context,
    harness: &Arc<Harness>,
    request: LaunchRequest,
) -> Result<Launch, Failure> {
    let LaunchRequest { cwd, jail, tools, is_plain_chat, name, is_one_off, has_named_session } = request;
    let access = match tools.permissions {
        _ if !context.workers.is_confined() => DirAccess::Unconfined,
        Permissions::Full | Permissions::Ask => DirAccess::Write,
        Permissions::ReadOnly | Permissions::None => DirAccess::Read,
    };
    let (harness, jails) = (Arc::clone(harness), Arc::clone(&context.jails));
    off_runtime(move || {
        let settings = &harness.settings;
        let cwd = match &settings.pool {
            _ if jail.is_in_scratch_dir => cwd,
            Some(pool) => pool::resolve_cwd(pool, &cwd).map_err(|why| invalid(format!("cwd: {why}")))?,
            None => os::check_dir(&cwd, access).map(|()| cwd).map_err(|why| invalid(format!("cwd {why}")))?,
        };
        let command = find_command(&harness)
            .map_err(|why| Failure::new(FailureKind::CliMissing, format!("{}: {why}", harness.name())))?;
        let env = pool::cli_env(&harness);
        let launch = Launch {
            kind: settings.kind.into(),
            command,
            version: None,
            env,
            cwd,
            name,
            is_one_off,
            has_named_session,
            is_plain_chat,
            tools,
            jail: None,
        };
        let launch = jails.confine(&harness, launch, jail)?;
        // In a container, the worker makes this check.
        if settings.pool.is_some() { Ok(launch) } else { refuse_project_code(launch) }
    })
    .await
}

/// Returns the launch for the version of the CLI that is installed, or refuses what that version cannot do.
/// `container` comes with the id of its image.
pub async fn for_installed_version(
    context: &Context,
    harness: &Harness,
    launch: Launch,
    container: Option<(Container, String)>,
) -> Result<Launch, Failure> {
    let is_on_host = container.is_none();
    let version = context.readiness.version_for(harness.name(), &launch, container).await?;
    let was_checked = !project_code_of(&launch).is_empty();
    let launch = harness.for_version(launch, version)?;
    // An old version may run a project's code where the newest does not.
    match is_on_host && !was_checked && !project_code_of(&launch).is_empty() {
        true => off_runtime(move || refuse_project_code(launch)).await,
        false => Ok(launch),
    }
}

/// Moves a launch that has been checked to `cwd`, its place in a worktree.
pub async fn in_worktree(launch: Launch, cwd: PathBuf) -> Result<Launch, Failure> {
    off_runtime(move || refuse_project_code(Launch { cwd, ..launch })).await
}

/// The launch for a request that names only the harness. Spares use it until a real request shows what is wanted.
pub async fn default(context: Arc<Context>, harness: Arc<Harness>) -> Option<Launch> {
    let can_chat = harness.description.supports.limits >= Limits::ByLevel;
    let builtin_tools = if can_chat { harness.settings.builtin_tools } else { Some(true) };
    let permissions = ToolAccess::default().permission_limit(builtin_tools);
    let tools = harness.grant(ToolSet { permissions, ..ToolSet::default() }).ok()?;
    let request = LaunchRequest {
        cwd: PathBuf::new(),
        jail: JailWanted { is_owners: true, is_in_scratch_dir: true, asked: None, workspace: String::new() },
        is_plain_chat: tools.permissions == Permissions::None,
        tools,
        name: String::new(),
        is_one_off: !harness.settings.resume_by_history,
        has_named_session: false,
    };
    let launch = check(&context, &harness, request).await.ok()?;
    for_installed_version(&context, &harness, launch, None).await.ok()
}

/// Refuses a directory from which the CLI would run hooks or plugins although its tools are limited. Blocks.
fn refuse_project_code(launch: Launch) -> Result<Launch, Failure> {
    match project_code::find(&launch.cwd, launch.env.get("HOME").map(Path::new), project_code_of(&launch)) {
        Some(path) => Err(invalid(format!("cwd: {}", ProjectCode::refusal(&path)))),
        None => Ok(launch),
    }
}

fn invalid(message: String) -> Failure {
    Failure::new(FailureKind::InvalidRequest, message)
}

async fn off_runtime(
    check: impl FnOnce() -> Result<Launch, Failure> + Send + 'static,
) -> Result<Launch, Failure> {
    tokio::task::spawn_blocking(check)
        .await
        .map_err(|error| Failure::new(FailureKind::Internal, error.to_string()))?
}
