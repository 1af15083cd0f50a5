//! An interaction as JSON, in a list and in a stream.

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::model::{Ask, Question, Response};

/// What is asked. An approval has the first four fields, and a question has `questions`.
#[derive(Serialize, ToSchema)]
#[schema(as = Ask)]
pub struct AskBody {
    kind: Kind,
    /// The CLI's name for the tool.
    tool: Option<String>,
    /// What `allow_for_session` allows: `shell`, `edit`, `web`, or else this tool.
    scope: Option<String>,
    /// The command, the path or the URL.
    summary: Option<String>,
    /// All that the tool would be given.
    #[schema(value_type = Option<serde_json::Value>)]
    input: Option<Box<RawValue>>,
    questions: Vec<Question>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = InteractionKind)]
enum Kind {
    Approval,
    Question,
}

#[derive(Clone, Copy, Serialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum InteractionStatus {
    Pending,
    Allowed,
    AllowedForSession,
    Denied,
    Answered,
    Expired,
    Withdrawn,
}

impl From<Ask> for AskBody {
    fn from(ask: Ask) -> Self {
        match ask {
            Ask::Approval { tool, scope, summary, input } => Self {
                kind: Kind::Approval,
                tool: Some(tool),
                scope: Some(scope),
                summary: Some(summary),
                input,
                questions: Vec::new(),
            },
            Ask::Questions(questions) => {
                Self { kind: Kind::Question, tool: None, scope: None, summary: None, input: None, questions }
            }
        }
    }
}

impl AskBody {
    /// Leaves out what could be long, if the whole is longer than `max_bytes`. Returns whether it did.
    pub fn fit(&mut self, max_bytes: usize) -> bool {
        let is_too_long = serde_json::to_vec(self).is_ok_and(|json| json.len() > max_bytes);
        if is_too_long {
            (self.summary, self.input, self.questions) = Default::default();
        }
        is_too_long
    }
}

impl From<Option<&Response>> for InteractionStatus {
    fn from(response: Option<&Response>) -> Self {
        match response {
            None => Self::Pending,
            Some(Response::Allow) => Self::Allowed,
            Some(Response::AllowForSession) => Self::AllowedForSession,
            Some(Response::Deny { .. }) => Self::Denied,
            Some(Response::Answers(_)) => Self::Answered,
            Some(Response::Expired) => Self::Expired,
            Some(Response::Withdrawn) => Self::Withdrawn,
        }
    }
}
