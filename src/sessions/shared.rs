//! Finds the session that a turn continues, which a fallback may have left on another harness.

use std::collections::BTreeSet;

use crate::model::Message;
use crate::store::{self, RunInfo, Session, Store};

/// The harnesses on which the run's named session is one conversation, by this run's alias or by an earlier one's.
pub async fn sharing_harnesses(store: &Store, run: &RunInfo) -> store::Result<Vec<String>> {
    let Some(session) = run.named_conversation() else { return Ok(Vec::new()) };
    let earlier = store.harnesses_sharing(session).await?;
    Ok(Vec::from_iter(BTreeSet::from_iter(earlier.into_iter().chain(run.sharing_harnesses()))))
}

/// The run's session and its messages. If another of `harnesses` answered last, they are that harness's, and have no
/// session of the CLI to resume.
pub async fn session_of(
    store: &Store,
    run: &RunInfo,
    harnesses: Vec<String>,
) -> store::Result<Option<(Session, Vec<Message>)>> {
    let Some(conversation) = run.conversation() else { return Ok(None) };
    let own = store.session(conversation.clone()).await?;
    if harnesses.is_empty() {
        return Ok(own);
    }
    let leader = store.leading_session(conversation.clone(), harnesses).await?;
    let Some(leader) = leader.filter(|leader| *leader != conversation) else { return Ok(own) };
    let Some((mut session, messages)) = store.session(leader).await? else { return Ok(own) };
    if let Some((own, _)) = own {
        // The session keeps its files, and any jail that it has asked for.
        (session.workspace, session.options) = (own.workspace, session.options.after(own.options));
    }
    let session =
        Session { conversation, cli_session: None, unanswered_prompt: None, system_seen: false, ..session };
    Ok(Some((session, messages)))
}
