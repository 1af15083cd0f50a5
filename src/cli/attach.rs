//! `cli-bridge attach`: attaches to a terminal's tmux pane. It needs no daemon, only the state directory.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, bail, ensure};

use crate::config::Settings;
use crate::terminal::host::Pane;

pub fn run(name: Option<&str>, settings: &Settings) -> Result<()> {
    let mut terminals = Vec::from_iter(settings.likely_state_dirs().flat_map(Pane::all_in));
    // The sort is stable, so a socket client's terminal comes before an HTTP session of the same name.
    terminals.sort_by(|one, other| one.name.cmp(&other.name));

    let problem = match name {
        None => "name a terminal".into(),
        Some(name) => {
            let is_channel = |it: &&Pane| it.name.split_once(':').is_some_and(|(session, _)| session == name);
            let exact = terminals.iter().find(|terminal| terminal.name == name);
            if let Some(Pane { tmux, id, .. }) = exact.or_else(|| terminals.iter().find(is_channel)) {
                return Err(tmux.attach(id).exec()).context("cannot run tmux");
            }
            format!("there is no terminal named {name}")
        }
    };
    let names = Vec::from_iter(terminals.iter().map(|terminal| terminal.name.as_str())).join(", ");
    ensure!(
        !names.is_empty(),
        "{problem}; none is running with the state in {}",
        settings.state_dir.display()
    );
    bail!("{problem}; these are running: {names}")
}
