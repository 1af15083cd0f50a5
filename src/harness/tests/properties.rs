//! What holds for every driver, whatever its CLI prints.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::harness::tests::replay::{Replay, ask, turn_recording};
use crate::harness::{Exit, KINDS};
use crate::model::{Message, Permissions, Role};

#[derive(Debug, Clone)]
enum Input {
    Noise(Vec<u8>),
    /// A line of the recording, with the values at some of its places changed.
    Line(Index, Vec<(Index, Value)>),
    Interrupt,
    Exit,
}

fn kinds() -> impl Strategy<Value = &'static str> {
    select(Vec::from_iter(KINDS.iter().map(|kind| kind.name)))
}

fn begin(kind: &str) -> Replay {
    Replay::start(kind, Permissions::Full, None, &ask("hi"))
}

fn exit(replay: &mut Replay) {
    replay.act(|driver, steps| driver.on_exit(&Exit { succeeded: true, stderr_tail: String::new() }, steps));
}

/// Plays a recorded turn in pieces of these sizes, repeated.
fn play(kind: &str, sizes: &[usize]) -> Replay {
    let (output, mut replay, mut sizes) = (turn_recording(kind), begin(kind), sizes.iter().cycle());
    // Forge is run three times for a turn.
    for _ in 0..if kind == "forge" { 3 } else { 1 } {
        let mut rest = output.as_bytes();
        while !rest.is_empty() {
            replay.feed_bytes(rest.split_off(..rest.len().min(*sizes.next().unwrap())).unwrap());
        }
        exit(&mut replay);
    }
    replay
}

fn inputs() -> impl Strategy<Value = Input> {
    let odd =
        [json!(null), json!(true), json!(-1), json!(u64::MAX), json!(1e300), json!(""), json!([]), json!({})];
    let value = prop_oneof![select(odd.to_vec()), any::<String>().prop_map(Value::from)];
    prop_oneof![
        2 => any::<Vec<u8>>().prop_map(Input::Noise),
        16 => (any::<Index>(), vec((any::<Index>(), value), 0..4)).prop_map(|(line, changes)| Input::Line(line, changes)),
        1 => Just(Input::Interrupt),
        1 => Just(Input::Exit),
    ]
}

/// A JSON pointer to each value inside `value`.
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
        prop_assert!(whole.reported.iter().any(|step| step.starts_with("text")), "{:?}", whole.reported);
        prop_assert_eq!((split.reported, split.written.len()), (whole.reported, whole.written.len()));
    }

    #[test]
    fn no_output_makes_a_driver_panic(kind in kinds(), intact in any::<Index>(), inputs in vec(inputs(), 0..60)) {
        let (output, mut replay) = (turn_recording(kind), begin(kind));
        let lines = Vec::from_iter(output.lines());
        lines[..intact.index(lines.len())].iter().for_each(|line| replay.feed(line));
        for input in inputs {
            match input {
                Input::Noise(bytes) => replay.act(|driver, steps| {
                    driver.read(&bytes, steps);
                    driver.on_relayed(&bytes, steps);
                    driver.on_file(&bytes, steps);
                    driver.on_stderr(&String::from_utf8_lossy(&bytes), steps);
                    driver.reply(Message::text(Role::User, "stray"), steps);
                }),
                Input::Line(line, changes) => {
                    let mut line: Value = serde_json::from_str(lines[line.index(lines.len())]).unwrap_or_default();
                    for (place, value) in changes {
                        let place = place.get(&places(&line)).clone();
                        line.pointer_mut(&place).into_iter().for_each(|found| *found = value.clone());
                    }
                    replay.feed(line);
                }
                Input::Interrupt => replay.interrupt(),
                Input::Exit => exit(&mut replay),
            }
        }
    }
}
