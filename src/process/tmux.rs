//! A tmux server. Everything here blocks.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::platform::{Platform, Software};

const COLUMNS: &str = "200";
const ROWS: &str = "50";
const SCROLLBACK_LINES: &str = "50000";
/// The server may be starting or exiting, and another terminal may open the same session, at any moment.
const OPEN_TRIES: usize = 10;
const OPEN_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tmux {
    pub program: PathBuf,
    pub socket: PathBuf,
    pub owner: TmuxOwner,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TmuxOwner {
    /// Started when it is needed.
    Bridge,
    /// Started by systemd. From here, it would be in the daemon's cgroup, and die with it.
    Unit,
    /// Its options and its environment are the user's business.
    User,
}

impl Tmux {
    pub fn find_program(path: Option<&String>) -> io::Result<PathBuf> {
        let fix = || Platform::current().install_fix(Software::Tmux);
        super::find("tmux", path).ok_or_else(|| io::Error::other(format!("`tmux` not found; {}", fix())))
    }

    /// The very program that a running server was started from. After an upgrade it still runs, and the
    /// installed tmux may be unable to talk to it.
    pub fn program_of_server(socket: &Path) -> Option<PathBuf> {
        let link = super::with_short_path(socket, UnixStream::connect).ok()?;
        let server = rustix::net::sockopt::socket_peercred(link).ok()?.pid;
        Some(PathBuf::from(format!("/proc/{}/exe", server.as_raw_nonzero())))
            .filter(|program| program.exists())
    }

    /// Runs `command` in a new window of `session`, starting the session and the server if need be.
    pub fn open_window(&self, session: &str, window: &str, command: &[String]) -> io::Result<()> {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        let session = String::from_iter(session.chars().map(plain));
        // A name is a format, in which `#(…)` runs a command.
        let window = literal(&window.replace('#', "##"));
        let tail =
            Vec::from_iter(["-n", &window, "--"].into_iter().chain(command.iter().map(String::as_str)));
        let target = format!("={session}:");
        let in_session = [&["new-window", "-d", "-t", &target][..], &tail].concat();
        let set_up: &[&str] = match self.owner {
            TmuxOwner::Bridge | TmuxOwner::Unit => {
                &["start-server", ";", "set-option", "-g", "history-limit", SCROLLBACK_LINES, ";"]
            }
            TmuxOwner::User => &[],
        };
        let as_session =
            [set_up, &["new-session", "-d", "-s", &session, "-x", COLUMNS, "-y", ROWS], &tail].concat();
        let attempt = || self.run(&in_session, None).or_else(|_| self.run(&as_session, None));
        (1..OPEN_TRIES)
            .fold(attempt(), |outcome, _| {
                outcome.or_else(|_| {
                    std::thread::sleep(OPEN_PAUSE);
                    attempt()
                })
            })
            .map(drop)
    }

    pub fn press(&self, pane: &str, key: &str) -> io::Result<()> {
        // In copy mode, as after someone has scrolled back, keys would go to tmux itself.
        self.run(&["copy-mode", "-q", "-t", pane, ";", "send-keys", "-t", pane, "--", &literal(key)], None)
            .map(drop)
    }

    /// Has tmux drop whatever is typed into `pane`, or take it again.
    pub fn lock_input(&self, pane: &str, is_locked: bool) -> io::Result<()> {
        self.run(&["select-pane", if is_locked { "-d" } else { "-e" }, "-t", pane], None).map(drop)
    }

    /// The server runs the commands of one call with no other client's keys between them.
    pub fn press_while_locked(&self, pane: &str, key: &str) -> io::Result<()> {
        let unlock = ["copy-mode", "-q", "-t", pane, ";", "select-pane", "-e", "-t", pane, ";"];
        let press = ["send-keys", "-t", pane, "--", &literal(key), ";", "select-pane", "-d", "-t", pane];
        self.run(&[&unlock[..], &press].concat(), None).map(drop)
    }

    pub fn paste(&self, pane: &str, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let load = ["copy-mode", "-q", "-t", pane, ";", "load-buffer", "-b", pane, "-", ";"];
        self.run(
            &[&load[..], &["paste-buffer", "-p", "-r", "-d", "-b", pane, "-t", pane]].concat(),
            Some(text),
        )
        .map(drop)
    }

    pub fn clear_scrollback(&self, pane: &str) -> io::Result<()> {
        self.run(&["clear-history", "-t", pane], None).map(drop)
    }

    /// A line that is `format` filled in, then the pane's lines.
    pub fn capture(&self, pane: &str, format: &str, with_scrollback: bool) -> io::Result<String> {
        let describe = ["display-message", "-p", "-t", pane, format, ";", "capture-pane", "-p", "-t", pane];
        self.run(&[&describe[..], if with_scrollback { &["-J", "-S", "-"] } else { &[] }].concat(), None)
    }

    /// The command that puts a person in front of `pane`.
    pub fn attach(&self, pane: &str) -> Command {
        let mut command = self.client();
        command.args(["attach-session", "-t", pane]).env_remove("TMUX");
        command
    }

    fn client(&self) -> Command {
        let mut command = Command::new(&self.program);
        // By its name alone, since a socket's address holds only 107 bytes.
        command.current_dir(self.socket.parent().unwrap_or(Path::new("/")));
        command.args(["-u", "-S"]).arg(self.socket.file_name().unwrap_or_default());
        command
    }

    fn run(&self, args: &[&str], input: Option<&str>) -> io::Result<String> {
        let mut command = self.client();
        // A server keeps the environment of the client that starts it, and gives it to every pane.
        command.env_clear();
        command.args(if self.owner == TmuxOwner::Bridge { &["-f", "/dev/null"][..] } else { &["-N"] });
        command.args(args).stdin(input.map_or(Stdio::null(), |_| Stdio::piped()));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
        let written =
            child.stdin.take().zip(input).map(|(mut stdin, input)| stdin.write_all(input.as_bytes()));
        let output = child.wait_with_output()?;
        if !output.status.success() {
            return Err(io::Error::other(format!(
                "tmux: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        written.transpose()?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// An argument that ends in a semicolon would end the command.
fn literal(argument: &str) -> String {
    argument.strip_suffix(';').map_or_else(|| argument.into(), |rest| format!("{rest}\\;"))
}
