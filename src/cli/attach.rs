//! `cli-bridge attach`: puts a person in front of a terminal. It needs no daemon, only the state directory.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::pane::{self, Address};
use crate::worker;

/// Only the system service's own account can look in it.
const SYSTEM_STATE_DIR: &str = "/var/lib/cli-bridge";

pub fn run(name: Option<&str>, state_dir: &Path) -> Result<()> {
    let system = Some(Path::new(SYSTEM_STATE_DIR)).filter(|system| *system != state_dir);
    let subdirectories = |name: &'static str| {
        let dirs =
            [state_dir].into_iter().chain(system).flat_map(move |state| fs::read_dir(state.join(name)));
        dirs.flatten().flatten().map(|entry| entry.path())
    };
    let of_workers = subdirectories("workers").map(|dir| worker::Home(dir).terminal());
    let mut terminals = Vec::from_iter(
        subdirectories("terminals").chain(of_workers).filter_map(|dir| pane::Home(dir).address()),
    );
    // Stable, so a socket client's terminal comes before an HTTP session of the same name.
    terminals.sort_by(|one, other| one.name.cmp(&other.name));

    let is_channel = |terminal: &&Address| terminal.name.split_once(':').map(|(session, _)| session) == name;
    let exact = terminals.iter().find(|terminal| Some(terminal.name.as_str()) == name);
    match exact.or_else(|| terminals.iter().filter(|_| name.is_some()).find(is_channel)) {
        Some(Address { tmux, pane, .. }) => Err(tmux.attach(pane).exec()).context("cannot run tmux"),
        None => bail!("{}", no_such_terminal(name, &terminals, state_dir)),
    }
}

fn no_such_terminal(name: Option<&str>, terminals: &[Address], state_dir: &Path) -> String {
    let problem = name.map_or("name a terminal".into(), |name| format!("there is no terminal named {name}"));
    match Vec::from_iter(terminals.iter().map(|terminal| terminal.name.as_str())).join(", ") {
        names if names.is_empty() => {
            format!("{problem}; none is running with the state in {}", state_dir.display())
        }
        names => format!("{problem}; these are running: {names}"),
    }
}
