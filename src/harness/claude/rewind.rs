//! Taking a prompt out of a session, for a version that lacks `rewind_conversation`. It can resume at a message,
//! and the session's log says which.

use std::collections::HashMap;

use serde::Deserialize;

use crate::harness::Step;

/// It writes its log a moment after the turn. This is about a second's worth.
const MAX_READS: u32 = 50;

pub struct Search {
    prompt: String,
    reads: u32,
}

pub enum Found {
    /// The log may yet get the prompt.
    NothingYet,
    /// A person has gone on from the prompt, so it stays.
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
    message: Option<Author>,
}

#[derive(Deserialize)]
struct Author {
    model: Option<String>,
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
        if from_prompt.iter().any(Record::is_the_models) {
            return Found::LaterAnswer;
        }
        // The log also holds the branches that earlier rewinds left, so only the chain of parents will do.
        let by_id = HashMap::<_, _>::from_iter(earlier.iter().map(|record| (&record.uuid, record)));
        let parent = |record: &&Record| by_id.get(record.parent_uuid.as_ref()?).copied();
        let mut ancestors = std::iter::successors(from_prompt.first(), parent).skip(1).take(earlier.len());
        let message = ancestors.find(|record| matches!(record.kind.as_str(), "user" | "assistant"));
        Found::End(message.map_or(Step::SessionLost, |message| Step::ResumeAt(message.uuid.clone())))
    }
}

impl Record {
    /// The CLI writes its own complaints as answers too.
    fn is_the_models(&self) -> bool {
        self.message
            .as_ref()
            .and_then(|message| message.model.as_ref())
            .is_some_and(|model| model != "<synthetic>")
    }
}
