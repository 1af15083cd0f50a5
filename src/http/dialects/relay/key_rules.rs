//! What an API key may not ask of a provider.
//!
//! Every caller reaches a provider with the owner's key, so the provider cannot keep their data apart.

use serde_json::Value;

use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, JsonBytes};
use crate::keys::{ApiKey, not_allowed};

/// The fields of a request that name something stored at the provider.
const STORED: [&str; 3] = ["container", "conversation", "prompt"];
/// Likewise in a tool.
const STORED_IN_TOOL: [&str; 6] = [
    "/container/file_ids",
    "/environment/container_id",
    "/environment/file_ids",
    "/environment/skills",
    "/input_image_mask/file_id",
    "/vector_store_ids",
];
/// Likewise in a message, an item or a part of either.
const STORED_IN_CONTENT: [&str; 5] =
    ["/audio/id", "/container_id", "/environment/container_id", "/file/file_id", "/file_id"];

/// `body` is what the provider would get.
pub async fn check_key(caller: &Caller, body: &str) -> Result<()> {
    let Some(key) = caller.principal.key().cloned() else { return Ok(()) };
    JsonBytes::from(body.to_owned()).parse_with(move |body| check(&key, &extract::object(body)?)).await
}

fn check(key: &ApiKey, body: &Value) -> Result<()> {
    let names = body.as_object().into_iter().flat_map(|fields| fields.keys());
    refuse_other_spellings(
        names,
        &[&STORED[..], &["input", "messages", "tools", "previous_response_id"]].concat(),
    )?;
    let mut tools = Vec::new();
    collect_tools(body, &mut tools);
    let in_tool = |tool: &Value| {
        tool["container"].is_string().then_some("container").or_else(|| first_set(tool, &STORED_IN_TOOL))
    };
    let stored = (STORED.into_iter().find(|field| !body[field].is_null()))
        .or_else(|| tools.iter().copied().find_map(in_tool))
        .or_else(|| ["input", "messages", "system"].iter().find_map(|field| stored_in_content(&body[field])));
    let names_more_models = !body["fallbacks"].is_null() || tools.iter().any(|tool| !tool["model"].is_null());
    let refusal = if let Some(field) = stored {
        format!("`{field}` names something that is stored at the provider, which only the owner may do")
    } else if key.limits.models.is_some() && names_more_models {
        "this key is limited to some models, so it may not send `fallbacks` or a tool with a `model`".into()
    } else if !key.limits.images && tools.iter().any(|tool| tool["type"] == "image_generation") {
        "the tool image_generation needs a key that was made with --images".into()
    } else {
        return Ok(());
    };
    Err(not_allowed(refusal).into())
}

/// Tools also come in the items of `input`, and in other tools.
fn collect_tools<'a>(holder: &'a Value, tools: &mut Vec<&'a Value>) {
    let [own, items] =
        ["tools", "input"].map(|field| holder[field].as_array().map(Vec::as_slice).unwrap_or_default());
    tools.extend(own);
    own.iter().chain(items).for_each(|inner| collect_tools(inner, tools));
}

/// Some servers match a field's name in any case, and would act on a field that was not checked.
pub fn refuse_other_spellings<'a>(names: impl Iterator<Item = &'a String>, checked: &[&str]) -> Result<()> {
    for name in names {
        let folded = name.to_uppercase().to_lowercase();
        if folded != *name && checked.contains(&folded.as_str()) {
            return Err(ApiError::invalid_param(name, format!("must be written as {folded}")));
        }
    }
    Ok(())
}

/// Leaves out the arguments of a function's call, which may have fields of any name.
fn stored_in_content(content: &Value) -> Option<&'static str> {
    match content {
        Value::Array(parts) => parts.iter().find_map(stored_in_content),
        Value::Object(part) => first_set(content, &STORED_IN_CONTENT).or_else(|| {
            ["content", "output", "source"].iter().find_map(|field| stored_in_content(part.get(*field)?))
        }),
        _ => None,
    }
}

/// The name of the first of these fields that has a value.
fn first_set(object: &Value, paths: &[&'static str]) -> Option<&'static str> {
    paths.iter().find(|path| object.pointer(path).is_some_and(|value| !value.is_null()))?.strip_prefix('/')
}
