//! Which conversation a request continues, and so what its CLI must be sent.

mod history;
pub mod links;
mod upkeep;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::executor::pool::{SCRATCH_DIR, Seat};
use crate::executor::{self, Executor, Worker};
use crate::harness::{Catalog, Harness, Toolbox};
use crate::store::{self, Conversation, Dispatch, Exchange, RunHead, Session, SessionUse, Store};
use crate::turn::{Failure, Links, Message, Part, Permissions, Profile, Request, SessionOptions, Turn, now};
use crate::worker::link::Job;

pub struct Sessions {
    pub store: Store,
    pub executor: Arc<Executor>,
    pub catalog: Arc<Catalog>,
    /// How long a named session is kept unused.
    pub retention: Option<Duration>,
    /// Holds the scratch directories of turns that name no `cwd`.
    pub workspaces: PathBuf,
    pub max_output_bytes: u64,
}

/// A request made ready for a worker, but for its container if it is to have one.
pub struct Plan {
    pub job: Box<Job>,
    /// It needs a new scratch directory on the host, and any will do.
    pub can_move: bool,
    pub options: SessionOptions,
    workspace: String,
    session: Option<SessionUse>,
}

impl Plan {
    /// A new scratch directory has the name of its first worker, whose CLI may be waiting in it already.
    pub fn settle_with(&mut self, worker: &Worker) {
        if self.can_move && worker.is_unused() {
            self.workspace = worker.name();
            self.job.launch.cwd.set_file_name(&self.workspace);
        }
    }

    pub fn dispatch_to(&self, worker: &Worker, seat: Option<&Seat>) -> Dispatch {
        Dispatch {
            worker: worker.name(),
            slot: seat.map(Seat::number),
            workspace: self.workspace.clone(),
            options: self.options.clone(),
            session: self.session.clone(),
        }
    }
}

impl Sessions {
    /// The name of the implicit session that a request would continue. `known` is the one it must be.
    pub async fn continued_by(&self, links: &Links, known: Option<String>) -> store::Result<Option<String>> {
        match links.resent.clone() {
            Some(link) => self.store.session_at(link, links.instructions.clone(), known).await,
            None => Ok(None),
        }
    }

    /// Gives a request the options of the last turn that its session queued, whether that has run or not.
    pub async fn inherit_queued(&self, head: &RunHead, request: &mut Request) -> store::Result<()> {
        if let Some(conversation) = head.conversation().filter(|_| head.session_name.is_some())
            && let Some(queued) = self.store.queued_options(conversation).await?
        {
            request.inherit(queued);
        }
        Ok(())
    }

    /// Changes nothing. Call it only when the conversation's earlier turns have ended.
    pub async fn plan(
        &self,
        head: &RunHead,
        harness: &Arc<Harness>,
        request: &Request,
    ) -> Result<Plan, Failure> {
        let found = match head.conversation() {
            Some(conversation) => self.store.session(conversation).await?,
            None => None,
        };
        let (session, kept) = found.unzip();
        let session = session.as_ref();

        let is_implicit = head.implicit_session.is_some();

        // Clients that send only the new message do not repeat these either.
        let named = session.filter(|_| !is_implicit);
        let system = request.system.clone().or_else(|| named?.system.clone());
        let options =
            request.options().after(named.map(|session| session.options.clone()).unwrap_or_default());
        let SessionOptions { access, cwd, profile } = &options;
        let whole_system = with_preamble(system.as_deref(), profile.as_ref());
        let has_same_system = |session: &Session| {
            with_preamble(session.system.as_deref(), session.options.profile.as_ref()) == whole_system
        };
        let system_seen = session.is_some_and(|session| session.system_seen && has_same_system(session));

        let workspace = session.map_or(&head.key, |session| &session.workspace).clone();
        let scratch = if harness.settings.pool.is_some() { Path::new(SCRATCH_DIR) } else { &self.workspaces };
        let dir = cwd.as_ref().map_or_else(|| scratch.join(&workspace), PathBuf::from);
        let kept = kept.unwrap_or_default();
        let (resent, new) = history::split(&request.messages, &kept);

        let conversation = head.conversation();
        let mut launch = executor::launch(
            harness,
            dir,
            cwd.is_some(),
            self.executor.is_confined(),
            toolbox(request, access.permission_limit(harness.settings.builtin_tools), profile.as_ref()),
            conversation.as_ref().map_or(&head.id, |conversation| &conversation.name).clone(),
            conversation.is_none(),
        )
        .await?;

        // An agent that is asked for a summary needs what its tools have told it.
        if session.is_some_and(|session| !session.is_plain_chat)
            && access.pauses_tools(harness.settings.builtin_tools)
        {
            launch.is_plain_chat = false;
        }
        let (description, is_plain_chat) = (harness.description, launch.is_plain_chat);
        // A CLI keeps a session's last model, and some its first system prompt.
        let keeps_what_was_not_sent = |session: &Session| {
            (request.model.is_none() && session.model != head.model)
                || !(has_same_system(session) || description.replaces_system_prompt)
        };
        // An agent's session has the user's files and the CLI's own prompt. A plain chat's has only its messages, so
        // little is lost by rebuilding it.
        let can_resume = |session: &&Session| {
            (session.options.cwd == *cwd || description.resumes_elsewhere)
                && session.is_plain_chat == is_plain_chat
                && !(is_plain_chat && keeps_what_was_not_sent(session))
                && !session.options.profile.as_ref().is_some_and(Profile::has_leaked)
        };
        let resume = session.filter(can_resume).and_then(|session| session.cli_session.clone());

        let own_format = request.format.clone().filter(harness.description.takes_format);
        let mut messages = new.to_vec();
        if let (Some(last), Some(demand)) =
            (messages.last_mut(), request.calling.instruction(&request.functions))
        {
            last.parts.push(Part::Text(demand));
        }
        let is_result =
            |message: &Message| message.reply_to.is_some() && harness.description.takes_result(message);
        let results = if messages.iter().all(is_result) { messages.clone() } else { Vec::new() };
        if let (Some(format), None, Some(last)) = (&request.format, &own_format, messages.last_mut()) {
            last.parts.push(Part::Text(format.instruction()));
        }

        let can_move = session.is_none() && cwd.is_none() && harness.settings.pool.is_none();
        let job = Job {
            launch,
            container: None,
            make_cwd: cwd.is_none(),
            resume: resume.clone(),
            history: history::merge(kept, resent),
            turn: Turn {
                model: request.model.clone(),
                effort: request.effort.or_else(|| profile.as_ref()?.effort),
                system: whole_system,
                system_is_new: !system_seen,
                format: own_format,
                resume_at: None,
                unanswered_prompt: session.and_then(|session| session.unanswered_prompt.clone()),
                messages,
            },
            results,
            calling: request.calling,
            result_wait: self.executor.settings.result_wait.get(),
            cutoff: request.cutoff.clone(),
            format: request.format.clone(),
            narrates_tools: harness.settings.tools_as_reasoning,
            timeout: harness.settings.timeout.into_iter().chain(request.timeout).min(),
            max_output_bytes: self.max_output_bytes,
            run_id: head.id.clone(),
            harness: harness.name().to_owned(),
            login_fix: harness.login_fix(),
        };
        let model = head.model.clone();
        let used = |conversation| SessionUse {
            conversation,
            is_implicit,
            cli_session: resume,
            system,
            is_plain_chat,
            system_seen,
            model,
            at: now(),
        };
        Ok(Plan { job: Box::new(job), can_move, options, workspace, session: conversation.map(used) })
    }

    /// What a turn that the model answered adds to its session.
    pub async fn exchange(
        &self,
        conversation: &Conversation,
        request: &Request,
        answer: &Message,
        spoils_cli_session: bool,
    ) -> store::Result<Exchange> {
        // The client of an implicit session always has all of it.
        if request.links.is_some() {
            return Ok(Exchange::Messages { earlier: Vec::new(), new: Vec::new(), spoils_cli_session });
        }
        let kept = match request.messages[..] {
            // Nothing is resent.
            [_] => Vec::new(),
            _ => self.store.session(conversation.clone()).await?.map(|(_, kept)| kept).unwrap_or_default(),
        };
        let (resent, new) = history::split(&request.messages, &kept);
        let answer = Some(answer).filter(|answer| !answer.is_blank());
        Ok(Exchange::Messages {
            earlier: resent.iter().map(history::to_keep).collect(),
            new: new.iter().chain(answer).map(history::to_keep).collect(),
            spoils_cli_session,
        })
    }

    /// Returns how many there were. A turn in progress goes on, but leaves nothing behind.
    pub async fn delete(&self, name: String, harness: Option<String>) -> store::Result<usize> {
        let deleted = self.store.delete_sessions(name, harness).await?;
        for session in &deleted {
            self.executor.dismiss(&session.conversation);
        }
        self.remove_unused(deleted.iter().map(|session| session.workspace.clone()).collect()).await?;
        Ok(deleted.len())
    }
}

fn with_preamble(system: Option<&str>, profile: Option<&Profile>) -> Option<String> {
    let preamble = profile.and_then(Profile::preamble);
    Some(Vec::from_iter(system.into_iter().chain(preamble.as_deref())).join("\n\n"))
        .filter(|text| !text.is_empty())
}

/// The lower of two limits holds, and the request's servers beat the profile's.
fn toolbox(request: &Request, permissions: Permissions, profile: Option<&Profile>) -> Toolbox {
    let mut tools = Toolbox { permissions, functions: request.functions.clone(), ..Toolbox::default() };
    if let Some(profile) = profile {
        tools.permissions = tools.permissions.min(profile.permission_limit);
        (tools.withheld, tools.mcp) = (profile.withheld.clone(), profile.mcp.clone());
    }
    for (name, server) in &request.mcp {
        match server {
            Some(server) => tools.mcp.insert(name.clone(), server.clone()),
            None => tools.mcp.remove(name),
        };
    }
    tools
}
