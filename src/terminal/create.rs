//! From a client's `create` to what a host starts from.

use std::path::{self, Path, PathBuf};

use super::Terminals;
use crate::config::{Env, Kind, expand_home_in_arguments, expand_home_in_variables};
use crate::harness::tui::{self, Family, Spec};
use crate::pane::Settle;
use crate::process::{self, Access, Tmux, TmuxOwner};
use crate::store::StoredTerminal;
use crate::turn::clock::steady_now;
use crate::turn::new_key;

#[derive(Default)]
pub struct Creation {
    pub session: String,
    pub channel_id: Option<String>,
    pub team: Option<String>,
    pub cli: String,
    pub parser: Option<String>,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    pub env: Env,
    pub prompt_pattern: Option<String>,
}

pub struct Plan {
    pub terminal: StoredTerminal,
    pub pane_dir: PathBuf,
    pub session: String,
    pub window: String,
    pub settle: Settle,
}

impl Terminals {
    /// `earlier` is what is left of the last terminal of this key. An error is a message for the client. Blocks.
    pub(super) fn plan(
        &self,
        key: &str,
        asked: Creation,
        earlier: Option<&StoredTerminal>,
    ) -> Result<Plan, String> {
        // So `claude` is the program, and the login, that the settings say it is.
        let harness = self.catalog.get(&asked.cli).map(|harness| (harness.program(), &harness.settings));
        let usual_program = harness.and_then(|(_, settings)| match settings.kind {
            Kind::Claude | Kind::ClaudeTui => Some("claude"),
            Kind::Codex => Some("codex"),
            Kind::Gemini => Some("gemini"),
            _ => None,
        });
        let harness = harness.filter(|_| usual_program.is_some());
        let family = match &asked.parser {
            Some(name) => Family::named(name)?,
            None => Family::for_program(usual_program.unwrap_or(&asked.cli)),
        };
        tui::prompt_pattern(asked.prompt_pattern.as_deref())?;
        let chosen_variables = asked.env.keys().cloned().collect();
        let mut env = harness.map_or(&self.env, |(_, settings)| &settings.env).clone();
        env.extend(expand_home_in_variables(asked.env, home(&env).as_deref()));

        let workspace = earlier.map_or_else(new_key, |earlier| earlier.workspace.clone());
        let (socket, owner, access) = match (&self.settings.tmux_socket, &self.places.tmux_unit) {
            (Some(socket), _) => (socket.clone(), TmuxOwner::User, Access::Unconfined),
            (None, Some(socket)) => (socket.clone(), TmuxOwner::Unit, Access::Write),
            (None, None) => (self.places.panes.join("tmux"), TmuxOwner::Bridge, Access::Unconfined),
        };
        let cwd = match &asked.working_dir {
            Some(dir) => usable_dir(dir, &env, access).map_err(|why| format!("working_dir {why}"))?,
            None => self.places.workspaces.join(&workspace),
        };
        let program = harness.map_or(asked.cli.as_str(), |(program, _)| program);
        let wanted =
            if program.contains('/') { cwd.join(expand_home(program, &env)) } else { program.into() };
        let found = process::find(&wanted.to_string_lossy(), env.get("PATH"));
        let mut command =
            vec![found.ok_or_else(|| format!("CLI not found: {program}"))?.display().to_string()];
        command.extend(
            harness.iter().flat_map(|(_, settings)| settings.command.iter().flatten().skip(1).cloned()),
        );

        // The bridge's own server comes and goes with its windows.
        let program = match (owner == TmuxOwner::Unit).then(|| Tmux::program_of_server(&socket)).flatten() {
            Some(program) => program,
            None => Tmux::find_program(self.env.get("PATH")).map_err(|error| error.to_string())?,
        };
        let tmux = Tmux { program, socket, owner };
        let window = match (&asked.team, &asked.channel_id) {
            (Some(team), Some(channel)) => format!("{team}:{channel}"),
            (_, channel) => channel.as_ref().unwrap_or(&asked.session).clone(),
        };
        let resume =
            earlier.filter(|earlier| earlier.parser == family.name).and_then(|it| it.cli_session.clone());
        let pane = new_key();
        let spec = Spec {
            name: key.into(),
            parser: family.name.into(),
            command,
            args: expand_home_in_arguments(&asked.args, home(&env).as_deref()),
            env,
            chosen_variables,
            cwd,
            make_cwd: asked.working_dir.is_none(),
            resume: resume.clone(),
            prompt_pattern: asked.prompt_pattern,
            unattended: None,
        };
        Ok(Plan {
            pane_dir: self.places.panes.join(&pane),
            terminal: StoredTerminal {
                key: key.into(),
                channel_id: asked.channel_id,
                team: asked.team,
                parser: family.name.into(),
                working_dir: asked.working_dir,
                workspace,
                cli_session: resume,
                pane: Some(pane),
                active_at: steady_now(),
                ..StoredTerminal::default()
            },
            session: asked.session,
            window,
            settle: Settle { spec, tmux, is_tied: self.places.is_temporary, access },
        })
    }
}

fn usable_dir(dir: &str, env: &Env, access: Access) -> Result<PathBuf, String> {
    let dir = path::absolute(expand_home(dir, env)).map_err(|error| format!("{dir}: {error}"))?;
    process::check_dir(&dir, access).map(|()| dir)
}

fn expand_home(path: &str, env: &Env) -> PathBuf {
    crate::config::expand_home(Path::new(path), home(env).as_deref())
}

fn home(env: &Env) -> Option<PathBuf> {
    env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)
}
