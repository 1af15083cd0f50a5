//! Tells the user of `ask` when a name does not lead where they may think: to a run that has ended already, or to a new
//! session where another harness has one of that name.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;

use super::daemon::Daemon;
use super::ids;
use super::replies::{Run, Session};
use crate::cli::output::{self, ago};
use crate::model::Timestamp;

const POLL_PERIOD: Duration = Duration::from_millis(200);

/// What the daemon had under the request's names before the request was sent.
#[derive(Default)]
pub struct Earlier {
    /// When the run of this id ended.
    ended_at: Option<Timestamp>,
    /// The sessions of this name, latest used first.
    namesakes: Vec<Session>,
}

impl Earlier {
    pub async fn look_up(daemon: &Daemon, run_id: Option<&str>, session: Option<&str>) -> Result<Self> {
        let mut earlier = Self::default();
        if let Some(id) = run_id {
            let run = daemon.get_if_found::<Run>(&["v1", "runs", id], &[]).await?;
            earlier.ended_at = run.and_then(|run| run.body.ended_at);
        }
        if let Some(name) = session {
            earlier.namesakes = ids::sessions(daemon, name, None).await?;
            earlier.namesakes.retain(|session| session.external_id == name);
        }
        Ok(earlier)
    }

    pub fn comment_on(&self, run: &Run) {
        if let Some(at) = self.ended_at {
            output::note(format_args!("that run ended {}, so nothing new is started", ago(at)));
        }
        // An alias takes a session's history from one of its harnesses to another.
        let is_new = run.alias.is_none() && self.namesakes.iter().all(|it| it.harness != run.harness);
        if let Some(Session { external_id: name, harness, .. }) = self.namesakes.first().filter(|_| is_new) {
            output::note(format_args!(
                "this begins a new session on {}, which knows nothing of the session {name:?} on {harness}. To go on \
                 from that one, ask in a new --session with --fork-from {name:?} --fork-harness {harness}",
                run.harness
            ));
        }
    }

    /// Comments as soon as `work` has started the run, since only the daemon knows which harness a model leads to.
    pub async fn comment_during<T>(&self, daemon: &Daemon, run_id: &str, work: impl Future<Output = T>) -> T {
        if self.ended_at.is_none() && self.namesakes.is_empty() {
            return work.await;
        }
        let look = async || {
            let run = daemon.get::<Run>(&["v1", "runs", run_id], &[]).await;
            run.map(|run| self.comment_on(&run.body))
        };
        let until_started = async {
            while look().await.is_err() {
                tokio::time::sleep(POLL_PERIOD).await;
            }
        };
        let mut work = pin!(work);
        tokio::select! {
            () = until_started => work.await,
            ended = &mut work => {
                // A run that was refused needs no comment.
                let _ = look().await;
                ended
            }
        }
    }
}
