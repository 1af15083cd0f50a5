//! Printing a run as it goes, across lost connections.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::daemon::Daemon;
use super::replies::{Content, Envelope, Run, RunResult};
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::http::MAX_WAIT_MS;
use crate::process::link::MAX_LINE_BYTES;
use crate::turn::Status;

/// For a daemon that has gone to come back. A migration can take minutes.
const PATIENCE: Duration = Duration::from_secs(600);
/// One that has never answered may be in the middle of a restart, but is more likely not there.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_TIME: Duration = Duration::from_millis(200);

pub struct Follower<'a> {
    daemon: &'a Daemon,
    run_id: &'a str,
    /// Then only the result is printed.
    as_json: bool,
    cursor: u64,
    /// How much of the answer has been printed, less what was taken back.
    printed: usize,
    is_mid_line: bool,
    /// Whether a file or a pipe has been given text that the model then took back.
    is_output_wrong: bool,
    /// Whether a daemon has said that it has the run.
    pub is_accepted: bool,
    has_met_daemon: bool,
    lost_at: Option<Instant>,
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
            is_mid_line: false,
            is_output_wrong: false,
            is_accepted: false,
            has_met_daemon: false,
            lost_at: None,
        }
    }

    /// `open` asks for the run's stream, and is safe to repeat. A run that did not succeed is an error.
    pub async fn follow(&mut self, open: impl Fn() -> RequestBuilder) -> Result<()> {
        let ended = loop {
            match self.attempt(open()).await {
                Ok(verdict) => break verdict,
                Err(error) if Exit::of(&error) == Exit::Unavailable && self.may_try_again() => {
                    tokio::time::sleep(RETRY_TIME).await;
                }
                Err(error) if Exit::of(&error) == Exit::Unavailable && self.is_accepted => {
                    break Err(error.context(format!(
                        "the run goes on; `cli-bridge runs follow {}` has the rest",
                        self.run_id
                    )));
                }
                Err(error) => break Err(error),
            }
        };
        self.end_line()?;
        ended?;
        anyhow::ensure!(!self.is_output_wrong, "the run succeeded, but what was printed is not its answer");
        Ok(())
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_mid_line) { output::line("") } else { Ok(()) }
    }

    fn may_try_again(&mut self) -> bool {
        if self.lost_at.is_none() && self.has_met_daemon {
            self.remark("waiting for the daemon to come back");
        }
        self.lost_at.get_or_insert_with(Instant::now).elapsed()
            < if self.has_met_daemon { PATIENCE } else { FIRST_PATIENCE }
    }

    /// The outer error is the connection's, and the inner the daemon's last word.
    async fn attempt(&mut self, request: RequestBuilder) -> Result<Result<()>> {
        self.daemon.check_listener().await?;
        let sent = self.daemon.send_checked(request.header("Last-Event-ID", self.cursor)).await;
        // It may have taken the request with it.
        self.has_met_daemon |= !matches!(&sent, Ok(Err(error)) if error.is_connect());
        let response = sent?.map_err(|error| self.daemon.lost(error))?;
        let has_run = response.headers().contains_key("x-run-id") || response.status() == StatusCode::GONE;
        if !has_run {
            let is_the_daemons = response.headers().contains_key("x-should-retry") || !self.is_accepted;
            let refusal =
                self.daemon.check(response).await.and_then(|_| anyhow::bail!("that is no cli-bridge"));
            return if is_the_daemons { Ok(refusal) } else { refusal.map(Ok) };
        }
        (self.is_accepted, self.lost_at) = (true, None);
        if response.status().is_success() && !self.as_json {
            return self.print_stream(response).await;
        }
        self.print_result().await
    }

    async fn print_stream(&mut self, response: Response) -> Result<Result<()>> {
        let bytes = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
        let mut lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        let (mut data, mut id, mut failure) = (String::new(), None, None);
        // A frame counts only once it is whole, since the next connection starts after it.
        while let Some(Ok(line)) = lines.next().await {
            match line.split_once(": ") {
                Some(("data", "[DONE]")) => {
                    let Some(told) = failure else { return Ok(Ok(())) };
                    // A provider's refusal comes in its own words, and only the run says what kind it is.
                    let run = self.daemon.get::<Run>(&["v1", "runs", self.run_id], &[]).await;
                    return Ok(Err(run.ok().and_then(|run| run.body.error).unwrap_or(told).into_error(None)));
                }
                Some(("data", json)) => data = json.into(),
                Some(("id", number)) => id = number.parse().ok(),
                None if line.is_empty() => {
                    let data = std::mem::take(&mut data);
                    if let Ok(Envelope { error }) = serde_json::from_str(&data) {
                        failure = Some(error);
                    } else if let Some(Ok(chunk)) = id.map(|_| serde_json::from_str(&data)) {
                        self.print_chunk(chunk)?;
                    }
                    self.cursor = id.take().unwrap_or(self.cursor);
                }
                _ => {}
            }
        }
        Err(Exit::Unavailable.with(format!("lost the daemon at {}", self.daemon.address)))
    }

    fn print_chunk(&mut self, Chunk { choices, bridge }: Chunk) -> io::Result<()> {
        let text = choices.into_iter().next().and_then(|choice| choice.delta.content).unwrap_or_default();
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
                self.remark(&format!(
                    "{name} {:.100}",
                    input.map(|input| input.to_string()).unwrap_or_default()
                ));
            }
            Some(Activity::Other) | None => {}
        }
        Ok(())
    }

    /// For JSON, for a run that was turned away, and for one whose first events are no longer kept.
    async fn print_result(&mut self) -> Result<Result<()>> {
        let wait = [("wait_ms", Some(MAX_WAIT_MS.to_string()))];
        let run = loop {
            let run = self.daemon.get::<Run>(&["v1", "runs", self.run_id], &wait).await?.body;
            if run.status != Status::Running {
                break run;
            }
        };
        let request = self.daemon.request(Method::GET, &["v1", "runs", self.run_id, "result"], &[]);
        let response = self.daemon.send(request).await?;
        if response.status() == StatusCode::GONE {
            return Ok(Err(
                Exit::Failed.with(format!("the run {} succeeded, but its output has expired", run.id))
            ));
        }
        let result = self.daemon.read::<RunResult>(response).await;
        match result {
            Ok(mut result) if self.as_json => {
                result.json.as_object_mut().map(|fields| fields.insert("run_id".into(), run.id.into()));
                output::line(result.json)?
            }
            Ok(result) => self.print(result.body.text().get(self.printed..).unwrap_or_default())?,
            // A provider's refusal has whatever shape it likes.
            Err(error) if run.error.is_none() => return Err(error),
            Err(_) => {}
        }
        Ok(run.error.map_or(Ok(()), |error| Err(error.into_error(None))))
    }

    fn print(&mut self, text: &str) -> io::Result<()> {
        if !text.is_empty() {
            (self.printed, self.is_mid_line) = (self.printed + text.len(), !text.ends_with('\n'));
        }
        output::words(text)
    }

    /// For a person who is watching.
    fn remark(&mut self, text: &str) {
        if io::stderr().is_terminal() {
            if io::stdout().is_terminal() {
                let _ = self.end_line();
            }
            output::note(text);
        }
    }
}
