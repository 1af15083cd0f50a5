//! Keeps a session's turns waiting while a person has it open in its CLI.
//!
//! A hold is a row in the store, a position at the front of the session's queues, and a directory with a [`HoldFile`].
//! It ends when nobody has a lock on that file, so the person's process needs no connection to the daemon.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Context;
use super::scheduler::QueuePosition;
use crate::model::{new_key, now};
use crate::os::hold_file::HoldFile;
use crate::os::{self, blocking};
use crate::sessions::Sessions;
use crate::sessions::by_hand::ByHandError::{self, Busy, NotFound, Unsupported};
use crate::store::Conversation;
use crate::store::adoption::Hold;

/// In the state directory.
pub const HOLDS_DIR: &str = "holds";
/// A hold that no process has claimed by then ends.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_PERIOD: Duration = Duration::from_millis(500);

pub struct SessionHolds {
    context: Arc<Context>,
    sessions: Arc<Sessions>,
    dir: PathBuf,
    /// By the hold's id.
    open: Mutex<HashMap<String, OpenHold>>,
}

#[derive(Clone)]
struct OpenHold {
    conversation: Conversation,
    ended: CancellationToken,
}

pub struct NewHold {
    pub hold: Hold,
    /// What [`HoldFile::claim`] takes.
    pub dir: PathBuf,
    pub was_jailed: bool,
    pub keeps_messages: bool,
}

impl SessionHolds {
    /// Takes over an earlier daemon's holds. Call this before its runs are restored, so that they queue behind.
    pub(super) async fn restore(context: Arc<Context>, sessions: Arc<Sessions>) -> Result<Arc<Self>> {
        let (dir, stored) = (context.workspaces.with_file_name(HOLDS_DIR), context.store.holds().await?);
        let holds = Arc::new(Self { context, sessions, dir, open: Mutex::default() });
        let names = match os::keys_in(&holds.dir).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names.context("cannot list the sessions that are open by hand")?,
        };
        for stray in names.iter().filter(|name| stored.iter().all(|hold| hold.id != **name)) {
            holds.remove_dir(stray).await;
        }
        for hold in stored {
            let sharing = holds.context.store.harnesses_sharing(hold.conversation.clone()).await?;
            let positions = holds.context.scheduler.restore_hold(hold.conversation.clone(), sharing);
            holds.watch(hold, positions);
        }
        Ok(holds)
    }

    /// Holds an idle session. Unless it `is_trusted`, one that is risky to run with no jail is refused.
    pub async fn open(
        self: &Arc<Self>,
        conversation: Conversation,
        is_trusted: bool,
    ) -> Result<NewHold, ByHandError> {
        let holds = Arc::clone(self);
        // If the client leaves, this future is dropped. Taking the hold must not stop half way, so it is a task.
        let opening = tokio::spawn(async move {
            let (Context { store, scheduler, .. }, id) = (&*holds.context, new_key());
            let sharing = store.harnesses_sharing(conversation.clone()).await?;
            let positions = scheduler
                .hold(conversation.clone(), sharing)
                .await
                .ok_or_else(|| holds.busy(&conversation))?;
            let prepared = holds.prepare(id.clone(), conversation, is_trusted).await;
            match &prepared {
                Ok(new) => holds.watch(new.hold.clone(), positions),
                Err(_) => holds.remove_dir(&id).await,
            }
            prepared
        });
        opening.await.map_err(io::Error::from)?
    }

    /// Ends a hold at once, and returns when its session has what was said. `false` if there is no such hold.
    pub async fn end(&self, id: &str) -> Result<bool, ByHandError> {
        let Some(OpenHold { conversation, ended }) = self.open.lock().get(id).cloned() else {
            return Ok(false);
        };
        if !self.remove_file_if_free(id, false).await? {
            return Err(Busy(format!("the CLI still has {:?} open", conversation.name)));
        }
        ended.cancelled().await;
        Ok(true)
    }

    fn busy(&self, conversation: &Conversation) -> ByHandError {
        let is_open = self.open.lock().values().any(|hold| hold.conversation == *conversation);
        let why = if is_open { "is open in another terminal" } else { "has a turn that has not ended" };
        Busy(format!("the session {:?} {why}", conversation.name))
    }

    async fn prepare(
        &self,
        id: String,
        conversation: Conversation,
        is_trusted: bool,
    ) -> Result<NewHold, ByHandError> {
        let Context { store, workers, readiness, workdirs, .. } = &*self.context;
        let openable = self.sessions.openable(&conversation).await?;
        let cwd = workdirs.files.dir_of_session(&openable.session).await?;
        let cwd = cwd.ok_or_else(|| Unsupported("the session's worktree is gone".into()))?;
        if !tokio::fs::metadata(&cwd).await.is_ok_and(|found| found.is_dir()) {
            return Err(Unsupported(format!("the session's directory {} is gone", cwd.display())));
        }
        let launch = openable.launch(cwd).await?;
        let version = readiness.version_for(&conversation.harness, &launch, None).await?;
        // Codex locks a session that it has open, and a jailed CLI's last records are exported as it exits.
        workers.idle.end(&conversation).await;
        // Before the search, so that the next one finds whatever is written during it.
        let opened_at = now();
        if !is_trusted {
            self.sessions.check_trust(&openable, &launch.cwd).await?;
        }
        let new = NewHold {
            dir: self.dir.join(&id),
            hold: Hold { id, conversation, opened_at },
            was_jailed: openable.was_jailed(),
            keeps_messages: openable.keeps_messages(),
        };
        let dir = new.dir.clone();
        blocking(move || {
            HoldFile::create(&dir, &serde_json::to_vec(&openable.resume(launch, version, &dir)?)?)
        })
        .await?;
        match store.add_hold(new.hold.clone()).await? {
            true => Ok(new),
            false => Err(NotFound("the session has just been deleted".into())),
        }
    }

    fn watch(self: &Arc<Self>, hold: Hold, positions: Vec<QueuePosition>) {
        let ended = CancellationToken::new();
        let open = OpenHold { conversation: hold.conversation.clone(), ended: ended.clone() };
        self.open.lock().insert(hold.id.clone(), open);
        let (holds, claim_deadline) = (Arc::clone(self), Instant::now() + CLAIM_TIMEOUT);
        tokio::spawn(async move {
            // An error, such as running out of descriptors, does not show that the person has gone.
            while !holds.remove_file_if_free(&hold.id, Instant::now() < claim_deadline).await.unwrap_or(false)
            {
                sleep(POLL_PERIOD).await;
            }
            if let Err(error) = holds.sessions.end_hold(&hold).await {
                tracing::error!("cannot store the end of a hold on {:?}: {error}", hold.conversation.name);
            }
            holds.remove_dir(&hold.id).await;
            holds.open.lock().remove(&hold.id);
            drop(positions);
            ended.cancel();
        });
    }

    async fn remove_file_if_free(&self, id: &str, awaits_claim: bool) -> io::Result<bool> {
        let dir = self.dir.join(id);
        blocking(move || HoldFile::remove_if_free(&dir, awaits_claim)).await
    }

    /// What this fails to remove is tried again at the next start.
    async fn remove_dir(&self, id: &str) {
        let _ = tokio::fs::remove_dir_all(self.dir.join(id)).await;
    }
}
