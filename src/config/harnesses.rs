//! Turns the `[harnesses.*]` tables into the list of harnesses to serve.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::file::{self, Executor, Kind};
use super::layers::Layers;
use super::{Env, Paths, Pool, env_file, expand_home_in_arguments, pool, variables};
use crate::turn::Permissions;

/// Harnesses that exist without being declared.
pub const BUILT_IN: &[(&str, Kind)] = &[
    ("amp", Kind::Amp),
    ("claude", Kind::Claude),
    ("claude-tui", Kind::ClaudeTui),
    ("claudish", Kind::Claudish),
    ("codex", Kind::Codex),
    ("echo", Kind::Echo),
    ("factory", Kind::Factory),
    ("forge", Kind::Forge),
    ("gemini", Kind::Gemini),
    ("kimi", Kind::Kimi),
    ("opencode", Kind::Opencode),
    ("pi", Kind::Pi),
];

/// Other spellings of a harness's name.
const ALIASES: &[(&str, &str)] = &[("claude-code", "claude"), ("kimi-code", "kimi")];

/// Put before model ids by routers, so no harness can have it as its name.
pub const ROUTER_PREFIX: &str = "bridge";

#[derive(Clone)]
pub struct Harness {
    /// The prefix of its model ids.
    pub name: String,
    pub kind: Kind,
    /// `None` for the kind's usual program.
    pub command: Option<Vec<String>>,
    pub permissions: Permissions,
    /// The whole environment of its CLI.
    pub env: Env,
    pub models: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    /// For a conversation that does not say. If unset, that depends on its requests' other fields.
    pub builtin_tools: Option<bool>,
    /// If unset, only plain chats are cancelled, and not at once.
    pub cancel_on_disconnect: Option<bool>,
    pub tools_as_reasoning: bool,
    pub resume_by_history: bool,
    /// If set, they are kept from start-up on.
    pub spares: Option<usize>,
    /// With one, its turns run in containers, and `command` is a path in them.
    pub pool: Option<Pool>,
}

/// The name of the harness that `spelling` means.
pub fn canonical_name(spelling: &str) -> String {
    let name = spelling.to_lowercase();
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, harness)| harness.to_string())
}

/// The name of a harness in digests and in `backend` fields, where clients know it by its long spelling.
pub fn backend_name(harness: &str) -> &str {
    ALIASES.iter().find(|(_, name)| *name == harness).map_or(harness, |(alias, _)| alias)
}

pub struct Shared<'a> {
    pub backends: Option<Vec<String>>,
    /// The upstreams' names.
    pub other_backends: &'a [String],
    pub timeout: file::Millis,
    pub env: Env,
    /// The names in `env` that the `.env` file has.
    pub from_file: Vec<String>,
    pub default_executor: Option<Executor>,
    pub pools: pool::Limits,
    pub state_dir: &'a Path,
    pub paths: &'a Paths,
}

pub fn resolve(
    mut tables: BTreeMap<String, file::Harness>,
    shared: &Shared<'_>,
    layers: &mut Layers,
) -> Result<Vec<Harness>> {
    for (name, kind) in BUILT_IN {
        tables.entry(name.to_string()).or_default().kind.get_or_insert(*kind);
    }
    if let (Some(claude), Some(tui)) = (tables.get("claude").cloned(), tables.get_mut("claude-tui")) {
        inherit(tui, claude);
    }
    if let (Some(claude), Some(claudish)) = (tables.get("claude").cloned(), tables.get_mut("claudish")) {
        inherit(claudish, file::Harness { models: None, ..claude });
    }
    // Only now, so that the default does not part the heirs from `claude`.
    tables.values_mut().for_each(|table| table.executor = table.executor.or(shared.default_executor));
    if let Some(backends) = &shared.backends {
        let wanted: Vec<String> = backends.iter().map(|name| canonical_name(name)).collect();
        for name in
            wanted.iter().filter(|name| !tables.contains_key(*name) && !shared.other_backends.contains(name))
        {
            layers
                .warnings
                .push(format!("{}: there is no harness named {name}", layers.describe("backends")));
        }
        tables.retain(|name, _| wanted.contains(name));
    }
    tables.retain(|_, table| table.enabled != Some(false));
    // Served on the host, it would be a way around the containers.
    tables.retain(|name, table| {
        let is_served = table.kind != Some(Kind::ClaudeTui) || table.executor.is_none_or(|it| it == Executor::Host);
        layers.warnings.extend((!is_served).then(|| {
            format!(
                "{name} cannot run in a container, so it is not served; set harnesses.{name}.executor to \"host\", or \
                 its `enabled` to false"
            )
        }));
        is_served
    });
    tables.into_iter().map(|(name, table)| resolve_one(name, table, shared, layers)).collect()
}

/// `claude-tui` and `claudish` are the same program as `claude`, and must be no way around its limits.
fn inherit(heir: &mut file::Harness, claude: file::Harness) {
    heir.enabled = heir.enabled.or(claude.enabled);
    heir.builtin_tools = heir.builtin_tools.or(claude.builtin_tools);
    heir.permissions = heir.permissions.or(claude.permissions);
    if heir.executor.is_none() || heir.executor == claude.executor {
        heir.executor = claude.executor;
        heir.pool = heir.pool.take().or(claude.pool.map(pool::Table::for_another_harness));
    }
    heir.timeout = heir.timeout.or(claude.timeout);
    heir.command = heir.command.take().or(claude.command);
    heir.models = heir.models.take().or(claude.models);
    heir.env_files.splice(..0, claude.env_files);
    heir.env = claude.env.into_iter().chain(std::mem::take(&mut heir.env)).collect();
}

/// Whether `name` can start a model id. `table` is for the message.
pub fn check_name(name: &str, taken: &[&str], table: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    ensure!(
        is_plain && !name.is_empty(),
        "{table}: choose another name, of lower-case letters, digits, - and _"
    );
    ensure!(
        name != ROUTER_PREFIX && canonical_name(name) == name && !taken.contains(&name),
        "{table}: choose another name, since this one already starts other models' ids"
    );
    Ok(())
}

fn resolve_one(
    name: String,
    table: file::Harness,
    shared: &Shared<'_>,
    layers: &mut Layers,
) -> Result<Harness> {
    let key = |key: &str| layers.describe(&format!("harnesses.{name}.{key}"));
    check_name(
        &name,
        &Vec::from_iter(shared.other_backends.iter().map(String::as_str)),
        &layers.describe(&format!("harnesses.{name}")),
    )?;
    let kind = table.kind.with_context(|| {
        format!(
            "{} is missing; set it to the name of a built-in harness, such as \"claude\", or to \"acp\"",
            key("kind")
        )
    })?;
    if table.command.as_ref().map_or(kind == Kind::Acp, Vec::is_empty) {
        bail!(
            "{} is missing; give the program and its arguments, such as [\"goose\", \"acp\"]",
            key("command")
        );
    }

    let mut own_env = Env::new();
    for path in &table.env_files {
        own_env.extend(env_file::read(&shared.paths.of_setting(path)).with_context(|| key("env_files"))?);
    }
    own_env.extend(table.env.into_iter().map(|(name, value)| (name, value.0)));

    let pool = match (table.executor.filter(|it| *it != Executor::Host && kind != Kind::Echo), table.pool) {
        (None, None) => None,
        (None, Some(_)) => bail!(
            "{} would have no effect, and its CLI would run on the host; remove it, or set harnesses.{name}.executor \
             to \"docker\"",
            layers.describe_table(&format!("harnesses.{name}.pool")),
        ),
        (Some(executor), table) => {
            let mut env = shared.env.clone();
            env.retain(|name, _| variables::reaches_containers(name, shared.from_file.contains(name)));
            env.extend(own_env.clone());
            let Shared { pools: limits, paths, state_dir, .. } = shared;
            let context = pool::Context { harness: &name, executor, limits, paths, state_dir, env };
            Some(table.unwrap_or_default().resolve(context, |inner| key(&format!("pool.{inner}")))?)
        }
    };
    let max_hold = pool.as_ref().and(shared.pools.max_hold.limit());

    let permissions = table.permissions.unwrap_or_default();
    if kind == Kind::Acp && permissions != Permissions::Full {
        let warning = format!(
            "{}: ACP cannot remove an agent's tools. The bridge refuses what the agent asks permission for, and \
             ends a turn that uses a tool unasked, so set the agent itself to ask",
            key("permissions"),
        );
        layers.warnings.push(warning);
    }
    Ok(Harness {
        name,
        kind,
        command: table.command.map(|command| match &pool {
            Some(pool) => expand_home_in_arguments(&command, Some(&pool.home)),
            None => shared.paths.of_command(&command),
        }),
        permissions,
        env: shared.paths.of_variables(shared.env.clone().into_iter().chain(own_env).collect()),
        models: table.models,
        timeout: table.timeout.unwrap_or(shared.timeout).limit().into_iter().chain(max_hold).min(),
        builtin_tools: table.builtin_tools,
        cancel_on_disconnect: table.cancel_on_disconnect,
        tools_as_reasoning: table.tools_as_reasoning,
        resume_by_history: table.resume_by_history.unwrap_or(true),
        spares: table.spares,
        pool,
    })
}
