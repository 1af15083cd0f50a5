//! What an agent asks of a person in the middle of a turn, and the person's response.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// A request for permission, or a set of questions. The turn waits for its [`Response`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Interaction {
    pub id: String,
    pub ask: Ask,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Approval {
        /// The CLI's name for the tool.
        tool: String,
        /// What [`Response::AllowForSession`] allows: `shell`, `edit`, `web`, or else the tool's name.
        scope: String,
        /// The command, the path or the URL, for a person to read.
        summary: String,
        /// The tool's whole input.
        input: Option<Box<RawValue>>,
    },
    Questions(Vec<Question>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Question {
    /// The key of its answer.
    pub id: String,
    pub question: String,
    /// Suggestions. Any other text is an answer too.
    pub options: Vec<Choice>,
    /// Whether it takes several answers.
    pub multiple: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = QuestionOption)]
pub struct Choice {
    pub label: String,
    #[serde(default)]
    pub description: String,
}

/// By the id of each question.
pub type Answers = BTreeMap<String, Vec<String>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Allow,
    AllowForSession,
    Deny {
        /// Tells the model why, or what to do instead.
        message: Option<String>,
    },
    Answers(Answers),
    /// Nobody responded in time, which counts as a denial.
    Expired,
    /// The CLI stopped waiting, or the turn ended.
    Withdrawn,
}

impl Ask {
    /// `None` for questions.
    pub fn scope(&self) -> Option<&str> {
        if let Self::Approval { scope, .. } = self { Some(scope) } else { None }
    }
}
