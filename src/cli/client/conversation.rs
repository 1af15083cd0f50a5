//! `cli-bridge sessions show`: prints a session's turns, and between them what was said by hand.

use std::io;

use anyhow::Result;
use serde::Deserialize;

use super::daemon::{Common, Daemon};
use super::ids;
use super::record::Record;
use super::replies::{Run, Session};
use crate::cli::output::{self, ago};
use crate::model::Timestamp;

#[derive(clap::Args)]
pub struct Options {
    /// The session's name, or its start
    #[arg(value_parser = super::daemon::parse_path_segment)]
    name: String,
    /// The one on this harness [default: the one that was used last]
    #[arg(long, value_name = "NAME")]
    harness: Option<String>,
    /// That of this key [default: your own]
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only the turns before this run
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    /// How many turns
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=20))]
    limit: u16,
    #[command(flatten)]
    common: Common,
}

#[derive(Deserialize)]
struct Conversation {
    #[serde(flatten)]
    session: Session,
    permissions: Option<String>,
    messages: Vec<Message>,
    by_hand: Vec<Message>,
    runs: Vec<Record>,
    has_more: bool,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    text: String,
    /// Only for one that was said by hand.
    #[serde(default)]
    at: Timestamp,
}

pub async fn show(Options { name, harness, key, before, limit, common }: Options) -> Result<()> {
    let daemon = Daemon::find(&common)?;
    let name = ids::session(&daemon, &name, key.clone()).await?;
    let mut query = vec![("harness", harness), ("key", key), ("limit", Some(limit.to_string()))];
    let mut until = Timestamp::MAX;
    if let Some(start) = &before {
        let run = daemon.get::<Run>(&["v1", "runs", &ids::run(&daemon, start).await?], &[]).await?.body;
        query.push(("before", Some(run.id)));
        until = run.started_at;
    }
    let reply = daemon.get::<Conversation>(&["v1", "sessions", &name], &query).await?;
    Ok(reply.print(common.json, |it| it.print_facts().and_then(|()| it.print_turns(until)))?)
}

impl Conversation {
    fn print_facts(&self) -> io::Result<()> {
        let Self { session, permissions, runs, .. } = self;
        // A run's directory is where the agent really works, which may be a worktree.
        let works_in = runs.iter().rev().find_map(|record| record.run.cwd.clone());
        output::facts([
            ("session", Some(session.external_id.clone())),
            ("harness", Some(session.harness.clone())),
            ("cwd", session.cwd.clone()),
            ("works in", works_in.filter(|dir| Some(dir) != session.cwd.as_ref())),
            ("permissions", permissions.clone()),
            ("turns", Some(session.turns.to_string())),
            ("used", Some(ago(session.last_used_at))),
        ])
    }

    /// What was said by hand from `until` on belongs to a later page.
    fn print_turns(&self, until: Timestamp) -> io::Result<()> {
        // A session outlasts its runs, and one that was adopted has messages from none.
        if self.runs.iter().all(Record::is_empty) && until == Timestamp::MAX {
            self.runs.iter().try_for_each(|record| print_title(&record.run))?;
            return print_messages("messages", &self.messages);
        }
        let page_start = self.runs.first().map(|record| &record.run).filter(|_| self.has_more);
        let mut by_hand = &self.by_hand[..];
        let mut take_before = |time: Timestamp| {
            by_hand.split_off(..by_hand.partition_point(|message| message.at < time)).unwrap_or_default()
        };
        take_before(page_start.map_or(Timestamp::MIN, |run| run.started_at));
        for record in &self.runs {
            print_messages("by hand", take_before(record.run.ended_at.unwrap_or(until)))?;
            print_title(&record.run)?;
            record.print(None)?;
        }
        print_messages("by hand", take_before(until))?;
        if let Some(run) = page_start {
            output::note(format_args!("there are earlier turns; add --before {}", run.id));
        }
        Ok(())
    }
}

fn print_title(run: &Run) -> io::Result<()> {
    let title = format!("--- run {}, {}, {}", run.id, ago(run.started_at), run.status_label());
    let error = run.error.as_ref().map(|error| format!(": {}", error.message)).unwrap_or_default();
    output::line(format!("\n{}", output::escaped(&(title + &error))))
}

fn print_messages(title: &str, messages: &[Message]) -> io::Result<()> {
    if !messages.is_empty() {
        output::line(format!("\n--- {title}"))?;
    }
    messages.iter().try_for_each(|Message { role, text, .. }| {
        let text = if role == "user" { output::quoted("> ", text) } else { text.clone() };
        output::model_text(&format!("\n{}\n", text.trim_matches('\n')))
    })
}
