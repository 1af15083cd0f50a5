//! `cli-bridge attach`: puts a person in front of a terminal. It needs no daemon, only the state directory.

use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::config::Settings;
use crate::pane::Address;

pub fn run(name: Option<&str>, settings: &Settings) -> Result<()> {
    let state_dir = &settings.state_dir;
    let mut terminals = Vec::from_iter(settings.likely_state_dirs().flat_map(Address::all_in));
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
