//! Short requests to a provider that make no run.

use std::time::Duration;

use reqwest::Method;
use tokio::time::timeout;

use super::client::{Call, Client, Outgoing};
use super::reply::{self, Headers};
use crate::config::Upstream;
use crate::model::{Failure, FailureKind};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 1 << 20;

impl Client {
    /// Asks how many tokens a call to Messages would take. `None` if the provider has no such route.
    pub async fn count_tokens(&self, call: Call) -> Result<Option<(Headers, String)>, Failure> {
        let request =
            Outgoing { headers: call.headers, ..Outgoing::post(&["messages", "count_tokens"], call.body) };
        match self.exchange(&call.upstream, request).await {
            Err(failure) if reply::lacks_route(&failure) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Succeeds too if the provider has no such response, or stores none.
    pub async fn delete_response(&self, provider: &Upstream, id: &str) -> Result<(), Failure> {
        match self.exchange(provider, Outgoing::new(Method::DELETE, &["responses", id])).await {
            Err(failure)
                if !matches!(failure.relayed.as_ref().map(|it| it.status), Some(404 | 405 | 501)) =>
            {
                Err(failure)
            }
            _ => Ok(()),
        }
    }

    async fn exchange(
        &self,
        provider: &Upstream,
        request: Outgoing<'_>,
    ) -> Result<(Headers, String), Failure> {
        let exchange = async {
            let response = self.send(provider, request).await.map_err(|error| error.failure)?;
            let response = reply::check_status(response).await?;
            Ok((reply::forwarded_headers(&response), reply::text(response, MAX_REPLY_BYTES).await?))
        };
        let timed_out = |_| Err(Failure::new(FailureKind::TimedOut, "gave no answer in time"));
        let reply = timeout(TIMEOUT, exchange).await.unwrap_or_else(timed_out);
        reply.map_err(|failure| reply::with_subject(&provider.name, failure))
    }
}
