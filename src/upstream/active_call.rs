//! Carries out a call to an upstream in a task of its own, and reports on it as a worker reports on a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client::{Call, Client, Outgoing};
use super::output::Output;
use super::vendors::Route;
use super::{provider, reply, sandbox};
use crate::model::{Failure, FailureKind, Outcome, Truncator};
use crate::worker::ReportSource;
use crate::worker::link::{Report, VERSION};

const MAX_QUEUED_REPORTS: usize = 256;

/// A handle on a call that is under way. Dropping it cancels the call.
pub struct ActiveCall {
    reports: mpsc::Receiver<Report>,
    cancel: DropGuard,
    was_declined: Arc<AtomicBool>,
}

impl ActiveCall {
    /// With `is_metered`, a call that ends early is also charged for the tokens that the upstream had yet to report.
    pub fn start(client: &Client, call: Call, run: &str, max_output_bytes: u64, is_metered: bool) -> Self {
        let ((sender, reports), cancel) = (mpsc::channel(MAX_QUEUED_REPORTS), CancellationToken::new());
        let was_declined = Arc::default();
        let (client, cancelled, declined) = (client.clone(), cancel.clone(), Arc::clone(&was_declined));
        let began = Report::Began { version: VERSION, run: run.into() };
        tokio::spawn(async move {
            let mut output = Output::new(sender, Truncator::new(call.cutoff.clone()), call.prompt_chars);
            output.report(began).await;
            let (name, limit) = (call.upstream.name.clone(), call.timeout.unwrap_or(Duration::MAX));
            let work = timeout(limit, send_and_read(&client, call, max_output_bytes, &mut output, &declined));
            let ended = cancelled.run_until_cancelled(work).await;
            let may_be_billed = match &ended {
                Some(Ok(result)) => result.is_err() && output.is_accepted,
                // A reply that is not a stream sends nothing until the work is done.
                Some(Err(_)) | None => !declined.load(Ordering::Acquire),
            };
            if is_metered && may_be_billed {
                output.count_unreported();
            }
            let early_end = match ended {
                Some(Ok(Ok(()))) => None,
                Some(Ok(Err(failure))) => Some(Outcome::Failed(reply::with_subject(&name, failure))),
                Some(Err(_)) => {
                    let message =
                        format!("{name} did not finish within {}", humantime::format_duration(limit));
                    Some(Outcome::failed(FailureKind::TimedOut, message))
                }
                None => Some(Outcome::Cancelled),
            };
            output.end(early_end).await;
        });
        Self { reports, cancel: cancel.drop_guard(), was_declined }
    }

    /// Whether the upstream is known to have begun no work: it could not be reached, or it refused the request.
    pub fn was_declined(&self) -> bool {
        self.was_declined.load(Ordering::Acquire)
    }
}

impl ReportSource for ActiveCall {
    /// Closes the connection, which is the only way to tell an upstream to stop. The call still reports its end.
    fn cancel(&self, _run_key: &str) {
        self.cancel.token().cancel();
    }

    async fn reports(&mut self, reports: &mut Vec<Report>) -> bool {
        self.reports.recv_many(reports, MAX_QUEUED_REPORTS).await > 0
    }
}

async fn send_and_read(
    client: &Client,
    call: Call,
    max_bytes: u64,
    output: &mut Output,
    was_declined: &AtomicBool,
) -> Result<(), Failure> {
    let Call { upstream, route, headers, body, reply_headers, .. } = call;
    let sent = client.send(&upstream, Outgoing { headers, ..Outgoing::post(route.path(), body) }).await;
    let is_declined = match &sent {
        // Any other 5xx can come after the work has begun, as a gateway's timeout does.
        Ok(response) => matches!(response.status().as_u16(), 300..500 | 503),
        Err(error) => !error.may_have_arrived,
    };
    was_declined.store(is_declined, Ordering::Release);
    let response = reply::check_status(sent.map_err(|error| error.failure)?).await.map_err(|failure| {
        let is_optional = matches!(route, Route::Responses | Route::Messages | Route::Embeddings);
        if is_optional && reply::lacks_route(&failure) { route.missing() } else { failure }
    })?;
    let _ = reply_headers.set(reply::forwarded_headers(&response));
    output.is_accepted = true;
    output.report(Report::Accepted).await;
    let content_type =
        response.headers().get("content-type").map(|value| value.as_bytes().to_ascii_lowercase());
    let is_stream = content_type.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
    match route {
        Route::SandboxTask => sandbox::read_stream(reply::events(response, max_bytes), output).await,
        Route::Chat if is_stream => {
            provider::read_chat_stream(reply::events(response, max_bytes), output).await
        }
        Route::Responses | Route::Messages if is_stream => {
            provider::read_named_stream(route, reply::events(response, max_bytes), output).await
        }
        _ => provider::read_whole(route, reply::text(response, max_bytes).await?, output).await,
    }
}

#[cfg(test)]
#[tokio::test]
async fn dropping_a_call_closes_its_connection() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base_url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let upstream =
        crate::config::Upstream { name: "a".into(), base_url, key: None, models: None, timeout: None };
    let call = ActiveCall::start(
        &Client::default(),
        sandbox::Task::default().into_call(&upstream.into()),
        "r",
        1,
        false,
    );
    let (mut connection, _) = listener.accept().await.unwrap();
    drop(call);
    timeout(Duration::from_secs(30), tokio::io::copy(&mut connection, &mut tokio::io::sink()))
        .await
        .unwrap()
        .unwrap();
}
