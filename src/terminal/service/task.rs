//! The task of one terminal: it carries out commands in order, and stores what the terminal's host reports.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::create::Plan;
use super::progress::TerminalProgress;
use super::questions::QuestionRef;
use super::queued::{QueuedCommand, ReplySlot};
use super::record::{OpenSend, listing, notice};
use super::shared::Shared;
use crate::model::clock::steady_now;
use crate::os::blocking;
use crate::store::TerminalUpdate;
use crate::supervise::{LINK_TIMEOUT, Supervisor};
use crate::terminal::host::HostDir;
use crate::terminal::link::{Capability, Command, Numbered, Request, RequestError, RequestResult};
use crate::terminal::parsers::ParserKind;
use crate::terminal::protocol::{Body, CreateRequest, Notice, RequestId, State, TerminalCommand};

/// A host gives up on a start or a request well before this, unless it is stuck.
const HOST_TIMEOUT: Duration = Duration::from_secs(180);
/// How long a turn may take to stop, in a host that is too old to watch that itself.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(45);
/// Each `replace` event holds the whole text, so they come further apart as it grows.
const REPLACE_PAUSE: Duration = Duration::from_millis(50);
const REPLACE_PAUSE_PER_KIB: Duration = Duration::from_millis(1);
pub const NOT_FOUND: &str = "session not found";

pub struct TerminalTask {
    shared: Arc<Shared>,
    key: String,
    /// `None` if there is no such terminal, not even a reaped one.
    progress: Option<TerminalProgress>,
    host: Option<Supervisor<HostDir>>,
    /// The slots that keep clients connected until their sends end, by request number.
    senders: Vec<(u64, ReplySlot)>,
    /// The waiting send that is being carried out. The next commit deletes its row.
    taken_send: Option<i64>,
    last_replace_at: Instant,
}

enum HostEvent {
    Reports(Vec<Numbered>),
    NoMoreReports,
    ReplaceIsDue,
}

impl TerminalTask {
    pub async fn run(shared: Arc<Shared>, key: String, mut commands: mpsc::Receiver<QueuedCommand>) {
        let store = &shared.events.store;
        let record = store.with_retry(|| store.terminal(key.clone())).await.unwrap_or_default();
        let (progress, last_replace_at) = (record.map(TerminalProgress::new), Instant::now());
        let mut task = Self {
            shared,
            key,
            progress,
            host: None,
            senders: Vec::new(),
            taken_send: None,
            last_replace_at,
        };
        task.adopt_host().await;
        while task.listed().is_ok() || !task.shared.remove_if_idle(&task.key, &commands) {
            let idle_timeout = OptionFuture::from(task.time_until_reap().map(sleep));
            tokio::select! {
                biased;
                event = task.next_host_event() => task.on_host_event(event).await,
                Some(command) = commands.recv() => task.execute(command).await,
                Some(()) = idle_timeout => task.reap().await,
            }
        }
    }

    async fn adopt_host(&mut self) {
        let Some(progress) = &mut self.progress else { return };
        let Some(name) = &progress.record.pane else { return };
        let (host, hello) = Supervisor::adopt(HostDir(self.shared.planner.paths.hosts.join(name))).await;
        let backlog = self.host.insert(host).is_linked().then_some(hello.last_report);
        if backlog.is_some() {
            progress.on_adopted(hello.last_request);
            self.commit(false).await;
        }
        // Catch up before any command is taken, or the terminal is judged idle.
        self.follow_until(HOST_TIMEOUT, |it| backlog.is_some_and(|last| it.record.reported >= last)).await;
    }

    async fn execute(&mut self, queued: QueuedCommand) {
        let QueuedCommand { command, question, id, reply, memory: _memory, waiting_send } = queued;
        self.taken_send = waiting_send;
        let result = match command {
            TerminalCommand::Create(request) => self.create(*request).await,
            TerminalCommand::Kill { keep_resume } => self.kill(keep_resume).await,
            TerminalCommand::Send(text) => match self.send(text, id.clone()).await {
                Ok(request) => {
                    self.senders.push((request, reply));
                    return self.release_senders();
                }
                Err(error) => Err(error),
            },
            TerminalCommand::Input(text) => self.input(Request::Input(text), question, Body::InputSent).await,
            TerminalCommand::Keys(keys) => {
                self.input(Request::Keys(keys.clone()), question, Body::KeysSent(keys)).await
            }
            TerminalCommand::Answer(digit) => {
                self.input(Request::Answer(digit), question, Body::AnswerSent(digit)).await
            }
            TerminalCommand::Cancel => self.cancel().await,
            TerminalCommand::Dump => self.dump().await,
            TerminalCommand::Status => self.status(),
        };
        self.shared.events.append(Vec::new(), self.taken_send.take()).await;
        let body = result.unwrap_or_else(Body::error);
        let notice = match &self.progress {
            Some(progress) => notice(&progress.record, id, body),
            None => Notice { session: Some(self.key.clone()), ..Notice::general(id, body) },
        };
        reply.send(self.shared.events.last(), notice);
    }

    async fn create(&mut self, request: CreateRequest) -> Result<Body> {
        // A host that is exiting reports its failed turns first, so a client can get here before it is gone. Such a host
        // refuses one request and answers no other. A host whose tmux is stuck refuses both, and is kept.
        if let Some(Err(_)) = self.try_request(Request::Dump).await {
            self.try_request(Request::Dump).await;
        }
        if let (Some(progress), Some(_)) = (&self.progress, &self.host) {
            return Ok(Body::Ready { state: progress.record.state, reused: true, resumed: false });
        }
        let earlier = self.progress.as_ref().map(|progress| progress.record.clone());
        let (shared, key, known) = (Arc::clone(&self.shared), self.key.clone(), earlier.clone());
        let plan = tokio::task::spawn_blocking(move || shared.planner.plan(key, request, known)).await??;
        let limit = self.shared.planner.settings.max_sessions;
        let is_admitted = self.shared.admit(listing(&plan.record), limit);
        ensure!(is_admitted, "{limit} sessions are running, which is the limit (terminal.max_sessions)");
        let started = self.start(plan).await;
        if started.is_err() {
            // Put the earlier record back, so that a bad argument does not cost the conversation.
            self.progress = earlier.map(TerminalProgress::new);
            self.commit(true).await;
        }
        started
    }

    async fn start(&mut self, Plan { record, dir, session, window, setup }: Plan) -> Result<Body> {
        self.progress.insert(TerminalProgress::new(record)).is_state_implied = true;
        self.commit(true).await;
        let launch = blocking({
            let dir = dir.clone();
            move || dir.start_host(&session, &window, &setup).map(|()| None)
        });
        self.host = Some(Supervisor::start(dir, launch).await.context("create_window failed")?.0);
        self.follow_until(HOST_TIMEOUT, |progress| progress.resumed.is_some()).await;
        let progress = self.progress.as_mut().context(NOT_FOUND)?;
        progress.is_state_implied = false;
        if let (None, Some(resumed)) = (&progress.exit, progress.resumed) {
            return Ok(Body::Ready { state: progress.record.state, reused: false, resumed });
        }
        let error = anyhow!("session died during startup: {}", progress.exit.as_deref().unwrap_or_default());
        self.stop_host().await;
        Err(error)
    }

    /// Returns the request's number. Unless this returns an error, the send is sure to get its end.
    async fn send(&mut self, text: String, id: Option<RequestId>) -> Result<u64> {
        let progress = self.alive()?.0;
        let request = progress.last_request + 1;
        progress.record.open_sends.push(OpenSend { request, id });
        progress.record.message_count += 1;
        self.commit(true).await;
        self.try_request(Request::Send(text)).await.transpose()?;
        Ok(request)
    }

    /// Types text, presses keys or answers a dialog, and then returns `reply`.
    async fn input(
        &mut self,
        mut request: Request,
        question: Option<QuestionRef>,
        reply: Body,
    ) -> Result<Body> {
        if let Some(question) = question {
            // The dump's reply follows the report of any newer question, and its screen shows one not yet reported.
            let screen = self.request(Request::Dump).await?;
            let waiting = self.alive()?.0.record.questions.take_answer(&question);
            self.commit(false).await;
            let waiting = Some(waiting?).filter(|it| it.is_on(&screen)).ok_or(RequestError::Stale)?;
            if let (&Request::Answer(digit), Some(question)) = (&request, waiting.number) {
                request = Request::AnswerTo { question, digit };
            }
        } else {
            self.alive()?.0.record.questions.note_typing();
        }
        self.alive()?.0.record.message_count += u64::from(matches!(request, Request::Input(_)));
        self.request(request).await.map(|_| reply)
    }

    /// The host carries a cancel out by itself, so that it goes on if the daemon dies.
    async fn cancel(&mut self) -> Result<Body> {
        let (progress, host) = self.alive()?;
        let sends = progress.record.open_sends.len();
        if host.has_capability(Capability::Cancel) {
            if progress.is_in_turn() {
                progress.record.questions.note_typing();
            }
            self.request(Request::Cancel).await?;
        } else {
            self.interrupt_in_older_host().await?;
        }
        Ok(Body::Cancelled(sends))
    }

    /// Such a host would type its next queued send as soon as the turn has stopped.
    async fn interrupt_in_older_host(&mut self) -> Result<()> {
        let progress = self.alive()?.0;
        ensure!(
            !progress.has_queued_sends(),
            "nothing was cancelled: an older cli-bridge started this session, and cannot drop its queued sends. \
             `kill` with store_resume ends them, and the next `create` resumes the conversation"
        );
        if progress.is_in_turn() {
            progress.record.questions.note_typing();
            let key = ParserKind::named(&progress.record.parser)?.interrupt_key();
            self.request(Request::Keys(vec![key.into()])).await?;
            let deadline = Some(Instant::now() + INTERRUPT_TIMEOUT);
            ensure!(self.follow(deadline, |it| !it.is_in_turn()).await, RequestError::NotStopped);
        }
        Ok(())
    }

    async fn dump(&mut self) -> Result<Body> {
        let screen = self.request(Request::Dump).await?;
        let progress = self.listed()?;
        let waiting = progress.record.questions.waiting.as_ref().filter(|question| question.is_on(&screen));
        let (listing, question_id) = (listing(&progress.record), waiting.map(|question| question.id.clone()));
        Ok(Body::Dump { listing, in_turn: progress.is_in_turn(), screen, question_id })
    }

    fn status(&self) -> Result<Body> {
        let record = &self.listed()?.record;
        Ok(Body::Status {
            listing: listing(record),
            parser: record.parser.clone(),
            version: record.version.clone(),
            cli_session: record.cli_session.clone(),
            last_error: record.last_error.clone(),
        })
    }

    async fn kill(&mut self, keep_resume: bool) -> Result<Body> {
        self.stop_host().await;
        self.progress.as_mut().context(NOT_FOUND)?.record.is_reaped = true;
        self.progress.take_if(|_| !keep_resume);
        self.commit(true).await;
        Ok(Body::Killed)
    }

    async fn reap(&mut self) {
        self.stop_host().await;
        let Some(progress) = &mut self.progress else { return };
        progress.record.is_reaped = true;
        progress.emit(None, Body::Reaped { cli_session: progress.record.cli_session.clone() });
        self.commit(true).await;
    }

    fn time_until_reap(&self) -> Option<Duration> {
        let record = &self.listed().ok()?.record;
        let is_at_work = matches!(record.state, State::Thinking | State::Responding);
        let idle_for = Duration::from_millis((steady_now() - record.active_at).try_into().unwrap_or(0));
        Some(self.shared.planner.settings.idle.limit().filter(|_| !is_at_work)?.saturating_sub(idle_for))
    }

    async fn request(&mut self, request: Request) -> Result<String> {
        match self.try_request(request).await {
            Some(reply) => Ok(reply?),
            // The host is gone, and `alive` says why.
            None => self.alive().and_then(|_| Err(anyhow!(NOT_FOUND))),
        }
    }

    /// Sends a request to the host, and waits for the reply. `None` if the host is gone before it replies.
    async fn try_request(&mut self, request: Request) -> Option<RequestResult> {
        let (progress, host) = self.alive().ok()?;
        let keys = if let Request::Keys(keys) = &request { keys.len() as u64 } else { 0 };
        progress.last_request += 1;
        progress.reply = Some(None);
        host.send(Command::Request(progress.last_request, request)).await;
        let timeout = HOST_TIMEOUT + Duration::from_secs(keys);
        self.follow_until(timeout, |progress| matches!(progress.reply, Some(Some(_)))).await;
        self.progress.as_mut()?.reply.take()?
    }

    async fn stop_host(&mut self) {
        let Ok((progress, host)) = self.alive() else { return };
        progress.is_state_implied = true;
        host.send(Command::Quit).await;
        self.follow_until(LINK_TIMEOUT, |_| false).await;
    }

    /// Handles the host's reports until `is_done`, or until the host is gone. After `timeout` the host is killed.
    async fn follow_until(&mut self, timeout: Duration, is_done: impl Fn(&TerminalProgress) -> bool) {
        if !self.follow(Some(Instant::now() + timeout), &is_done).await {
            self.on_host_event(HostEvent::NoMoreReports).await;
            self.follow(None, is_done).await;
        }
    }

    /// Like [`follow_until`](Self::follow_until), but only returns `false` at the deadline.
    async fn follow(
        &mut self,
        deadline: Option<Instant>,
        is_done: impl Fn(&TerminalProgress) -> bool,
    ) -> bool {
        while self.host.is_some() && !self.progress.as_ref().is_some_and(&is_done) {
            let event = tokio::select! {
                event = self.next_host_event() => event,
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => return false,
            };
            self.on_host_event(event).await;
        }
        true
    }

    /// Cancel safe.
    async fn next_host_event(&mut self) -> HostEvent {
        let (Some(progress), Some(host)) = (&self.progress, &mut self.host) else {
            return std::future::pending().await;
        };
        let pause = |bytes: usize| {
            REPLACE_PAUSE + REPLACE_PAUSE_PER_KIB * (bytes >> 10).try_into().unwrap_or(u32::MAX)
        };
        let replace_due =
            progress.pending_text_len().map(|bytes| sleep_until(self.last_replace_at + pause(bytes)));
        let mut reports = Vec::new();
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(replace_due) => HostEvent::ReplaceIsDue,
            has_more = host.reports(&mut reports) => {
                if has_more { HostEvent::Reports(reports) } else { HostEvent::NoMoreReports }
            }
        }
    }

    async fn on_host_event(&mut self, event: HostEvent) {
        let (Some(progress), Some(host)) = (&mut self.progress, &mut self.host) else { return };
        match event {
            HostEvent::Reports(reports) => {
                let only_previews = reports.iter().all(Numbered::is_preview);
                progress.last_event = self.shared.events.last();
                reports.into_iter().for_each(|report| progress.on_report(report));
                if only_previews {
                    return;
                }
            }
            HostEvent::ReplaceIsDue => {
                progress.emit_text();
                self.last_replace_at = Instant::now();
            }
            // The first time, reports go on from the dead host's journal.
            HostEvent::NoMoreReports if host.kill_and_read_spool().await => return,
            HostEvent::NoMoreReports => {
                progress.on_host_gone();
                self.commit(true).await;
                OptionFuture::from(self.host.take().map(Supervisor::retire)).await;
                return;
            }
        }
        let has_end = progress.notices.iter().any(|notice| matches!(notice.body, Body::Ended { .. }));
        self.commit(has_end).await;
    }

    async fn commit(&mut self, must_sync: bool) {
        // The listing goes first, so that a client which has had an event never lists an older state.
        self.shared.publish(&self.key, self.listed().ok().map(|it| &it.record));
        let update = TerminalUpdate {
            save: self.progress.as_ref().map(|progress| progress.record.clone()),
            delete: self.progress.is_none().then(|| self.key.clone()),
            events: self.progress.as_mut().map(|it| std::mem::take(&mut it.notices)).unwrap_or_default(),
            taken_send: self.taken_send.take(),
            must_sync,
        };
        self.shared.events.commit(update).await;
        if let (Some(progress), Some(host)) = (&self.progress, &self.host)
            && !progress.is_in_turn()
        {
            host.try_send(Command::Acknowledge(progress.last_report));
        }
        self.release_senders();
    }

    /// Lets go of the clients whose sends have ended. A dialog releases all of them, since a client whose input has
    /// ended must reconnect to answer it.
    fn release_senders(&mut self) {
        let record = self.progress.as_ref().map(|it| &it.record).filter(|it| it.state != State::Dialog);
        let open_sends = record.map_or(&[][..], |record| &record.open_sends);
        self.senders.retain(|(request, _)| open_sends.iter().any(|send| send.request == *request));
    }

    /// Fails if there is no such terminal, or it has been reaped.
    fn listed(&self) -> Result<&TerminalProgress> {
        self.progress.as_ref().filter(|it| !it.record.is_reaped).context(NOT_FOUND)
    }

    /// Also fails if the terminal's host is gone.
    fn alive(&mut self) -> Result<(&mut TerminalProgress, &mut Supervisor<HostDir>)> {
        let progress = self.progress.as_mut().filter(|it| !it.record.is_reaped).context(NOT_FOUND)?;
        let why = progress.record.last_error.as_deref().unwrap_or_default();
        let host = self.host.as_mut().with_context(|| format!("session is dead: {why}"))?;
        Ok((progress, host))
    }
}
