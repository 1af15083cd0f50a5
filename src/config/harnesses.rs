//! Turns the `[harnesses.*]` tables into the list of harnesses to serve.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::file::{self, Executor, File};
use super::kind::{Containers, Kind, canonical_name, check_name};
use super::layers::Layers;
use super::paths::Paths;
use super::{Env, Jail, Pool, env_file, expand_home_in_arguments, pool, upstreams, variables};
use crate::model::{JailMode, Permissions};

#[derive(Clone)]
pub struct Harness {
    /// The prefix of its model ids.
    pub name: String,
    /// The name of its [`Kind`].
    pub kind: &'static str,
    /// `None` for the kind's usual program.
    pub command: Option<Vec<String>>,
    pub permissions: Permissions,
    /// The whole environment of its CLI.
    pub env: Env,
    /// The names of the variables in `env` that the harness's own settings give.
    pub own_variables: Vec<String>,
    pub jail: Jail,
    pub models: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    /// The default for a conversation that does not set it. If unset, it is inferred from the requests' other fields.
    pub builtin_tools: Option<bool>,
    /// If unset, only plain chats are cancelled, after `runs.reattach_ms`.
    pub cancel_on_disconnect: Option<bool>,
    pub tools_as_reasoning: bool,
    /// Whether a turn goes on once the subscription is spent, and each token costs money.
    pub allow_overage: bool,
    pub resume_by_history: bool,
    /// If set, this many spares are kept from start-up, and not only once the harness is in use.
    pub spares: Option<usize>,
    /// With a pool, turns run in containers, and `command` is a path inside them.
    pub pool: Option<Pool>,
}

/// The inputs that all harnesses are resolved from.
pub struct Shared<'a> {
    pub kinds: &'a [Kind],
    pub file: &'a File,
    pub cli_env: &'a Env,
    pub dotenv: &'a Env,
    pub state_dir: &'a Path,
    pub paths: &'a Paths,
}

impl Shared<'_> {
    fn kind_of(&self, table: &file::Harness) -> Option<&Kind> {
        self.kinds.iter().find(|kind| table.kind.as_deref() == Some(kind.name))
    }
}

pub fn resolve(shared: &Shared<'_>, layers: &mut Layers) -> Result<Vec<Harness>> {
    let (mut tables, upstreams) = (shared.file.harnesses.clone(), upstreams::backend_names(shared.file));
    for (name, table) in &tables {
        if let Some(spelling) = &table.kind
            && shared.kind_of(table).is_none()
        {
            let known = Vec::from_iter(shared.kinds.iter().map(|kind| format!("`{}`", kind.name))).join(", ");
            let key = layers.describe(&format!("harnesses.{name}.kind"));
            bail!("{key}: unknown variant `{spelling}`, expected one of {known}");
        }
    }
    for kind in shared.kinds.iter().filter(|kind| kind.is_built_in) {
        let parent =
            kind.parent.and_then(|parent| Some((tables.get(parent.name)?.clone(), parent.shares_models)));
        let table = tables.entry(kind.name.into()).or_default();
        table.kind.get_or_insert(kind.name.into());
        if let Some((parent, shares_models)) = parent {
            inherit(table, if shares_models { parent } else { file::Harness { models: None, ..parent } });
        }
    }
    // The default is applied after inheritance, or it would override a parent's executor.
    tables.values_mut().for_each(|table| table.executor = table.executor.or(shared.file.default_executor));
    if let Some(backends) = &shared.file.backends {
        let wanted: Vec<String> = backends.iter().map(|name| canonical_name(shared.kinds, name)).collect();
        let source = layers.describe("backends");
        let unknown = wanted.iter().filter(|name| !tables.contains_key(*name) && !upstreams.contains(name));
        layers.warnings.extend(unknown.map(|name| format!("{source}: there is no harness named {name}")));
        tables.retain(|name, _| wanted.contains(name));
    }
    tables.retain(|_, table| table.enabled != Some(false));
    // A harness that cannot run in a container is dropped, because on the host it would bypass the containers.
    tables.retain(|name, table| {
        let is_served = shared.kind_of(table).is_none_or(|kind| kind.containers != Containers::Unsupported)
            || table.executor.is_none_or(|it| it == Executor::Host);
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

/// Fills in what `child` leaves unset from its [`Parent`](super::Parent).
fn inherit(child: &mut file::Harness, parent: file::Harness) {
    child.enabled = child.enabled.or(parent.enabled);
    child.builtin_tools = child.builtin_tools.or(parent.builtin_tools);
    child.permissions = child.permissions.or(parent.permissions);
    if child.executor.is_none() || child.executor == parent.executor {
        child.executor = parent.executor;
        // The child's containers need names of their own.
        child.pool = child.pool.take().or(parent.pool.map(|pool| file::Pool { name_prefix: None, ..pool }));
    }
    child.jail = std::mem::take(&mut child.jail).over(&parent.jail);
    child.timeout = child.timeout.or(parent.timeout);
    child.command = child.command.take().or(parent.command);
    child.models = child.models.take().or(parent.models);
    child.env_files.splice(..0, parent.env_files);
    child.env = parent.env.into_iter().chain(std::mem::take(&mut child.env)).collect();
}

fn resolve_one(
    name: String,
    table: file::Harness,
    shared: &Shared<'_>,
    layers: &mut Layers,
) -> Result<Harness> {
    let key = |key: &str| layers.describe(&format!("harnesses.{name}.{key}"));
    let taken = upstreams::backend_names(shared.file);
    check_name(&name, &taken, shared.kinds, &layers.describe(&format!("harnesses.{name}")))?;
    let kind = shared.kind_of(&table).with_context(|| {
        format!(
            "{} is missing; set it to the name of a built-in harness, such as \"claude\", or to \"acp\"",
            key("kind")
        )
    })?;
    if table.command.as_ref().map_or(!kind.is_built_in, Vec::is_empty) {
        bail!(
            "{} is missing; give the program and its arguments, such as [\"goose\", \"acp\"]",
            key("command")
        );
    }

    let mut own_env = Env::new();
    for path in &table.env_files {
        let path = shared.paths.of_setting(path);
        own_env.extend(env_file::read(&path, shared.kinds).with_context(|| key("env_files"))?);
    }
    own_env.extend(table.env.into_iter().map(|(name, value)| (name, value.0)));

    let needs_pool =
        |executor: &Executor| *executor != Executor::Host && kind.containers != Containers::NotNeeded;
    let pool = match (table.executor.filter(needs_pool), table.pool) {
        (None, None) => None,
        (None, Some(_)) => bail!(
            "{} would have no effect, and its CLI would run on the host; remove it, or set harnesses.{name}.executor \
             to \"docker\"",
            layers.describe_table(&format!("harnesses.{name}.pool")),
        ),
        (Some(executor), table) => {
            let mut env = shared.cli_env.clone();
            env.retain(|name, _| {
                variables::reaches_containers(name, shared.dotenv.contains_key(name), shared.kinds)
            });
            env.extend(own_env.clone());
            let Shared { file: File { pools: limits, .. }, paths, state_dir, .. } = shared;
            let context = pool::Context { harness: &name, executor, limits, paths, state_dir, env };
            Some(table.unwrap_or_default().resolve(context, |inner| key(&format!("pool.{inner}")))?)
        }
    };
    if pool.is_some() && table.jail.mode > Some(JailMode::Off) {
        bail!("{} would have no effect, since its CLI runs in a pool; remove it", key("jail"));
    }
    let max_hold = pool.as_ref().and(shared.file.pools.max_hold.limit());

    let permissions = table.permissions.unwrap_or_default();
    if let Some(warning) = kind.limits_warning.filter(|_| permissions != Permissions::Full) {
        layers.warnings.push(format!("{}: {warning}", key("permissions")));
    }
    Ok(Harness {
        name,
        kind: kind.name,
        command: table.command.map(|command| match &pool {
            Some(pool) => expand_home_in_arguments(&command, Some(&pool.home)),
            None => shared.paths.of_command(&command),
        }),
        permissions,
        own_variables: own_env.keys().cloned().collect(),
        jail: table.jail.over(&shared.file.jail).with_full_paths(shared.paths),
        env: shared
            .paths
            .of_variables(shared.cli_env.clone().into_iter().chain(own_env).collect(), shared.kinds),
        models: table.models,
        timeout: table.timeout.unwrap_or(shared.file.runs.timeout).limit().into_iter().chain(max_hold).min(),
        builtin_tools: table.builtin_tools,
        cancel_on_disconnect: table.cancel_on_disconnect,
        tools_as_reasoning: table.tools_as_reasoning,
        allow_overage: table.allow_overage,
        resume_by_history: table.resume_by_history.unwrap_or(true),
        spares: table.spares,
        pool,
    })
}
