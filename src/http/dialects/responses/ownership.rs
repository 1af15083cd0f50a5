//! Keeps each API key to its own responses at a provider, which would show any of them to whoever has the id.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::value::RawValue;

use super::prior::not_found;
use crate::http::api::Caller;
use crate::http::dialects::relay::refuse_other_spellings;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, JsonBytes};
use crate::http::json::raw;
use crate::model::{Outcome, Usage};
use crate::runs::Run;
use crate::store::{ProviderIdQuery, ProviderIdRuns};
use crate::upstream::Call;

const PREVIOUS: &str = "previous_response_id";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The caller's run that a provider answered with a response of this id.
pub async fn find(caller: &Caller, id: &str) -> Result<Option<Arc<Run>>> {
    let (api_key, runs) = (caller.principal.key_id(), &caller.api.runs);
    let query =
        ProviderIdQuery { api_key, provider: None, responses: [id.into()].into(), items: BTreeSet::new() };
    let Some(run_id) = runs.find_provider_ids(query).await?.responses.remove(id) else { return Ok(None) };
    Ok(runs.find(&run_id).await?.filter(|run| run.info().is_stored && !run.snapshot().result_expired()))
}

/// Refuses a key's reference to a response or an item that is not its own. The owner may name any.
pub async fn confine(caller: &Caller, call: &mut Call) -> Result<()> {
    let Some(key) = caller.principal.key() else { return Ok(()) };
    let (api_key, provider) = (key.id, Some(call.upstream.name.clone()));
    let body = JsonBytes::from(std::mem::take(&mut call.body));
    let read_ids = move |body: &[u8]| {
        let fields: Fields<'_> = extract::object(body)?;
        let items = items(&fields)?.iter().flatten().filter_map(|item| id_in(item, "id")).collect();
        Ok(ProviderIdQuery {
            api_key,
            provider,
            responses: id_in(&fields, PREVIOUS).into_iter().collect(),
            items,
        })
    };
    let own = caller.api.runs.find_provider_ids(body.clone().parse_with(read_ids).await?).await?;
    call.prompt_chars = call.prompt_chars.saturating_add(referenced_chars(caller, &own).await?);
    call.body = body.parse_with(move |body| with_only(&own, extract::object(body)?)).await?;
    Ok(())
}

/// The size of what the provider reads for the request's references. It counts if the call ends before its usage is known.
async fn referenced_chars(caller: &Caller, own: &ProviderIdRuns) -> Result<usize> {
    let mut tokens = 0_u64;
    // A previous response stands for its input too.
    let mut runs = HashMap::<_, _>::from_iter(own.items.values().map(|run| (run, false)));
    runs.extend(own.responses.values().map(|run| (run, true)));
    for (id, has_input) in runs {
        let end = caller.api.runs.find(id).await?.and_then(|run| run.snapshot().state.end);
        if let Some(Outcome::Done { usage, .. }) = end.map(|end| end.outcome) {
            let input = if has_input { usage.input_tokens } else { 0 };
            tokens = tokens.saturating_add(input).saturating_add(usage.output_tokens);
        }
    }
    Ok(usize::try_from(tokens).unwrap_or(usize::MAX).saturating_mul(Usage::CHARS_PER_TOKEN))
}

/// An item that has its own content needs no id, so it loses one that the provider might look up.
fn with_only(own: &ProviderIdRuns, fields: Fields<'_>) -> Result<String> {
    if let Some(id) = id_in(&fields, PREVIOUS).filter(|id| !own.responses.contains_key(id)) {
        return Err(not_found(&id).with_param(PREVIOUS));
    }
    let Some(mut items) = items(&fields)? else { return Ok(raw(&fields).to_string()) };
    for item in &mut items {
        refuse_other_spellings(item.keys(), &["id"])?;
        let Some(id) = id_in(item, "id").filter(|id| !own.items.contains_key(id)) else { continue };
        if id_in(item, "type").map_or(id_in(item, "role").is_none(), |kind| kind == "item_reference") {
            let message =
                format!("there is no item {id:.160}; its response may have expired, or was not stored");
            return Err(ApiError::not_found(message).with_param("input"));
        }
        item.remove("id");
    }
    // Each item is written anew, so that it cannot have a second `id` that was not checked.
    let (input, mut fields) = (raw(&items), fields);
    fields.insert("input".into(), &input);
    Ok(raw(&fields).to_string())
}

/// `None` if the input is a text, or absent.
fn items<'a>(fields: &Fields<'a>) -> Result<Option<Vec<Fields<'a>>>> {
    let Some(input) = fields.get("input").filter(|input| !input.get().starts_with('"')) else {
        return Ok(None);
    };
    serde_json::from_str(input.get())
        .map_err(|_| ApiError::invalid_param("input", "must be a text or a list of items"))
}

/// A value that is not a string counts as its JSON, since a provider may take it for one.
fn id_in(fields: &Fields<'_>, name: &str) -> Option<String> {
    let text = fields.get(name)?.get();
    serde_json::from_str(text).unwrap_or_else(|_| Some(text.to_owned())).filter(|id: &String| !id.is_empty())
}
