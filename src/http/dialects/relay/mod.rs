//! What the dialects share in passing a request on to a provider, and its reply back.

mod key_rules;

use std::sync::Arc;

use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

pub use key_rules::{check_key, refuse_other_spellings};

use super::reply::{self, DialectEncoder, Frames};
use crate::http::api::Api;
use crate::http::error::Result;
use crate::http::json::raw;
use crate::http::request::{Backends, Target, TurnRequest, usable_targets};
use crate::model::BackendKind;
use crate::runs::Work;
use crate::store::{Answer, RunInfo};
use crate::upstream::Call;

/// The `model` of a request's body. It is empty if there is none, which parsing the whole body then reports.
pub fn model_of(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Named {
        model: String,
    }

    serde_json::from_slice::<Named>(body).map(|named| named.model).unwrap_or_default()
}

pub fn names_provider(backends: &Backends, model: &str) -> bool {
    let targets = backends.catalog.alias(model).and_then(|alias| usable_targets(backends, alias).ok());
    let target = targets.and_then(|targets| Some(targets.first()?.to_string()));
    matches!(backends.resolve(target.as_deref().unwrap_or(model)), Ok((Target::Provider(_), _)))
}

/// `None` if the turn does not go to a provider.
pub fn provider_call(turn: &mut TurnRequest) -> Option<&mut Call> {
    let Work::Upstream(call) = &mut turn.submission.work else { return None };
    Some(call).filter(|call| call.backend == BackendKind::Provider)
}

/// Runs any turn. If a provider has accepted it by the time the reply starts, the reply has that provider's rate limits.
pub async fn run_turn<E: DialectEncoder>(
    api: &Api,
    mut turn: TurnRequest,
    received_at: Instant,
    new_encoder: impl FnOnce(&RunInfo) -> E,
) -> Result<Response> {
    let accepted = provider_call(&mut turn).map(|call| Arc::clone(&call.reply_headers)).unwrap_or_default();
    let mut response = reply::run_turn(api, turn, received_at, new_encoder).await?;
    for (name, value) in accepted.get().into_iter().flatten() {
        if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse::<HeaderValue>()) {
            response.headers_mut().entry(name).or_insert(value);
        }
    }
    Ok(response)
}

/// Writes a provider's event with the bytes that it came in. `kind` is its `type`.
pub fn forward(kind: &str, data: &str, frames: &mut Frames) {
    match kind.is_empty() || kind.contains(char::is_control) {
        true => frames.line(&format!("data: {data}")),
        false => frames.line(&format!("event: {kind}\ndata: {data}")),
    }
}

/// The provider's own reply, or one joined from its events if it streamed.
pub fn whole_reply(answer: Answer) -> String {
    answer.completion.unwrap_or_else(|| raw(&answer.chunks.into_completion()).to_string())
}

/// Replaces a field with an `empty` value, and returns what it held. A missing field is left missing.
pub fn empty_field(object: &mut Value, field: &str, empty: impl Into<Value>) -> Value {
    object.get_mut(field).map(|value| std::mem::replace(value, empty.into())).unwrap_or_default()
}
