//! A login that is refreshed on one side of the jail must be the login on the other.

use serde_json::json;

use super::{by_hand, project, setup};
use crate::support::{Model, eventually};

#[test]
fn a_refreshed_login_reaches_the_host_and_the_hosts_reaches_a_running_cli() {
    for (dir, variable) in [(".claude", ""), ("accounts/work", "env.CLAUDE_CONFIG_DIR = '~/accounts/work'")] {
        let (Some(setup), Some(model)) = (setup(&format!("[harnesses.claude]\n{variable}")), Model::start())
        else {
            return;
        };
        let Some(setup) = model.behind_claude(setup) else { return };
        let (cwd, login) = (project(&setup), format!("{dir}/.credentials.json"));
        let token = |name: &str| json!({ "token": name }).to_string();
        setup.write(&login, &token("first"));
        let bridge = setup.start();
        for (session, cwd) in [("a", cwd.to_str()), ("b", None)] {
            // As Claude Code does: under a lock beside the file, and by a rename.
            let refresh = format!(
                "@@shell cd ~/{dir} && mkdir .oauth_refresh.lock && echo '{}' >new && mv new .credentials.json && \
                 touch ~/out/{session} && until grep -q host .credentials.json; do sleep 0.02; done && echo saw-$((6*7))",
                token(session)
            );
            let turn = bridge.chat("claude", &refresh).session(session).with("cwd", cwd);
            let turn = std::thread::spawn(|| turn.send());
            eventually("it has refreshed", || bridge.setup.path("out").join(session).exists());
            assert_eq!(bridge.setup.read(&login).trim(), token(session));
            std::fs::remove_dir(bridge.setup.path(dir).join(".oauth_refresh.lock")).unwrap();
            std::fs::rename(bridge.setup.write("staged", &token("host")), bridge.setup.path(&login)).unwrap();
            assert!(turn.join().unwrap().answer().contains("saw-42"));
        }
    }
}

#[test]
fn a_second_account_keeps_the_program_and_the_settings_that_it_shares_with_the_first() {
    let settings =
        "[harnesses.claude]\nenv.CLAUDE_CONFIG_DIR = '~/work'\ncommand = ['~/.claude/local/claude']";
    let (Some(setup), Some(model)) = (setup(settings), Model::start()) else { return };
    let Some(setup) = model.behind_claude(setup) else { return };
    setup.write(".claude/.credentials.json", "MARK-first");
    setup.write(".claude/local/.keep", "");
    setup.install(".claude/local/claude", "#!/bin/sh\nexec claude \"$@\"");
    setup.write(".claude/CLAUDE.md", "MARK-shared");
    by_hand(&setup, "mkdir work scripts; ln -s ~/.claude/CLAUDE.md ~/scripts work/");
    let bridge = setup.start();
    let attempts = "@@shell cat ~/.claude/.credentials.json; rm ~/work/scripts; echo end-$((6*7))";
    let reply = bridge.chat("claude", attempts).session("s").send();
    assert!(
        reply.answer().contains("end-42") && !model.has_seen("MARK-first") && model.has_seen("MARK-shared")
    );
    assert!(bridge.setup.path("work/scripts").is_symlink());
}

#[test]
fn a_history_is_a_plain_file_of_the_jails_own() {
    let (Some(setup), Some(model)) = (setup(""), Model::start()) else { return };
    let Some(setup) = model.behind_claude(setup) else { return };
    setup.write(".claude/history.jsonl", "the host's\n");
    let bridge = setup.start();
    let command = "@@shell file=~/.claude/history.jsonl; [ -f $file ] && echo own >>$file && cat $file";
    assert_eq!(bridge.chat("claude", command).session("s").send().answer(), "result: own");
    assert_eq!(bridge.setup.read(".claude/history.jsonl"), "the host's\n");
}
