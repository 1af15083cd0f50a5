//! Structured output: an answer that must be JSON and match a schema.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    /// A JSON Schema on one line. It is kept as text, because the order of its properties affects the model's answer.
    pub schema: String,
    /// The client set `strict`, and so promises that the schema uses only what OpenAI can enforce.
    pub is_strict: bool,
}

/// Why a schema cannot be used, or why an answer does not meet it.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0}")]
    SchemaNotJson(serde_json::Error),
    #[error("{0:.300}")]
    InvalidSchema(String),
    #[error("is not JSON: {0}")]
    AnswerNotJson(serde_json::Error),
    #[error("does not begin as the request's last message does")]
    OtherStart,
    #[error("does not fit the schema at `{path}`: {reason:.300}")]
    Mismatch { path: String, reason: String },
}

impl Format {
    pub fn any_object() -> Self {
        Self { schema: r#"{"type":"object"}"#.into(), is_strict: false }
    }

    /// Compiles the schema. No `$ref` is ever fetched.
    pub fn validator(&self) -> Result<jsonschema::Validator, FormatError> {
        let schema = serde_json::from_str(&self.schema).map_err(FormatError::SchemaNotJson)?;
        jsonschema::validator_for(&schema).map_err(|error| FormatError::InvalidSchema(error.to_string()))
    }

    pub fn is_for_an_object(&self) -> bool {
        serde_json::from_str::<Value>(&self.schema).is_ok_and(|schema| schema["type"] == "object")
    }

    /// Text to add to the prompt, for a CLI that has no option for structured output.
    pub fn instruction(&self) -> String {
        format!(
            "\nYour final message must be JSON and nothing else, valid under this JSON Schema: {}",
            self.schema
        )
    }

    /// Finds the JSON in a model's last message, bare or in a code block, and checks it against the schema.
    pub fn extract<'a>(&self, message: &'a str) -> Result<&'a str, FormatError> {
        let (json, parsed) = match (serde_json::from_str(message), only_code_block(message)) {
            (Err(_), Some(block)) => (block, serde_json::from_str(block)),
            (parsed, _) => (message, parsed),
        };
        let value = parsed.map_err(FormatError::AnswerNotJson)?;
        self.validator()?.validate(&value).map_err(|error| FormatError::Mismatch {
            path: error.instance_path().to_string(),
            reason: error.to_string(),
        })?;
        Ok(json.trim())
    }
}

/// The text from the first code fence to the last. With two code blocks this is not JSON, so neither is picked.
fn only_code_block(message: &str) -> Option<&str> {
    let (inside, _) = message.split_once("```")?.1.rsplit_once("```")?;
    Some(inside.trim_start_matches(|letter: char| letter.is_ascii_alphabetic()))
}

#[cfg(test)]
#[test]
fn json_is_taken_bare_or_from_one_fence_and_never_guessed_at() {
    let format = Format { schema: r#"{"required":["a"]}"#.into(), is_strict: false };
    let json = r#"{"z": "```", "a": 1.50}"#;
    for message in
        [format!(" {json}\n"), format!("Here:\n```json\n{json}\n```\nDone."), format!("```{json}```")]
    {
        assert_eq!(format.extract(&message).unwrap(), json);
    }
    for (message, why) in [
        ("", "not JSON"),
        (r#"Say {"a":1}"#, "not JSON"),
        ("```\n{}\n```\n```\n{\"a\":1}\n```", "not JSON"),
        ("{}", "required"),
    ] {
        assert!(format.extract(message).unwrap_err().to_string().contains(why), "{message}");
    }
    let endless = Format { schema: r##"{"allOf":[{"$ref":"#"}],"type":"object"}"##.into(), is_strict: false };
    assert!(endless.extract("1").is_err());
}
