//! Codex's requests to a person: approvals and questions.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::harness::json::{field, part};
use crate::harness::permission::{Action, Owner, PermissionRequest, Reason, Tool};
use crate::model::{Answers, Choice, Input, Question};

/// The fields of a request that are about the protocol, and say nothing of what the tool would do.
#[rustfmt::skip]
const BOOKKEEPING: [&str; 9] = [
    "approvalId", "availableDecisions", "commandActions", "environmentId", "itemId", "proposedExecpolicyAmendment",
    "startedAtMs", "threadId", "turnId",
];
/// Bounds the edits that Codex begins and never ends.
const MAX_OPEN_EDITS: usize = 64;

/// The changes of each edit that has begun, by its item's id. A request to approve an edit gives only that id.
#[derive(Default)]
pub struct OpenEdits(BTreeMap<String, Box<RawValue>>);

impl OpenEdits {
    pub fn begin(&mut self, item: &str, changes: &RawValue) {
        if self.0.len() < MAX_OPEN_EDITS {
            self.0.insert(item.to_owned(), changes.to_owned());
        }
    }

    pub fn end(&mut self, item: &str) {
        self.0.remove(item);
    }
}

/// Why text is being added to a turn.
pub enum Addition {
    Input(Input),
    /// A denial cannot carry a reason. So that goes into the turn first, and the denial waits for it.
    Reason(PermissionRequest),
}

#[derive(Deserialize)]
struct Asked {
    id: String,
    question: String,
    options: Option<Vec<Choice>>,
}

/// `None` if `method` is no request to a person. `edits` is `None` unless a turn is running.
pub fn read(
    method: &str,
    id: &RawValue,
    params: Option<&RawValue>,
    edits: Option<&OpenEdits>,
) -> Option<PermissionRequest> {
    let (name, action) = match method {
        "item/commandExecution/requestApproval" => ("shell", Action::Shell),
        "item/fileChange/requestApproval" => ("apply_patch", Action::Edit),
        "item/tool/requestUserInput" => ("request_user_input", Action::Question),
        _ => return None,
    };
    let mut input: BTreeMap<String, &RawValue> = part(params).unwrap_or_default();
    let changes = edits.zip(field::<String>(params, "itemId")).and_then(|(edits, item)| edits.0.get(&item));
    input.extend(changes.map(|changes| ("changes".into(), &**changes)));
    input.retain(|name, value| !BOOKKEEPING.contains(&name.as_str()) && value.get() != "null");
    let questions = field::<Vec<Asked>>(params, "questions").into_iter().flatten().map(|it| Question {
        id: it.id,
        question: it.question,
        options: it.options.unwrap_or_default(),
        multiple: false,
    });
    // Nobody may approve an edit that they cannot be shown.
    let is_wanted = edits.is_some() && (action != Action::Edit || changes.is_some());
    let tool = Tool { name: name.into(), action, owner: Owner::Cli };
    Some(PermissionRequest {
        input: to_raw_value(&input).ok(),
        questions: questions.collect(),
        ..PermissionRequest::new(tool, Reason::Escalation, is_wanted, id, None)
    })
}

pub fn answers(answers: &Answers) -> Value {
    let each = answers.iter().map(|(id, answers)| (id, json!({ "answers": answers })));
    json!({ "answers": BTreeMap::from_iter(each) })
}

/// A question that the model has put in a message, without waiting for the answer. Recent models ask only in this way.
#[derive(Deserialize)]
pub struct QuestionInPassing {
    title: String,
    options: Option<Vec<String>>,
}

/// The request that puts these to a person. Codex knows nothing of it.
pub fn request_for(asked: Vec<QuestionInPassing>) -> PermissionRequest {
    let choice = |label| Choice { label, description: String::new() };
    let number = |(id, QuestionInPassing { title, options }): (u32, _)| Question {
        id: id.to_string(),
        question: title,
        options: options.into_iter().flatten().map(choice).collect(),
        multiple: false,
    };
    let tool = Tool::unnamed(Action::Question, Owner::Cli);
    PermissionRequest {
        questions: (1..).zip(asked).map(number).collect(),
        ..PermissionRequest::new(tool, Reason::Escalation, true, RawValue::NULL, None)
    }
}
