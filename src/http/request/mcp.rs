//! Parses and validates a request's MCP servers, which have the shape of Claude Code's `mcp-config.json`.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{bail, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::options::is_tool_name;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{header, without_values};
use crate::model::profile::is_label;
use crate::model::{Endpoint, McpServer, Transport};

const HEADER: &str = "X-Mcp-Config";
const MAX_SERVERS: usize = 64;
/// Providers allow 64 characters for a tool's name, and the server's name is part of it.
const MAX_NAME_BYTES: usize = 48;
/// In a CLI that is written in JavaScript, a longer timer fires at once.
const MAX_TIMEOUT_MS: u64 = i32::MAX as u64;

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = McpConfig)]
pub struct Config {
    #[serde(default)]
    #[schema(value_type = HashMap<String, Entry>)]
    pub mcp_servers: Servers,
}

/// `None` stands for a server that is switched off, which hides a profile's server of its name.
#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, ValidServer>")]
pub struct Servers(pub BTreeMap<String, Option<McpServer>>);

#[derive(Deserialize)]
#[serde(try_from = "Entry")]
struct ValidServer(Option<McpServer>);

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a server with a `command` or a `url`")]
#[schema(as = McpServer)]
struct Entry {
    #[serde(rename = "type", alias = "transport")]
    kind: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    url: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    enabled: Option<bool>,
    disabled: Option<bool>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    timeout: Option<NonZeroU64>,
    // Common in configurations made for other programs, and of no consequence here.
    #[schema(value_type = Value)]
    description: IgnoredAny,
    #[schema(value_type = Value)]
    metadata: IgnoredAny,
    #[serde(rename = "autoApprove")]
    #[schema(value_type = Value)]
    auto_approve: IgnoredAny,
    #[serde(rename = "alwaysAllow")]
    #[schema(value_type = Value)]
    always_allow: IgnoredAny,
}

/// Moves the header's servers into the body's `mcp`, where the body's own servers take precedence.
pub fn merge_header(fields: &mut Map<String, Value>, headers: &HeaderMap) -> Result<()> {
    let Some(text) = header(headers, HEADER)? else { return Ok(()) };
    let invalid = |error: &dyn ToString| ApiError::invalid_param(HEADER, error.to_string());
    let mut given: Value = serde_json::from_str(text).map_err(|error| invalid(&error))?;
    serde_path_to_error::deserialize::<_, Config>(&given).map_err(|error| {
        let (path, problem) = without_values(&error);
        invalid(&format!("{path}: {problem}"))
    })?;

    let mcp = fields.entry("mcp").or_insert(json!({})).as_object_mut();
    let servers = mcp.and_then(|mcp| mcp.entry("mcpServers").or_insert(json!({})).as_object_mut());
    // A body of another shape is refused when it is read.
    if let (Some(servers), Some(Value::Object(given))) = (servers, given.get_mut("mcpServers")) {
        for (name, server) in std::mem::take(given) {
            servers.entry(name).or_insert(server);
        }
    }
    Ok(())
}

impl TryFrom<BTreeMap<String, ValidServer>> for Servers {
    type Error = anyhow::Error;

    fn try_from(servers: BTreeMap<String, ValidServer>) -> anyhow::Result<Self> {
        ensure!(servers.len() <= MAX_SERVERS, "at most {MAX_SERVERS} servers are taken");
        for (name, server) in &servers {
            let is_valid = server.0.is_none() || is_tool_name(name, MAX_NAME_BYTES);
            ensure!(
                is_valid,
                "the name {:?} must be 1 to {MAX_NAME_BYTES} of A-Z a-z 0-9 - _",
                redacted(name)
            );
        }
        Ok(Self(servers.into_iter().map(|(name, server)| (name, server.0)).collect()))
    }
}

impl TryFrom<Entry> for ValidServer {
    type Error = anyhow::Error;

    fn try_from(entry: Entry) -> anyhow::Result<Self> {
        if entry.enabled == Some(false) || entry.disabled == Some(true) {
            return Ok(Self(None));
        }
        let transport = entry.transport()?;
        let (args, env) = (entry.args.unwrap_or_default(), entry.env.unwrap_or_default());
        let headers = entry.headers.unwrap_or_default();
        let endpoint = match (transport, entry.command, entry.url) {
            (Transport::Stdio, Some(command), None) if headers.is_empty() => stdio(command, args, env)?,
            (Transport::Stdio, ..) => bail!("a stdio server takes `command`, and no `url` or `headers`"),
            (_, None, Some(url)) if args.is_empty() && env.is_empty() => remote(transport, url, headers)?,
            _ => bail!("an http or sse server takes `url`, and no `command`, `args` or `env`"),
        };
        let timeout = entry.timeout.map(|millis| Duration::from_millis(millis.get().min(MAX_TIMEOUT_MS)));
        Ok(Self(Some(McpServer { endpoint, timeout })))
    }
}

impl Entry {
    fn transport(&self) -> anyhow::Result<Transport> {
        match self.kind.as_ref().map(|kind| kind.to_lowercase().replace(['-', '_'], "")).as_deref() {
            Some("stdio" | "local") => Ok(Transport::Stdio),
            Some("http" | "streamablehttp" | "remote") => Ok(Transport::Http),
            Some("sse") => Ok(Transport::Sse),
            Some(_) => bail!("`type` must be stdio, http or sse"),
            None if self.command.is_some() => Ok(Transport::Stdio),
            None if self.url.is_some() => Ok(Transport::Http),
            None => bail!("a server needs a `command` or a `url`"),
        }
    }
}

/// A name for an error message. An invalid name may be a whole `NAME=secret` or URL, which must not be repeated.
fn redacted(name: &str) -> &str {
    if is_label(name) { name } else { "***" }
}

fn stdio(command: String, args: Vec<String>, env: BTreeMap<String, String>) -> anyhow::Result<Endpoint> {
    ensure!(!command.trim().is_empty(), "`command` is blank");
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        bail!("{:?} cannot be the name of a variable", redacted(name));
    }
    let has_nul = args.iter().chain(env.values()).chain([&command]).any(|text| text.contains('\0'));
    ensure!(!has_nul, "a command cannot be given a NUL character");
    Ok(Endpoint::Stdio { command, args, env })
}

fn remote(transport: Transport, url: String, headers: BTreeMap<String, String>) -> anyhow::Result<Endpoint> {
    let url = url.trim().to_owned();
    let is_web = url.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
    // CLIs would fill in `${NAME}` or `{env:NAME}` from the bridge's own environment.
    ensure!(is_web && !url.contains('{'), "`url` must be an http(s) URL, with any brace percent-encoded");
    let is_valid =
        |name: &str, value: &str| name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok();
    if let Some((name, _)) = headers.iter().find(|(name, value)| !is_valid(name, value)) {
        bail!("the header {:?} has a character that HTTP does not allow", redacted(name));
    }
    Ok(match transport {
        Transport::Sse => Endpoint::Sse { url, headers },
        _ => Endpoint::Http { url, headers },
    })
}
