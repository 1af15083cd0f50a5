//! Shows an approval or a question to a person, and turns their words into the response.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use serde_json::{Value, json};

use super::daemon::Daemon;
use super::replies::{Interaction, Reply};
use super::tty::Tty;
use crate::cli::output::{escaped, quoted};
use crate::model::Question;

pub enum Response {
    Allow,
    AllowForSession,
    Deny(Option<String>),
    /// One for each question, in their order.
    Answers(Vec<String>),
}

impl Interaction {
    /// All that it asks, in lines that are safe for a terminal.
    pub fn describe(&self) -> String {
        if !self.questions.is_empty() {
            return self.questions.iter().map(describe_question).collect();
        }
        let summary = self.summary.as_deref().unwrap_or_default();
        let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let details = match &self.input {
            Value::Null => Vec::new(),
            Value::Object(fields) => (fields.iter().filter(|(_, value)| *value != summary))
                .map(|(name, value)| format!("{name}: {}", show(value)))
                .collect(),
            other => vec![show(other)],
        };
        // The summary comes last, so that no long input can push it off the screen.
        let details = String::from_iter(details.iter().map(|detail| quoted("  : ", detail)));
        let tool = escaped(self.tool.as_deref().unwrap_or("a tool"));
        format!("The agent asks to use {tool}:\n{details}{}", quoted("  > ", summary))
    }

    /// The commands that respond to it.
    pub fn commands(&self) -> String {
        let id = escaped(&self.id);
        match self.questions.len() {
            0 => format!("`cli-bridge approve {id}` or `cli-bridge deny {id}`"),
            count => format!("`cli-bridge answer {id}{}` or `cli-bridge deny {id}`", " ANSWER".repeat(count)),
        }
    }

    pub async fn prompt(&self, tty: &Tty) -> io::Result<Response> {
        tty.discard_input()?;
        if self.questions.is_empty() {
            self.prompt_for_approval(tty).await
        } else {
            self.prompt_for_answers(tty).await
        }
    }

    /// Safe to repeat.
    pub async fn respond(&self, daemon: &Daemon, response: &Response) -> Result<Reply<Self>> {
        let body = match response {
            Response::Allow => json!({ "decision": "allow" }),
            Response::AllowForSession => json!({ "decision": "allow_for_session" }),
            Response::Deny(None) => json!({ "decision": "deny" }),
            Response::Deny(Some(message)) => json!({ "decision": "deny", "message": message }),
            Response::Answers(texts) => {
                let answers =
                    self.questions.iter().zip(texts).map(|(it, text)| (&it.id, parse_answer(it, text)));
                json!({ "answers": BTreeMap::from_iter(answers) })
            }
        };
        let path = ["v1", "runs", &self.run_id, "interactions", &self.id, "respond"];
        daemon.fetch(daemon.post_json(&path, body.to_string())).await
    }

    async fn prompt_for_approval(&self, tty: &Tty) -> io::Result<Response> {
        let (text, scope) = (self.describe(), escaped(self.scope.as_deref().unwrap_or_default()));
        tty.write(&text)?;
        // Padding must not hide that there is more to read above.
        if !tty.can_show(&text) {
            tty.write("That is more than one screen. Scroll up to read all of it.\n")?;
        }
        let prompt = format!("Allow? y = once, s = all `{scope}` in this session, n [REASON] = no: ");
        loop {
            let line = tty.prompt(&prompt).await?;
            let (word, rest) = line.split_once(' ').map_or((&*line, None), |(word, rest)| (word, Some(rest)));
            match (word.trim_end_matches(',').to_lowercase().as_str(), rest) {
                ("y" | "yes", None) => return Ok(Response::Allow),
                ("s", None) => return Ok(Response::AllowForSession),
                ("n" | "no", reason) => return Ok(Response::Deny(reason.map(|it| it.trim().into()))),
                _ => {}
            }
        }
    }

    async fn prompt_for_answers(&self, tty: &Tty) -> io::Result<Response> {
        let mut answers = Vec::new();
        for question in &self.questions {
            tty.write(&describe_question(question))?;
            let prompt = match (question.options.is_empty(), question.multiple) {
                (true, _) => "Your answer, or - to decline: ",
                (false, false) => "A number, your own words, or - to decline: ",
                (false, true) => "Numbers such as 1,2, your own words, or - to decline: ",
            };
            answers.push(loop {
                match tty.prompt(prompt).await?.as_str() {
                    "" => {}
                    "-" => return Ok(Response::Deny(None)),
                    text => break text.into(),
                }
            });
        }
        Ok(Response::Answers(answers))
    }
}

fn describe_question(question: &Question) -> String {
    let options = question.options.iter().zip(1..).map(|(option, number)| {
        let separator = if option.description.is_empty() { "" } else { ": " };
        format!("  {number}. {}{separator}{}\n", escaped(&option.label), escaped(&option.description))
    });
    format!("The agent asks:\n{}{}", quoted("  > ", &question.question), String::from_iter(options))
}

/// An option's label comes before another option's number. Any other text is the answer itself.
fn parse_answer(question: &Question, text: &str) -> Value {
    let label_of = |word: &str| {
        let by_number = || question.options.get(word.trim().parse::<usize>().ok()?.checked_sub(1)?);
        let option = question.options.iter().find(|option| option.label == word.trim()).or_else(by_number);
        option.map(|option| option.label.as_str())
    };
    let several = || text.split(',').map(label_of).collect::<Option<Vec<_>>>().filter(|_| question.multiple);
    label_of(text).map(Value::from).or_else(|| several().map(Value::from)).unwrap_or(text.into())
}

#[cfg(test)]
#[test]
fn an_answer_is_a_label_a_number_or_free_text() {
    let options = json!([{ "label": "2" }, { "label": "b, c" }, { "label": "d" }]);
    let question = json!({ "id": "q", "question": "?", "options": options, "multiple": true });
    let mut question: Question = serde_json::from_value(question).unwrap();
    let answers = ["2", "3", "b, c", "1, d", "0", "3, or not"].map(|text| parse_answer(&question, text));
    assert_eq!(json!(answers), json!(["2", "d", "b, c", ["2", "d"], "0", "3, or not"]));
    question.multiple = false;
    assert_eq!(parse_answer(&question, "1,3"), "1,3");
}
