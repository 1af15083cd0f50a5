//! Prints the record of a run: its prompt, and what the agent said, did and asked.

use std::io;

use serde::Deserialize;
use serde_json::Value;

use super::replies::{Interaction, Run};
use crate::cli::output::{self, escaped, quoted, shortened};

/// `--json` has the rest of a tool's output.
const MAX_OUTPUT_LINES: usize = 5;

#[derive(Deserialize)]
pub struct Record {
    pub run: Run,
    prompt: Option<String>,
    truncated: bool,
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Text {
        text: String,
    },
    Tool {
        name: String,
        input: Option<Value>,
        output: Option<String>,
        is_error: bool,
    },
    Input {
        text: String,
    },
    Interaction {
        interaction: Box<Interaction>,
    },
    #[serde(other)]
    Other,
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.prompt.is_none() && self.items.is_empty()
    }

    /// `answer` is the run's whole text. It is printed in place of the record's if that may lack a part of it.
    pub fn print(&self, answer: Option<&str>) -> io::Result<()> {
        if let Some(prompt) = &self.prompt {
            output::model_text(&format!("\n{}", quoted("> ", prompt)))?;
        }
        if self.truncated {
            output::line("\n(its oldest steps are left out)")?;
        }
        let answer = answer.filter(|_| self.truncated || self.items.is_empty());
        let items = self.items.iter().filter(|item| answer.is_none() || !matches!(item, Item::Text { .. }));
        let blocks = items.map(Item::describe).chain(answer.map(String::from));
        blocks
            .filter(|block| !block.trim().is_empty())
            .try_for_each(|block| output::model_text(&format!("\n{}\n", block.trim_matches('\n'))))
    }
}

impl Item {
    fn describe(&self) -> String {
        match self {
            Self::Text { text } => text.clone(),
            Self::Input { text } => quoted("> ", text),
            Self::Tool { name, input, output, is_error } => {
                let input = input.as_ref().map(Value::to_string).unwrap_or_default();
                let lines = || output.iter().flat_map(|output| output.lines());
                let shown = lines().take(MAX_OUTPUT_LINES).map(|line| quoted("  | ", &shortened(line)));
                let more = match lines().count().saturating_sub(MAX_OUTPUT_LINES) {
                    0 => String::new(),
                    count => format!("  ({count} more lines)"),
                };
                let kind = if *is_error { "tool failed" } else { "tool" };
                format!("[{kind}] {} {}\n{}{more}", escaped(name), escaped(&input), String::from_iter(shown))
            }
            Self::Interaction { interaction: it } => {
                let answers = it.answers.as_ref().map(Value::to_string);
                let words = it.message.clone().or(answers).map(|words| format!(": {words}"));
                let status = it.status.replace('_', " ");
                escaped(&format!("[{}] {} ({status}{})", it.kind, it.headline(), words.unwrap_or_default()))
            }
            Self::Other => String::new(),
        }
    }
}
