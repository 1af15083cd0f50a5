//! Removes a prompt from a session on versions that lack `rewind_conversation`. Those can resume at a given message, so
//! this finds the message before the prompt in the session's log.

use std::collections::HashMap;

use serde::Deserialize;

use crate::harness::{Step, has_answer_after};

/// The CLI writes its log a moment after the turn. This is about a second of polling.
const MAX_READS: u32 = 50;

pub struct Search {
    prompt: String,
    reads: u32,
}

pub enum Found {
    /// The log may yet get the prompt.
    NothingYet,
    /// A person has continued the session from the prompt, so the prompt stays.
    LaterAnswer,
    /// The turn's last step on this process.
    End(Step),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    #[serde(rename = "type")]
    kind: String,
    uuid: String,
    parent_uuid: Option<String>,
}

impl Search {
    pub fn new(prompt: String) -> Self {
        Self { prompt, reads: 0 }
    }

    pub fn read(&mut self, log: &[u8]) -> Found {
        let records =
            Vec::from_iter(log.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Record>));
        let Some(position) = records.iter().position(|record| record.uuid == self.prompt) else {
            self.reads += 1;
            return if self.reads < MAX_READS { Found::NothingYet } else { Found::End(Step::SessionLost) };
        };
        let (earlier, from_prompt) = records.split_at(position);
        if has_answer_after(log, &self.prompt) {
            return Found::LaterAnswer;
        }
        // The log also holds the branches that earlier rewinds left, so this follows the chain of parents.
        let by_id = HashMap::<_, _>::from_iter(earlier.iter().map(|record| (&record.uuid, record)));
        let parent = |record: &&Record| by_id.get(record.parent_uuid.as_ref()?).copied();
        let mut ancestors = std::iter::successors(from_prompt.first(), parent).skip(1).take(earlier.len());
        let message = ancestors.find(|record| matches!(record.kind.as_str(), "user" | "assistant"));
        Found::End(message.map_or(Step::SessionLost, |message| Step::ResumeAt(message.uuid.clone())))
    }
}
