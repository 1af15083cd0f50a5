//! Works out what a client's `create` should run, where, and in which tmux server.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::record::TerminalRecord;
use crate::config::{self, Env, expand_home_in_arguments, expand_home_in_variables};
use crate::harness::Catalog;
use crate::model::clock::steady_now;
use crate::model::new_key;
use crate::os::{self, DirAccess};
use crate::terminal::host::{HostDir, HostSetup};
use crate::terminal::parsers::{self, ParserKind, Spec};
use crate::terminal::protocol::CreateRequest;
use crate::terminal::tmux::{self, Tmux, TmuxOwner};

pub struct TerminalPaths {
    /// Holds one directory for each host, and the socket of the bridge's own tmux server.
    pub hosts: PathBuf,
    /// Holds the scratch directories of terminals that name no working directory.
    pub workspaces: PathBuf,
    /// The socket of the tmux server that systemd runs, if it does.
    pub tmux_unit: Option<PathBuf>,
    /// The directories are removed when the daemon exits, so the terminals must exit too.
    pub is_temporary: bool,
}

pub struct Planner {
    pub paths: TerminalPaths,
    pub settings: config::Terminal,
    /// The environment that every CLI inherits.
    pub env: Env,
    pub catalog: Arc<Catalog>,
}

pub struct Plan {
    pub record: TerminalRecord,
    pub dir: HostDir,
    /// The names of the tmux session and window.
    pub session: String,
    pub window: String,
    pub setup: HostSetup,
}

impl Planner {
    /// `earlier` is the record of the last terminal of this key. Blocks.
    pub fn plan(&self, key: String, request: CreateRequest, earlier: Option<TerminalRecord>) -> Result<Plan> {
        // A harness's name, such as `claude`, stands for the program and the login that the settings give it.
        let harness = self.catalog.get(&request.cli);
        let usual_program = harness.and_then(|harness| match harness.settings.kind {
            "claude-tui" => Some("claude"),
            kind => ["claude", "codex", "gemini"].contains(&kind).then_some(kind),
        });
        let harness = harness.filter(|_| usual_program.is_some());
        let parser = match &request.parser {
            Some(name) => ParserKind::named(name)?.name,
            None => ParserKind::for_program(usual_program.unwrap_or(&request.cli)).name,
        };
        parsers::prompt_pattern(request.prompt_pattern.as_deref())?;
        let chosen_variables = request.env.keys().cloned().collect();
        let mut env = harness.map_or(&self.env, |harness| &harness.settings.env).clone();
        env.extend(expand_home_in_variables(request.env, home(&env).as_deref()));

        let (socket, owner, access) = match (&self.settings.tmux_socket, &self.paths.tmux_unit) {
            (Some(socket), _) => (socket.clone(), TmuxOwner::User, DirAccess::Unconfined),
            (None, Some(socket)) => (socket.clone(), TmuxOwner::Unit, DirAccess::Write),
            (None, None) => (self.paths.hosts.join("tmux"), TmuxOwner::Bridge, DirAccess::Unconfined),
        };
        let workspace = earlier.as_ref().map_or_else(new_key, |earlier| earlier.workspace.clone());
        let cwd = match &request.working_dir {
            Some(dir) => usable_dir(dir, &env, access).map_err(|error| anyhow!("working_dir {error:#}"))?,
            None => self.paths.workspaces.join(&workspace),
        };
        let program = harness.map_or(request.cli.as_str(), |harness| harness.program());
        let wanted =
            if program.contains('/') { cwd.join(expand_home(program, &env)) } else { program.into() };
        let found = os::find(&wanted.to_string_lossy(), env.get("PATH"));
        let mut command =
            vec![found.with_context(|| format!("CLI not found: {program}"))?.display().to_string()];
        command.extend(harness.iter().flat_map(|it| it.settings.command.iter().flatten().skip(1).cloned()));

        // systemd's server may be older than the installed tmux. The bridge's own exits with its last window.
        let program = match (owner == TmuxOwner::Unit).then(|| tmux::program_of_server(&socket)).flatten() {
            Some(program) => program,
            None => os::find_tmux(self.env.get("PATH"))?,
        };
        let tmux = Tmux { program, socket, owner };
        let window = match (&request.team, &request.channel_id) {
            (Some(team), Some(channel)) => format!("{team}:{channel}"),
            (_, channel) => channel.as_ref().unwrap_or(&request.session).clone(),
        };
        let resume = earlier.filter(|earlier| earlier.parser == parser).and_then(|it| it.cli_session);
        let spec = Spec {
            name: key.clone(),
            parser: parser.into(),
            command,
            args: expand_home_in_arguments(&request.args, home(&env).as_deref()),
            env,
            chosen_variables,
            cwd,
            make_cwd: request.working_dir.is_none(),
            resume: resume.clone(),
            prompt_pattern: request.prompt_pattern,
            unattended: None,
        };
        let setup = HostSetup { spec, tmux, is_tied: self.paths.is_temporary, access, program_in_jail: None };
        let dir_name = new_key();
        let dir = HostDir(self.paths.hosts.join(&dir_name));
        let record = TerminalRecord {
            key,
            channel_id: request.channel_id,
            team: request.team,
            parser: parser.into(),
            working_dir: request.working_dir,
            workspace,
            cli_session: resume,
            pane: Some(dir_name),
            active_at: steady_now(),
            ..TerminalRecord::default()
        };
        Ok(Plan { record, dir, session: request.session, window, setup })
    }
}

fn usable_dir(dir: &str, env: &Env, access: DirAccess) -> Result<PathBuf> {
    let dir = path::absolute(expand_home(dir, env)).with_context(|| dir.to_owned())?;
    Ok(os::check_dir(&dir, access).map(|()| dir)?)
}

fn expand_home(path: &str, env: &Env) -> PathBuf {
    config::expand_home(Path::new(path), home(env).as_deref())
}

fn home(env: &Env) -> Option<PathBuf> {
    env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)
}
