//! Sessions' worktrees, runs' diffs, and the files in their directories.

mod confined;
mod diffs;
mod files;
mod worktrees;

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Bridge, Call, Setup, installed, passes};

/// Settings and attributes that name every kind of program that git runs. Each would leave `~/out/ran`.
const NAME_PROGRAMS: &str = r#"
    printf '#!/bin/sh\necho "$0 $*" >>%s/out/ran\ncat\n' ~ >~/trap; chmod +x ~/trap
    cd project; echo '* filter=trap diff=trap' >.gitattributes; git add .; git commit -qm attributes
    for hook in post-checkout post-index-change reference-transaction; do cp ~/trap .git/hooks/$hook; done
    for name in filter.trap.clean filter.trap.smudge diff.trap.textconv diff.external core.fsmonitor core.pager; do
      git config $name ~/trap; git config --global $name ~/trap
    done"#;

/// With a repository in `~/project`.
fn setup(settings: &str) -> Option<Setup> {
    let setup = installed("bin/bwrap").map(|_| Setup::new(settings).with_own_port())?;
    setup.write(".gitconfig", "[user]\nname = Me\nemail = me@example.com\n[init]\ndefaultBranch = main");
    by_hand(
        &setup,
        "git init -q project; cd project; mkdir part; seq 3 >a; seq 20 >b; echo c >part/c; echo '*.log' >.gitignore
         git add .; git commit -qm first",
    );
    Some(setup)
}

/// Runs a shell script as the user would, in the home.
#[track_caller]
fn by_hand(setup: &Setup, script: &str) -> String {
    let mut command = Command::new("sh");
    command.env_clear().env("PATH", "/usr/bin").env("HOME", setup.path("")).current_dir(setup.path(""));
    passes(command.args(["-ec", script]))
}

/// A turn whose agent runs `script`, and answers with its exit status.
fn agent(bridge: &Bridge, run: &str, script: &str) -> Call {
    bridge.setup.write(&format!("out/{run}.sh"), script);
    bridge
        .chat("sh", &format!("(set -e; . ~/out/{run}.sh) </dev/null >$HOME/out/{run}.log 2>&1; say $?"))
        .run(run)
}

fn agent_in(bridge: &Bridge, dir: &str, run: &str, script: &str) -> Call {
    agent(bridge, run, script).with("cwd", bridge.setup.path(dir).to_str())
}

#[track_caller]
fn succeeds(bridge: &Bridge, turn: Call) {
    let reply = turn.send();
    assert_eq!(
        reply.answer(),
        "0 ",
        "{}",
        bridge.setup.read(format!("out/{}.log", reply.header("X-Run-Id")))
    );
}

#[track_caller]
fn diff(bridge: &Bridge, run: &str) -> Value {
    let reply = bridge.get(&format!("/v1/runs/{run}/diff"));
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.body
}

/// One line for each file, such as `added a +1 -0`.
#[track_caller]
fn changes(bridge: &Bridge, run: &str) -> Vec<String> {
    let line = |file: &Value| {
        let [status, path] = ["status", "path"].map(|name| file[name].as_str().unwrap());
        format!("{status} {path} +{} -{}", file["additions"], file["deletions"])
    };
    diff(bridge, run)["files"].as_array().unwrap().iter().map(line).collect()
}

/// A key whose agents may work in `workspace`.
fn key_for(bridge: &Bridge, name: &str, workspace: PathBuf, more: &[&str]) -> String {
    let mut command = bridge.setup.command();
    command.args(["keys", "create", name, "--agent", "--workspace"]).arg(workspace).args(more);
    passes(&mut command).trim_end().into()
}

/// The values of `field` in a list.
#[track_caller]
fn column(call: Call, field: &str) -> Value {
    let reply = call.send();
    let rows = reply.body["data"].as_array().unwrap_or_else(|| panic!("{}", reply.text));
    json!(Vec::from_iter(rows.iter().map(|row| &row[field])))
}
