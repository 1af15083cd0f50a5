//! Runs tmux. Every call blocks, for [`TIMEOUT`] at most.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::os;

const TIMEOUT: Duration = Duration::from_secs(10);
const COLUMNS: &str = "200";
const ROWS: &str = "50";
const SCROLLBACK_LINES: &str = "50000";
/// Opening a window can fail because the server is starting or exiting, or another terminal has just made the session.
const OPEN_TRIES: usize = 10;
const OPEN_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum TmuxError {
    /// The client has been killed, but a server that recovers may still run its command. So it must not be retried.
    #[error("tmux did not answer within {} s", TIMEOUT.as_secs())]
    TimedOut,
    /// Holds what tmux printed to standard error.
    #[error("tmux: {0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One tmux server, and the program that talks to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tmux {
    pub program: PathBuf,
    pub socket: PathBuf,
    pub owner: TmuxOwner,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TmuxOwner {
    /// The bridge starts the server when it is needed.
    Bridge,
    /// systemd starts the server. One that the daemon started would be in its cgroup, and die with it.
    Unit,
    /// The user starts the server, and the bridge leaves its options alone.
    User,
}

impl Tmux {
    /// Runs `command` in a new window of `session`, starting the session and the server if need be.
    pub(super) fn open_window(&self, session: &str, window: &str, command: &[&str]) -> Result<(), TmuxError> {
        let session = session.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        // tmux reads a window's name as a format, in which `#(…)` runs a command.
        let window = literal(&window.replace('#', "##"));
        let tail = [&["-n", &window, "--"], command].concat();
        let target = format!("={session}:");
        let new_window = [&["new-window", "-d", "-t", &target][..], &tail].concat();
        let options = ["start-server", ";", "set-option", "-g", "history-limit", SCROLLBACK_LINES, ";"];
        let options: &[&str] = if self.owner == TmuxOwner::User { &[] } else { &options };
        let new_session =
            [options, &["new-session", "-d", "-s", &session, "-x", COLUMNS, "-y", ROWS], &tail].concat();
        let can_retry = |error: &TmuxError| !matches!(error, TmuxError::TimedOut);
        let attempt = || match self.call(&new_window, "") {
            Err(error) if can_retry(&error) => self.call(&new_session, ""),
            result => result,
        };
        for _ in 1..OPEN_TRIES {
            match attempt() {
                Err(error) if can_retry(&error) => thread::sleep(OPEN_RETRY_DELAY),
                result => return result.map(drop),
            }
        }
        attempt().map(drop)
    }

    /// The command that puts a person in front of `pane`. It alone has no timeout.
    pub fn attach(&self, pane: &str) -> Command {
        let mut command = self.client();
        command.args(["attach-session", "-t", pane]).env_remove("TMUX");
        command
    }

    fn client(&self) -> Command {
        let mut command = Command::new(&self.program);
        // The socket is named relative to its directory, since a socket's address holds only 107 bytes.
        command.current_dir(self.socket.parent().unwrap_or(Path::new("/")));
        command.args(["-u", "-S"]).arg(self.socket.file_name().unwrap_or_default());
        command
    }

    pub(super) fn call(&self, args: &[&str], input: &str) -> Result<String, TmuxError> {
        let options: &[&str] = if self.owner == TmuxOwner::Bridge { &["-f", "/dev/null"] } else { &["-N"] };
        run(self.client().args(options).args(args), input)
    }
}

/// What `program -V` prints.
pub fn version(program: &Path) -> Result<String, TmuxError> {
    Ok(run(Command::new(program).arg("-V"), "")?.trim().into())
}

/// Connects to a server. It fails at once where a stuck server's backlog is full.
pub fn connect(socket: &Path) -> io::Result<OwnedFd> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let client = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    os::with_short_path(socket, |path| Ok(net::connect(&client, &SocketAddrUnix::new(path)?)?))?;
    Ok(client)
}

/// The program that a running server was started from. After an upgrade, the installed tmux may be unable to talk to it.
pub(super) fn program_of_server(socket: &Path) -> Option<PathBuf> {
    let server = net::sockopt::socket_peercred(connect(socket).ok()?).ok()?.pid;
    Some(PathBuf::from(format!("/proc/{}/exe", server.as_raw_nonzero()))).filter(|program| program.exists())
}

/// Runs a tmux client, and returns its output. A client that takes too long is killed and reaped.
fn run(command: &mut Command, input: &str) -> Result<String, TmuxError> {
    // A client hands its standard streams to the server. Pipes would stay open for as long as that is stuck.
    let memory_file = || io::Result::Ok(File::from(memfd_create("tmux", MemfdFlags::CLOEXEC)?));
    let (mut stdin, stdout, stderr) = (memory_file()?, memory_file()?, memory_file()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    // A server keeps the environment of the client that starts it, and gives it to every pane.
    command.env_clear().process_group(0).stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let (mut client, began) = (command.spawn()?, Instant::now());
    let status = loop {
        if let Some(status) = client.try_wait()? {
            break status;
        }
        if began.elapsed() > TIMEOUT {
            let _ = kill_process_group(Pid::from_child(&client), Signal::KILL);
            client.wait()?;
            return Err(TmuxError::TimedOut);
        }
        // A call takes a few milliseconds, and polling adds at most a millisecond or a tenth.
        thread::sleep((began.elapsed() / 10).max(Duration::from_millis(1)));
    };
    let (mut printed, mut bytes) = (if status.success() { stdout } else { stderr }, Vec::new());
    printed.rewind()?;
    printed.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    if status.success() { Ok(text.into()) } else { Err(TmuxError::Failed(text.trim().into())) }
}

/// Escapes a final semicolon, with which an argument would end the command.
pub(super) fn literal(argument: &str) -> String {
    argument.strip_suffix(';').map_or_else(|| argument.into(), |rest| format!("{rest}\\;"))
}
