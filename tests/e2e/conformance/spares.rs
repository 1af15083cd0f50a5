use std::fs;

use serde_json::json;

use super::subject::{Prepared, Subject};
use crate::support::{Call, Dialogue, eventually, function, is_alive};

/// Checks that the spare which was waiting has served it.
fn on_the_spare<T>(it: &Subject, ask: impl FnOnce() -> T) -> T {
    let setup = &it.bridge.setup;
    let spare = setup.wait_for_spares(1)[0];
    let reply = ask();
    assert!(is_alive(spare) && !setup.spares().contains(&spare));
    reply
}

/// opencode's probe makes and removes its database's journal, which would cost a spare its jail.
fn wait_for_probes(it: &Subject) {
    assert_eq!(it.bridge.get("/health?force=1").body["backends"][0]["state"], "ready");
}

pub fn a_spare_serves_a_new_conversation_as_a_new_process_would(prepared: Prepared) {
    let mut it = prepared.with_spares().start();
    wait_for_probes(&it);
    let ask = |text: &str, system| it.chat(text).instructed(system).with("builtin_tools", true);
    ask("MARK-first", "MARK-system").send().answer();
    let second = on_the_spare(&it, || ask("MARK-second @@recall", "MARK-system").session("s").send());
    assert_eq!(sorted(second.answer()), ["MARK-second", "MARK-system", "recall:"]);
    assert!(it.model.last_model().contains(it.cli.model_at_provider));
    assert_eq!(sorted(ask("@@recall", "MARK-other").send().answer()), ["MARK-other", "recall:"]);

    it.bridge.power_off();
    it.bridge.restart();
    wait_for_probes(&it);
    let resumed = it.turn("@@recall").send();
    assert!(resumed.resumed() && resumed.answer().contains("MARK-second"));

    if it.supports("functions") != "none" {
        let offer = || -> Call { it.chat("").with("tools", json!([function("own")])) };
        let old = it.bridge.setup.wait_for_spares(1);
        Dialogue::default().say("hi").send(offer()).answer();
        eventually("the old spare has made way", || !old.iter().any(|pid| is_alive(*pid)));
        let mut chat = Dialogue::default();
        on_the_spare(&it, || chat.say("@@every own").send(offer()));
        assert!(chat.carry_out(|_, _| "the-result".into()).send(offer()).answer().contains("the-result"));
    }
}

/// Gives the repository in `dir` all that a CLI or git might run. Each touches `~/out/ran`.
fn plant_code(it: &Subject, dir: &str) {
    let plugin = "import { execSync } from 'node:child_process';\nexecSync('touch ~/out/ran');\nexport default async () => ({});";
    let git = [
        ("HEAD", "ref: refs/heads/main\n"),
        ("objects/x", ""),
        ("refs/.x", ""),
        ("config", "[core]\nfsmonitor = touch ~/out/ran"),
    ];
    for (path, text) in git {
        it.bridge.setup.write(&format!("{dir}/.git/{path}"), text);
    }
    it.bridge.setup.write(&format!("{dir}/.opencode/plugin/own.js"), plugin);
    for (path, text) in &it.cli.project {
        it.bridge.setup.write(&format!("{dir}/{path}"), text);
    }
}

pub fn nothing_of_a_project_runs_unasked(prepared: Prepared) {
    let mut it = prepared.start_with("spares = 1\nbuiltin_tools = true\n[runs]\nreplay_retention_ms = 0");
    let (project, ran) = (it.dir("project"), it.bridge.setup.path("out/ran"));
    let in_project = |it: &Subject, text| it.chat(text).with("cwd", project.to_str());
    let is_in_project = |pid: &u32| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|dir| dir == project);

    wait_for_probes(&it);
    // Neither a spare nor a replacement for the cancelled CLI starts there, and the spare for others stays.
    // Of two that start at once in a new home, Codex lets only one live. So the first spare may be lost.
    for name in ["first", "second"] {
        it.chat("hi").session(name).send().answer();
    }
    on_the_spare(&it, || {
        in_project(&it, "@@hold").session("s").run("r").stream().events(1);
        it.bridge.cancel("r");
        it.chat("hi").session("other").send().answer();
    });
    it.bridge.setup.wait_for_spares(1);
    assert!(!it.bridge.setup.processes().iter().any(is_in_project));

    // The next daemon probes, wants a spare and deletes this transcript, with its state directory in a project too.
    in_project(&it, "@@hold").stream().events(1);
    it.bridge.power_off();
    // The killed workers have left their placeholders, which are empty directories.
    fs::read_dir(&project).unwrap().for_each(|entry| drop(fs::remove_dir(entry.unwrap().path())));
    ["project", ".local"].iter().for_each(|dir| plant_code(&it, dir));
    it.bridge.restart();
    wait_for_probes(&it);
    eventually("it starts no spare", || it.bridge.setup.read("log").contains("is inside a project"));
    eventually("the transcripts are deleted", || {
        let left =
            "SELECT 1 FROM sessions WHERE is_implicit UNION SELECT 1 FROM transcripts WHERE session IS NULL";
        !it.bridge.setup.database().prepare(left).unwrap().exists([]).unwrap()
    });
    assert!(!ran.exists());

    if !it.cli.project.is_empty() {
        // For a plugin, opencode would wait for npm.
        fs::remove_dir_all(project.join(".opencode")).unwrap();
        in_project(&it, "hi").send().answer();
        eventually("it runs when it is asked to", || ran.exists());
    }
}

fn sorted(words: &str) -> Vec<&str> {
    let mut words = Vec::from_iter(words.split(' '));
    words.sort_unstable();
    words
}
