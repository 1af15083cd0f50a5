//! `cli-bridge inbox`, `approve`, `deny` and `answer`: list what waits for a person, and respond to it.

use std::io;

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};

use super::daemon::{Common, Daemon, parse_path_segment};
use super::ids;
use super::interaction::Response;
use super::replies::{Interaction, Reply, Run};
use crate::cli::exit::Exit;
use crate::cli::output::{self, ago, escaped, shortened};

#[derive(Subcommand)]
pub enum Action {
    /// List the approvals and questions that wait for you, and the runs that wait out a limit
    Inbox(Common),
    /// Let an agent do what it has asked to
    Approve {
        #[command(flatten)]
        target: Target,
        /// Also allow all of its kind, such as every command, for the rest of the session
        #[arg(long)]
        for_session: bool,
    },
    /// Refuse what an agent has asked to do, or decline its question
    Deny {
        #[command(flatten)]
        target: Target,
        /// Tells the agent why, or what to do instead
        reason: Vec<String>,
    },
    /// Answer an agent's questions
    Answer {
        #[command(flatten)]
        target: Target,
        /// One for each question: an option's label or number, numbers such as 1,2 if it takes several, or any text
        #[arg(required = true, value_name = "ANSWER")]
        answers: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The id that `inbox` shows, or its start
    #[arg(value_parser = parse_path_segment)]
    id: String,
    #[command(flatten)]
    common: Common,
}

/// All that waits.
pub struct Inbox {
    interactions: Vec<Reply<Interaction>>,
    parked: Vec<Reply<Run>>,
}

pub async fn run(action: Action) -> Result<()> {
    let (target, response) = match action {
        Action::Inbox(common) => {
            let inbox = Inbox::fetch(&Daemon::find(&common)?).await?;
            return Ok(if common.json { output::json(&inbox.to_json()) } else { inbox.print_in_full() }?);
        }
        Action::Approve { target, for_session: false } => (target, Response::Allow),
        Action::Approve { target, for_session: true } => (target, Response::AllowForSession),
        Action::Deny { target, reason } => {
            (target, Response::Deny((!reason.is_empty()).then(|| reason.join(" "))))
        }
        Action::Answer { target, answers } => (target, Response::Answers(answers)),
    };
    let daemon = Daemon::find(&target.common)?;
    let interaction = ids::interaction(&daemon, &target.id).await?;
    let fits = match &response {
        Response::Allow | Response::AllowForSession => interaction.questions.is_empty(),
        Response::Answers(answers) => answers.len() == interaction.questions.len(),
        Response::Deny(_) => true,
    };
    if !fits {
        return Err(Exit::Refused.with(format!("it takes {}", interaction.commands())));
    }
    let reply = interaction.respond(&daemon, &response).await?;
    Ok(reply.print(target.common.json, |it| output::line(escaped(&it.status.replace('_', " "))))?)
}

impl Inbox {
    pub async fn fetch(daemon: &Daemon) -> Result<Self> {
        let waiting = [("state", Some("waiting".into()))];
        Ok(Self {
            interactions: daemon.list_all(&["v1", "interactions"], &[], |_| true).await?,
            parked: daemon.list_all(&["v1", "runs"], &waiting, Run::is_parked).await?,
        })
    }

    pub fn to_json(&self) -> Value {
        let interactions = Vec::from_iter(self.interactions.iter().map(|it| &it.json));
        json!({ "interactions": interactions, "parked": Vec::from_iter(self.parked.iter().map(|it| &it.json)) })
    }

    /// Prints nothing if nothing waits.
    pub fn print_in_brief(&self) -> io::Result<()> {
        if self.interactions.is_empty() && self.parked.is_empty() {
            return Ok(());
        }
        let asked = self
            .interactions
            .iter()
            .map(|Reply { body: it, .. }| [it.run_id.clone(), it.kind.clone(), shortened(it.headline())]);
        let parked = self.parked.iter().map(|Reply { body: run, .. }| {
            [run.id.clone(), "limit".into(), run.waiting_reason().unwrap_or_default()]
        });
        output::line("\nWaiting (`cli-bridge inbox` has all of it)")?;
        output::table(["RUN", "FOR", "DETAIL"], asked.chain(parked))
    }

    /// Nothing is shortened, since a person approves what they have read here.
    fn print_in_full(&self) -> io::Result<()> {
        let asked = self.interactions.iter().map(|Reply { body: it, .. }| {
            let session = it.session_id.as_ref().map(|name| format!(" of the session {name}"));
            let title = format!(
                "{}  run {}{}, {}",
                it.id,
                it.run_id,
                session.unwrap_or_default(),
                ago(it.created_at)
            );
            format!("{}\n{}Respond with {}", escaped(&title), it.describe(), it.commands())
        });
        let parked = self.parked.iter().map(|Reply { body: run, .. }| {
            let message = run.limit_message.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            escaped(&format!("run {} {}{message}", run.id, run.waiting_reason().unwrap_or_default()))
        });
        match Vec::from_iter(asked.chain(parked)).join("\n\n") {
            text if text.is_empty() => output::line("nothing waits"),
            text => output::line(text),
        }
    }
}
