//! Starting processes, and ending them with everything they started.

mod probe;
mod table;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

pub use probe::capture;
pub use table::{Process, Ticks, descendants, kill_all, marked};

/// This very program, even after an upgrade has replaced or deleted its file.
const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// The words that run one of this program's subcommands.
pub fn own_command(subcommand: &str) -> Vec<String> {
    vec![OWN_EXECUTABLE.into(), subcommand.into()]
}

/// A command with an empty environment.
pub fn command(words: &[String]) -> Command {
    let program = words.first().map_or("", String::as_str);
    let mut command = Command::new(program);
    if program == OWN_EXECUTABLE {
        command.arg0(env!("CARGO_PKG_NAME"));
    }
    command.args(words.iter().skip(1)).env_clear();
    command
}

/// Looks for `program` as a shell with this `PATH` would.
pub fn find(program: &str, path: Option<&String>) -> Option<PathBuf> {
    which::which_in(program, path, "/").ok()
}

/// Gives the child a process group of its own, and SIGTERM when the spawning thread dies.
pub fn tie_to_parent(command: &mut Command) {
    command.process_group(0);
    let ask_for_signal =
        || rustix::process::set_parent_process_death_signal(Some(Signal::TERM)).map_err(io::Error::from);
    // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(ask_for_signal);
    }
}

/// Makes a directory, and any missing above it, that only this user can enter.
pub fn make_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
