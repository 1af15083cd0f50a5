//! An answer that comes after a person has answered its dialog must not approve the next.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::start_tui;
use crate::support::{Bridge, Client};

/// Each call adds a line to `project/ran`, and all have the same dialog.
const COMMAND: &str = "@@shell echo x >>ran";

fn runs(bridge: &Bridge) -> usize {
    bridge.setup.read("project/ran").lines().count()
}

/// A person approves the first question, and leaves. Returns its id, and that of the next.
fn overtake(bridge: &Bridge, bot: &mut Client) -> [Value; 2] {
    let person = bridge.setup.attach("s");
    bot.send(COMMAND);
    let first = bot.expect("question")["question_id"].clone();
    person.wait_for("Do you want to proceed?");
    person.press("Enter");
    bot.expect("complete");
    drop(person);
    bot.send(COMMAND);
    [first, bot.expect("question")["question_id"].clone()]
}

/// As `echo … | socat` does. Returns the reply.
fn answer_in_one_shot(bridge: &Bridge) -> Value {
    let mut stream = UnixStream::connect(bridge.setup.state("terminal.sock")).unwrap();
    stream.write_all(b"{\"cmd\":\"answer\",\"session\":\"s\",\"digit\":1}\n").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut lines = serde_json::Deserializer::from_reader(stream).into_iter::<Value>().map(Result::unwrap);
    lines.find(|line| line["event"] == "error" || line["event"] == "answer_sent").unwrap()
}

#[test]
fn a_late_answer_is_refused_with_an_id_or_without() {
    let Some((bridge, mut bot, _model)) = start_tui("claude", "") else { return };
    let mut other_bot = bridge.connect();
    let [first, second] = overtake(&bridge, &mut bot);
    assert_eq!(bot.ask("dump", json!({}), "dump")["question_id"], second);
    for (cmd, fields) in [
        ("answer", json!({ "digit": 1, "question_id": first })),
        ("keystroke", json!({ "keys": ["Enter"], "question_id": first })),
    ] {
        assert!(bot.refusal(cmd, fields).starts_with("stale answer"));
    }
    // It has been sent both questions, as if the second had crossed its answer to the first.
    other_bot.find(|event| event["question_id"] == second);
    assert!(other_bot.refusal("answer", json!({ "digit": 1 })).starts_with("stale answer"));
    assert_eq!(runs(&bridge), 1);

    let sent = bot.ask("answer", json!({ "digit": 1, "question_id": second, "id": 7 }), "answer_sent");
    assert_eq!(sent["id"], 7);
    bot.turn("@@say done");
    assert_eq!(runs(&bridge), 2);
}

#[test]
fn a_late_answer_on_a_new_connection_is_refused_across_a_restart() {
    let Some((mut bridge, mut bot, _model)) = start_tui("claude", "") else { return };
    overtake(&bridge, &mut bot);
    bot.ask("ping", json!({}), "pong");
    bridge.restart();
    assert!(answer_in_one_shot(&bridge)["message"].as_str().unwrap().starts_with("stale answer"));
    assert_eq!(runs(&bridge), 1);
    let mut listener = bridge.connect();
    assert_eq!(answer_in_one_shot(&bridge)["event"], "answer_sent");
    listener.expect("complete");
    assert_eq!(runs(&bridge), 2);
}

#[test]
fn a_person_who_only_looks_leaves_the_question_as_it_is() {
    let Some((bridge, mut bot, _model)) = start_tui("claude", "") else { return };
    bot.send(COMMAND);
    let id = bot.expect("question")["question_id"].clone();
    let person = bridge.setup.attach("s");
    person.wait_for("Do you want to proceed?");
    person.press("Down");
    person.wait_for("❯ 2.");
    bot.ask("answer", json!({ "digit": 1, "question_id": id }), "answer_sent");
    bot.expect("complete");
    assert_eq!(runs(&bridge), 1);
}

#[test]
fn two_dialogs_in_a_row_with_the_same_text_are_two_questions() {
    let Some((bridge, mut bot, _model)) = start_tui("claude", "") else { return };
    let person = bridge.setup.attach("s");
    let call = json!(["Bash", { "command": "echo x >>ran" }]);
    bot.send(&format!("@@tools {}", json!([call, call, call])));
    let first = bot.expect("question");
    person.wait_for("Do you want to proceed?");
    person.press("Enter");
    let second = bot.expect("question");
    assert_ne!(first["question_id"], second["question_id"]);
    assert!(bot.refusal("answer", json!({ "digit": 1 })).starts_with("stale answer"));
    assert_eq!(runs(&bridge), 1);

    bot.tell("answer", json!({ "digit": 1 }));
    bot.expect("question");
    assert_eq!(runs(&bridge), 2);
    // The person has the keyboard back.
    person.press("Enter");
    bot.expect("complete");
    assert_eq!(runs(&bridge), 3);
}
