//! What a key may ask for: its models, its tools and its directories.

use super::key::{ApiKey, KeyState};
use super::workspaces;
use crate::config::{Alias, SANDBOX, trim_model_id};
use crate::harness::{Catalog, Harness, Limits, ToolSet, canonical_name};
use crate::model::{Failure, FailureKind, ModelId, Permissions, Transport};

/// What a model id says when it leaves the choice to the CLI.
const DEFAULT_MODEL: &str = "default";

pub fn not_allowed(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::NotAllowed, message)
}

impl ApiKey {
    pub fn check_active(&self) -> Result<(), Failure> {
        match self.state() {
            KeyState::Active => Ok(()),
            state => Err(not_allowed(format!("the key {} is {state}", self.name))),
        }
    }

    /// `backend` is the name of a harness or a provider.
    pub fn check_model(&self, catalog: &Catalog, backend: &str, model: Option<&str>) -> Result<(), Failure> {
        let model = model.unwrap_or(DEFAULT_MODEL);
        let is_allowed = || self.patterns(catalog).any(|pattern| matches(&pattern, backend, model));
        match &self.limits.models {
            Some(patterns) if !is_allowed() => Err(not_allowed(format!(
                "this key may not use {backend}/{model}, only {}",
                patterns.join(", ")
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the key may use any model of this harness or upstream.
    pub fn has_models_of(&self, catalog: &Catalog, backend: &str) -> bool {
        let is_of_backend = |pattern: String| names_backend(split(&pattern).0, backend);
        self.limits.models.is_none() || self.patterns(catalog).any(is_of_backend)
    }

    /// The entries of `models`, and the full ids that their bare names stand for.
    fn patterns(&self, catalog: &Catalog) -> impl Iterator<Item = String> {
        let full_id =
            |it: &ModelId| format!("{}/{}", it.backend, it.model.as_deref().unwrap_or(DEFAULT_MODEL));
        self.limits.models.iter().flatten().flat_map(move |pattern| match catalog.alias(pattern) {
            Some(alias) => Vec::from_iter(alias.targets.iter().map(full_id)),
            None => {
                let of_vendor = catalog.id_of_vendor_name(trim_model_id(pattern)).and_then(Result::ok);
                Vec::from_iter(of_vendor.into_iter().chain([pattern.clone()]))
            }
        })
    }

    /// A profile may hold the owner's secrets, so a key must be given an alias that has one by name.
    pub fn check_alias(&self, alias: &Alias) -> Result<(), Failure> {
        let is_named = |pattern: &String| trim_model_id(pattern).eq_ignore_ascii_case(&alias.name);
        if alias.profile.is_none() || self.limits.models.iter().flatten().any(is_named) {
            return Ok(());
        }
        Err(not_allowed(format!(
            "{} has a profile, so it needs a key that has it among its models",
            alias.name
        )))
    }

    /// Refuses a harness that cannot be held to the key's permissions.
    pub fn check_harness(&self, harness: &Harness) -> Result<(), Failure> {
        let limit = self.limits.permission_limit();
        if limit == Permissions::Full || harness.description.supports.limits >= Limits::ByLevel {
            return Ok(());
        }
        Err(not_allowed(format!(
            "the tools of {} cannot be taken away, so it needs a key with agent turns and full permissions",
            harness.name()
        )))
    }

    /// Whether any turn of the key could run on this harness. No key gets an agent whose conversations are not kept
    /// apart, so such a harness is of use only if it has plain chats.
    pub fn can_use(&self, harness: &Harness) -> bool {
        let has_plain_chats = harness.description.supports.limits >= Limits::ByLevel;
        self.check_harness(harness).is_ok() && (has_plain_chats || !harness.shares_conversations())
    }

    /// The sandbox service takes no limits, and its profiles hold the owner's secrets, so a key must be given it by name.
    /// `None` stands for a profile of the request's own.
    pub fn check_sandbox(&self, profile: Option<&str>) -> Result<(), Failure> {
        let is_named = |pattern: &String| {
            let (backend, profiles) = split(pattern);
            backend.eq_ignore_ascii_case(SANDBOX)
                && profile.map_or(profiles == "*", |id| is_or_begins(profiles, id))
        };
        let is_allowed = self.limits.permission_limit() == Permissions::Full
            && self.limits.models.iter().flatten().any(is_named);
        let needs = "a key with agent turns, full permissions, and the sandbox among its models";
        if is_allowed { Ok(()) } else { Err(not_allowed(format!("the sandbox service needs {needs}"))) }
    }

    /// Lowers the tools that a turn would get to the key's permissions, or refuses the turn.
    pub fn limit_tools(&self, mut tools: ToolSet) -> Result<ToolSet, Failure> {
        if !self.limits.agent && (tools.permissions > Permissions::None || !tools.mcp.is_empty()) {
            return Err(not_allowed(
                "this key is for plain chats, and the request asks for an agent by `builtin_tools`, `mode`, \
                 `agent_profile` or `mcp`. That needs a key that was made with --agent",
            ));
        }
        let limit = self.limits.permission_limit();
        if limit < Permissions::Full
            && tools.mcp.values().any(|server| server.transport() == Transport::Stdio)
        {
            return Err(not_allowed(
                "a stdio MCP server is a command, and this key's permissions allow none",
            ));
        }
        tools.permissions = tools.permissions.min(limit);
        Ok(tools)
    }

    /// The real path of `cwd`, which must lie in one of the key's workspaces. The refusal is the same whether or not
    /// the path exists.
    pub async fn resolve_cwd(&self, cwd: String) -> Result<String, Failure> {
        let roots = self.limits.workspaces.clone();
        if roots.is_empty() {
            return Err(not_allowed("this key has no workspace, so it may name no `cwd`"));
        }
        let names = Vec::from_iter(roots.iter().map(|root| root.display().to_string())).join(", ");
        let refusal = format!("`cwd` must be a directory in this key's workspaces: {names}");
        let resolve = move || {
            let real = workspaces::resolve(cwd.as_ref(), &roots);
            let real = real.and_then(|path| path.into_os_string().into_string().ok());
            real.ok_or_else(|| workspaces::find_moved(&roots).cloned())
        };
        tokio::task::spawn_blocking(resolve).await.unwrap_or(Err(None)).map_err(|moved| match moved {
            None => not_allowed(refusal),
            Some(root) => not_allowed(format!(
                "{refusal}. A link has since moved {}, and is not followed. Undo that, or give the key the new real path",
                root.display()
            )),
        })
    }
}

/// Splits an entry of `models` into its backend and its model. A backend alone stands for all of its models.
fn split(pattern: &str) -> (&str, &str) {
    let pattern = trim_model_id(pattern).trim_end_matches('/');
    pattern.split_once('/').unwrap_or((pattern, "*"))
}

fn matches(pattern: &str, backend: &str, model: &str) -> bool {
    let (backends, models) = split(pattern);
    names_backend(backends, backend) && is_or_begins(models, model)
}

fn names_backend(pattern: &str, backend: &str) -> bool {
    is_or_begins(&canonical_name(pattern), backend)
}

fn is_or_begins(pattern: &str, name: &str) -> bool {
    pattern == name || (pattern.ends_with('*') && name.starts_with(pattern.trim_end_matches('*')))
}

#[cfg(test)]
#[test]
fn a_pattern_is_a_model_a_backend_or_a_prefix() {
    for (pattern, id, expected) in [
        ("claude", "claude/opus", true),
        ("claude/", "claude/opus", true),
        ("claude", "claude-tui/opus", false),
        ("bridge/Claude-Code/opus", "claude/opus", true),
        ("claude/opus", "claude/opus[1m]", false),
        ("claude/opus", "claude/default", false),
        ("claude/op*", "claude/opus", true),
        ("openai/a/*", "openai/a/b", true),
        ("openai/*", "claude/opus", false),
        ("*", "claude/opus", true),
    ] {
        let (backend, model) = id.split_once('/').unwrap();
        assert_eq!(matches(pattern, backend, model), expected, "{pattern} and {id}");
    }
}
