//! Claude Code's tool for asking a person. It comes as a request for permission, and is answered in its own input.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::harness::json::{field, part};
use crate::model::{Answers, Choice, Question};

pub const TOOL: &str = "AskUserQuestion";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Asked {
    question: String,
    #[serde(default)]
    options: Vec<Choice>,
    #[serde(default)]
    multi_select: bool,
}

/// The CLI gives its questions no ids, so they are numbered from 1.
pub fn read(input: Option<&RawValue>) -> Vec<Question> {
    let number = |(id, Asked { question, options, multi_select }): (u32, _)| Question {
        id: id.to_string(),
        question,
        options,
        multiple: multi_select,
    };
    (1..).zip(field::<Vec<Asked>>(input, "questions").unwrap_or_default()).map(number).collect()
}

pub fn answered_input(input: Option<&RawValue>, questions: &[Question], answers: &Answers) -> Value {
    let by_text = |it: &Question| Some((it.question.clone(), answers.get(&it.id)?.join(", ").into()));
    let mut input: Map<String, Value> = part(input).unwrap_or_default();
    input.insert("answers".into(), Value::Object(questions.iter().filter_map(by_text).collect()));
    input.into()
}
