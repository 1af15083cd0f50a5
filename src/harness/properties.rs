//! What holds for every driver, whatever its CLI prints.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::Exit;
use super::replay::{Replay, ask, recording};
use crate::config::{BUILT_IN, Kind};
use crate::turn::{Message, Permissions, Role};

#[derive(Debug, Clone)]
enum Mishap {
    Noise(Vec<u8>),
    /// A line of the recording, with the values at some of its places changed.
    Line(Index, Vec<(Index, Value)>),
    Interrupt,
    Exit,
}

fn kinds() -> impl Strategy<Value = Kind> {
    select(Vec::from_iter(BUILT_IN.iter().map(|(_, kind)| *kind).chain([Kind::Acp])))
}

/// What the CLI printed in a turn.
fn output_of(kind: Kind) -> String {
    recording(match kind {
        Kind::Amp => "amp/shell.jsonl",
        Kind::Claude | Kind::Claudish => "claude/turn.jsonl",
        Kind::ClaudeTui => "claude/tui-turn.jsonl",
        Kind::Codex => "codex/turn.jsonl",
        Kind::Factory => "factory/turn.jsonl",
        Kind::Gemini => "gemini/turn.jsonl",
        Kind::Acp | Kind::Echo | Kind::Opencode => "opencode/turn.jsonl",
        Kind::Kimi => "kimi/turn.jsonl",
        Kind::Pi => "pi/turn.jsonl",
        Kind::Forge => return "assistant_messages 1\nDéjà vu\n".into(),
    })
}

fn begin(kind: Kind) -> Replay {
    Replay::start(kind, Permissions::Full, None, &ask("hi"))
}

fn exit(replay: &mut Replay) {
    replay.act(|driver, steps| driver.on_exit(&Exit { succeeded: true, last_words: String::new() }, steps));
}

/// In pieces of these sizes, over and over.
fn play(kind: Kind, sizes: &[usize]) -> Replay {
    let (output, mut replay, mut sizes) = (output_of(kind), begin(kind), sizes.iter().cycle());
    // Forge is run three times for a turn.
    for _ in 0..if kind == Kind::Forge { 3 } else { 1 } {
        let mut rest = output.as_bytes();
        while !rest.is_empty() {
            replay.feed_bytes(rest.split_off(..rest.len().min(*sizes.next().unwrap())).unwrap());
        }
        exit(&mut replay);
    }
    replay
}

fn mishaps() -> impl Strategy<Value = Mishap> {
    let odd =
        [json!(null), json!(true), json!(-1), json!(u64::MAX), json!(1e300), json!(""), json!([]), json!({})];
    let value = prop_oneof![select(odd.to_vec()), any::<String>().prop_map(Value::from)];
    prop_oneof![
        2 => any::<Vec<u8>>().prop_map(Mishap::Noise),
        16 => (any::<Index>(), vec((any::<Index>(), value), 0..4)).prop_map(|(line, changes)| Mishap::Line(line, changes)),
        1 => Just(Mishap::Interrupt),
        1 => Just(Mishap::Exit),
    ]
}

/// A pointer to each value in it.
fn places(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), member)).collect(),
        _ => Vec::new(),
    };
    let inside = children
        .iter()
        .flat_map(|(key, child)| places(child).into_iter().map(move |rest| format!("/{key}{rest}")));
    inside.chain([String::new()]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_same_events_come_however_the_output_is_split(kind in kinds(), sizes in vec(1..300_usize, 1..20)) {
        let (whole, split) = (play(kind, &[usize::MAX]), play(kind, &sizes));
        prop_assert!(whole.told.iter().any(|told| told.starts_with("text")), "{:?}", whole.told);
        prop_assert_eq!((split.told, split.written.len()), (whole.told, whole.written.len()));
    }

    #[test]
    fn no_output_makes_a_driver_panic(kind in kinds(), sound in any::<Index>(), mishaps in vec(mishaps(), 0..60)) {
        let (output, mut replay) = (output_of(kind), begin(kind));
        let lines = Vec::from_iter(output.lines());
        lines[..sound.index(lines.len())].iter().for_each(|line| replay.feed(line));
        for mishap in mishaps {
            match mishap {
                Mishap::Noise(bytes) => replay.act(|driver, steps| {
                    driver.read(&bytes, steps);
                    driver.on_relayed(&bytes, steps);
                    driver.on_file(&bytes, steps);
                    driver.on_log(&String::from_utf8_lossy(&bytes), steps);
                    driver.reply(Message::text(Role::User, "stray"), steps);
                }),
                Mishap::Line(line, changes) => {
                    let mut line: Value = serde_json::from_str(lines[line.index(lines.len())]).unwrap_or_default();
                    for (place, value) in changes {
                        let place = place.get(&places(&line)).clone();
                        line.pointer_mut(&place).into_iter().for_each(|found| *found = value.clone());
                    }
                    replay.feed(line);
                }
                Mishap::Interrupt => replay.interrupt(),
                Mishap::Exit => exit(&mut replay),
            }
        }
    }
}
