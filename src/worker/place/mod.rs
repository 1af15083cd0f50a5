//! Where a CLI runs, and so where its files and processes are: this machine, or a container.

mod container;
mod host;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use rustix::process::{Pid, Signal};

use super::Home;
use crate::config::Env;
use crate::harness::{Launch, SessionFile};
use crate::process::container::Container;
use crate::process::{self, Process, Ticks};
use crate::turn::{Failure, FailureKind};

pub const TAIL_BYTES: u64 = 4 << 20;

/// Everything here blocks.
pub trait Place {
    /// For what a CLI is given as a file.
    fn files_dir(&self) -> PathBuf;

    /// Makes ready for a new CLI. An earlier one's files go, since they would lend it their servers or prompt.
    fn prepare(&self, launch: &Launch, make_cwd: bool, files: &[(PathBuf, String)]) -> Result<(), Failure>;

    /// The words to put before a command so that it cannot read `files`. None if this place has no way.
    fn hide(&self, _files: &[PathBuf], _env: &Env) -> Vec<String> {
        Vec::new()
    }

    /// The first of `files` that is there and not empty.
    fn first_with_content(&self, files: &[PathBuf]) -> Option<PathBuf>;

    /// Whether `dir` has a file with this extension.
    fn holds(&self, dir: &Path, extension: &str) -> bool;

    fn start(&self, words: &[String], env: &Env, cwd: &Path) -> io::Result<Started>;

    /// Whether all that the worker started there has been taken from it.
    fn is_lost(&self) -> bool;

    /// Call when nothing is left running there.
    fn leave(&self) {}

    fn now(&self) -> Ticks;

    /// All that the worker's CLIs have started, and they themselves.
    fn processes(&self) -> Vec<Process>;

    fn signal(&self, pids: &[Pid], signal: Signal);

    /// What is below `root` and matches the glob. Its only character that is special to a shell may be `*`.
    fn find(&self, root: &Path, pattern: &str) -> Vec<PathBuf>;

    fn length(&self, file: &Path) -> io::Result<u64>;

    fn read_tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>>;

    /// Also makes its directory.
    fn write(&self, file: &Path, text: &str) -> io::Result<()>;
}

pub struct Started {
    /// The CLI, or the engine's client for it. Its three streams are pipes.
    pub child: Child,
    /// The CLI's own, as the place numbers them. It leads a process group.
    pub pid: Pid,
    pub session: Pid,
}

pub fn open(container: Option<Container>, home: &Home) -> Rc<dyn Place> {
    match container {
        Some(container) => Rc::new(container::Tenancy::new(container)),
        None => Rc::new(host::Host { files_dir: home.cli_files() }),
    }
}

impl dyn Place {
    pub fn kill(&self, is_victim: impl Fn(&Process) -> bool) {
        let find = || self.processes().into_iter().filter(&is_victim).collect();
        process::kill_all_by(find, |pids| self.signal(pids, Signal::KILL));
    }

    /// `NotFound` if there is no such session.
    pub fn locate(&self, SessionFile { root, session, name }: &SessionFile) -> io::Result<PathBuf> {
        let dirs = if is_plain(session) { self.find(root, &format!("*/{session}")) } else { Vec::new() };
        Ok(dirs.first().ok_or(io::ErrorKind::NotFound)?.join(name))
    }
}

/// Whether a session's id, which is the CLI's word, can be part of a glob.
pub fn is_plain(id: &str) -> bool {
    !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn spawn(mut command: Command) -> io::Result<Child> {
    process::tie_to_parent(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
    command.spawn()
}

fn cannot_make(path: &Path, error: &io::Error) -> Failure {
    Failure::new(FailureKind::Internal, format!("cannot make {}: {error}", path.display()))
}
