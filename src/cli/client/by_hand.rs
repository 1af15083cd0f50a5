//! `cli-bridge sessions open` and `sessions adopt`.

use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::daemon::{Common, Daemon, parse_path_segment};
use super::replies::Envelope;
use crate::cli::exit::Exit;
use crate::cli::output::{self, or_dash};
use crate::os;
use crate::os::hold_file::HoldFile;
use crate::runs::session_hold::HOLDS_DIR;
use crate::sessions::by_hand::HandLaunch;

const WAIT_PERIOD: Duration = Duration::from_secs(1);
/// The variables that describe where the person sits; a name that ends in `_` is a prefix. Every other variable is the
/// harness's, since the person's shell may name another login, or the bridge itself as the provider.
#[rustfmt::skip]
const SEAT_VARIABLES: &[&str] = &[
    "COLORFGBG", "COLORTERM", "DISPLAY", "EDITOR", "KITTY_", "LANG", "LANGUAGE", "LC_", "NO_COLOR", "PAGER", "SSH_",
    "TERM", "TERMINFO", "TERMINFO_", "TERM_", "TMUX", "TMUX_", "VISUAL", "VTE_", "WAYLAND_DISPLAY", "XAUTHORITY",
];

#[derive(Subcommand)]
pub enum Action {
    /// Sit down in a session's own interactive CLI. The bridge goes on from there afterwards
    Open(Open),
    /// Take over a session that you began by hand in a CLI
    Adopt(Adopt),
}

#[derive(clap::Args)]
pub struct Open {
    /// The session's name, or its start
    #[arg(value_parser = parse_path_segment)]
    name: String,
    /// On this harness [default: the one that used the name last]
    #[arg(long, value_name = "NAME")]
    harness: Option<String>,
    /// That of this key [default: your own]
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// If the session is busy, wait until it is not
    #[arg(long)]
    wait: bool,
    /// Open it even if it is a key's, or its agent has left files that the CLI may run
    #[arg(long)]
    trust: bool,
    /// More arguments for the CLI
    #[arg(last = true)]
    args: Vec<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Adopt {
    /// The name to give it
    #[arg(value_parser = parse_path_segment)]
    name: String,
    /// The CLI's own id for it [default: the latest session that began in the directory]
    #[arg(long)]
    id: Option<String>,
    /// Its directory [default: this one, or with --id the one in which it began]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Only look on this harness [default: on every one]
    #[arg(long, value_name = "NAME")]
    harness: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Deserialize)]
struct Hold {
    id: String,
    harness: String,
    dir: PathBuf,
    was_jailed: bool,
    keeps_messages: bool,
}

#[derive(Deserialize)]
struct Adoption {
    session_id: String,
    harness: String,
    internal_id: Option<String>,
    cwd: Option<String>,
    turns: u64,
    last_prompt: Option<String>,
}

pub async fn run(action: Action) -> Result<()> {
    match action {
        Action::Open(options) => open(options).await,
        Action::Adopt(options) => adopt(options).await,
    }
}

async fn open(mut options: Open) -> Result<()> {
    if options.common.json {
        return Err(Exit::Refused.with("the output is the CLI's own, so --json has no meaning here"));
    }
    let daemon = Daemon::find(&options.common)?;
    options.name = super::ids::session(&daemon, &options.name, options.key.clone()).await?;
    let hold = take_hold(&daemon, &options).await?;
    let ended = run_cli(&hold, &options.args).await;
    if let Err(error) =
        daemon.fetch::<IgnoredAny>(daemon.request(Method::DELETE, &["v1", "holds", &hold.id], &[])).await
    {
        output::note(format_args!("the bridge will take the session back by itself; just now, {error:#}"));
    }
    let status = ended?;
    ensure!(status.success(), "{} {}", hold.harness, os::describe_exit(status));
    Ok(())
}

async fn take_hold(daemon: &Daemon, options: &Open) -> Result<Hold> {
    let (mut trust, mut is_waiting) = (options.trust, false);
    loop {
        let body = json!({ "session_id": options.name, "harness": options.harness, "key": options.key, "trust": trust });
        let response = match daemon.send(daemon.post_json(&["v1", "holds"], body.to_string())).await {
            Ok(response) if response.status() == StatusCode::CONFLICT => response,
            Ok(response) => return Ok(daemon.read(daemon.check(response).await?).await?.body),
            // A wait outlasts a restart of the daemon.
            Err(error) if is_waiting && Exit::of(&error) == Exit::Unavailable => {
                tokio::time::sleep(WAIT_PERIOD).await;
                continue;
            }
            Err(error) => return Err(error),
        };
        let Envelope { error } = daemon.read(response).await?.body;
        match error.code.as_str() {
            Some("session_busy") if options.wait => {
                if !std::mem::replace(&mut is_waiting, true) {
                    output::note(format_args!("{}; waiting", error.message));
                }
                tokio::time::sleep(WAIT_PERIOD).await;
            }
            Some("session_busy") => {
                return Err(Exit::Unavailable.with(format!("{}; add --wait to wait", error.message)));
            }
            Some("needs_trust") if !trust => {
                output::note(&error.message);
                trust = confirm().await?;
                if !trust {
                    return Err(Exit::Refused.with("nothing was opened; --trust opens it all the same"));
                }
            }
            _ => return Err(error.into_error(Some(StatusCode::CONFLICT))),
        }
    }
}

/// `false` if there is no terminal to ask on.
async fn confirm() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    output::note("open it all the same? [y/N]");
    let answer = os::blocking(|| io::stdin().lines().next().transpose()).await?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Returns once the CLI has exited, and nothing holds the session any more.
async fn run_cli(hold: &Hold, args: &[String]) -> Result<ExitStatus> {
    ensure!(
        hold.dir.ends_with(Path::new(HOLDS_DIR).join(&hold.id)),
        "the daemon did not answer as a cli-bridge does"
    );
    let claimed = HoldFile::claim(&hold.dir, |json| Ok(serde_json::from_slice::<HandLaunch>(json)?));
    let (file, launch) = claimed.map_err(|error| {
        let fix = "A session opens only on the daemon's machine, and as the daemon's account";
        Exit::Refused.with(format!("cannot use {}: {error}. {fix}", hold.dir.display()))
    })?;
    let jail = if hold.was_jailed { ", with no jail" } else { "" };
    output::note(format_args!(
        "opening {} in {}{jail}; turns wait until you quit it",
        hold.harness,
        launch.cwd.display()
    ));
    if !hold.keeps_messages {
        output::note(
            "the bridge cannot read this CLI's sessions, so only the CLI will remember what you say",
        );
    }

    let mut command = os::command(&launch.command);
    command.args(args).current_dir(&launch.cwd);
    // The daemon's `TMUX` or `DISPLAY` would be of another seat, but its locale is better than none.
    command.envs(launch.env.iter().filter(|(name, _)| !is_of_seat(name) || *name == "LANG"));
    command.envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_of_seat)));
    command.env("PWD", &launch.cwd);
    file.share_with(&mut command);
    // These keys are for the CLI.
    let _signals = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    tokio::process::Command::from(command)
        .status()
        .await
        .with_context(|| format!("cannot run {}", hold.harness))
}

fn is_of_seat(variable: &str) -> bool {
    SEAT_VARIABLES.iter().any(|name| variable == *name || name.ends_with('_') && variable.starts_with(name))
}

async fn adopt(Adopt { name, id, cwd, harness, common }: Adopt) -> Result<()> {
    let cwd =
        cwd.or_else(|| id.is_none().then(|| ".".into())).map(path::absolute).transpose().context("--cwd")?;
    let cwd = cwd.map(|dir| PathBuf::from_iter(dir.components()));
    let cwd = cwd.as_ref().map(|dir| dir.to_str().context("--cwd is not UTF-8")).transpose()?;
    let body = json!({ "session_id": name, "harness": harness, "internal_id": id, "cwd": cwd });
    let daemon = Daemon::find(&common)?;
    let reply = daemon.fetch::<Adoption>(daemon.post_json(&["v1", "adoptions"], body.to_string())).await?;
    Ok(reply.print(common.json, |it| {
        let rows = [
            ("adopted", it.session_id.clone()),
            ("harness", it.harness.clone()),
            ("id", or_dash(it.internal_id.as_ref())),
            ("cwd", or_dash(it.cwd.as_ref())),
            ("turns", it.turns.to_string()),
            ("last prompt", or_dash(it.last_prompt.as_ref())),
        ];
        output::table([""; 2], rows.map(|(name, value)| [name.into(), value]))
    })?)
}
