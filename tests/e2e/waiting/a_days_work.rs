//! The job on the README's first screen, from end to end.

use std::process::Command;

use serde_json::json;

use super::{asked_by, waiting};
use crate::notifications::Receiver;
use crate::status_page::approve_in_browser;
use crate::support::{Model, Setup, installed, passes};

#[test]
fn claude_asks_while_codex_meets_a_limit() {
    hand_over("claude", "codex");
}

#[test]
fn codex_asks_while_claude_meets_a_limit() {
    hand_over("codex", "claude");
}

fn hand_over(asker: &str, limited: &str) {
    let Some((model, _)) = Model::start().zip(installed("bin/chromium")) else { return };
    let hook = Receiver::start();
    let on_a_subscription = "env = { ANTHROPIC_API_KEY = '', CLAUDE_CODE_OAUTH_TOKEN = 'dummy' }";
    let settings =
        format!("[harnesses.claude]\n{on_a_subscription}\n[harnesses.codex]\n{}", hook.settings("hook"));
    let Some(setup) = model.behind_tuis(Setup::new(&settings).with_own_port()) else { return };
    setup.write("project/README", "hello\n");
    let project = setup.path("project");
    let git = |args: &str| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&project);
        passes(git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(args.split(' ')))
    };
    for step in ["init -q", "add .", "commit -qm first"] {
        git(step);
    }
    let mut bridge = setup.start();

    let detach = |harness: &str, flags: &[&str], prompt: &str| {
        let mut ask = bridge.setup.command();
        ask.args(["ask", harness, prompt, "--detach", "--worktree", "--cwd"]).arg(&project).args(flags);
        passes(ask.stdin(std::process::Stdio::null())).trim().to_owned()
    };
    hook.answer_with(503);
    let asking = detach(asker, &["--permissions", "ask"], "@@shell echo approved >>README");
    let script = json!(["shell echo before >>notes", "gated until 2 shell echo after >>notes", "say Done."]);
    let working = detach(limited, &[], &format!("@@script {script}"));
    let asked = asked_by(&bridge, &asking);

    bridge.crash();
    hook.answer_with(200);
    bridge.restart();
    let told = hook.wait_for("run.waiting", &asking);
    assert_eq!((told.is_verified(), &told.body["data"]["interaction"]["id"]), (Some(true), &asked["id"]));
    assert_eq!(waiting(&bridge, &asking)["waitingFor"], "approval");
    approve_in_browser(&bridge);
    bridge.result(&asking).answer();

    model.release();
    assert_eq!(hook.wait_for("run.waiting", &working).body["data"]["waiting_for"], "limit");
    assert_eq!(bridge.result(&working).answer(), "Done.");
    for run in [&asking, &working] {
        hook.wait_for("run.done", run);
    }

    let added = |run: &str| {
        let diff = passes(bridge.setup.command().args(["runs", "diff", &run[..8]]));
        Vec::from_iter(diff.lines().filter(|line| line.starts_with('+')).map(String::from))
    };
    assert_eq!(added(&asking), ["+++ b/README", "+approved"]);
    assert_eq!(added(&working), ["+++ b/notes", "+before", "+after"]);
    assert_eq!((git("status --porcelain").as_str(), git("worktree list").lines().count()), ("", 3));
}
