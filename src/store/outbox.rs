//! Notifications that are still to be delivered. Each is stored in the commit that stores what it tells of.

use std::time::Duration;

use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use super::query::{Json, Query, json};
use super::threads::Durability::Committed;
use super::{Result, RunNum, Store};
use crate::config::{RunEvent, Subscription};
use crate::model::api_key::OWNER_NAME;
use crate::model::clock::{millis, steady_now};
use crate::model::{Ask, Failure, Interaction, Outcome, Timestamp, new_key, now};

/// Beyond this many for one target, the oldest is dropped.
const MAX_PENDING: u32 = 10_000;
const MAX_TEXT_CHARS: usize = 500;

/// What has happened to a run.
pub(super) enum Notice<'a> {
    Ended(&'a Outcome),
    Asks(&'a Interaction),
    /// The run has met a limit, and waits until this time.
    Parked(&'a Failure, Timestamp),
}

/// A stored format. It holds nothing that a model or a CLI wrote, apart from a tool's name.
#[derive(Serialize, Deserialize)]
pub struct Notification {
    pub id: String,
    pub at: Timestamp,
    pub run: Subject,
    pub news: News,
}

/// The run that a notification is about.
#[derive(Serialize, Deserialize)]
pub struct Subject {
    /// As the owner names it.
    pub id: String,
    pub key_name: String,
    pub session_name: Option<String>,
    pub harness: String,
    pub model: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Done,
    /// Without its message.
    Failed(Failure),
    Cancelled,
    Approval {
        id: String,
        tool: String,
    },
    Question {
        id: String,
    },
    Limit {
        resumes_at: Timestamp,
    },
}

/// One target's copy of a notification.
pub struct Pending {
    pub num: i64,
    pub notification: Notification,
    /// The command, the question or the error's message, if the target may have it.
    pub text: Option<String>,
    pub attempts: u32,
    /// In steady time, as is `due_at`.
    pub created_at: Timestamp,
    pub due_at: Timestamp,
}

pub struct TargetHealth {
    pub name: String,
    pub pending: u64,
    /// How many notifications were given up on.
    pub dropped: u64,
    /// Why the last attempt failed, if it did.
    pub last_error: Option<String>,
}

/// What decides which targets hear of a run, and how much.
struct Source {
    subject: Subject,
    outlives_client: bool,
    is_stored: bool,
}

impl News {
    pub fn event(&self) -> RunEvent {
        match self {
            Self::Done => RunEvent::Done,
            Self::Failed(_) => RunEvent::Failed,
            Self::Cancelled => RunEvent::Cancelled,
            Self::Approval { .. } | Self::Question { .. } | Self::Limit { .. } => RunEvent::Waiting,
        }
    }
}

impl Notice<'_> {
    fn split(&self) -> (News, Option<String>) {
        match *self {
            Self::Ended(Outcome::Done { .. }) => (News::Done, None),
            Self::Ended(Outcome::Cancelled) => (News::Cancelled, None),
            Self::Ended(Outcome::Failed(failure)) => {
                let bare = Failure { cause: failure.cause, ..Failure::new(failure.kind, "") };
                (News::Failed(bare), Some(clip(&failure.message)))
            }
            Self::Asks(Interaction { id, ask: Ask::Approval { tool, summary, .. } }) => {
                (News::Approval { id: id.clone(), tool: format!("{tool:.100}") }, Some(clip(summary)))
            }
            Self::Asks(Interaction { id, ask: Ask::Questions(questions) }) => {
                let lines = Vec::from_iter(questions.iter().map(|it| it.question.as_str()));
                (News::Question { id: id.clone() }, Some(clip(&lines.join("\n"))))
            }
            Self::Parked(failure, resumes_at) => (News::Limit { resumes_at }, Some(clip(&failure.message))),
        }
    }
}

/// Call this in the commit that stores what has happened, after the run's row has been updated.
pub(super) fn enqueue(connection: &Connection, run: RunNum, notice: &Notice<'_>) -> rusqlite::Result<()> {
    let targets: Vec<(String, Subscription)> =
        connection.all("SELECT name, subscription FROM notification_targets", [], |row| {
            Ok((row.get(0)?, json(row, 1)?))
        })?;
    if targets.is_empty() {
        return Ok(());
    }
    let sql = "SELECT runs.*, name AS key_name, coalesce(revoked_at, removed_at) IS NULL AS key_has_name
               FROM runs LEFT JOIN api_keys ON api_keys.num = api_key WHERE runs.num = ?";
    let Some(Source { subject, outlives_client, is_stored }) = connection.first(sql, [run], source)? else {
        return Ok(());
    };
    // A run that ends in function calls is one step of its client's loop.
    let is_chat = matches!(notice, Notice::Ended(outcome) if !outlives_client || outcome.awaits_results());
    let (news, text) = notice.split();
    let notification = Notification { id: format!("msg_{}", new_key()), at: now(), run: subject, news };
    for (target, wants) in targets {
        if wants.events.contains(&notification.news.event()) && (wants.chats || !is_chat) {
            let sql = "INSERT INTO outbox (target, run, notification, text, created_at, due_at)
                       VALUES (?1, ?2, ?3, ?4, ?5, ?5)";
            let text = text.as_ref().filter(|_| wants.text && is_stored);
            connection.run(sql, (&target, run, Json(&notification), text, steady_now()))?;
            drop_oldest_if_full(connection, &target)?;
        }
    }
    Ok(())
}

/// The notifications of a run that its owner has deleted are still delivered, but without its text.
pub(super) fn forget_text(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    connection.run("UPDATE outbox SET text = NULL WHERE run = ?", [run])
}

impl Store {
    /// Makes `targets` the only ones. Returns each target that is gone, with how many notifications went with it.
    pub async fn set_notification_targets(
        &self,
        targets: Vec<(String, Subscription)>,
    ) -> Result<Vec<(String, u64)>> {
        let mut gone = self.notification_targets().await?;
        if gone.is_empty() && targets.is_empty() {
            return Ok(Vec::new());
        }
        gone.retain(|old| targets.iter().all(|(name, _)| *name != old.name));
        self.write(Committed, move |connection| {
            for old in &gone {
                connection.run("DELETE FROM notification_targets WHERE name = ?", [&old.name])?;
            }
            for (name, subscription) in &targets {
                let sql = "INSERT INTO notification_targets (name, subscription) VALUES (?1, ?2)
                           ON CONFLICT DO UPDATE SET subscription = ?2";
                connection.run(sql, (name, Json(subscription)))?;
                // The new settings may have mended the target, or may allow it less.
                let sql = "UPDATE outbox SET due_at = created_at, text = iif(?, text, NULL) WHERE target = ?";
                connection.run(sql, (subscription.text, name))?;
            }
            Ok(gone.into_iter().map(|old| (old.name, old.pending)).collect())
        })
        .await
    }

    pub async fn notification_targets(&self) -> Result<Vec<TargetHealth>> {
        let sql = "SELECT name, (SELECT count(*) FROM outbox WHERE target = name), dropped, last_error
                   FROM notification_targets ORDER BY name";
        self.read_all(sql, (), |row| {
            let (name, pending, dropped, last_error) = row.try_into()?;
            Ok(TargetHealth { name, pending, dropped, last_error })
        })
        .await
    }

    /// Of those that are due, the one that was refused least, so that a backlog of refusals holds up no news. If none is
    /// due, the one that will be first.
    pub async fn next_notification(&self, target: String) -> Result<Option<Pending>> {
        self.read_first(
            "SELECT * FROM outbox WHERE target = ?1 ORDER BY max(due_at, ?2), attempts, due_at, num LIMIT 1",
            (target, steady_now()),
            |row| {
                Ok(Pending {
                    num: row.get("num")?,
                    notification: json(row, "notification")?,
                    text: row.get("text")?,
                    attempts: row.get("attempts")?,
                    created_at: row.get("created_at")?,
                    due_at: row.get("due_at")?,
                })
            },
        )
        .await
    }

    pub async fn record_delivery(&self, target: String, num: i64) -> Result<()> {
        self.write(Committed, move |connection| {
            connection.run("DELETE FROM outbox WHERE num = ?", [num])?;
            connection.run("UPDATE notification_targets SET last_error = NULL WHERE name = ?", [target])
        })
        .await
    }

    /// With no `retry_in`, the notification is dropped.
    pub async fn record_failed_delivery(
        &self,
        target: String,
        num: i64,
        error: String,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        self.write(Committed, move |connection| {
            let dropped = match retry_in {
                Some(delay) => {
                    let sql = "UPDATE outbox SET attempts = attempts + 1, due_at = ? WHERE num = ?";
                    connection.run(sql, (steady_now() + millis(delay), num)).map(|()| 0)?
                }
                None => connection.execute("DELETE FROM outbox WHERE num = ?", [num])?,
            };
            let sql = "UPDATE notification_targets SET last_error = ?, dropped = dropped + ? WHERE name = ?";
            connection.run(sql, (error, dropped, target))
        })
        .await
    }
}

fn source(row: &Row<'_>) -> rusqlite::Result<Source> {
    let (id, key_name): (String, Option<String>) = (row.get("id")?, row.get("key_name")?);
    let id = match &key_name {
        None => id,
        Some(name) if row.get("key_has_name")? => format!("{id}@{name}"),
        // Another key may take the name of one that has ended, but never its number.
        Some(_) => format!("{id}@{}", row.get::<_, i64>("api_key")?),
    };
    Ok(Source {
        subject: Subject {
            id,
            key_name: key_name.unwrap_or_else(|| OWNER_NAME.into()),
            session_name: row.get("session_name")?,
            harness: row.get("harness")?,
            model: row.get("model")?,
        },
        outlives_client: !row.get::<_, bool>("cancel_on_disconnect")?,
        is_stored: row.get("is_stored")?,
    })
}

fn drop_oldest_if_full(connection: &Connection, target: &str) -> rusqlite::Result<()> {
    let sql = "DELETE FROM outbox WHERE num IN (
                 SELECT num FROM outbox WHERE target = ? ORDER BY num DESC LIMIT -1 OFFSET ?)";
    let dropped = connection.prepare_cached(sql)?.execute((target, MAX_PENDING))?;
    if dropped > 0 {
        tracing::warn!("notifications.{target}: {MAX_PENDING} are undelivered, so the oldest is dropped");
        connection
            .run("UPDATE notification_targets SET dropped = dropped + ? WHERE name = ?", (dropped, target))?;
    }
    Ok(())
}

fn clip(text: &str) -> String {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
