//! The jail's settings, limits and upkeep. `conformance::jail` tries what it hides and protects on each real CLI.

mod logins;
mod settings;
mod tricks;
mod work;

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Bridge, Call, Setup, installed, passes};

fn setup(settings: &str) -> Option<Setup> {
    installed("bin/bwrap").map(|_| Setup::new(settings))
}

/// Runs a shell script as the user would, in the home.
#[track_caller]
fn by_hand(setup: &Setup, script: &str) -> String {
    let mut command = Command::new("sh");
    command.env_clear().env("PATH", "/usr/bin").env("HOME", setup.path("")).current_dir(setup.path(""));
    passes(command.args(["-ec", script]))
}

/// A repository with one commit, whose owner has a name.
fn project(setup: &Setup) -> PathBuf {
    setup.write(".gitconfig", "[user]\nname = Me\nemail = me@example.com");
    by_hand(setup, "git init -q project; git -C project commit -q --allow-empty -m first");
    setup.path("project")
}

/// A turn whose answer is `yes` or `no` for each command, by whether it succeeded.
fn tries(bridge: &Bridge, commands: &[&str]) -> Call {
    let each = commands.iter().map(|command| format!("if ({command}) >&2; then say yes; else say no; fi; "));
    bridge.chat("sh", &String::from_iter(each))
}
