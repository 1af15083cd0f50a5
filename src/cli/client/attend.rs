//! While a run is followed: prompts for what it asks, and says when it waits out a limit.
//!
//! This polls the run's state, since a limit has no event and `--json` reads no stream. Events only make it look sooner.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;

use super::daemon::{Daemon, RECONNECT_TIMEOUT, retry_while_away};
use super::replies::{Interaction, Run};
use super::tty::Tty;
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::http::MAX_WAIT_MS;
use crate::model::Timestamp;

const POLL_PERIOD: Duration = Duration::from_secs(1);

pub struct Attendant<'a> {
    daemon: &'a Daemon,
    run_id: &'a str,
    wake: Notify,
    /// The id of the interaction that a person is being prompted for, and where.
    open_prompt: RefCell<Option<(String, Rc<Tty>)>>,
    prompt_ended: Notify,
}

/// What the person has been told already.
#[derive(Default)]
struct Told {
    resumes_at: Option<Timestamp>,
    /// The interactions that were printed with the commands that answer them.
    printed: BTreeSet<String>,
    /// Those that have had their prompt.
    prompted: BTreeSet<String>,
    failure: String,
}

impl<'a> Attendant<'a> {
    pub fn new(daemon: &'a Daemon, run_id: &'a str) -> Self {
        Self {
            daemon,
            run_id,
            wake: Notify::new(),
            open_prompt: RefCell::default(),
            prompt_ended: Notify::new(),
        }
    }

    pub async fn attend(&self) -> Infallible {
        let (mut told, wait) = (Told::default(), Some(MAX_WAIT_MS.to_string()));
        let query = [("wait_ms", wait), ("until", Some("waiting".into()))];
        loop {
            self.pause().await;
            // The run may not be accepted yet. If it is the daemon that fails, the follower says so.
            let Ok(run) = self.daemon.get::<Run>(&["v1", "runs", self.run_id], &query).await else {
                continue;
            };
            if let Err(error) = self.look_after(&run.body, &mut told).await
                && Exit::of(&error) != Exit::Unavailable
                && told.failure != error.to_string()
            {
                told.failure = error.to_string();
                output::note(format_args!("{error:#}"));
            }
        }
    }

    pub fn on_interaction(&self) {
        self.wake.notify_one();
    }

    /// Await this before printing anything of the model's, which could pass for the request or push it off the screen.
    pub async fn until_no_prompt(&self) {
        while self.open_prompt.borrow().is_some() {
            self.prompt_ended.notified().await;
        }
    }

    /// Ends the interaction's prompt, if that is open.
    pub fn on_closed(&self, id: &str, status: &str) {
        if let Some((_, tty)) = self.open_prompt.borrow_mut().take_if(|(open, _)| open == id) {
            let how = if matches!(status, "expired" | "withdrawn") { "" } else { " elsewhere" };
            let status = output::escaped(&status.replace('_', " "));
            let _ = tty.discard_input().and(tty.write(&format!("\nNo need: {status}{how}.\n")));
            self.prompt_ended.notify_one();
            self.wake.notify_one();
        }
    }

    async fn pause(&self) {
        let _ = tokio::time::timeout(POLL_PERIOD, self.wake.notified()).await;
    }

    async fn look_after(&self, run: &Run, told: &mut Told) -> Result<()> {
        let Some(reason) = run.waiting_reason() else { return Ok(()) };
        if run.is_parked() {
            if std::mem::replace(&mut told.resumes_at, run.resumes_at) != run.resumes_at {
                let message = run.limit_message.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
                output::note(format_args!("the run {reason}{message}"));
            }
            return Ok(());
        }
        let pending = self.daemon.list_all(&["v1", "interactions"], &self.query("pending"), |_| true).await?;
        let pending: Vec<Interaction> = pending.into_iter().map(|it| it.body).collect();
        for ids in [&mut told.printed, &mut told.prompted] {
            ids.retain(|id| pending.iter().any(|it| it.id == *id));
        }
        for it in &pending {
            if !told.prompted.contains(&it.id)
                && let Some(tty) = Tty::open()
            {
                // A response may close the others too, so the list is read again.
                self.wake.notify_one();
                told.prompted.insert(it.id.clone());
                return self.prompt(it, Rc::new(tty)).await;
            }
            if told.printed.insert(it.id.clone()) {
                output::note(format_args!(
                    "the run {reason}. {}Respond with {}",
                    it.describe(),
                    it.commands()
                ));
            }
        }
        Ok(())
    }

    /// Returns once the interaction is closed, or the person has pressed Ctrl-D.
    async fn prompt(&self, interaction: &Interaction, tty: Rc<Tty>) -> Result<()> {
        output::end_line_on_screen();
        self.open_prompt.replace(Some((interaction.id.clone(), Rc::clone(&tty))));
        let response = tokio::select! {
            response = interaction.prompt(&tty) => response,
            () = self.until_closed(&interaction.id) => return Ok(()),
        };
        self.open_prompt.take();
        self.prompt_ended.notify_one();
        let Ok(response) = response else { return Ok(tty.write("\n")?) };
        retry_while_away(RECONNECT_TIMEOUT, || interaction.respond(self.daemon, &response)).await.map(drop)
    }

    async fn until_closed(&self, id: &str) {
        let query = [&self.query("all")[..], &[("id_prefix", Some(id.into()))]].concat();
        let is_it = |it: &Interaction| it.id == id;
        while self.open_prompt.borrow().is_some() {
            let found = self.daemon.list_all(&["v1", "interactions"], &query, is_it).await;
            match found.as_deref() {
                Ok([it, ..]) if it.body.status == "pending" => {}
                Ok([it, ..]) => self.on_closed(id, &it.body.status),
                Err(error) if Exit::of(error) != Exit::Refused => {}
                // It has been deleted with its run, and the follower must not wait for ever.
                Ok([]) | Err(_) => self.on_closed(id, "withdrawn"),
            }
            self.pause().await;
        }
    }

    fn query(&self, status: &str) -> [(&'static str, Option<String>); 2] {
        [("run_id", Some(self.run_id.into())), ("status", Some(status.into()))]
    }
}
