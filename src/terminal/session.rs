//! The task of one terminal: it carries out commands in order, and stores what its host reports.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::create::Plan;
use super::pane::Pane;
use super::questions::STALE;
use super::story::Story;
use super::{Asker, Creation, Job, Meant, Order, Queued, Terminals, listing};
use crate::process::link::PATIENCE;
use crate::store::{OpenSend, TerminalUpdate, WaitingQuestion};
use crate::turn::clock::steady_now;
use crate::turn::terminal::link::{Numbered, Request};
use crate::turn::terminal::{Body, Dump, Notice, RequestId, State, Status};

/// A host gives up on a start or a request well before this, unless it is itself stuck.
const HOST_PATIENCE: Duration = Duration::from_secs(180);
/// Each `replace` holds the whole text, so they come further apart as it grows.
const REPLACE_PAUSE: Duration = Duration::from_millis(50);
const REPLACE_PAUSE_PER_KIB: Duration = Duration::from_millis(1);
const NOT_FOUND: &str = "session not found";

pub struct Session {
    shared: Arc<Terminals>,
    key: String,
    /// `None` if there is no such terminal, not even a reaped one.
    story: Option<Story>,
    pane: Option<Pane>,
    /// By request: the clients whose sends have yet to end.
    senders: Vec<(u64, Asker)>,
    /// The send being obeyed, until a commit has made it the terminal's.
    taken_send: Option<i64>,
    text_told_at: Instant,
}

enum News {
    Reports(Vec<Numbered>),
    NoMoreReports,
    TextIsDue,
}

impl Session {
    pub async fn run(shared: Arc<Terminals>, key: String, mut jobs: mpsc::Receiver<Queued>) {
        let store = &shared.events.store;
        let story = store.persist(|| store.terminal(key.clone())).await.unwrap_or_default().map(Story::new);
        let mut session = Self {
            shared,
            key,
            story,
            pane: None,
            senders: Vec::new(),
            taken_send: None,
            text_told_at: Instant::now(),
        };
        session.reconnect().await;
        loop {
            if session.listed().is_none() && session.shared.retire(&session.key, &jobs) {
                return;
            }
            let idle_left = OptionFuture::from(session.time_until_reap().map(sleep));
            tokio::select! {
                biased;
                news = session.news() => session.take(news).await,
                Some(job) = jobs.recv() => session.obey(job).await,
                Some(()) = idle_left => session.reap().await,
            }
        }
    }

    async fn reconnect(&mut self) {
        let Some(story) = &mut self.story else { return };
        let Some(name) = &story.terminal.pane else { return };
        let pane = self.pane.insert(Pane::reconnect(self.shared.places.panes.join(name)).await);
        let backlog = pane.is_linked().then_some(pane.backlog);
        if pane.is_linked() {
            story.drop_unarrived(pane.last_request);
            self.commit(false).await;
        }
        // Before any command is taken, or the terminal is judged idle.
        self.hear_until(HOST_PATIENCE, |story| backlog.is_some_and(|last| story.terminal.reported >= last))
            .await;
    }

    async fn obey(&mut self, (Job { order, id, asker, room: _room }, receipt): Queued) {
        self.taken_send = receipt;
        let reply = match order {
            Order::Create(creation) => self.create(*creation).await,
            Order::Kill { keep_resume } if self.story.is_some() => Ok(self.kill(keep_resume).await),
            Order::Send(text) => match self.send(text, id.clone()).await {
                Ok(request) => {
                    self.senders.push((request, asker));
                    return self.release_senders();
                }
                Err(why) => Err(why),
            },
            Order::Input(text, meant) => {
                self.type_into(Request::Input(text), meant).await.map(|_| Body::InputSent)
            }
            Order::Keys(keys, meant) => {
                self.type_into(Request::Keys(keys.clone()), meant).await.map(|_| Body::KeysSent(keys))
            }
            Order::Answer(digit, meant) => self.answer(digit, &meant).await.map(|_| Body::AnswerSent(digit)),
            Order::Dump => self.ask(Request::Dump).await.and_then(|screen| self.dump(screen)),
            Order::Status | Order::Kill { .. } => self.status(),
        };
        self.shared.events.drop_waiting_send(self.taken_send.take()).await;
        let body = reply.unwrap_or_else(Body::Error);
        let notice = match &self.story {
            Some(story) => story.notice(id, body),
            None => Notice { session: Some(self.key.clone()), ..Notice::general(id, body) },
        };
        asker.answer(self.shared.events.last(), notice);
    }

    async fn create(&mut self, creation: Creation) -> Result<Body, String> {
        // A host on its way out tells of its failed turns first, and the client may be quicker than its exit.
        if self.pane.is_some() && !matches!(self.try_asking(Request::Dump).await, Some(Ok(_))) {
            self.hear_until(PATIENCE, |_| false).await;
        }
        if let (Some(story), Some(_)) = (&self.story, &self.pane) {
            return Ok(Body::Ready { state: story.terminal.state, reused: true, resumed: false });
        }
        let earlier = self.story.as_ref().map(|story| story.terminal.clone());
        let (shared, key, known) = (Arc::clone(&self.shared), self.key.clone(), earlier.clone());
        let planned = tokio::task::spawn_blocking(move || shared.plan(&key, creation, known.as_ref())).await;
        let plan = planned.map_err(|error| error.to_string())??;
        if !self.shared.admit(&plan.terminal) {
            let most = self.shared.settings.max_sessions;
            return Err(format!("{most} sessions are running, which is the limit (terminal.max_sessions)"));
        }
        let started = self.start(plan).await;
        if started.is_err() {
            // So that a bad argument does not cost the conversation.
            self.story = earlier.map(Story::new);
            self.commit(true).await;
        }
        started
    }

    async fn start(
        &mut self,
        Plan { terminal, pane_dir, session, window, settle }: Plan,
    ) -> Result<Body, String> {
        self.story.insert(Story::new(terminal)).is_hushed = true;
        self.commit(true).await;
        let opened = Pane::open(pane_dir, session, window, settle).await;
        self.pane = Some(opened.map_err(|error| format!("create_window failed: {error}"))?);
        self.hear_until(HOST_PATIENCE, |story| story.resumed.is_some()).await;
        let story = self.story.as_mut().ok_or(NOT_FOUND)?;
        story.is_hushed = false;
        match (&story.exit, story.resumed) {
            (None, Some(resumed)) => Ok(Body::Ready { state: story.terminal.state, reused: false, resumed }),
            (why, _) => {
                let message = format!("session died during startup: {}", why.as_deref().unwrap_or_default());
                self.end_pane().await;
                Err(message)
            }
        }
    }

    /// From here on the send is sure of its end, unless this returns an error.
    async fn send(&mut self, text: String, id: Option<RequestId>) -> Result<u64, String> {
        let (story, pane) = self.alive()?;
        let request = pane.last_request + 1;
        story.terminal.open_sends.push(OpenSend { request, id });
        story.terminal.message_count += 1;
        self.commit(true).await;
        match self.try_asking(Request::Send(text)).await {
            Some(Err(refusal)) => Err(refusal),
            Some(Ok(_)) | None => Ok(request),
        }
    }

    async fn answer(&mut self, digit: u32, meant: &Meant) -> Result<String, String> {
        let question = self.question_for(meant).await?.number;
        self.ask(question.map_or(Request::Answer(digit), |question| Request::AnswerTo { question, digit }))
            .await
    }

    async fn type_into(&mut self, request: Request, meant: Option<Meant>) -> Result<String, String> {
        match meant {
            Some(meant) => drop(self.question_for(&meant).await?),
            None => self.alive()?.0.terminal.questions.note_typing(),
        }
        self.ask(request).await
    }

    async fn question_for(&mut self, meant: &Meant) -> Result<WaitingQuestion, String> {
        // The reply comes after the report of any newer question, and the screen shows one that has yet to be told.
        let screen = self.ask(Request::Dump).await?;
        let taken = self.alive()?.0.terminal.questions.take_answer(meant);
        self.commit(false).await;
        Ok(Some(taken?).filter(|question| question.is_on(&screen)).ok_or(STALE)?)
    }

    async fn ask(&mut self, request: Request) -> Result<String, String> {
        self.alive()?.0.terminal.message_count += u64::from(matches!(request, Request::Input(_)));
        match self.try_asking(request).await {
            Some(reply) => reply,
            None => Err(self.alive().err().unwrap_or_default()),
        }
    }

    /// `None` if the host is gone before it replies.
    async fn try_asking(&mut self, request: Request) -> Option<Result<String, String>> {
        let (story, pane) = self.alive().ok()?;
        let keys =
            if let Request::Keys(keys) = &request { keys.len().try_into().unwrap_or(u32::MAX) } else { 0 };
        story.awaited = Some((pane.request(request).await, None));
        let patience = HOST_PATIENCE + Duration::from_secs(1) * keys;
        self.hear_until(patience, |story| matches!(story.awaited, Some((_, Some(_))))).await;
        self.story.as_mut()?.awaited.take()?.1
    }

    fn status(&self) -> Result<Body, String> {
        let terminal = &self.listed().ok_or(NOT_FOUND)?.terminal;
        Ok(Body::Status(Status {
            listing: listing(terminal),
            parser: terminal.parser.clone(),
            version: terminal.version.clone(),
            cli_session: terminal.cli_session.clone(),
            last_error: terminal.last_error.clone(),
        }))
    }

    fn dump(&self, screen: String) -> Result<Body, String> {
        let story = self.listed().ok_or(NOT_FOUND)?;
        let waiting = story.terminal.questions.waiting.as_ref().filter(|question| question.is_on(&screen));
        let question_id = waiting.map(|question| question.id.clone());
        Ok(Body::Dump(Dump {
            listing: listing(&story.terminal),
            in_turn: story.is_in_turn(),
            screen,
            question_id,
        }))
    }

    async fn kill(&mut self, keep_resume: bool) -> Body {
        self.end_pane().await;
        self.story.take_if(|_| !keep_resume);
        self.story.iter_mut().for_each(|story| story.terminal.is_reaped = true);
        self.commit(true).await;
        Body::Killed
    }

    async fn reap(&mut self) {
        self.end_pane().await;
        let Some(story) = &mut self.story else { return };
        story.terminal.is_reaped = true;
        story
            .notices
            .push(story.notice(None, Body::Reaped { cli_session: story.terminal.cli_session.clone() }));
        self.commit(true).await;
    }

    fn time_until_reap(&self) -> Option<Duration> {
        let terminal = &self.listed()?.terminal;
        let is_at_work = matches!(terminal.state, State::Thinking | State::Responding);
        let idle_for = Duration::from_millis((steady_now() - terminal.active_at).try_into().unwrap_or(0));
        Some(self.shared.settings.idle.limit().filter(|_| !is_at_work)?.saturating_sub(idle_for))
    }

    async fn end_pane(&mut self) {
        let Ok((story, pane)) = self.alive() else { return };
        story.is_hushed = true;
        pane.quit().await;
        self.hear_until(PATIENCE, |_| false).await;
    }

    /// Or until the host is gone and buried. One that takes longer than `patience` is killed.
    async fn hear_until(&mut self, patience: Duration, is_enough: impl Fn(&Story) -> bool) {
        let mut give_up = Some(Instant::now() + patience);
        while self.pane.is_some() && !self.story.as_ref().is_some_and(&is_enough) {
            let news = tokio::select! {
                news = self.news() => news,
                Some(()) = OptionFuture::from(give_up.map(sleep_until)) => {
                    give_up = None;
                    News::NoMoreReports
                }
            };
            self.take(news).await;
        }
    }

    /// Cancel safe.
    async fn news(&mut self) -> News {
        let (Some(story), Some(pane)) = (&self.story, &mut self.pane) else {
            return std::future::pending().await;
        };
        let pause = |bytes: usize| {
            REPLACE_PAUSE + REPLACE_PAUSE_PER_KIB * (bytes >> 10).try_into().unwrap_or(u32::MAX)
        };
        let text_due = story.untold_text().map(|bytes| sleep_until(self.text_told_at + pause(bytes)));
        let mut reports = Vec::new();
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(text_due) => News::TextIsDue,
            more = pane.reports(&mut reports) => if more { News::Reports(reports) } else { News::NoMoreReports },
        }
    }

    async fn take(&mut self, news: News) {
        let (Some(story), Some(pane)) = (&mut self.story, &mut self.pane) else { return };
        match news {
            News::Reports(reports) => {
                let only_previews = reports.iter().all(Numbered::is_preview);
                story.last_event = self.shared.events.last();
                reports.into_iter().for_each(|report| story.take(report));
                if only_previews {
                    return;
                }
            }
            News::TextIsDue => {
                story.tell_text();
                self.text_told_at = Instant::now();
            }
            News::NoMoreReports if pane.salvage().await => return,
            News::NoMoreReports => {
                story.bury();
                self.commit(true).await;
                return OptionFuture::from(self.pane.take().map(Pane::retire)).await.unwrap_or_default();
            }
        }
        let has_end = story.notices.iter().any(|notice| matches!(notice.body, Body::Ended { .. }));
        self.commit(has_end).await;
    }

    async fn commit(&mut self, must_sync: bool) {
        let update = TerminalUpdate {
            save: self.story.as_ref().map(|story| story.terminal.clone()),
            delete: self.story.is_none().then(|| self.key.clone()),
            notices: self.story.as_mut().map(|story| std::mem::take(&mut story.notices)).unwrap_or_default(),
            taken_send: self.taken_send.take(),
            must_sync,
        };
        // First, so that a client which has had an event never lists an older state.
        self.shared.publish(&self.key, update.save.as_ref());
        self.shared.events.commit(update).await;
        if let (Some(story), Some(pane)) = (&self.story, &self.pane)
            && !story.is_in_turn()
        {
            pane.acknowledge(story.heard);
        }
        self.release_senders();
    }

    /// A dialog releases them too: whoever can no longer speak has to come back to answer it.
    fn release_senders(&mut self) {
        let terminal =
            self.story.as_ref().map(|story| &story.terminal).filter(|it| it.state != State::Dialog);
        let open_sends = terminal.map_or(&[][..], |terminal| &terminal.open_sends);
        self.senders.retain(|(request, _)| open_sends.iter().any(|send| send.request == *request));
    }

    fn listed(&self) -> Option<&Story> {
        self.story.as_ref().filter(|story| !story.terminal.is_reaped)
    }

    fn alive(&mut self) -> Result<(&mut Story, &mut Pane), String> {
        let story = self.story.as_mut().filter(|story| !story.terminal.is_reaped).ok_or(NOT_FOUND)?;
        match &mut self.pane {
            Some(pane) => Ok((story, pane)),
            None => {
                Err(format!("session is dead: {}", story.terminal.last_error.as_deref().unwrap_or_default()))
            }
        }
    }
}
