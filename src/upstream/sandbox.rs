//! The protocol of Tangle's sandbox service, which runs an agent on its own machines.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};

use super::client::Call;
use super::output::Output;
use super::reply::{NamedData, failure};
use super::vendors::Route;
use crate::config::Upstream;
use crate::model::{BackendKind, Cutoff, Failure, Usage, new_key};

const DEFAULT_AGENT: &str = "opencode";
/// The service requires a timeout, even where the bridge has none.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Task<'a> {
    /// Which CLI the service is to run.
    pub agent: Option<&'a str>,
    pub profile: Map<String, Value>,
    pub message: String,
    pub session: Option<&'a str>,
    pub cutoff: Cutoff,
    pub timeout: Option<Duration>,
}

impl Task<'_> {
    pub fn into_call(self, upstream: &Arc<Upstream>) -> Call {
        let timeout = upstream.timeout.into_iter().chain(self.timeout).min();
        let millis = timeout.unwrap_or(DEFAULT_TIMEOUT).as_millis();
        let body = json!({
            "tasks": [{ "id": self.session.map_or_else(new_key, String::from), "message": self.message, "timeoutMs": millis }],
            "backend": { "type": self.agent.unwrap_or(DEFAULT_AGENT), "profile": self.profile },
            "timeoutMs": millis,
            "scalingMode": "balanced",
            "persistent": self.session.is_some(),
        });
        let (upstream, body, prompt_chars) =
            (Arc::clone(upstream), body.to_string(), self.message.chars().count());
        Call {
            upstream,
            backend: BackendKind::Sandbox,
            route: Route::SandboxTask,
            headers: HeaderMap::new(),
            body,
            prompt_chars,
            cutoff: self.cutoff,
            timeout,
            reply_headers: Arc::default(),
        }
    }
}

pub(super) async fn read_stream(
    mut events: impl Stream<Item = Result<NamedData, Failure>> + Unpin,
    output: &mut Output,
) -> Result<(), Failure> {
    let mut answer = String::new();
    while let Some((name, data)) = events.try_next().await? {
        // Not a struct, so that one odd field does not lose the rest.
        let event: Value = serde_json::from_str(&data).unwrap_or_default();
        let (text, is_last) = match name.as_deref().or(event["type"].as_str()) {
            Some("task.progress" | "task.delta") => (first_text(&event, ["chunk", "content"]), false),
            Some("task.completed") => {
                (first_text(&event, ["resultSummary", "response"]).map(|it| new_part(&answer, &it)), true)
            }
            Some("task.failed") => {
                output.usage = usage(&event);
                let why = first_text(&event, ["error", "message"]).unwrap_or(data);
                return Err(failure(format!("failed the task: {why:.2000}")));
            }
            _ => continue,
        };
        let text = text.unwrap_or_default();
        answer.push_str(&text);
        if !output.text(&text).await || is_last {
            output.usage = usage(&event);
            return Ok(());
        }
    }
    Err(failure("ended its stream before the task"))
}

fn usage(event: &Value) -> Option<Usage> {
    let [input, output] = ["inputTokens", "outputTokens"].map(|key| event["usage"][key].as_f64());
    Some(Usage::of_call(input? as u64, 0, output? as u64))
}

fn first_text(event: &Value, fields: [&str; 2]) -> Option<String> {
    let found = fields.iter().map(|field| &event[field]).find(|value| !value.is_null() && *value != "")?;
    Some(found.as_str().map_or_else(|| found.to_string(), String::from))
}

/// What the task's summary adds. It may repeat the streamed text, continue it, or be the only real answer.
fn new_part(streamed: &str, summary: &str) -> String {
    match summary.strip_prefix(streamed) {
        Some(rest) => rest.into(),
        None if streamed.contains(summary.trim()) => String::new(),
        None => format!("\n\n{summary}"),
    }
}
