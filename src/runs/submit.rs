//! From a request to a run: identity, admission, and the claim that makes it durable.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::admission::Overload;
use super::course::{Course, Stage};
use super::lane::Entrance;
use super::room::Room;
use super::{Reader, Reading, Refusal, Run, Runs};
use crate::harness::Harness;
use crate::store::{self, KeptResponse, OnDisconnect, Progress, RunHead, StoredRun};
use crate::turn::{Failure, FailureKind, Links, Profile, Request, Route, new_key, now};
use crate::upstream::Call;

pub struct Submission {
    /// The client's own id for the run, which makes a repeat safe.
    pub run_id: Option<String>,
    pub digest: String,
    /// Whether an earlier attempt at this request got no reply, if the client says.
    pub is_retry: Option<bool>,
    /// As the client wrote it.
    pub model: String,
    pub session_name: Option<String>,
    /// The implicit session of the run that it says it follows.
    pub follows: Option<String>,
    /// Its client means to leave, so that is no reason to cancel it.
    pub is_background: bool,
    /// `false` if it said `store: false`.
    pub is_stored: bool,
    pub response: Option<KeptResponse>,
    pub work: Work,
}

pub enum Work {
    Cli { harness: Arc<Harness>, request: Box<Request> },
    Upstream(Call),
}

impl Work {
    pub fn route(&self) -> Route {
        if let Self::Upstream(call) = self { call.route } else { Route::Cli }
    }

    fn links(&self) -> Option<&Links> {
        if let Self::Cli { request, .. } = self { request.links.as_ref() } else { None }
    }

    /// For a plain chat whose client has given it no run id.
    fn on_disconnect(&self) -> OnDisconnect {
        match self {
            Self::Cli { harness, .. } => match harness.settings.cancel_on_disconnect {
                Some(true) => OnDisconnect::Cancel,
                Some(false) => OnDisconnect::Continue,
                None => OnDisconnect::CancelUnlessReattached,
            },
            Self::Upstream(call) if call.route == Route::Provider => OnDisconnect::CancelUnlessReattached,
            Self::Upstream(_) => OnDisconnect::Continue,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cli { harness, .. } => harness.name(),
            Self::Upstream(call) => &call.upstream.name,
        }
    }
}

/// A run id that requests are trying to bind.
pub(super) struct Claim {
    digest: String,
    /// Held by one request at a time. The last one's refusal, if it had to wait for it.
    turn: Arc<Mutex<Option<Overload>>>,
}

struct ClaimTurn {
    _claim: Arc<Claim>,
    overload: OwnedMutexGuard<Option<Overload>>,
}

impl Runs {
    /// Attaches to the run of this id, starting it if there is none. A refusal binds nothing.
    pub async fn submit(
        self: &Arc<Self>,
        submission: Submission,
        reading: Reading,
    ) -> Result<Reader, Refusal> {
        if let Some(run) = self.repeated_by(&submission).await? {
            return self.attach_client(run, reading);
        }
        let mut claim_turn = None;
        if let Some(id) = &submission.run_id {
            if let Some(reader) = self.reattach(id, &submission.digest, reading).await? {
                return Ok(reader);
            }
            let turn = self.take_claim_turn(id, &submission).await?;
            // An identical request may have bound it meanwhile.
            if let Some(reader) = self.reattach(id, &submission.digest, reading).await? {
                return Ok(reader);
            }
            claim_turn = Some(turn);
        }
        if matches!(reading, Reading::EventsAfter(1..)) {
            return Err(Refusal::CursorAhead(None));
        }

        let (implicit_session, reservation) = match submission.work.links() {
            Some(links) => match self.reserve_session(links, submission.follows).await? {
                Some((name, reservation)) => (Some(name), Some(reservation)),
                None => (Some(format!("chat-{}", new_key())), None),
            },
            None => (None, None),
        };
        let mut head = RunHead {
            implicit_session,
            on_disconnect: match &submission.work {
                _ if submission.run_id.is_some() || submission.is_background => OnDisconnect::Continue,
                work => work.on_disconnect(),
            },
            mode: None,
            id: submission.run_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            key: new_key(),
            digest: submission.digest,
            route: submission.work.route(),
            harness: submission.work.name().to_owned(),
            model: submission.model,
            session_name: submission.session_name,
            is_stored: submission.is_stored,
            started_at: 0,
        };
        let (entrance, room) = self.admit(&head).await.map_err(|overload| {
            if let Some(turn) = &mut claim_turn {
                *turn.overload = Some(overload);
            }
            self.overloaded(overload, head.route)
        })?;
        head.started_at = now();

        // From here on the client's leaving must not cut things short, so this runs as a task.
        let runs = Arc::clone(self);
        let accepted = tokio::spawn(async move {
            let _held = (claim_turn, reservation);
            let (course, stage) = match submission.work {
                Work::Cli { harness, request } => {
                    runs.claim(head, &harness, *request, submission.response, entrance, room).await?
                }
                Work::Upstream(call) => {
                    runs.claim_for_upstream(head, call, submission.response, room).await?
                }
            };
            let reader = Reader::attach(&runs, Arc::clone(&course.run), reading);
            course.spawn(stage);
            reader
        });
        accepted.await.map_err(|error| Failure::new(FailureKind::Internal, error.to_string()))?
    }

    /// Returns once no request is in the middle of binding this id.
    pub async fn claim_settled(&self, id: &str) {
        if let Some(claim) = self.claims.get(id) {
            drop(claim.turn.lock().await);
        }
    }

    async fn reattach(
        self: &Arc<Self>,
        id: &str,
        digest: &str,
        reading: Reading,
    ) -> Result<Option<Reader>, Refusal> {
        let Some(run) = self.find(id).await? else { return Ok(None) };
        check_digest(id, &run.head.digest, digest)?;
        self.attach_client(run, reading).map(Some)
    }

    /// For the request that started the run, when it comes again.
    fn attach_client(self: &Arc<Self>, run: Arc<Run>, reading: Reading) -> Result<Reader, Refusal> {
        run.readers().awaits_client = false;
        self.attach(run, reading)
    }

    async fn take_claim_turn(&self, id: &str, submission: &Submission) -> Result<ClaimTurn, Refusal> {
        let digest = &submission.digest;
        let claim = self.claims.share(
            id.to_owned(),
            Claim { digest: digest.to_owned(), turn: Arc::default() },
            |_| true,
        );
        check_digest(id, &claim.digest, digest)?;
        let overload = Arc::clone(&claim.turn).lock_owned().await;
        // Identical requests waited together, so they are refused together.
        match *overload {
            Some(overload) => Err(self.overloaded(overload, submission.work.route())),
            None => Ok(ClaimTurn { _claim: claim, overload }),
        }
    }

    /// The implicit session that a request continues, unless another was first. It is held only in memory until the
    /// claim, so a request that is refused or lost leaves it to its retry.
    async fn reserve_session(
        &self,
        links: &Links,
        known: Option<String>,
    ) -> store::Result<Option<(String, OwnedMutexGuard<()>)>> {
        let Some(name) = self.sessions.continued_by(links, known.clone()).await? else { return Ok(None) };
        let Ok(reservation) =
            self.reservations.share(name.clone(), Mutex::new(()), |_| true).try_lock_owned()
        else {
            return Ok(None);
        };
        // Another request may have reserved and claimed it since the first look.
        let still = self.sessions.continued_by(links, known).await?;
        Ok(still.filter(|still| *still == name).map(|name| (name, reservation)))
    }

    /// Gives no room to a turn that is behind others of its conversation: it waits for that in the store.
    async fn admit(&self, head: &RunHead) -> Result<(Option<Entrance>, Option<Room>), Overload> {
        let enter = async |conversation| self.lane(conversation).enter().await.ok_or(Overload::QueueFull);
        let entrance = match head.conversation() {
            Some(conversation) => Some(self.in_queue_time(enter(conversation)).await?),
            None => None,
        };
        if entrance.as_ref().is_some_and(Entrance::is_behind_others) {
            return Ok((entrance, None));
        }
        Ok((entrance, Some(self.admit_to_room(head).await?)))
    }

    async fn claim(
        self: &Arc<Self>,
        mut head: RunHead,
        harness: &Arc<Harness>,
        mut request: Request,
        mut response: Option<KeptResponse>,
        entrance: Option<Entrance>,
        mut room: Option<Room>,
    ) -> Result<(Course, Stage), Failure> {
        self.sessions.inherit_queued(&head, &mut request).await?;
        // Even a run that must wait is planned now, so that a bad `cwd` is refused before anything is bound.
        let mut plan = self.sessions.plan(&head, harness, &request).await?;
        request.inherit(plan.options.clone());
        head.mode = Some(plan.options.access.mode.unwrap_or_default());
        if let Some(response) = &mut response {
            let options = &mut response.input.options;
            *options = plan.options.clone();
            // A named session's secrets go when it is deleted, which its responses outlast.
            if head.session_name.is_some() {
                options.profile = options.profile.take().map(Profile::without_secrets);
            }
        }
        // What acts, by the CLI's tools or an MCP server's, must not be stopped half way and then repeated.
        let can_act = !plan.job.launch.is_plain_chat || !plan.job.launch.tools.mcp.is_empty();
        if head.on_disconnect == OnDisconnect::CancelUnlessReattached && can_act {
            head.on_disconnect = OnDisconnect::Continue;
        }
        let (worker, dispatch) = match &mut room {
            Some(room) => Some(self.lease(&head, room, &mut plan).await?).unzip(),
            None => (None, None),
        };
        let request = Arc::new(request);
        let mut progress = Progress::default();
        dispatch.iter().for_each(|dispatch| progress.note(dispatch));
        let num = match self.store.claim(head.clone(), Arc::clone(&request), response, dispatch).await {
            Ok(num) => num,
            Err(error) => {
                if let Some(worker) = worker {
                    self.executor.release(worker, head.conversation());
                }
                return Err(error.into());
            }
        };
        let run = self.accept(StoredRun { num, head, progress });
        let course =
            Course::new(self, run, entrance.map(|entrance| entrance.join(num)), room.unwrap_or_default());
        Ok((
            course,
            worker.map_or(Stage::Queued, |worker| Stage::Dispatched { worker, job: plan.job, request }),
        ))
    }

    /// The call is not stored, since no later daemon could know whether it had been sent.
    async fn claim_for_upstream(
        self: &Arc<Self>,
        head: RunHead,
        call: Call,
        response: Option<KeptResponse>,
        room: Option<Room>,
    ) -> Result<(Course, Stage), Failure> {
        let num = self.store.claim(head.clone(), Arc::default(), response, None).await?;
        let run = self.accept(StoredRun { num, head, progress: Progress::default() });
        Ok((Course::new(self, run, None, room.unwrap_or_default()), Stage::Relayed(call)))
    }

    fn accept(&self, run: StoredRun) -> Arc<Run> {
        let (RunHead { id, harness, .. }, queued) = (&run.head, run.head.is_waiting(&run.progress));
        tracing::info!(run_id = id, harness, queued, "run accepted: {id} on {harness}");
        self.remember(run)
    }

    fn overloaded(&self, overload: Overload, route: Route) -> Refusal {
        Refusal::Overloaded(overload, self.admission_for(route).load())
    }
}

fn check_digest(id: &str, bound: &str, received: &str) -> Result<(), Refusal> {
    if bound == received {
        return Ok(());
    }
    Err(Refusal::Conflict { run_id: id.to_owned(), bound: bound.to_owned(), received: received.to_owned() })
}
