//! What there is to say about a kind of harness.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use super::launch::StartupFn;
use super::{Launch, Probe, SessionLog, Version};
use crate::config::Env;
use crate::turn::{Format, Image, McpServer, Message, Part, Transport, Turn};

/// What a CLI's own limit is raised past, where it has a setting.
pub(super) const MAX_RESULT_BYTES: usize = 400_000;

pub struct Description {
    /// What runs unless the settings give a `command`.
    pub program: Program,
    pub install: Install,
    pub needs: Needs,
    /// The oldest version that is served. With none, it is not asked for its version.
    pub oldest: Option<Version>,

    /// Used where the harness's environment is silent.
    pub default_env: &'static [(&'static str, &'static str)],
    pub startup: StartupFn,
    /// Asked in turn, after its version. With neither, being installed counts as ready.
    pub probes: &'static [Probe],
    /// Listed until a probe finds some.
    pub models: &'static [&'static str],
    /// The arguments that log it in. With none, it asks when it is run by hand.
    pub login_args: &'static str,
    /// The variable that picks one of several logins.
    pub account_variable: Option<&'static str>,
    /// Whether that names a directory that stands for the home, and not the first of `state_dirs` itself.
    pub account_is_a_home: bool,
    /// Below the home: where it keeps its login and sessions.
    pub state_dirs: &'static [&'static str],
    /// Files in those, or in a project, that a running process does not read again.
    pub read_at_start: &'static [&'static str],
    /// What a process takes from its first turn as it starts. `None` if it cannot start ahead of one.
    pub fixed_at_start: Option<fn(&Launch, &Turn) -> Turn>,
    pub transcripts: Transcripts,
    /// `None` if a running process sees the turns that another adds to its session.
    pub session_log: Option<SessionLog>,
    pub supports: Supports,
    /// In place of `supports` before each of these versions, oldest first.
    pub supports_before: &'static [(Version, Supports)],
    /// Most CLIs tie a session to its directory, so a new `cwd` means a session rebuilt from its messages.
    pub resumes_elsewhere: bool,
    /// Whether a session's new system prompt takes the place of its old one. Otherwise the model sees both.
    pub replaces_system_prompt: bool,
    /// Otherwise a session may hold reasoning that the bridge never saw.
    pub shows_all_reasoning: bool,
    /// It sleeps for as long as a provider's `Retry-After` says, and does not say how long that is.
    pub hides_retry_waits: bool,
    /// Whether it drops a turn that was stopped or failed from its session, prompt and all.
    pub forgets_unfinished_turns: bool,
    /// What it would run even with these limited tools. A directory that has any of it is refused.
    pub project_code: fn(&Launch) -> &'static [ProjectCode],
    /// Whether it has a way of its own to ask for such an answer.
    pub takes_format: fn(&Format) -> bool,
    /// After this long it gives up a call of a function, and goes on by itself.
    pub call_timeout: Duration,
    /// It would cut a function's result that is longer, and keep the rest where the model cannot read it.
    pub max_result_bytes: usize,
    /// Set for a diagnostic, which does not count towards the bridge's health.
    pub diagnostic_note: Option<&'static str>,
}

pub enum Program {
    OnPath(&'static str),
    /// A subcommand of the bridge itself.
    BuiltIn(&'static str),
    /// The settings must give one.
    Configured,
}

pub enum Install {
    /// The vendor's own package.
    Npm(&'static str),
    /// Where the vendor says how.
    See(&'static str),
    Unknown,
}

/// Besides its program.
#[derive(Clone, Copy)]
pub enum Needs {
    Nothing,
    Tmux,
    /// A server, whose URL is in this variable.
    Proxy {
        variable: &'static str,
        fix: &'static str,
    },
}

/// Where a CLI keeps its sessions, for deleting those that only the bridge knows of.
pub struct Transcripts {
    /// In its `state_dirs`. A name there holds that of a session's directory, or one further down holds its `mark`.
    pub dirs: &'static [&'static str],
    pub mark: fn(id: &str) -> String,
    /// For what it keeps in a database: the arguments that delete a session, whose id follows.
    pub delete_args: &'static [&'static str],
    /// An older CLI lacks that command.
    pub delete_since: Option<Version>,
}

impl Transcripts {
    pub(super) const fn in_dirs(dirs: &'static [&'static str]) -> Self {
        Self { dirs, mark: str::to_owned, delete_args: &[], delete_since: None }
    }
}

/// A path in a turn's directory, or in one above it.
pub struct ProjectCode {
    pub path: &'static str,
    pub if_it_holds: Option<&'static str>,
}

/// The table in `docs/harnesses.md` is checked against these, and the conformance tests follow them.
#[derive(Serialize, ToSchema)]
pub struct Supports {
    /// Otherwise text comes a message at a time.
    pub token_stream: bool,
    pub limits: Limits,
    pub images: Images,
    /// Otherwise it is ignored, like a sampling option.
    pub effort: bool,
    pub usage: Counting,
    pub mcp: &'static [Transport],
    pub mcp_timeout: bool,
    /// Whether it can keep a request's MCP servers while its own tools are limited.
    pub mcp_with_limits: bool,
    pub functions: Functions,
}

/// How a CLI is given a client's functions.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Functions {
    None,
    /// By an MCP server that it starts beside the worker. It cannot say which calls belong together.
    ByRelay,
    /// In its own protocol, where it cannot say that either.
    OneByOne,
    InBand,
}

/// How finely a CLI's tools can be taken away, whatever its own settings say.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limits {
    None,
    /// Only by refusing what it asks for. The settings may rely on that; a request may not.
    ByRefusal,
    ByLevel,
    ByTool,
}

/// Which images a CLI can be given.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Images {
    None,
    Inline,
    InlineAndByUrl,
}

/// Where a turn's usage comes from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Counting {
    Reported,
    /// It reports its last call of the model alone, so a turn with tools is estimated.
    ReportedWithoutTools,
    Estimated,
}

/// For [`Description::fixed_at_start`].
pub(super) fn its_system_prompt(_: &Launch, turn: &Turn) -> Turn {
    Turn { system: turn.system.clone(), ..Turn::default() }
}

impl ProjectCode {
    pub fn refusal(found: &Path) -> String {
        format!("the CLI would run the code in {}, which this turn's permissions forbid", found.display())
    }
}

impl Description {
    /// What a description need not say.
    pub(super) const fn of(program: Program, startup: StartupFn, supports: Supports) -> Self {
        Self {
            program,
            install: Install::Unknown,
            needs: Needs::Nothing,
            oldest: None,
            default_env: &[],
            startup,
            probes: &[],
            models: &[],
            login_args: "",
            account_variable: None,
            account_is_a_home: false,
            state_dirs: &[],
            read_at_start: &[],
            transcripts: Transcripts::in_dirs(&[]),
            session_log: None,
            fixed_at_start: Some(|_, _| Turn::default()),
            supports,
            supports_before: &[],
            resumes_elsewhere: false,
            replaces_system_prompt: false,
            shows_all_reasoning: false,
            hides_retry_waits: false,
            forgets_unfinished_turns: false,
            project_code: |_| &[],
            takes_format: |_| false,
            call_timeout: McpServer::DEFAULT_TIMEOUT,
            max_result_bytes: MAX_RESULT_BYTES,
            diagnostic_note: None,
        }
    }

    pub fn has_probes(&self) -> bool {
        self.oldest.is_some() || !self.probes.is_empty()
    }

    /// An unknown version counts as the newest.
    pub fn supports_at(&self, version: Option<Version>) -> &Supports {
        let older = self.supports_before.iter().find(|(end, _)| end.is_after(version));
        older.map_or(&self.supports, |(_, supports)| supports)
    }

    pub fn with_default_env(&self, env: Env) -> Env {
        self.default_env
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .chain(env)
            .collect()
    }

    /// Whether the model would get all of it as a tool's result, which has no room for an image's URL.
    pub fn takes_result(&self, result: &Message) -> bool {
        let text = result.parts.iter().filter_map(Part::as_text);
        text.map(str::len).sum::<usize>() <= self.max_result_bytes
            && !result.parts.iter().any(|part| matches!(part, Part::Image(Image::Url(_))))
    }

    /// Where its `state_dirs` are for a process with these variables.
    pub fn state_dirs_in(&self, env: &Env) -> Vec<PathBuf> {
        let named = |variable: &str| env.get(variable).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let locate = |usual: &&str| match self.account_variable.and_then(named) {
            Some(home) if self.account_is_a_home => Some(home.join(usual)),
            Some(account) => Some(account),
            None => [(".config/", "XDG_CONFIG_HOME"), (".local/share/", "XDG_DATA_HOME"), ("", "HOME")]
                .into_iter()
                .find_map(|(start, variable)| Some(named(variable)?.join(usual.strip_prefix(start)?))),
        };
        self.state_dirs.iter().filter_map(locate).collect()
    }

    /// What to do when the CLI that `program` and `env` start is logged out.
    pub fn login_fix(&self, program: &str, env: &Env) -> String {
        if let Needs::Proxy { variable, .. } = self.needs {
            return format!("give the proxy at {variable} a key for this provider");
        }
        let account = self.account_variable.and_then(|name| Some(format!("{name}={} ", env.get(name)?)));
        let command = format!("{}{program}", account.unwrap_or_default());
        match self.login_args {
            "" => format!("run `{command}` in a terminal and log in"),
            args => format!("run `{command} {args}`"),
        }
    }
}

impl Supports {
    pub(super) const EVERYTHING: Self = Self {
        token_stream: true,
        limits: Limits::ByTool,
        images: Images::InlineAndByUrl,
        effort: true,
        usage: Counting::Reported,
        mcp: Transport::ALL,
        mcp_timeout: true,
        mcp_with_limits: true,
        functions: Functions::InBand,
    };

    pub(super) const TEXT_ALONE: Self = Self {
        token_stream: false,
        limits: Limits::None,
        images: Images::None,
        effort: false,
        usage: Counting::Estimated,
        mcp: &[],
        mcp_timeout: false,
        mcp_with_limits: false,
        functions: Functions::None,
    };
}
