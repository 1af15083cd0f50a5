//! An answer that must be JSON.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    /// A JSON Schema on one line. It stays text, since the order of its properties steers the model.
    pub schema: String,
    /// The client says that it keeps to what OpenAI can enforce.
    pub is_strict: bool,
}

impl Format {
    pub fn any_object() -> Self {
        Self { schema: r#"{"type":"object"}"#.into(), is_strict: false }
    }

    /// An error says why the schema cannot be used. No `$ref` is ever fetched.
    pub fn validator(&self) -> Result<jsonschema::Validator, String> {
        let schema = serde_json::from_str(&self.schema).map_err(|error| error.to_string())?;
        jsonschema::validator_for(&schema).map_err(|error| format!("{:.300}", error.to_string()))
    }

    pub fn is_for_an_object(&self) -> bool {
        serde_json::from_str::<Value>(&self.schema).is_ok_and(|schema| schema["type"] == "object")
    }

    /// For a CLI that has no way of its own.
    pub fn instruction(&self) -> String {
        format!(
            "\nYour final message must be JSON and nothing else, valid under this JSON Schema: {}",
            self.schema
        )
    }

    /// The JSON in a model's last message, or what is wrong with it.
    pub fn extract<'a>(&self, message: &'a str) -> Result<&'a str, String> {
        let (json, value) = match (serde_json::from_str(message), only_code_block(message)) {
            (Ok(value), _) => (message, value),
            (Err(_), Some(block)) => {
                (block, serde_json::from_str(block).map_err(|error| format!("is not JSON: {error}"))?)
            }
            (Err(error), None) => return Err(format!("is not JSON: {error}")),
        };
        let misfit = |error: jsonschema::ValidationError<'_>| {
            format!("does not fit the schema at `{}`: {:.300}", error.instance_path(), error.to_string())
        };
        self.validator()?.validate(&value).map_err(misfit)?;
        Ok(json.trim())
    }
}

/// From the first fence to the last, so that two blocks are no JSON and neither is guessed at.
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
        assert_eq!(format.extract(&message), Ok(json));
    }
    for (message, why) in [
        ("", "not JSON"),
        (r#"Say {"a":1}"#, "not JSON"),
        ("```\n{}\n```\n```\n{\"a\":1}\n```", "not JSON"),
        ("{}", "required"),
    ] {
        assert!(format.extract(message).unwrap_err().contains(why), "{message}");
    }
    let endless = Format { schema: r##"{"allOf":[{"$ref":"#"}],"type":"object"}"##.into(), is_strict: false };
    assert!(endless.extract("1").is_err());
}
