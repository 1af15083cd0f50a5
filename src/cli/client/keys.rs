//! `cli-bridge keys`: makes, lists and revokes API keys.
//!
//! With no daemon it uses the database itself, since a daemon needs a key before it will listen beyond loopback.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::daemon::{Common, Daemon};
use super::replies::{List, Reply};
use crate::cli::exit::Exit;
use crate::cli::output::{self, ago, or_dash};
use crate::config::{Settings, expand_home};
use crate::daemon::OfflineKeys;
use crate::harness::KINDS;
use crate::http::{KeyBody, iso_time};
use crate::keys::KeyError;
use crate::model::api_key::{self, InvalidKey};
use crate::model::{KeyLimits, Permissions, Timestamp, clock, now};

#[derive(Subcommand)]
pub enum Action {
    /// Make a key and print it. It is stored hashed, so it cannot be shown again
    ///
    /// With no options, the key gets plain chats with any model.
    Create {
        /// What the key is for, such as open-webui
        name: String,
        #[command(flatten)]
        limits: LimitOptions,
        #[command(flatten)]
        common: Common,
    },
    /// List the keys, with their limits and their use today
    List(Common),
    /// End a key at once, with its open streams and its turns
    Revoke {
        /// The key's name
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct LimitOptions {
    /// Only these models: an id, a harness, or a prefix that ends in * [default: all]
    #[arg(long = "model", visible_alias = "models", value_name = "ID", value_delimiter = ',')]
    models: Option<Vec<String>>,
    /// Allow agent turns, in which the CLI uses its own tools
    #[arg(long)]
    agent: bool,
    /// The most that its agents may do [default: full]
    #[arg(long, requires = "agent", value_parser = ["full", "ask", "read-only", "none"])]
    permissions: Option<String>,
    /// A directory that its `cwd` may lie in. It can be repeated
    #[arg(long = "workspace", value_name = "DIR", requires = "agent")]
    workspaces: Vec<PathBuf>,
    /// Allow /v1/images/generations
    #[arg(long)]
    images: bool,
    /// Allow /cad/render
    #[arg(long)]
    cad: bool,
    /// When it ends: after a time such as 30d or 12h, or at a date such as 2030-12-31, in UTC
    #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
    expires: Option<Timestamp>,
    /// How many turns it may have running or waiting
    #[arg(long, value_name = "N")]
    turns_at_once: Option<NonZeroU32>,
    /// How many requests it may make in a day, which starts at 00:00 UTC
    #[arg(long, value_name = "N")]
    requests_per_day: Option<NonZeroU64>,
    /// How many tokens it may use in a day, input and output together
    #[arg(long, value_name = "N")]
    tokens_per_day: Option<NonZeroU64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    name: String,
    key: Option<String>,
    state: String,
    from_settings: bool,
    limits: Limits,
    requests_today: u64,
    tokens_today: u64,
    last_used_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Limits {
    models: Option<Vec<String>>,
    agent: bool,
    permissions: Option<String>,
    workspaces: Vec<String>,
    images: bool,
    cad: bool,
    expires_at: Option<Timestamp>,
    turns_at_once: Option<u64>,
    requests_per_day: Option<u64>,
    tokens_per_day: Option<u64>,
}

/// Where the keys are.
enum Place {
    Daemon(Box<Daemon>),
    /// In this state directory.
    Offline(PathBuf),
}

pub async fn run(action: Action) -> Result<()> {
    match action {
        Action::Create { name, limits, common } => create(name, limits.into_limits()?, &common).await,
        Action::List(common) => list(&common).await,
        Action::Revoke { name, common } => revoke(&name, &common).await,
    }
}

async fn create(name: String, limits: KeyLimits, common: &Common) -> Result<()> {
    api_key::check_name(&name).and_then(|()| limits.check()).map_err(|why| refusal(why.into()))?;
    let reply: Reply<Key> = match Place::find(common).await? {
        Place::Daemon(daemon) => {
            let body = serde_json::to_vec(&json!({ "name": name, "limits": serde_json::to_value(limits)? }))?;
            daemon.fetch(daemon.post_json(&["v1", "keys"], body)).await?
        }
        Place::Offline(dir) => {
            let state = OfflineKeys::open(dir).await?;
            let (key, secret) = state.keys.create(name, limits).await.map_err(refusal)?;
            as_reply(json!(KeyBody::new(&key, Some(secret))))?
        }
    };
    let secret = reply.body.key.as_deref().context("the daemon's reply has no key")?;
    Ok(reply.print(common.json, |_| output::line(secret))?)
}

async fn list(common: &Common) -> Result<()> {
    let reply: Reply<List<Key>> = match Place::find(common).await? {
        Place::Daemon(daemon) => daemon.get(&["v1", "keys"], &[]).await?,
        Place::Offline(dir) => {
            let keys = Vec::from_iter(OfflineKeys::list(&dir)?.iter().map(|key| KeyBody::new(key, None)));
            as_reply(json!({ "object": "list", "data": keys, "has_more": false }))?
        }
    };
    let used =
        |count: u64, limit: Option<u64>| limit.map_or(count.to_string(), |limit| format!("{count}/{limit}"));
    let row = |key: &Key| {
        [
            key.name.clone(),
            key.state.clone(),
            used(key.requests_today, key.limits.requests_per_day),
            used(key.tokens_today, key.limits.tokens_per_day),
            or_dash(key.last_used_at.map(ago)),
            key.summary(),
        ]
    };
    let header = ["KEY", "STATE", "REQUESTS TODAY", "TOKENS TODAY", "USED", "ALLOWS"];
    Ok(reply.print(common.json, |keys| output::table(header, keys.data.iter().map(row)))?)
}

async fn revoke(name: &str, common: &Common) -> Result<()> {
    api_key::check_name(name).map_err(|_| refusal(KeyError::Unknown))?;
    let reply: Reply<Key> = match Place::find(common).await? {
        Place::Daemon(daemon) => {
            daemon.fetch(daemon.request(Method::DELETE, &["v1", "keys", name], &[])).await?
        }
        Place::Offline(dir) => {
            // Opening would make a database where there is none.
            if OfflineKeys::list(&dir)?.iter().all(|key| key.name != name) {
                return Err(refusal(KeyError::Unknown));
            }
            let state = OfflineKeys::open(dir).await?;
            let key = state.keys.revoke(name).await.map_err(refusal)?;
            if state.has_workers(key.id).await? {
                output::note(format_args!(
                    "{name} still has workers, so its turns and what they started may go on. Start the daemon to end them"
                ));
            }
            as_reply(json!(KeyBody::new(&key, None)))?
        }
    };
    Ok(reply.print(common.json, |key| output::line(format!("revoked {}", key.name)))?)
}

impl Place {
    async fn find(common: &Common) -> Result<Self> {
        let daemon = Daemon::find(common)?;
        if !daemon.is_absent().await {
            return Ok(Self::Daemon(Box::new(daemon)));
        }
        let settings = Settings::load_for_a_client(&common.sources.clone().into(), &KINDS)?;
        let dir = settings.likely_state_dirs().find(|dir| dir.exists()).unwrap_or(&settings.state_dir);
        output::note(format_args!("no daemon is running, so this uses the keys in {}", dir.display()));
        Ok(Self::Offline(dir.to_owned()))
    }
}

impl LimitOptions {
    fn into_limits(self) -> Result<KeyLimits> {
        let absolute = |dir: &PathBuf| std::path::absolute(expand_home(dir, std::env::home_dir().as_deref()));
        let level = |name: String| serde_json::from_value::<Permissions>(name.into());
        Ok(KeyLimits {
            models: self.models,
            agent: self.agent,
            permissions: self.permissions.map(level).transpose()?,
            workspaces: self
                .workspaces
                .iter()
                .map(absolute)
                .collect::<Result<_, _>>()
                .context("--workspace")?,
            images: self.images,
            cad: self.cad,
            expires_at: self.expires,
            turns_at_once: self.turns_at_once,
            requests_per_day: self.requests_per_day,
            tokens_per_day: self.tokens_per_day,
        })
    }
}

impl Key {
    fn summary(&self) -> String {
        let Limits { models, agent, permissions, workspaces, images, cad, .. } = &self.limits;
        let level = permissions.as_deref().unwrap_or("full");
        let parts = [
            Some(if *agent { format!("agents ({level})") } else { "plain chats".into() }),
            models.as_ref().map(|models| models.join(" ")),
            (!workspaces.is_empty()).then(|| format!("in {}", workspaces.join(" "))),
            images.then(|| "images".into()),
            cad.then(|| "CAD".into()),
            self.limits.turns_at_once.map(|count| format!("{count} at once")),
            self.limits.expires_at.map(|at| format!("until {:.16}Z", iso_time(at))),
            self.from_settings.then(|| "from the settings".into()),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}

fn parse_expiry(text: &str) -> Result<Timestamp, InvalidKey> {
    let after = humantime::parse_duration(text).map(|time| now().saturating_add(clock::millis(time)));
    after.or_else(|_| api_key::parse_expiry(text))
}

fn as_reply<T: DeserializeOwned>(json: Value) -> Result<Reply<T>> {
    Ok(Reply { body: T::deserialize(&json)?, json })
}

fn refusal(error: KeyError) -> anyhow::Error {
    if let KeyError::Store(error) = error { error.into() } else { Exit::Refused.with(error.to_string()) }
}
