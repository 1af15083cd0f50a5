//! Delivers one target's notifications, one at a time, and tries each again until it is taken.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, Url};
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};

use super::content::Content;
use super::{ntfy, webhook};
use crate::config::{Endpoint, Target};
use crate::model::clock::{steady_ago, steady_now};
use crate::os::blocking;
use crate::os::net::tls::{describe, service_client};
use crate::store::outbox::Pending;
use crate::store::{self, Store};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);
/// Short, since a target may refuse one notification and take the next.
const MAX_PAUSE: Duration = Duration::from_secs(30);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
/// Timers stand still while the machine is suspended, so the outbox is also read this often.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// Built at its first use, since reading the system's certificates would slow every start.
static CLIENT: OnceCell<Client> = OnceCell::const_new();

pub struct Sender {
    store: Store,
    target: Target,
    public_url: Option<String>,
    /// How many attempts in a row have failed.
    failures: u32,
    logged_error: Option<String>,
}

struct Refusal {
    /// It holds nothing of the address, or of what the target answered.
    reason: String,
    retry_after: Duration,
}

impl Sender {
    pub fn new(store: Store, target: Target, public_url: Option<String>) -> Self {
        Self { store, target, public_url, failures: 0, logged_error: None }
    }

    pub async fn keep_sending(mut self, mut filled: watch::Receiver<()>) {
        loop {
            match self.send_next().await {
                Ok(idle) if idle.is_zero() => {}
                Ok(idle) => drop(timeout(idle.min(MAX_SLEEP), filled.changed()).await),
                Err(error) => {
                    self.log_failure(&error.to_string());
                    sleep(MAX_PAUSE).await;
                }
            }
        }
    }

    /// Returns how long there is nothing to do.
    async fn send_next(&mut self) -> store::Result<Duration> {
        let name = self.target.name.clone();
        let Some(pending) = self.store.next_notification(name.clone()).await? else {
            return Ok(Duration::MAX);
        };
        if let Ok(early @ 1..) = u64::try_from(pending.due_at.saturating_sub(steady_now())) {
            return Ok(Duration::from_millis(early));
        }
        match self.post(&pending).await {
            Ok(()) => {
                self.store.with_retry(|| self.store.record_delivery(name.clone(), pending.num)).await?;
                self.failures = 0;
                if self.logged_error.take().is_some() {
                    tracing::info!("notifications.{name} works again");
                }
            }
            Err(refusal) => self.postpone(&pending, refusal).await?,
        }
        Ok(Duration::ZERO)
    }

    /// Backs off from the notification, and from the target, so that a long backlog does not hammer it.
    async fn postpone(&mut self, pending: &Pending, refusal: Refusal) -> store::Result<()> {
        let (name, Refusal { reason, retry_after }) = (self.target.name.clone(), refusal);
        self.log_failure(&reason);
        let is_hopeless = pending.created_at < steady_ago(GIVE_UP_AFTER);
        if is_hopeless {
            let Pending { notification, .. } = pending;
            tracing::warn!(
                "notifications.{name}: gave up on {} of run {}",
                notification.id,
                notification.run.id
            );
        }
        let retry_in = (!is_hopeless).then(|| back_off(pending.attempts));
        self.store.record_failed_delivery(name, pending.num, reason, retry_in).await?;
        sleep(back_off(self.failures).min(MAX_PAUSE).max(retry_after)).await;
        self.failures = self.failures.saturating_add(1);
        Ok(())
    }

    async fn post(&self, pending: &Pending) -> Result<(), Refusal> {
        let build = || service_client(|client| client.timeout(REQUEST_TIMEOUT));
        let client = CLIENT.get_or_try_init(|| blocking(build)).await;
        let client = client.map_err(|error| Refusal::new(error.to_string()))?;
        let content = Content::new(pending, self.public_url.as_deref());
        let to = |url: &Url| client.post(url.clone()).header(CONTENT_TYPE, "application/json");
        let request = match &self.target.endpoint {
            Endpoint::Webhook { url, signing_key } => webhook::fill(to(url), &content, signing_key),
            Endpoint::Ntfy { server, topic, token } => {
                ntfy::fill(to(server), &content, topic, token.as_deref())
            }
        };
        match request.send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(Refusal::of(&response)),
            Err(error) => Err(Refusal::new(format!("it cannot be reached: {}", describe(error)))),
        }
    }

    /// An outage is logged once, and not at each attempt.
    fn log_failure(&mut self, reason: &str) {
        if self.logged_error.replace(reason.to_owned()).as_deref() != Some(reason) {
            tracing::warn!("notifications.{}: {reason}; will try again", self.target.name);
        }
    }
}

impl Refusal {
    fn new(reason: String) -> Self {
        Self { reason, retry_after: Duration::ZERO }
    }

    fn of(response: &Response) -> Self {
        let status = response.status();
        let hint = if status.is_redirection() { ", and redirects are not followed" } else { "" };
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self {
            reason: format!("it answered {status}{hint}"),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(MAX_RETRY_DELAY),
        }
    }
}

fn back_off(earlier_failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(earlier_failures)).min(MAX_RETRY_DELAY)
}

#[cfg(test)]
#[test]
fn the_delay_doubles_up_to_a_limit() {
    assert_eq!(
        [0, 1, 2, 9, 10, u32::MAX].map(|failures| back_off(failures).as_secs()),
        [1, 2, 4, 512, 600, 600]
    );
}
