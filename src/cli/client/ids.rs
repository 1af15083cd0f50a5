//! Finds the run, session or interaction that the start of an id stands for.

use std::collections::BTreeSet;

use anyhow::Result;
use uuid::Uuid;

use super::daemon::Daemon;
use super::replies::{Interaction, List, Run, Session};
use crate::cli::exit::Exit;
use crate::cli::output;

const MAX_LISTED: usize = 20;
/// A UUID's first group.
const MIN_CHARS_TO_DELETE: usize = 8;

/// Returns `given` if nothing begins so. The request that follows then gets the daemon's own refusal.
pub async fn run(daemon: &Daemon, given: &str) -> Result<String> {
    if daemon.get_if_found::<Run>(&["v1", "runs", given], &[]).await?.is_some() {
        return Ok(given.into());
    }
    let (start, key) = split_key(given);
    let is_meant = |run: &Run| {
        let (id, owner) = split_key(&run.id);
        // As in the API, a key's run needs its `@KEY` unless its id is a UUID.
        id.starts_with(start) && (owner == key || key.is_none() && Uuid::try_parse(id).is_ok())
    };
    let runs = daemon.list_all(&["v1", "runs"], &[("id_prefix", Some(start.into()))], is_meant).await?;
    choose("run", given, runs.into_iter().map(|run| run.body.id))
}

/// Returns `given` if nothing begins so.
pub async fn session(daemon: &Daemon, given: &str, key: Option<String>) -> Result<String> {
    // A session has runs before its first turn has started, and after it has been deleted.
    let query = [("session_id", Some(given.into())), ("key", key.clone()), ("limit", Some("1".into()))];
    if !daemon.get::<List<Run>>(&["v1", "runs"], &query).await?.body.data.is_empty() {
        return Ok(given.into());
    }
    choose("session", given, sessions(daemon, given, key).await?.into_iter().map(|it| it.external_id))
}

/// The sessions whose names begin so, on every harness, latest used first.
pub async fn sessions(daemon: &Daemon, start: &str, key: Option<String>) -> Result<Vec<Session>> {
    let query = [("key", key)];
    let is_meant = |session: &Session| session.external_id.starts_with(start);
    let sessions = daemon.list_all(&["v1", "sessions"], &query, is_meant).await?;
    Ok(sessions.into_iter().map(|session| session.body).collect())
}

/// The closed ones count too, so that repeating a command cannot answer another that begins the same way.
pub async fn interaction(daemon: &Daemon, given: &str) -> Result<Interaction> {
    let query = [("id_prefix", Some(given.into())), ("status", Some("all".into()))];
    let is_meant = |it: &Interaction| it.id.starts_with(given);
    let found = daemon.list_all(&["v1", "interactions"], &query, is_meant).await?;
    let id = choose("approval or question", given, found.iter().map(|it| it.body.id.clone()))?;
    let unknown = format!("no approval or question has the id {given}; `cli-bridge inbox` lists them");
    found.into_iter().map(|it| it.body).find(|it| it.id == id).ok_or_else(|| Exit::Refused.with(unknown))
}

/// A name that a person chose is never deleted by its start, or deleting `job-1` twice would delete `job-10`.
pub fn check_for_deletion(given: &str, whole: &str) -> Result<()> {
    let is_random = Uuid::try_parse(split_key(whole).0).is_ok();
    if given == whole || is_random && split_key(given).0.len() >= MIN_CHARS_TO_DELETE {
        return Ok(());
    }
    Err(Exit::Refused.with(format!("nothing was deleted; to delete {whole:?}, name it in full")))
}

fn split_key(id: &str) -> (&str, Option<&str>) {
    id.split_once('@').map_or((id, None), |(id, key)| (id, Some(key)))
}

fn choose(kind: &str, given: &str, candidates: impl Iterator<Item = String>) -> Result<String> {
    let candidates = BTreeSet::from_iter(candidates);
    match Vec::from_iter(candidates.iter().map(String::as_str))[..] {
        _ if candidates.contains(given) => Ok(given.into()),
        [] => Ok(given.into()),
        [only] => {
            output::note(format_args!("{given} is the {kind} {only}"));
            Ok(only.into())
        }
        ref all => {
            let more = (all.len() > MAX_LISTED).then(|| format!("\n  and {} more", all.len() - MAX_LISTED));
            let (listed, more) = (all[..all.len().min(MAX_LISTED)].join("\n  "), more.unwrap_or_default());
            Err(Exit::Refused.with(format!("more than one {kind} begins with {given:?}:\n  {listed}{more}")))
        }
    }
}
