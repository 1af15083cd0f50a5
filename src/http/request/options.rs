//! Validates the options that every dialect has: the answer's format, and where it ends.

use serde::Deserialize;
use utoipa::ToSchema;

use super::schema::Schema;
use crate::http::error::{ApiError, Result, require};
use crate::http::json::text_at;
use crate::model::{Cutoff, Format};

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 256;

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

/// Whether a text can be a tool's name, or a part of one.
pub fn is_tool_name(name: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// `schema_path` leads to the schema in `body`, where its properties are still in the client's order.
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
            let schema = Schema::modernise(schema).map_err(|why| invalid(&why))?.to_line(schema);
            let format = Format { schema, is_strict };
            format.validator().map_err(|why| invalid(&why))?;
            Ok(Some(format))
        }
    }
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
    Ok(Cutoff { stop, max_tokens: limits.map(|tokens| *tokens as usize).min(), prefill: None })
}
