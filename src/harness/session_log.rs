//! The file of JSON lines in which a CLI records a session. It is read only when the session is opened.

use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::turn::{Timestamp, clock};

pub struct SessionLog {
    /// A glob below the first of its `state_dirs`.
    pub pattern: fn(id: &str) -> String,
    /// A JSON pointer, and the text that a prompt's record has there.
    pub prompt: (&'static str, &'static str),
}

impl SessionLog {
    /// A CLI may write a record after its turn has ended, but it dates the record by what it tells of.
    pub fn has_prompt_after(&self, lines: &[u8], time: Timestamp) -> bool {
        let (pointer, text) = self.prompt;
        let records = lines.rsplit(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Value>);
        let mut prompts = records.filter(|record| record.pointer(pointer).is_some_and(|found| found == text));
        prompts.any(|prompt| time_of(&prompt).is_some_and(|asked| asked > time))
    }
}

/// Whether the model has answered anything since the prompt of this id, in a log of Claude Code's or Droid's form.
/// Claude Code records an error as the answer of a model named `<synthetic>`.
pub fn has_answer_after(lines: &[u8], prompt: &str) -> bool {
    let lines = String::from_utf8_lossy(lines);
    let mut later =
        lines.lines().skip_while(|line| !line.contains(prompt)).flat_map(serde_json::from_str::<Value>);
    later
        .any(|record| record["message"]["role"] == "assistant" && record["message"]["model"] != "<synthetic>")
}

fn time_of(record: &Value) -> Option<Timestamp> {
    record["time"].as_i64().or_else(|| {
        let time = humantime::parse_rfc3339(record["timestamp"].as_str()?).ok()?;
        time.duration_since(UNIX_EPOCH).ok().map(clock::millis)
    })
}

#[cfg(test)]
#[test]
fn only_a_newer_prompt_counts() {
    let log = SessionLog { pattern: str::to_owned, prompt: ("/type", "user") };
    for (lines, expected) in [
        (r#"{"type":"user","timestamp":"1970-01-01T00:00:01.001Z"}"#, true),
        ("ser\"}\n{\"type\":\"user\",\"time\":1001}\n{\"type\":\"assistant\"}\n{\"ty", true),
        (r#"{"type":"user","timestamp":"1970-01-01T00:00:01.000Z"}"#, false),
        (r#"{"type":"title","time":2000}"#, false),
    ] {
        assert_eq!(log.has_prompt_after(lines.as_bytes(), 1000), expected, "{lines}");
    }
}
