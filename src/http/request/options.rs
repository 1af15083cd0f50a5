//! Validates the options that every dialect has: tools, the choice of tool, the answer's format, and where it ends.
//!
//! JSON Schemas are cut from the body's bytes, because the order of their properties steers the model.

use std::collections::HashSet;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::http::error::{ApiError, Result, require};
use crate::http::json::text_at;
use crate::model::{CallRules, Cutoff, Format, Function};

const MAX_SCHEMA_KIB: usize = 256;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 256;
const MAX_FUNCTIONS: usize = 512;
const MAX_NAME_BYTES: usize = 128;
const UNKNOWN_MODE: &str = "must be auto, none or required, or name a function";

pub struct OfferedTools {
    /// Whether the request has `tools`, even if `tool_choice` rules them all out.
    pub has_tools: bool,
    /// Whether `tool_choice` is `none`.
    pub forbids_calls: bool,
    pub functions: Vec<Function>,
    pub calling: CallRules,
}

/// A function. The JSON Schema of its arguments, `parameters` or `input_schema`, is kept as it was written.
#[derive(Deserialize, ToSchema)]
pub struct Declaration {
    pub name: String,
    pub description: Option<String>,
    pub strict: Option<bool>,
}

/// Any dialect's `tool_choice`.
pub struct ToolSelection {
    /// `auto`, `none`, or `required`, which Anthropic calls `any`.
    pub mode: String,
    /// The names of the functions that may be called. `None` allows all.
    pub only: Option<Vec<String>>,
    pub one_at_a_time: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FormatKind {
    #[default]
    Text,
    JsonObject,
    JsonSchema,
}

/// Each row has a field, whether the request uses it, and the feature that it asks for.
pub fn refuse_unsupported(rows: &[(&str, bool, &str)]) -> Result<()> {
    rows.iter().try_for_each(|(field, is_used, feature)| {
        require(!is_used, field, format_args!("this version does not offer {feature}"))
    })
}

/// `schema_path` leads from each of the `tools` in `body` to its schema.
pub fn tools(
    declared: Vec<Declaration>,
    body: &[u8],
    schema_path: &[&str],
    ToolSelection { mode, only, one_at_a_time }: ToolSelection,
) -> Result<OfferedTools> {
    let (only, is_required) = match mode.as_str() {
        "auto" => (only, false),
        "none" => (Some(Vec::new()), false),
        "required" | "any" => (only, true),
        _ => return Err(ApiError::invalid_param("tool_choice", UNKNOWN_MODE)),
    };
    let too_many = format_args!("holds more than the limit of {MAX_FUNCTIONS}");
    require(declared.len() <= MAX_FUNCTIONS, "tools", too_many)?;
    let (has_tools, forbids_calls) = (!declared.is_empty(), only.as_ref().is_some_and(Vec::is_empty));
    let written: Vec<&RawValue> =
        text_at(body, &["tools"]).and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
    let (mut functions, mut names) = (Vec::new(), HashSet::new());
    for (index, (declared, written)) in declared.into_iter().zip(written).enumerate() {
        let param = format!("tools[{index}]");
        require(names.insert(declared.name.clone()), &param, "has the name of an earlier tool")?;
        let function = declared.with_schema(text_at(written.get().as_bytes(), schema_path));
        functions.push(function.map_err(|problem| ApiError::invalid_param(param, problem))?);
    }
    if let Some(only) = only {
        for name in &only {
            let problem = format_args!("none of the tools is named {name:.130}");
            require(names.contains(name), "tool_choice", problem)?;
        }
        functions.retain(|function| only.contains(&function.name));
    }
    let lacks_tool = is_required && functions.is_empty();
    require(!lacks_tool, "tool_choice", "requires a call, but there is no tool to call")?;
    Ok(OfferedTools {
        has_tools,
        forbids_calls,
        functions,
        calling: CallRules { is_required, one_at_a_time },
    })
}

/// Whether a text can be a tool's name, or a part of one.
pub fn is_tool_name(name: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Declaration {
    fn with_schema(self, schema: Option<&str>) -> anyhow::Result<Function> {
        let is_valid = is_tool_name(&self.name, MAX_NAME_BYTES) && !self.name.starts_with('-');
        ensure!(is_valid, "its name must be 1 to {MAX_NAME_BYTES} of A-Z a-z 0-9 - _, and not start with -");
        let schema = schema.filter(|schema| *schema != "null").unwrap_or("{}");
        let members: Map<String, Value> =
            serde_json::from_str(schema).context("its schema must be a JSON object")?;
        // MCP requires `"type": "object"`, and some providers require `properties` even if there are none.
        let schema = match members.get("type") {
            None if members.is_empty() => r#"{"type":"object","properties":{}}"#.to_owned(),
            None => schema.replacen('{', r#"{"type":"object","#, 1),
            Some(kind) if kind == "object" => schema.to_owned(),
            Some(_) => bail!("its schema must have the type \"object\""),
        };
        let parameters =
            one_line_schema(&schema, self.strict == Some(true)).map_err(|why| anyhow!("its schema {why}"))?;
        if parameters.is_strict {
            parameters.validator()?;
        }
        Ok(Function { name: self.name, description: self.description.unwrap_or_default(), parameters })
    }
}

/// `schema_path` leads from `body` to the schema.
pub fn format(
    kind: FormatKind,
    is_strict: bool,
    body: &[u8],
    schema_path: &[&str],
) -> Result<Option<Format>> {
    let invalid = |why: &dyn ToString| ApiError::invalid_param(schema_path.join("."), why.to_string());
    match kind {
        FormatKind::Text => Ok(None),
        FormatKind::JsonObject => Ok(Some(Format::any_object())),
        FormatKind::JsonSchema => {
            let schema = text_at(body, schema_path).ok_or_else(|| invalid(&"is missing"))?;
            let format = one_line_schema(schema, is_strict).map_err(|why| invalid(&why))?;
            format.validator().map_err(|why| invalid(&why))?;
            Ok(Some(format))
        }
    }
}

fn one_line_schema(schema: &str, is_strict: bool) -> anyhow::Result<Format> {
    ensure!(schema.len() <= MAX_SCHEMA_KIB << 10, "is larger than the limit of {MAX_SCHEMA_KIB} KiB");
    Ok(Format { schema: schema.replace(['\n', '\r'], " "), is_strict })
}

/// `field` is the dialect's name for `stop`. The lowest of `limits` applies; they are floats because some languages
/// write 100 as `100.0`.
pub fn cutoff(
    field: &str,
    mut stop: Vec<String>,
    limits: &[Option<f64>],
    format: Option<&Format>,
) -> Result<Cutoff> {
    stop.retain(|stop| !stop.is_empty());
    let is_within_limits = stop.len() <= MAX_STOPS && stop.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
    let problem = format_args!("takes up to {MAX_STOPS} strings, of up to {MAX_STOP_BYTES} bytes each");
    require(is_within_limits, field, problem)?;
    require(format.is_none() || stop.is_empty(), field, "would break the JSON that is asked for")?;
    // Clients of llama.cpp and Ollama write "no limit" as -1.
    let limits = limits.iter().flatten().filter(|tokens| **tokens >= 1.0);
    Ok(Cutoff { stop, max_tokens: limits.map(|tokens| *tokens as usize).min() })
}
