//! A host's directory, and how a host is started in it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::harness::tui::Spec;
use crate::process::{self, Access, Tmux};
use crate::worker;

/// In the environment of the CLI and all it starts, with the host's directory as its value. Hooks find the
/// host by it, and the daemon finds what a killed host has left.
pub const MARK: &str = "CLI_BRIDGE_PANE";

/// The owner makes and removes it.
#[derive(Debug, Clone)]
pub struct Home(pub PathBuf);

/// All that a host starts from. It goes by file, since it may hold secrets.
#[derive(Serialize, Deserialize)]
pub struct Settle {
    pub spec: Spec,
    pub tmux: Tmux,
    /// The host leaves when its first link closes.
    pub is_tied: bool,
    /// What it must have to the working directory. tmux may have started before that was declared.
    pub access: Access,
}

/// Where a person can find a terminal.
#[derive(Serialize, Deserialize)]
pub struct Address {
    pub name: String,
    pub tmux: Tmux,
    pub pane: String,
}

impl Address {
    /// Of each terminal that runs with this state directory, a socket client's first. Blocks.
    pub fn all_in(state_dir: &Path) -> Vec<Self> {
        let subdirectories = |name| {
            fs::read_dir(state_dir.join(name)).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let of_workers = subdirectories("workers").map(|dir| worker::Home(dir).terminal());
        subdirectories("terminals").chain(of_workers).filter_map(|dir| Home(dir).address()).collect()
    }

    /// Blocks.
    pub fn screen(&self) -> io::Result<String> {
        let capture = self.tmux.capture(&self.pane, ".", false)?;
        Ok(capture.split_once('\n').unwrap_or_default().1.trim_end().into())
    }
}

impl Home {
    /// Starts a host, which listens once it has read `settle`. Blocks.
    pub fn open(&self, session: &str, window: &str, settle: &Settle) -> io::Result<()> {
        process::make_private_dir(&self.0)?;
        write_private(&self.settle(), &serde_json::to_vec(settle)?)?;
        // The state directory may be on a file system that runs no programs.
        let script = r#"[ -x "$0" ] && exec "$0" pane "$2"; exec "$1" pane "$2""#;
        let (own, installed) = (process::own_executable_on_disk(&self.0)?, process::installed_executable());
        let command =
            ["/bin/sh".into(), "-c".into(), script.into(), own, installed, self.0.display().to_string()];
        settle.tmux.open_window(session, window, &command)
    }

    pub fn link(&self) -> PathBuf {
        self.0.join("link")
    }

    /// Appears once the link can be connected to.
    pub fn callbacks(&self) -> PathBuf {
        self.0.join("callbacks")
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// `None` unless a host lives here.
    fn address(&self) -> Option<Address> {
        self.call_back().ok()?;
        serde_json::from_slice(&fs::read(self.0.join("address")).ok()?).ok()
    }

    pub(super) fn publish(&self, address: &Address) -> io::Result<()> {
        write_private(&self.0.join("address"), &serde_json::to_vec(address)?)
    }

    pub(super) fn take_settle(&self) -> io::Result<Settle> {
        let settle = serde_json::from_slice(&fs::read(self.settle())?)?;
        fs::remove_file(self.settle()).map(|()| settle)
    }

    /// For the owner, and for callbacks.
    pub(super) fn listen(&self) -> io::Result<[UnixListener; 2]> {
        let bind = |socket: PathBuf| process::with_short_path(&socket, UnixListener::bind);
        Ok([bind(self.link())?, bind(self.callbacks())?])
    }

    pub(super) fn call_back(&self) -> io::Result<UnixStream> {
        process::with_short_path(&self.callbacks(), UnixStream::connect)
    }

    fn settle(&self) -> PathBuf {
        self.0.join("settle")
    }
}

pub(super) fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(bytes)
}
