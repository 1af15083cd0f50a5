//! `cli-bridge connect`: prints what to give a client so that it uses this daemon.
//!
//! No recipe changes a coding CLI's own settings. The bridge runs that same CLI, which would then call the bridge.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::json;

use super::address::Address;
use super::daemon::{Common, Daemon};
use super::replies::List;
use crate::cli::exit::Exit;
use crate::cli::output;

const MODEL: &str = "{model}";

#[derive(clap::Args)]
pub struct Options {
    client: Client,
    /// The model to use [default: the client's own for claude-code and codex, and otherwise the first that is listed]
    #[arg(long, value_parser = parse_model)]
    model: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
enum Client {
    #[value(alias = "claude")]
    ClaudeCode,
    Codex,
    Opencode,
    Pi,
    Aider,
    OpenWebui,
    /// Vercel's AI SDK
    Vercel,
    PydanticAi,
    /// OpenAI's and Anthropic's SDKs, and what is built on them
    #[value(alias = "openai", alias = "anthropic")]
    Sdk,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    addresses: Vec<SocketAddr>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
    /// Only a diagnostic model has one.
    note: Option<String>,
}

impl Client {
    fn template(self) -> &'static str {
        match self {
            Self::ClaudeCode => include_str!("recipes/claude-code.txt"),
            Self::Codex => include_str!("recipes/codex.txt"),
            Self::Opencode => include_str!("recipes/opencode.txt"),
            Self::Pi => include_str!("recipes/pi.txt"),
            Self::Aider => include_str!("recipes/aider.txt"),
            Self::OpenWebui => include_str!("recipes/open-webui.txt"),
            Self::Vercel => include_str!("recipes/vercel.txt"),
            Self::PydanticAi => include_str!("recipes/pydantic-ai.txt"),
            Self::Sdk => include_str!("recipes/sdk.txt"),
        }
    }

    fn needs_model(self) -> bool {
        !matches!(self, Self::ClaudeCode | Self::Codex) && self.template().contains(MODEL)
    }

    /// With no `model`, the lines that would name it are left out.
    fn recipe(self, url: &str, model: Option<&str>) -> String {
        let lines = self.template().lines().filter(|line| model.is_some() || !line.contains(MODEL));
        Vec::from_iter(lines).join("\n").replace("{url}", url).replace(MODEL, model.unwrap_or_default())
    }
}

pub async fn run(Options { client, model, common }: Options) -> Result<()> {
    let daemon = Daemon::find(&common)?;
    let url = base_url(&daemon).await?;
    ensure!(is_plain(&url), "a recipe cannot hold the address {url}");
    let model = match model {
        None if client.needs_model() => Some(first_model(&daemon).await?),
        given => given,
    };
    let recipe = client.recipe(&url, model.as_deref());
    if common.json {
        return Ok(output::json(&json!({ "url": url, "model": model, "recipe": recipe }))?);
    }
    output::line(recipe)?;
    output::note(
        "to give this client a key of its own, first run: export CLI_BRIDGE_KEY=$(cli-bridge keys create NAME)",
    );
    Ok(())
}

/// The URL by which the daemon was reached, or if that was a socket, the URL of its first port.
async fn base_url(daemon: &Daemon) -> Result<String> {
    if let Some(url) = daemon.url() {
        return Ok(url.as_str().trim_end_matches('/').to_owned());
    }
    let Status { addresses } = daemon.get(&["v1", "status"], &[]).await?.body;
    let no_port = "the daemon listens on no port; give the address that your clients use with --url";
    let address = addresses.into_iter().flat_map(Address::for_connecting_to).next();
    Ok(address.ok_or_else(|| Exit::Refused.with(no_port))?.to_string())
}

async fn first_model(daemon: &Daemon) -> Result<String> {
    let models: List<Model> = daemon.get(&["v1", "models"], &[]).await?.body;
    let model = models.data.into_iter().find(|model| model.note.is_none() && is_plain(&model.id));
    let no_model = "no CLI is ready, as `cli-bridge doctor` will explain; or name a model with --model";
    Ok(model.ok_or_else(|| Exit::Refused.with(no_model))?.id)
}

fn parse_model(id: &str) -> Result<String> {
    ensure!(is_plain(id), "it can have only letters, digits and . _ - : / @ + [ ]");
    Ok(id.into())
}

/// Whether a text needs no escaping in a shell's word, JSON, TOML or a program's string.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "._-:/@+[]".contains(it))
}

#[cfg(test)]
#[test]
fn the_manual_has_each_recipe() {
    let manual = include_str!("../../../docs/clients.md");
    for client in Client::value_variants() {
        let recipe = client.recipe("http://127.0.0.1:3344", client.needs_model().then_some("claude/sonnet"));
        assert!(manual.contains(&format!("\n{recipe}\n```")), "docs/clients.md lacks:\n{recipe}");
    }
}
