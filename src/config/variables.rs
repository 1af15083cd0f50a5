//! What each environment variable means to the bridge.

use super::Kind;

/// Variables that set one key of the settings file.
const SETTINGS: &[(&str, &str)] = &[
    ("BRIDGE_DATA_DIR", "state_dir"),
    ("BRIDGE_BACKENDS", "backends"),
    ("BRIDGE_DEFAULT_EXECUTOR", "default_executor"),
    ("BRIDGE_JAIL_MODE", "jail.mode"),
    ("BRIDGE_HOST", "http.host"),
    ("BRIDGE_PORT", "http.port"),
    ("BRIDGE_BEARER", "http.bearer"),
    ("BRIDGE_BEARER_FILE", "http.bearer_file"),
    ("BRIDGE_ALLOWED_USERS", "http.allowed_users"),
    ("BRIDGE_ALLOWED_HOSTS", "http.allowed_hosts"),
    ("BRIDGE_ALLOWED_ORIGINS", "http.allowed_origins"),
    ("BRIDGE_PUBLIC_URL", "http.public_url"),
    ("BRIDGE_SSE_HEARTBEAT_MS", "http.heartbeat_ms"),
    ("BRIDGE_HOST_CHAT_MAX_ACTIVE", "admission.max_active"),
    ("BRIDGE_HOST_CHAT_MAX_QUEUE", "admission.max_queue"),
    ("BRIDGE_HOST_CHAT_QUEUE_TIMEOUT_MS", "admission.queue_timeout_ms"),
    ("CLI_TIMEOUT_MS", "runs.timeout_ms"),
    ("BRIDGE_RUN_MAX_REPLAY_DELTAS", "runs.max_replay_deltas"),
    ("BRIDGE_RUN_REPLAY_RETENTION_MS", "runs.replay_retention_ms"),
    ("BRIDGE_RUN_RESULT_RETENTION_MS", "runs.result_retention_ms"),
    ("BRIDGE_RUN_IDENTITY_RETENTION_MS", "runs.identity_retention_ms"),
    ("BRIDGE_SPARES", "workers.spares"),
    ("BRIDGE_POOL_MEMORY", "pools.memory"),
    ("BRIDGE_POOL_CPUS", "pools.cpus"),
    ("BRIDGE_POOL_MAX_QUEUE", "pools.max_queue"),
    ("BRIDGE_POOL_ACQUIRE_DEADLINE_MS", "pools.acquire_deadline_ms"),
    ("BRIDGE_SLOT_MAX_HOLD_MS", "pools.max_hold_ms"),
    ("BRIDGE_HEALTH_CACHE_MS", "health.cache_ms"),
    ("BRIDGE_HEALTH_PROBE_TIMEOUT_MS", "health.probe_timeout_ms"),
    ("BRIDGE_TERMINAL_SOCKET", "terminal.socket"),
    ("BRIDGE_TERMINAL_IDLE_MS", "terminal.idle_ms"),
    ("CAD_RENDER_TIMEOUT_MS", "cad.timeout_ms"),
    ("SANDBOX_API_URL", "sandbox.base_url"),
    ("SANDBOX_TIMEOUT_MS", "sandbox.timeout_ms"),
    ("SANDBOX_PROFILES_DIR", "profiles_dir"),
    ("TANGLE_ROUTER_URL", "image_router.base_url"),
    ("BRIDGE_UNITS_WORKER_SOCKET", "units.worker_socket"),
    ("BRIDGE_UNITS_TMUX_SOCKET", "units.tmux_socket"),
];

/// The suffixes of variables such as `CLAUDE_DOCKER_IMAGE`, and the key that each sets in that harness's table.
pub const POOL_SETTINGS: &[(&str, &str)] = &[
    ("CONTAINER_CONFIG_DIR", "pool.container_config_dir"),
    ("HOME", "pool.home"),
    ("HOST", "pool.host"),
    ("HOST_CONFIG_DIR", "pool.host_config_dir"),
    ("HOST_HOME", "pool.host_home"),
    ("IMAGE", "pool.image"),
    ("NAME_PREFIX", "pool.name_prefix"),
    ("NETWORK", "pool.network"),
    ("OAUTH_MOUNT", "pool.login"),
    ("POOL_SIZE", "pool.size"),
    ("USER", "pool.user"),
    ("WORKSPACE_ROOT", "pool.workspace_root"),
];

const TARGET_PREFIX: &str = "BRIDGE_NOTIFY_";
/// The keys of `[notifications.<name>]` that have a variable, such as `BRIDGE_NOTIFY_<NAME>_URL`.
const TARGET_SETTINGS: [&str; 2] = ["url", "secret"];

/// Keys whose variable holds a comma-separated list.
const LISTS: &[&str] = &["backends", "http.allowed_users", "http.allowed_hosts", "http.allowed_origins"];

/// The original cli-bridge has variables such as `HERMES_BIN` for these agents, which are declared as `acp` harnesses
/// here. A new CLI never joins this list, because its [`Kind`] gives its prefixes.
const ORIGINAL_ACP_AGENTS: &[(&str, &str)] = &[("HERMES", "hermes"), ("OPENCLAW", "openclaw")];

/// The original cli-bridge's variables for how much a CLI may do without approval: the variable, its harness, and the
/// value for no limit. A new CLI never joins this list, because `permissions` sets its limit.
const APPROVALS: &[(&str, &str, &str)] =
    &[("FACTORY_AUTO", "factory", "high"), ("GEMINI_APPROVAL_MODE", "gemini", "yolo")];

const PROVIDER_KEYS: &[&str] = &[
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "MOONSHOT_API_KEY",
    "ZAI_API_KEY",
    "TANGLE_API_KEY",
    "SANDBOX_API_KEY",
];

const UNSUPPORTED: &[&str] = &["GEMINI_THINKING_BUDGET", "NANOCLAW_SOCKET"];

const UNSUPPORTED_PREFIXES: &[&str] =
    &["BRIDGE_", "CLI_BRIDGE_SCOPE_", "CLI_BRIDGE_PI_", "CLI_BRIDGE_DEBUG_", "PRIME_"];

/// What systemd tells the daemon about itself. A CLI that saw these would act on them.
const SYSTEMD: &[&str] = &[
    "CACHE_DIRECTORY",
    "CONFIGURATION_DIRECTORY",
    "CREDENTIALS_DIRECTORY",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LISTEN_FDNAMES",
    "LISTEN_FDS",
    "LISTEN_PID",
    "LOGS_DIRECTORY",
    "MAINPID",
    "MANAGERPID",
    "MEMORY_PRESSURE_WATCH",
    "MEMORY_PRESSURE_WRITE",
    "NOTIFY_SOCKET",
    "RUNTIME_DIRECTORY",
    "STATE_DIRECTORY",
    "SYSTEMD_EXEC_PID",
    "TRIGGER_UNIT",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Meaning {
    Setting(&'static str),
    /// Sets `key` in the table of one harness.
    HarnessSetting {
        harness: &'static str,
        key: &'static str,
    },
    /// Sets this key in the table of one target of notifications.
    TargetSetting(&'static str),
    /// This may be a misspelt limit, so it is an error.
    UnknownPoolSetting,
    /// Any value but `unlimited` asks for a limit in the CLI's own terms.
    Approval {
        harness: &'static str,
        unlimited: &'static str,
    },
    /// Asks for one of the original cli-bridge's limits that the jail does not have, such as one on the network.
    OtherJail,
    ProviderKey,
    /// Belongs to a feature that this version lacks.
    Unsupported,
    /// Not meant for the bridge.
    Foreign,
}

/// Splits a variable such as `CLAUDE_BIN` into its harness's name and the rest, if it has a CLI's prefix.
fn split_cli_prefix<'a>(name: &'a str, kinds: &[Kind]) -> Option<(&'static str, &'a str)> {
    let (prefix, rest) = name.split_once('_')?;
    let kind = kinds.iter().find(|kind| match kind.variable_prefixes {
        Some(prefixes) => prefixes.contains(&prefix),
        None => kind.name.to_uppercase() == prefix,
    });
    let agent = ORIGINAL_ACP_AGENTS.iter().find(|(known, _)| *known == prefix);
    Some((kind.map(|kind| kind.name).or(agent.map(|(_, harness)| *harness))?, rest))
}

pub fn meaning(name: &str, kinds: &[Kind]) -> Meaning {
    if let Some((_, key)) = SETTINGS.iter().find(|(variable, _)| *variable == name) {
        return Meaning::Setting(key);
    }
    let ends_in = |key: &&str| name.ends_with(&format!("_{}", key.to_uppercase()));
    if let Some(key) =
        name.starts_with(TARGET_PREFIX).then(|| TARGET_SETTINGS.into_iter().find(ends_in)).flatten()
    {
        return Meaning::TargetSetting(key);
    }
    if let Some((harness, suffix)) = split_cli_prefix(name, kinds) {
        let of_harness = |key| Meaning::HarnessSetting { harness, key };
        match suffix {
            "BIN" => return of_harness("command"),
            "TIMEOUT_MS" => return of_harness("timeout_ms"),
            "EXECUTOR" => return of_harness("executor"),
            "PROGRESS_MS" => return Meaning::Unsupported,
            _ => {}
        }
        if let Some(rest) = suffix.strip_prefix("DOCKER_") {
            let known = POOL_SETTINGS.iter().find(|(variable, _)| *variable == rest);
            return known.map_or(Meaning::UnknownPoolSetting, |(_, key)| of_harness(key));
        }
    }
    if let Some(&(_, harness, unlimited)) = APPROVALS.iter().find(|(variable, ..)| *variable == name) {
        return Meaning::Approval { harness, unlimited };
    }
    let jails_workers = name.starts_with("WORKER_") && name.ends_with("_JAIL");
    if name.starts_with("BRIDGE_NET_JAIL_") || jails_workers {
        Meaning::OtherJail
    } else if PROVIDER_KEYS.contains(&name) {
        Meaning::ProviderKey
    } else if UNSUPPORTED.contains(&name)
        || UNSUPPORTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("_MAX_ACQUIRE_DEADLINE_MS")
    {
        Meaning::Unsupported
    } else {
        Meaning::Foreign
    }
}

pub fn target_variable(target: &str, key: &str) -> String {
    format!("{TARGET_PREFIX}{target}_{key}").to_uppercase().replace('-', "_")
}

/// Whether the bridge acts on this variable, or refuses to start with it.
pub fn is_setting(name: &str, kinds: &[Kind]) -> bool {
    !matches!(meaning(name, kinds), Meaning::Foreign | Meaning::Unsupported | Meaning::ProviderKey)
}

/// The correct spelling, if `name` is one of the bridge's variables in the wrong case. A lower-case provider key is
/// only reported in a file, because in the environment it may belong to another program.
pub fn miscased(name: &str, is_in_file: bool, kinds: &[Kind]) -> Option<String> {
    let proper = name.to_ascii_uppercase();
    let is_ours =
        is_setting(&proper, kinds) || (is_in_file && meaning(&proper, kinds) == Meaning::ProviderKey);
    (is_ours && proper != name).then_some(proper)
}

/// Whether a variable names the directory of a CLI's login and transcripts, as `CLAUDE_CONFIG_DIR` does.
pub fn is_cli_directory(name: &str, kinds: &[Kind]) -> bool {
    split_cli_prefix(name, kinds).is_some()
        && (name.ends_with("_CONFIG_DIR") || name.ends_with("_AGENT_DIR") || name.ends_with("_HOME"))
}

pub fn is_list(key: &str) -> bool {
    LISTS.contains(&key)
}

/// Whether a variable of the daemon's environment is kept from the CLIs.
pub fn is_private(name: &str) -> bool {
    name.starts_with("BRIDGE_") || SYSTEMD.contains(&name)
}

/// Whether a CLI in a container also gets this variable. Most are left out, because this machine's paths mean nothing
/// there.
pub fn reaches_containers(name: &str, is_in_env_file: bool, kinds: &[Kind]) -> bool {
    const OTHER_PREFIXES: &[&str] =
        &["ANTHROPIC", "CLAUDISH", "GH", "GITHUB", "GOOGLE", "MOONSHOT", "OPENAI", "ZAI", "ZHIPU"];
    let has_prefix = split_cli_prefix(name, kinds).is_some()
        || name.split_once('_').is_some_and(|(first, _)| OTHER_PREFIXES.contains(&first));
    let is_ours = !matches!(meaning(name, kinds), Meaning::Foreign | Meaning::ProviderKey);
    (is_in_env_file || has_prefix || name == "TZ") && !is_ours && !["HOME", "PATH"].contains(&name)
}

#[cfg(test)]
#[test]
fn every_variable_is_documented_beside_its_key() {
    let manual = [
        include_str!("../../docs/configuration.md"),
        include_str!("../../docs/pools.md"),
        include_str!("../../docs/upstreams.md"),
    ]
    .concat();
    for (variable, key) in SETTINGS.iter().chain(POOL_SETTINGS) {
        let documented =
            manual.lines().any(|row| row.contains(&format!("`{variable}`")) && row.contains(key));
        assert!(documented, "{variable} ({key})");
    }
}
