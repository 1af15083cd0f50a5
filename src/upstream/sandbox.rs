//! Tangle's sandbox service, which runs an agent elsewhere, and the profiles that are kept for it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Call;
use super::client::failure;
use super::feed::{Body, Events};
use crate::config::Upstream;
use crate::turn::{Cutoff, Cutter, Event, Failure, Route, Timestamp, Usage, new_key, now};

const DEFAULT_AGENT: &str = "opencode";
/// The service must be told some limit.
const LONGEST_TASK: Duration = Duration::from_secs(24 * 3600);
const MAX_PROFILE_BYTES: u64 = 4 << 20;

pub struct Task<'a> {
    /// Which CLI the service is to run.
    pub agent: Option<&'a str>,
    pub profile: Map<String, Value>,
    pub message: String,
    pub session: Option<&'a str>,
    pub cutoff: Cutoff,
    pub timeout: Option<Duration>,
}

/// A directory of `<id>.json` files. They are read when they are asked for, so an edit needs no restart.
#[derive(Clone)]
pub struct Profiles(pub PathBuf);

pub struct Profile {
    pub id: String,
    pub document: Map<String, Value>,
    pub loaded_at: Timestamp,
}

impl Task<'_> {
    pub fn for_service(self, upstream: &Arc<Upstream>) -> Call {
        let timeout = upstream.timeout.into_iter().chain(self.timeout).min();
        let millis = timeout.unwrap_or(LONGEST_TASK).as_millis();
        let prompt_chars = self.message.chars().count();
        let body = json!({
            "tasks": [{ "id": self.session.map_or_else(new_key, String::from), "message": self.message, "timeoutMs": millis }],
            "backend": { "type": self.agent.unwrap_or(DEFAULT_AGENT), "profile": self.profile },
            "timeoutMs": millis,
            "scalingMode": "balanced",
            "persistent": self.session.is_some(),
        });
        Call {
            upstream: Arc::clone(upstream),
            route: Route::Sandbox,
            body: body.to_string(),
            prompt_chars,
            cutoff: self.cutoff,
            timeout,
        }
    }
}

impl Profiles {
    /// Blocks.
    pub fn get(&self, id: &str) -> io::Result<Profile> {
        let is_plain = |letter: char| letter.is_alphanumeric() || "._- ".contains(letter);
        if id.starts_with('.') || !id.chars().all(is_plain) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let mut text = String::new();
        File::open(self.0.join(format!("{id}.json")))?
            .take(MAX_PROFILE_BYTES + 1)
            .read_to_string(&mut text)?;
        if text.len() as u64 > MAX_PROFILE_BYTES {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_PROFILE_BYTES >> 20)));
        }
        let document = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(io::Error::other)?;
        Ok(Profile { id: id.into(), document, loaded_at: now() })
    }

    /// Those that can be read, by id.
    pub async fn list(&self) -> Vec<Profile> {
        let profiles = self.clone();
        let list = move || {
            let names = fs::read_dir(&profiles.0)
                .into_iter()
                .flatten()
                .flatten()
                .flat_map(|entry| entry.file_name().into_string());
            let mut ids =
                Vec::from_iter(names.filter_map(|name| Some(name.strip_suffix(".json")?.to_owned())));
            ids.sort();
            let read = |id: &String| {
                profiles
                    .get(id)
                    .inspect_err(|error| tracing::warn!("the profile {id}.json is left out: {error}"))
            };
            ids.iter().flat_map(read).collect()
        };
        tokio::task::spawn_blocking(list).await.unwrap_or_default()
    }
}

/// Returns its usage if it has told, and how many characters it has said.
pub(super) async fn read(
    mut body: Body,
    cutter: &mut Cutter,
    events: &mut Events,
) -> Result<(Option<Usage>, usize), Failure> {
    let mut said = String::new();
    while let Some(frame) = body.frame().await? {
        // Read loosely, so that one odd field does not lose the rest.
        let news: Value = serde_json::from_str(&frame.data).unwrap_or_default();
        let (text, is_last) = match frame.name.as_deref().or(news["type"].as_str()) {
            Some("task.progress" | "task.delta") => (first_text(&news, ["chunk", "content"]), false),
            Some("task.completed") => (
                first_text(&news, ["resultSummary", "response"]).map(|summary| what_is_new(&said, &summary)),
                true,
            ),
            Some("task.failed") => {
                let why = first_text(&news, ["error", "message"]).unwrap_or(frame.data);
                return Err(failure(format!("failed the task: {why:.2000}")));
            }
            _ => continue,
        };
        let text = text.unwrap_or_default();
        said.push_str(&text);
        let shown = cutter.pass(&text) + &if is_last { cutter.flush() } else { String::new() };
        if !shown.is_empty() {
            events.tell(Event::Text(shown)).await;
        }
        if is_last || cutter.finish.is_some() {
            let [input, output] = ["inputTokens", "outputTokens"].map(|count| news["usage"][count].as_f64());
            let usage =
                input.zip(output).map(|(input, output)| Usage::of_call(input as u64, 0, output as u64));
            return Ok((usage, said.chars().count()));
        }
    }
    Err(failure("ended its stream before the task"))
}

fn first_text(news: &Value, fields: [&str; 2]) -> Option<String> {
    let found =
        fields.map(|field| &news[field]).into_iter().find(|value| !value.is_null() && *value != "")?;
    Some(found.as_str().map_or_else(|| found.to_string(), String::from))
}

/// The summary may repeat what was streamed, go on from it, or be the only true answer.
fn what_is_new(said: &str, summary: &str) -> String {
    match summary.strip_prefix(said) {
        Some(rest) => rest.into(),
        None if said.contains(summary.trim()) => String::new(),
        None => format!("\n\n{summary}"),
    }
}
