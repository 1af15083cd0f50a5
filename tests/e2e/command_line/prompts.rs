//! Approvals and questions, mostly of the real Claude Code: the prompt on a terminal, and the commands that respond.

use std::process::Command;
use std::sync::{Arc, Mutex};

use super::*;
use crate::support::eventually;

const APPROVAL: &str = "n [REASON] = no: ";
const QUESTIONS: &str = r#"@@tool AskUserQuestion {"questions":[
{"question":"Which?","header":"Pick","multiSelect":false,"options":[{"label":"Ant","description":"a"},{"label":"Bee","description":"b"}]},
{"question":"And?","header":"More","multiSelect":true,"options":[{"label":"Cat","description":"c"},{"label":"Dog","description":"d"}]}]}"#;

/// A command with a controlling terminal. Its standard input is a pipe, and its other streams are the terminal.
struct OnTerminal {
    child: Child,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen has been waited for.
    seen: usize,
}

impl OnTerminal {
    fn start(setup: &Setup, args: &[&str], input: &str) -> Self {
        Self::in_shell(setup, r#"printf %s "$INPUT" | "$0" "$@""#, args, input)
    }

    fn in_shell(setup: &Setup, script: &str, args: &[&str], input: &str) -> Self {
        // Python's `pty` relays between its own standard streams and the terminal that it makes.
        const RELAY: &str =
            "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        let wrapper = [RELAY, "sh", "-c", script];
        let mut command = Command::new(installed("python/bin/python").unwrap());
        let inner = setup.command();
        command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
            .env("INPUT", input)
            .current_dir(setup.path(""))
            .arg("-c")
            .args(wrapper)
            .arg(&setup.binary)
            .args(args);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut display, screen) = (child.stdout.take().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let (shown, mut piece) = (Arc::clone(&screen), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = display.read(&mut piece) {
                shown.lock().unwrap().extend(&piece[..length]);
            }
        });
        Self { child, screen, seen: 0 }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into()
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        eventually(&format!("the person sees {text:?}"), || self.text()[self.seen..].contains(text));
        self.seen += self.text()[self.seen..].find(text).unwrap() + text.len();
        self
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn succeeds(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for OnTerminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.text());
        }
        let _ = self.child.kill().and(self.child.wait());
    }
}

fn start_claude() -> Option<(Model, Bridge)> {
    let model = Model::start()?;
    let bridge = model.behind_claude(Setup::new("").with_own_port())?.start();
    bridge.setup.write("project/file", "");
    Some((model, bridge))
}

fn pending_id(bridge: &Bridge) -> String {
    run(&bridge.setup, &["inbox", "--json"]).json()["interactions"][0]["id"].as_str().unwrap().into()
}

#[test]
fn ask_prompts_on_the_terminal_through_a_restart_and_sees_another_respond() {
    let Some((model, mut bridge)) = start_claude() else { return };
    let steps = ["touch one", "touch two", "touch three", "touch four", "touch five", "touch six"];
    let script =
        Vec::from_iter(steps.iter().map(|step| format!("shell {step}")).chain(["say finished".into()]));
    let args = ["ask", "claude", "--permissions", "ask", "--cwd", "project"];
    let mut person = OnTerminal::start(&bridge.setup, &args, &format!("@@script {}", json!(script)));
    person.sees("> touch one").sees(APPROVAL).types("yes please\n").sees(APPROVAL);
    bridge.crash();
    person.types("y\n");
    bridge.restart();
    // The second line is typed ahead, and must not approve what has yet to be shown.
    person.sees("> touch two").sees(APPROVAL).types("n MARK-reason\ny\n");
    person.sees("> touch three").sees(APPROVAL);
    assert_eq!(run(&bridge.setup, &["deny", &pending_id(&bridge)]).ok(), "denied\n");
    person
        .sees("denied elsewhere")
        .sees("> touch four")
        .sees(APPROVAL)
        .types("\x04")
        .sees("`cli-bridge approve");
    run(&bridge.setup, &["approve", &pending_id(&bridge)]).ok();
    person.sees("> touch five").sees(APPROVAL).types("s\n").sees("finished").succeeds();

    let made = steps.map(|step| bridge.setup.path("project").join(&step["touch ".len()..]).exists());
    assert_eq!(made, [true, false, false, true, true, true]);
    assert!(model.has_seen("MARK-reason"));
}

#[test]
fn follow_prompts_for_answers_and_no_text_of_the_model_drives_the_terminal() {
    let Some((model, bridge)) = start_claude() else { return };
    let prompt = QUESTIONS.replace('\n', "").replace("Which?", r"Which\u001b[2J\u202e\u200b?");
    run(&bridge.setup, &["ask", "claude", &prompt, "--permissions", "ask", "--detach", "--run-id", "r"]).ok();
    let mut person = OnTerminal::start(&bridge.setup, &["runs", "follow", "r"], "");
    person.sees(r"> Which\u{1b}[2J\u{202e}\u{200b}?").sees("2. Bee: b").sees("decline: ").types("2\n");
    person
        .sees("> And?")
        .sees("decline: ")
        .types("1,2\n")
        .sees("result: ")
        .sees("Bee")
        .sees("Cat")
        .sees("Dog");
    person.succeeds();
    assert!(!person.text().contains(['\x1b', '\u{202e}', '\u{200b}']));
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn with_no_terminal_ask_names_the_commands_that_respond_and_waits() {
    let Some((_model, mut bridge)) = start_claude() else { return };
    // Whoever runs the tests may have a terminal.
    bridge.setup.wrapper = &["setsid"];
    let command = |args: &[&str]| run(&bridge.setup, args);
    let ask = |prompt: &str, more: &[&str]| {
        let args = ["ask", "claude", prompt, "--permissions", "ask", "--cwd", "project", "--session", "s"];
        Client::start(&bridge.setup, &[&args, more].concat(), b"")
    };
    let mut client = ask("@@shell touch made", &["--json", "--run-id", "r"]);
    let hint = client.error_line("`cli-bridge approve");
    let id = pending_id(&bridge);
    assert!(hint.contains(&id));
    row(command(&["inbox"]).ok(), "> touch made");
    row(&command(&["status"]).output, "r approval touch made");
    command(&["answer", &id, "yes"]).fails(2, "it takes `cli-bridge approve");
    command(&["approve", "r"]).fails(2, "cli-bridge inbox");
    for _ in 0..2 {
        assert_eq!(command(&["approve", &id[..6], "--json"]).json()["status"], "allowed");
    }
    command(&["deny", &id]).fails(2, "");
    assert_eq!(client.end().json()["run_id"], "r");
    assert!(bridge.setup.path("project/made").exists());
    row(command(&["runs", "show", "r"]).ok(), "[approval] touch made (allowed)");

    let mut client = ask(&QUESTIONS.replace('\n', ""), &[]);
    client.error_line("ANSWER ANSWER`");
    let id = pending_id(&bridge);
    command(&["answer", &id, "1"]).fails(2, "ANSWER ANSWER");
    assert_eq!(command(&["answer", &id, "my own words", "Dog"]).ok(), "answered\n");
    assert!(client.end().ok().contains("my own words"));
    assert_eq!(command(&["inbox"]).ok(), "nothing waits\n");
}

#[test]
fn a_background_job_does_not_prompt_until_it_is_in_the_foreground() {
    let Some(_) = installed("python/bin/python") else { return };
    let bridge = start("permissions = 'ask'");
    let script = r#"set -m; "$0" "$@" </dev/null & read -r _; fg"#;
    let args = ["ask", "sh", "ask execute ls && say allowed", "--permissions", "ask", "--json"];
    let mut person = OnTerminal::in_shell(&bridge.setup, script, &args, "");
    person.sees("`cli-bridge approve").types("\n").sees(APPROVAL).types("y\n").sees("allowed").succeeds();
}

#[test]
fn the_models_text_waits_while_a_prompt_is_open() {
    let Some(_) = installed("python/bin/python") else { return };
    let bridge = start("permissions = 'ask'");
    let script = "(hold; say MARK-$((1 + 1))) & ask execute ls; say finished";
    for (id, closes_here) in [("here", true), ("elsewhere", false)] {
        let args = ["ask", "sh", script, "--permissions", "ask", "--run-id", id];
        let mut person = OnTerminal::start(&bridge.setup, &args, "");
        person.sees(APPROVAL);
        bridge.open_gate();
        eventually("the text is stored", || {
            bridge.get(&format!("/v1/runs/{id}/record")).text.contains("MARK-2")
        });
        assert!(!person.types("what\n").sees(APPROVAL).text().contains("MARK-2"));
        if closes_here {
            person.types("y\n");
        } else {
            run(&bridge.setup, &["deny", &pending_id(&bridge)]).ok();
            person.sees("denied elsewhere");
        }
        person.sees("MARK-2").sees("finished").succeeds();
    }
}
