//! Prints a run's answer as it comes, and reconnects if the daemon goes away.

use std::cell::Cell;
use std::future::ready;
use std::io::{self, IsTerminal};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};

use super::attend::Attendant;
use super::daemon::{Daemon, FIRST_CONNECT_TIMEOUT, RECONNECT_TIMEOUT, RETRY_INTERVAL};
use super::replies::{Content, Envelope, Run, RunResult};
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::http::MAX_WAIT_MS;
use crate::model::Status;

const MAX_EVENT_BYTES: usize = 256 << 20;

pub struct Follower<'a> {
    daemon: &'a Daemon,
    run_id: &'a str,
    /// With `--json`, only the result is printed.
    as_json: bool,
    cursor: u64,
    /// How much of the answer has been printed, less what was taken back.
    printed: usize,
    attendant: Rc<Attendant<'a>>,
    /// Whether a file or a pipe has been given text that the model then took back.
    is_output_wrong: bool,
    /// Whether a daemon has said that it has the run.
    pub is_accepted: bool,
    has_connected: bool,
    disconnected_at: Option<Instant>,
}

#[derive(Deserialize)]
struct Chunk {
    #[serde(default)]
    choices: Vec<Choice>,
    bridge: Option<Activity>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(default)]
    delta: Content,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Activity {
    ToolUse {
        name: String,
        input: Option<Value>,
    },
    Retract {
        bytes: usize,
    },
    Interaction {},
    InteractionClosed {
        id: String,
        status: String,
    },
    #[serde(other)]
    Other,
}

impl<'a> Follower<'a> {
    pub fn new(daemon: &'a Daemon, run_id: &'a str, as_json: bool) -> Self {
        Self {
            daemon,
            run_id,
            as_json,
            cursor: 0,
            printed: 0,
            attendant: Rc::new(Attendant::new(daemon, run_id)),
            is_output_wrong: false,
            is_accepted: false,
            has_connected: false,
            disconnected_at: None,
        }
    }

    /// `open` asks for the run's stream, and is safe to repeat. A run that did not succeed is an error.
    pub async fn follow(&mut self, open: impl Fn() -> RequestBuilder) -> Result<()> {
        let attendant = Rc::clone(&self.attendant);
        let ended = tokio::select! {
            ended = self.print_until_end(open) => ended,
            never = attendant.attend() => match never {},
        };
        output::end_line()?;
        ended?;
        anyhow::ensure!(!self.is_output_wrong, "the run succeeded, but what was printed is not its answer");
        Ok(())
    }

    async fn print_until_end(&mut self, open: impl Fn() -> RequestBuilder) -> Result<()> {
        loop {
            match self.connect_and_print(open()).await {
                Ok(outcome) => break outcome,
                Err(error) if Exit::of(&error) == Exit::Unavailable && self.may_try_again() => {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                Err(error) if Exit::of(&error) == Exit::Unavailable && self.is_accepted => {
                    let hint =
                        format!("the run goes on; `cli-bridge runs follow {}` has the rest", self.run_id);
                    break Err(error.context(hint));
                }
                Err(error) => break Err(error),
            }
        }
    }

    fn may_try_again(&mut self) -> bool {
        if self.disconnected_at.is_none() && self.has_connected {
            show_progress("waiting for the daemon to come back");
        }
        self.disconnected_at.get_or_insert_with(Instant::now).elapsed()
            < if self.has_connected { RECONNECT_TIMEOUT } else { FIRST_CONNECT_TIMEOUT }
    }

    /// The outer error is a failed connection, which may be retried. The inner result is the daemon's final answer.
    async fn connect_and_print(&mut self, request: RequestBuilder) -> Result<Result<()>> {
        self.daemon.check_listener().await?;
        let sent = self.daemon.send_with_bearer(request.header("Last-Event-ID", self.cursor)).await;
        // A daemon that dies after the connection was made may have accepted the request.
        self.has_connected |= !matches!(&sent, Ok(Err(error)) if error.is_connect());
        let response = sent?.map_err(|error| self.daemon.connection_error(error))?;
        let has_run = response.headers().contains_key("x-run-id") || response.status() == StatusCode::GONE;
        if !has_run {
            // Once the run is accepted, an error without this header is taken for a proxy's, and may be retried.
            let is_final = response.headers().contains_key("x-should-retry") || !self.is_accepted;
            let refusal =
                self.daemon.check(response).await.and_then(|_| anyhow::bail!("that is no cli-bridge"));
            return if is_final { Ok(refusal) } else { refusal.map(Ok) };
        }
        (self.is_accepted, self.disconnected_at) = (true, None);
        if response.status().is_success() && !self.as_json {
            return self.print_stream(response).await;
        }
        self.print_result().await
    }

    async fn print_stream(&mut self, response: Response) -> Result<Result<()>> {
        // The parser buffers an event without limit, so the bytes since the last event are counted here.
        let buffered = Cell::new(0);
        let mut events = SseByteStream::new(response.bytes_stream().try_take_while(|bytes| {
            buffered.update(|count| count + bytes.len());
            ready(Ok(buffered.get() <= MAX_EVENT_BYTES))
        }));
        let mut failure = None;
        // The parser drops an incomplete last event, which the next connection then gets in full.
        while let Some(Ok(Sse { data, id, .. })) = events.next().await {
            buffered.set(0);
            let (data, id) = (data.unwrap_or_default(), id.and_then(|id| id.parse().ok()));
            if data == "[DONE]" {
                let Some(streamed) = failure else { return Ok(Ok(())) };
                // A provider's error is streamed as the provider wrote it, and only the run says what kind it is.
                let run = self.daemon.get::<Run>(&["v1", "runs", self.run_id], &[]).await;
                return Ok(Err(run.ok().and_then(|run| run.body.error).unwrap_or(streamed).into_error(None)));
            } else if let Ok(Envelope { error }) = serde_json::from_str(&data) {
                failure = Some(error);
            } else if let Some(Ok(chunk)) = id.map(|_| serde_json::from_str(&data)) {
                self.print_chunk(chunk).await?;
            }
            self.cursor = id.unwrap_or(self.cursor);
        }
        Err(Exit::Unavailable.with(format!("lost the daemon at {}", self.daemon.address)))
    }

    /// While a prompt is open this waits, and the rest of the stream stays with the daemon.
    async fn print_chunk(&mut self, Chunk { choices, bridge }: Chunk) -> io::Result<()> {
        let text = choices.into_iter().next().and_then(|choice| choice.delta.content).unwrap_or_default();
        if !text.is_empty() || matches!(bridge, Some(Activity::Retract { .. } | Activity::ToolUse { .. })) {
            self.attendant.until_no_prompt().await;
        }
        self.print(&text)?;
        match bridge {
            Some(Activity::Retract { bytes }) => {
                self.printed = self.printed.saturating_sub(bytes + text.len());
                self.is_output_wrong |= !io::stdout().is_terminal();
                output::note(format_args!(
                    "the model took back its last {bytes} bytes; `cli-bridge runs show {}` has the answer without them",
                    self.run_id
                ));
            }
            Some(Activity::ToolUse { name, input }) => {
                let input = input.map(|input| input.to_string()).unwrap_or_default();
                show_progress(&format!("{name} {input:.100}"));
            }
            Some(Activity::Interaction {}) => self.attendant.on_interaction(),
            Some(Activity::InteractionClosed { id, status }) => self.attendant.on_closed(&id, &status),
            Some(Activity::Other) | None => {}
        }
        Ok(())
    }

    /// Used in place of the stream for `--json`, for a run that failed at once, and if the first events are gone.
    async fn print_result(&mut self) -> Result<Result<()>> {
        let wait = [("wait_ms", Some(MAX_WAIT_MS.to_string()))];
        let run = loop {
            match self.daemon.get_if_found::<Run>(&["v1", "runs", self.run_id], &wait).await? {
                Some(run) if run.body.status == Status::Running => {}
                Some(run) => break run.body,
                None => {
                    let message =
                        format!("the run {} was deleted, and its id cannot be used again yet", self.run_id);
                    return Ok(Err(Exit::Refused.with(message)));
                }
            }
        };
        let request = self.daemon.request(Method::GET, &["v1", "runs", self.run_id, "result"], &[]);
        let response = self.daemon.send(request).await?;
        if response.status() == StatusCode::GONE {
            let message = format!("the run {} succeeded, but its output has expired", run.id);
            return Ok(Err(Exit::Failed.with(message)));
        }
        let result = self.daemon.read::<RunResult>(response).await;
        self.attendant.until_no_prompt().await;
        match result {
            Ok(mut result) if self.as_json => {
                result.json.as_object_mut().map(|fields| fields.insert("run_id".into(), run.id.into()));
                output::json(&result.json)?
            }
            Ok(result) => self.print(result.body.text().get(self.printed..).unwrap_or_default())?,
            // A provider's error can have any shape.
            Err(error) if run.error.is_none() => return Err(error),
            Err(_) => {}
        }
        Ok(run.error.map_or(Ok(()), |error| Err(error.into_error(None))))
    }

    fn print(&mut self, text: &str) -> io::Result<()> {
        self.printed += text.len();
        output::model_text(text)
    }
}

/// Prints only if standard error is a terminal.
fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        output::note(text);
    }
}
