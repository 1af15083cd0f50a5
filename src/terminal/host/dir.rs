//! A host's directory, and how a host is started in it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::os::{self, DirAccess};
use crate::supervise::Supervised;
use crate::terminal::link::{self, Capability, Command, Hello, Numbered};
use crate::terminal::parsers::Spec;
use crate::terminal::tmux::Tmux;

/// Holds the host's directory, in the environment of the CLI and all that it starts. Hooks use it to find the host,
/// and the daemon uses it to find the processes that a killed host has left.
pub const DIR_VARIABLE: &str = "CLI_BRIDGE_PANE";
const SETUP_FILE: &str = "settle";
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// The host's owner makes and removes this directory.
#[derive(Clone)]
pub struct HostDir(pub PathBuf);

/// All that a host starts from. It is passed in a file, since it may hold secrets.
#[derive(Serialize, Deserialize)]
pub struct HostSetup {
    pub spec: Spec,
    pub tmux: Tmux,
    /// A tied host exits when its first link closes.
    pub is_tied: bool,
    /// The access to the working directory that the host checks for. Under systemd, tmux may have started before that
    /// directory was made a workspace.
    pub access: DirAccess,
    /// Set if the spec's command starts a jail: the path of this binary in there.
    pub program_in_jail: Option<String>,
}

impl HostDir {
    /// Starts a host in a new tmux window, and waits until it listens. Blocks.
    pub fn start_host(&self, session: &str, window: &str, setup: &HostSetup) -> io::Result<()> {
        os::make_private_dir(&self.0)?;
        write_private(&self.0.join(SETUP_FILE), &serde_json::to_vec(setup)?)?;
        // The state directory may be on a file system that runs no programs.
        let script = r#"[ -x "$0" ] && exec "$0" pane "$2"; exec "$1" pane "$2""#;
        let (own, installed) = (os::own_executable_on_disk(&self.0)?, os::installed_executable());
        let command = ["/bin/sh", "-c", script, &own, &installed, &self.0.to_string_lossy()];
        setup.tmux.open_window(session, window, &command).map_err(io::Error::other)?;
        let deadline = Instant::now() + START_TIMEOUT;
        while !self.callbacks().try_exists()? {
            if Instant::now() > deadline {
                return Err(io::Error::other("tmux did not start it"));
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// The socket for hooks and the editor. It appears once the link can be connected to.
    pub fn callbacks(&self) -> PathBuf {
        self.0.join("callbacks")
    }

    pub(super) fn take_setup(&self) -> io::Result<HostSetup> {
        let setup = serde_json::from_slice(&fs::read(self.0.join(SETUP_FILE))?)?;
        fs::remove_file(self.0.join(SETUP_FILE)).map(|()| setup)
    }

    pub(super) fn connect_callback(&self) -> io::Result<UnixStream> {
        os::with_short_path(&self.callbacks(), UnixStream::connect)
    }
}

impl Supervised for HostDir {
    const NAME: &str = "terminal";
    const VERSION: u32 = link::VERSION;
    const CAPABILITIES: &[Capability] = &[Capability::Cancel];
    const QUIT: Command = Command::Quit;

    type Capability = Capability;
    type Hello = Hello;
    type Command = Command;
    type Report = Numbered;

    fn path(&self) -> &Path {
        &self.0
    }

    fn socket(&self) -> PathBuf {
        self.0.join("link")
    }

    fn spool(&self) -> PathBuf {
        self.0.join("journal")
    }

    fn pid(hello: &Hello) -> i32 {
        hello.host
    }

    fn kill_leftovers(&self) {
        os::kill_marked(DIR_VARIABLE, &self.0.display().to_string());
    }

    fn substitute_report(line: &str) -> Option<Numbered> {
        Numbered::substitute(line)
    }
}

pub(super) fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(bytes)
}
