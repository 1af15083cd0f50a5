//! What the options of every dialect have in common. Each `field` is the dialect's own name, for an error.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::http::error::{ApiError, Result};
use crate::http::extract::text_at;
use crate::turn::{Calling, Cutoff, Format, Function};

const MAX_SCHEMA_KIB: usize = 256;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 256;
const MAX_FUNCTIONS: usize = 512;
const MAX_NAME_BYTES: usize = 128;

#[derive(Default)]
pub struct Offer {
    /// Whether it has `tools`, be they all ruled out.
    pub has_tools: bool,
    /// Whether its `tool_choice` is `none`.
    pub forbids_calls: bool,
    pub functions: Vec<Function>,
    pub calling: Calling,
}

/// A function. The JSON Schema of its arguments, `parameters` or `input_schema`, is kept as it was written.
#[derive(Deserialize, ToSchema)]
pub struct Declaration {
    pub name: String,
    pub description: Option<String>,
    pub strict: Option<bool>,
}

/// A `tool_choice`.
#[derive(Default)]
pub struct Choice {
    /// Leaves out the other functions.
    pub only: Option<Vec<String>>,
    pub calling: Calling,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FormatKind {
    Text,
    JsonObject,
    JsonSchema,
}

/// `schema_path` leads from a tool in `body` to its schema.
pub fn offer(declared: Vec<Declaration>, body: &[u8], schema_path: &[&str], choice: Choice) -> Result<Offer> {
    if declared.len() > MAX_FUNCTIONS {
        return Err(ApiError::invalid_param(
            "tools",
            format!("holds more than the limit of {MAX_FUNCTIONS}"),
        ));
    }
    let (has_tools, forbids_calls) = (!declared.is_empty(), choice.only.as_ref().is_some_and(Vec::is_empty));
    let written: Vec<&RawValue> =
        text_at(body, &["tools"]).and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
    let (mut functions, mut names) = (Vec::new(), HashSet::new());
    for (index, (declared, written)) in declared.into_iter().zip(written).enumerate() {
        let invalid = |why: String| ApiError::invalid_param(format!("tools[{index}]"), why);
        if !names.insert(declared.name.clone()) {
            return Err(invalid("has the name of an earlier tool".into()));
        }
        functions
            .push(declared.with_schema(text_at(written.get().as_bytes(), schema_path)).map_err(invalid)?);
    }
    if let Some(only) = choice.only {
        if let Some(unknown) = only.iter().find(|name| !names.contains(*name)) {
            return Err(ApiError::invalid_param(
                "tool_choice",
                format!("none of the tools is named {unknown:.130}"),
            ));
        }
        functions.retain(|function| only.contains(&function.name));
    }
    if choice.calling.is_required && functions.is_empty() {
        return Err(ApiError::invalid_param("tool_choice", "requires a call, but there is no tool to call"));
    }
    Ok(Offer { has_tools, forbids_calls, functions, calling: choice.calling })
}

impl Declaration {
    fn with_schema(self, schema: Option<&str>) -> std::result::Result<Function, String> {
        let is_plain = self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || self.name.starts_with('-') || !(1..=MAX_NAME_BYTES).contains(&self.name.len()) {
            return Err(format!(
                "its name must be 1 to {MAX_NAME_BYTES} of A-Z a-z 0-9 - _, and not start with -"
            ));
        }
        let schema = schema.filter(|schema| *schema != "null").unwrap_or("{}");
        let members: Map<String, Value> =
            serde_json::from_str(schema).map_err(|_| "its schema must be a JSON object")?;
        // MCP wants it said that the arguments are an object, and some providers want their list, if empty.
        let schema = match members.get("type") {
            None if members.is_empty() => r#"{"type":"object","properties":{}}"#.to_owned(),
            None => schema.replacen('{', r#"{"type":"object","#, 1),
            Some(kind) if kind == "object" => schema.to_owned(),
            Some(_) => return Err("its schema must have the type \"object\"".into()),
        };
        let parameters =
            on_one_line(&schema, self.strict == Some(true)).map_err(|why| format!("its schema {why}"))?;
        if parameters.is_strict {
            parameters.validator()?;
        }
        Ok(Function { name: self.name, description: self.description.unwrap_or_default(), parameters })
    }
}

impl Choice {
    /// OpenAI's word for one.
    pub fn of_mode(mode: &str) -> Result<Self> {
        match mode {
            "auto" => Ok(Self::default()),
            "none" => Ok(Self { only: Some(Vec::new()), ..Self::default() }),
            "required" | "any" => {
                Ok(Self { only: None, calling: Calling { is_required: true, ..Calling::default() } })
            }
            _ => Err(ApiError::invalid_param(
                "tool_choice",
                "must be auto, none or required, or name a function",
            )),
        }
    }

    pub fn of_name(name: String) -> Self {
        Self { only: Some(vec![name]), calling: Calling { is_required: true, ..Calling::default() } }
    }

    pub fn among(mut self, allowed: impl Iterator<Item = Declaration>) -> Self {
        self.only.get_or_insert_with(|| allowed.map(|tool| tool.name).collect());
        self
    }

    pub fn in_parallel(mut self, is_allowed: Option<bool>) -> Self {
        self.calling.one_at_a_time = is_allowed == Some(false);
        self
    }
}

/// `schema_path` leads from `body` to the schema.
pub fn format(
    kind: FormatKind,
    is_strict: bool,
    body: &[u8],
    schema_path: &[&str],
) -> Result<Option<Format>> {
    let invalid = |why: String| ApiError::invalid_param(schema_path.join("."), why);
    match kind {
        FormatKind::Text => Ok(None),
        FormatKind::JsonObject => Ok(Some(Format::any_object())),
        FormatKind::JsonSchema => {
            let schema = text_at(body, schema_path).ok_or_else(|| invalid("is missing".into()))?;
            let format = on_one_line(schema, is_strict).map_err(invalid)?;
            format.validator().map_err(invalid)?;
            Ok(Some(format))
        }
    }
}

fn on_one_line(schema: &str, is_strict: bool) -> std::result::Result<Format, String> {
    if schema.len() > MAX_SCHEMA_KIB << 10 {
        return Err(format!("is larger than the limit of {MAX_SCHEMA_KIB} KiB"));
    }
    Ok(Format { schema: schema.replace(['\n', '\r'], " "), is_strict })
}

/// The lowest of `limits` holds. Some languages write 100 as `100.0`.
pub fn cutoff(
    field: &str,
    mut stop: Vec<String>,
    limits: &[Option<f64>],
    format: Option<&Format>,
) -> Result<Cutoff> {
    stop.retain(|stop| !stop.is_empty());
    if stop.len() > MAX_STOPS || stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        let problem = format!("takes up to {MAX_STOPS} strings, of up to {MAX_STOP_BYTES} bytes each");
        return Err(ApiError::invalid_param(field, problem));
    }
    if format.is_some() && !stop.is_empty() {
        return Err(ApiError::invalid_param(field, "would break the JSON that is asked for"));
    }
    // Clients of llama.cpp and Ollama write "no limit" as -1.
    let limits = limits.iter().flatten().filter(|tokens| **tokens >= 1.0);
    Ok(Cutoff { stop, max_tokens: limits.map(|tokens| *tokens as usize).min() })
}
