//! Makes the function that a CLI is given for one of the client's tools.

use anyhow::{Result, anyhow, ensure};

use super::declaration::{Grammar, Tool};
use super::parameters::{self, Parameters, plain_name};
use crate::http::request::options::is_tool_name;
use crate::model::{CallKind, ClientTool, Format, Function, Translation};

const MAX_NAME_BYTES: usize = 128;
/// Providers take 64 bytes, and the longest prefix that a CLI adds is `mcp__client__`.
pub const MAX_OFFERED_NAME_BYTES: usize = 51;
/// The namespace of the tools that are in no other.
const DEFAULT_NAMESPACE: &str = "functions";

const CUSTOM_SCHEMA: &str = r#"{"type":"object","properties":{"input":{"type":"string","description":"The tool's whole input, as raw text."}},"required":["input"],"additionalProperties":false}"#;
const CUSTOM_INSTRUCTION: &str = "Here, give that raw text as the string argument `input`.";

/// A tool that the client runs, as it was declared.
pub struct Declared {
    pub id: ClientTool,
    pub tool: Tool,
    pub namespace_description: Option<String>,
    /// Where the request has it, for an error.
    pub param: String,
}

impl Declared {
    pub fn check_name(&self) -> Result<()> {
        let is_name =
            |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        let is_valid = self.id.namespace.iter().chain([&self.id.name]).all(is_name);
        ensure!(is_valid, "needs a name of 1 to {MAX_NAME_BYTES} bytes, on one line");
        Ok(())
    }

    /// The name that the client's own prompts use.
    pub fn full_name(&self) -> String {
        match self.id.namespace.as_deref() {
            None | Some(DEFAULT_NAMESPACE) => self.id.name.clone(),
            Some(namespace) => format!("{namespace}.{}", self.id.name),
        }
    }

    /// `is_taken` says whether another function already has a name.
    pub fn into_function(self, is_taken: impl Fn(&str) -> bool) -> Result<Function> {
        let full_name = self.full_name();
        let Self { id, mut tool, namespace_description, .. } = self;
        let joined = if full_name == id.name { full_name.clone() } else { full_name.replacen('.', "__", 1) };
        // pi takes its functions' names as an argument.
        let is_usable = is_tool_name(&joined, MAX_OFFERED_NAME_BYTES) && !joined.starts_with('-');
        let name = if is_usable && !is_taken(&joined) {
            joined
        } else {
            plain_name(&full_name, MAX_OFFERED_NAME_BYTES)
        };

        let mut paragraphs =
            Vec::from_iter((name != full_name).then(|| format!("This is the tool `{full_name}`.")));
        paragraphs.extend(
            [namespace_description.filter(|_| full_name != id.name), tool.description.take()]
                .into_iter()
                .flatten(),
        );
        let (schema, renamed) = if id.kind == CallKind::Custom {
            paragraphs.push(CUSTOM_INSTRUCTION.into());
            paragraphs.extend(tool.format.as_ref().and_then(Grammar::to_instruction));
            (CUSTOM_SCHEMA.to_owned(), Default::default())
        } else {
            let Parameters { schema, renamed } =
                parameters::convert(tool.schema()).map_err(|why| anyhow!("its schema {why}"))?;
            paragraphs.extend(
                renamed.iter().map(|(plain, own)| format!("The parameter `{plain}` stands for `{own}`.")),
            );
            (schema, renamed)
        };
        let parameters = Format { schema, is_strict: tool.strict == Some(true) };
        if parameters.is_strict {
            parameters.validator()?;
        }
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        let is_as_declared =
            name == id.name && id.namespace.is_none() && id.kind.is_function() && renamed.is_empty();
        let translation = (!is_as_declared).then_some(Translation::One { tool: id, parameters: renamed });
        Ok(Function { name, description: paragraphs.join("\n\n"), parameters, translation })
    }
}
