//! A call under way, which reports as a worker does.

use std::time::Duration;

use futures_util::StreamExt;
use reqwest::Response;
use tokio::io::{AsyncRead, AsyncReadExt, Take};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use super::client::{self, failure};
use super::{Call, Client, provider, sandbox};
use crate::turn::{Cutter, Event, Failure, FailureKind, Finish, Outcome, Route, Usage};
use crate::worker::link::{Report, VERSION};

const MAX_WAITING_REPORTS: usize = 256;

pub struct Feed {
    reports: mpsc::Receiver<Report>,
    cancel: CancellationToken,
}

/// Numbers a run's events.
pub(super) struct Events {
    reports: mpsc::Sender<Report>,
    count: u64,
}

/// An upstream's reply, of which only so much is read.
pub(super) struct Body(FramedRead<Take<Box<dyn AsyncRead + Send + Unpin>>, LinesCodec>);

/// A server-sent event.
pub(super) struct Frame {
    pub name: Option<String>,
    pub data: String,
}

impl Feed {
    pub fn start(client: &Client, call: Call, run: &str, max_output_bytes: u64) -> Self {
        let ((sender, reports), cancel) = (mpsc::channel(MAX_WAITING_REPORTS), CancellationToken::new());
        let (client, cancelled, began) =
            (client.clone(), cancel.clone(), Report::Began { version: VERSION, run: run.into() });
        tokio::spawn(async move {
            let mut events = Events { reports: sender, count: 0 };
            events.report(began).await;
            let (name, limit) = (call.upstream.name.clone(), call.timeout.unwrap_or(Duration::MAX));
            let work = timeout(limit, carry_out(&client, call, max_output_bytes, &mut events));
            let outcome = match cancelled.run_until_cancelled(work).await {
                None => Outcome::Cancelled,
                Some(Ok(Ok(outcome))) => outcome,
                Some(Ok(Err(failure))) => {
                    Outcome::Failed(Failure { message: format!("{name} {}", failure.message), ..failure })
                }
                Some(Err(_)) => {
                    let waited = humantime::format_duration(limit);
                    Outcome::failed(FailureKind::TimedOut, format!("{name} did not finish within {waited}"))
                }
            };
            events.report(Report::Ended { outcome, left_running: false, spent: None }).await;
        });
        Self { reports, cancel }
    }

    /// Closes the connection, which is all that an upstream can be told.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    /// Waits for reports and takes all that have come. `false` when there will be no more. Cancel safe.
    pub async fn reports(&mut self, reports: &mut Vec<Report>) -> bool {
        self.reports.recv_many(reports, MAX_WAITING_REPORTS).await > 0
    }
}

async fn carry_out(
    client: &Client,
    call: Call,
    max_bytes: u64,
    events: &mut Events,
) -> Result<Outcome, Failure> {
    let path: &[&str] =
        if call.route == Route::Sandbox { &["batch", "run"] } else { &["chat", "completions"] };
    let reply = client::or_refusal(client.send(&call.upstream, path, Some(call.body)).await?).await?;
    events.report(Report::Accepted).await;
    let content_type = reply.headers().get("content-type").map(|value| value.as_bytes().to_ascii_lowercase());
    let body = Body::new(reply, max_bytes);
    let mut cutter = Cutter::new(call.cutoff);
    let (usage, said_chars) = match call.route {
        Route::Sandbox => sandbox::read(body, &mut cutter, events).await?,
        _ if content_type.is_some_and(|kind| kind.starts_with(b"text/event-stream")) => {
            provider::read_stream(body, events).await?
        }
        _ => provider::read_whole(body, events).await?,
    };
    let usage = usage.unwrap_or_else(|| Usage::estimate(call.prompt_chars, said_chars));
    Ok(Outcome::Done { finish: cutter.finish.unwrap_or(Finish::Stop), usage })
}

impl Events {
    pub async fn tell(&mut self, event: Event) {
        self.count += 1;
        self.report(Report::Event(self.count, event)).await;
    }

    async fn report(&self, report: Report) {
        let _ = self.reports.send(report).await;
    }
}

impl Body {
    fn new(reply: Response, max_bytes: u64) -> Self {
        let bytes: Box<dyn AsyncRead + Send + Unpin> = Box::new(client::body(reply));
        Self(FramedRead::new(bytes.take(max_bytes.saturating_add(1)), LinesCodec::new()))
    }

    pub async fn whole(mut self) -> Result<String, Failure> {
        let mut text = String::new();
        let read = self.0.get_mut().read_to_string(&mut text).await;
        self.check(read).map(|_| text)
    }

    /// `None` at the end.
    pub async fn frame(&mut self) -> Result<Option<Frame>, Failure> {
        let (mut name, mut data) = (None, Vec::new());
        loop {
            let line = self.0.next().await.transpose();
            let Some(line) = self.check(line)? else { break };
            match line.split_once(':').map(|(field, value)| (field, value.strip_prefix(' ').unwrap_or(value)))
            {
                Some(("event", value)) => name = Some(value.to_owned()),
                Some(("data", value)) => data.push(value.to_owned()),
                None if line.is_empty() && data.is_empty() => name = None,
                None if line.is_empty() => break,
                _ => {}
            }
        }
        // A line break can only be white space in JSON, and would end a frame of ours.
        Ok((!data.is_empty()).then(|| Frame { name, data: data.join(" ") }))
    }

    fn check<T>(&self, read: Result<T, impl std::fmt::Display>) -> Result<T, Failure> {
        if self.0.get_ref().limit() == 0 {
            return Err(Failure::new(FailureKind::OutputTooLarge, "sent more than runs.max_output_bytes"));
        }
        read.map_err(|error| failure(format!("broke off its reply: {error}")))
    }
}
