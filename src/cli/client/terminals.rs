//! `cli-bridge terminals`: lists and kills terminals.

use anyhow::Result;
use clap::Subcommand;
use reqwest::Method;
use serde::Deserialize;

use super::daemon::{Common, Daemon};
use super::replies::{Deletion, List, Reply};
use crate::cli::exit::Exit;
use crate::cli::output::{self, or_dash};

const MAX_QUESTION_CHARS: usize = 100;

#[derive(Subcommand)]
pub enum Action {
    /// List the running terminals, and what those at a dialog ask
    List(Common),
    /// Kill a terminal's CLI, and all that it started
    Kill {
        /// The terminal's name
        #[arg(value_parser = super::daemon::parse_path_segment)]
        name: String,
        /// Let the next terminal of this name resume the conversation
        #[arg(long)]
        keep_conversation: bool,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Deserialize)]
pub struct Terminal {
    pub name: String,
    state: Option<String>,
    pub question: Option<Question>,
}

#[derive(Deserialize)]
pub struct Question {
    text: String,
}

impl Question {
    /// The start of the text, on one line.
    pub fn summary(&self) -> String {
        let text = Vec::from_iter(self.text.split_whitespace()).join(" ");
        let mark = if text.chars().count() > MAX_QUESTION_CHARS { "…" } else { "" };
        format!("{text:.MAX_QUESTION_CHARS$}{mark}")
    }
}

pub async fn run(action: Action) -> Result<()> {
    match action {
        Action::List(common) => list(&common).await,
        Action::Kill { name, keep_conversation, common } => kill(&name, keep_conversation, &common).await,
    }
}

pub async fn fetch(daemon: &Daemon) -> Result<Reply<List<Terminal>>> {
    daemon.get(&["v1", "terminals"], &[("screens", Some("false".into()))]).await
}

async fn list(common: &Common) -> Result<()> {
    let row = |it: &Terminal| {
        [it.name.clone(), or_dash(it.state.as_ref()), or_dash(it.question.as_ref().map(Question::summary))]
    };
    let terminals = fetch(&Daemon::find(common)?).await?;
    Ok(terminals
        .print(common.json, |list| output::table(["TERMINAL", "STATE", "ASKS"], list.data.iter().map(row)))?)
}

async fn kill(name: &str, keep_conversation: bool, common: &Common) -> Result<()> {
    let (daemon, query) = (Daemon::find(common)?, [("store_resume", Some(keep_conversation.to_string()))]);
    let reply =
        daemon.fetch::<Deletion>(daemon.request(Method::DELETE, &["v1", "terminals", name], &query)).await?;
    if reply.body.deleted == 0 {
        return Err(Exit::Refused.with(format!("there is no such terminal as {name:?}")));
    }
    Ok(reply.print(common.json, |_| output::line("killed"))?)
}
