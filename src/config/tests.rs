use std::fs;
use std::time::Duration;

use super::*;

impl Settings {
    /// From the text of a settings file and of a `.env` file, and an environment.
    pub fn of(toml: &str, dotenv: &str, env: &[(&str, &str)]) -> Result<Self> {
        Self::with_flags(Flags::default(), toml, dotenv, env)
    }

    fn with_flags(flags: Flags, toml: &str, dotenv: &str, env: &[(&str, &str)]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let config = dir.path().join("config.toml");
        fs::write(&config, toml)?;
        fs::write(dir.path().join(".env"), dotenv)?;
        let env = [("HOME", "/home/me")]
            .iter()
            .chain(env)
            .map(|(name, value)| (name.to_string(), value.to_string()));
        Self::from_sources(
            &Flags { sources: Sources { config: Some(config), ..flags.sources }, ..flags },
            &env.collect(),
            dir.path(),
            Secrets::Read,
        )
    }

    fn harness(&self, name: &str) -> &Harness {
        self.harnesses.iter().find(|harness| harness.name == name).unwrap()
    }
}

fn refusal(toml: &str, env: &[(&str, &str)]) -> String {
    format!("{:#}", Settings::of(toml, "", env).err().unwrap_or_else(|| panic!("{toml} {env:?} was taken")))
}

#[test]
fn each_layer_beats_the_one_below() {
    let port = |port, toml, dotenv, env| {
        Settings::with_flags(Flags { port, ..Flags::default() }, toml, dotenv, &[("BRIDGE_PORT", env)])
            .unwrap()
            .http
            .port
    };
    let (toml, dotenv) = ("[http]\nport = 1", "BRIDGE_PORT=2");
    assert_eq!(port(None, "", "", ""), 3344);
    assert_eq!(port(None, toml, "", ""), 1);
    assert_eq!(port(None, toml, dotenv, ""), 2);
    assert_eq!(port(None, toml, dotenv, " 3 "), 3);
    assert_eq!(port(Some(4), toml, dotenv, "3"), 4);
}

#[test]
fn a_mistake_is_named_with_its_key_and_source() {
    for (toml, env, expected) in [
        ("[http]\nprot = 1", None, "unknown field `prot`, expected one of `host`, `port`"),
        ("[harnesses.claude]\npermissions = 'readonly'", None, "harnesses.claude.permissions"),
        ("[harnesses.claude]\npermissions = 'ReadOnly'", None, "expected one of `none`, `read-only`, `full`"),
        ("[harnesses.goose]\ncommand = ['goose']", None, "harnesses.goose.kind"),
        ("[harnesses.goose]\nkind = 'acp'", None, "harnesses.goose.command"),
        ("[harnesses.pi]\nexecutor = 'docker'\npool.workspace_root = '/'", None, "other than /"),
        (
            "[harnesses.pi]\nexecutor = 'docker'\npool.network = '--privileged'",
            None,
            "harnesses.pi.pool.network",
        ),
        ("[harnesses.pi]\nexecutor = 'docker'\npool.memory = '4 gigs'", None, "such as \"4g\""),
        ("[harnesses.pi]\nexecutor = 'docker'", Some(("PI_DOCKER_USER", "me")), "user (from PI_DOCKER_USER)"),
        ("[providers.local]\nbase_url = 'localhost:11434'", None, "providers.local.base_url"),
        ("[providers.claude]\nbase_url = 'http://a'", None, "already starts other models' ids"),
        ("[admission]\nmax_active = 0", None, "admission.max_active"),
        ("[runs]\ntimeout_ms = -1", None, "runs.timeout_ms"),
        ("", Some(("BRIDGE_PORT", "70000")), "http.port (from BRIDGE_PORT)"),
        ("", Some(("CLI_TIMEOUT_MS", "5m")), "runs.timeout_ms (from CLI_TIMEOUT_MS)"),
    ] {
        let message = refusal(toml, env.as_slice());
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_syntax_error_does_not_quote_a_secret() {
    let message = refusal("[http]\nbearer = hunter2", &[]);
    assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
}

#[test]
fn asking_for_confinement_that_is_missing_stops_start_up() {
    for variable in [
        ("BRIDGE_JAIL_MODE", "write-jail"),
        ("WORKER_NET_JAIL", "1"),
        ("CLAUDE_DOCKER_NETWORK", "inner"),
        ("CLAUDE_DOCKER_NETWROK", "inner"),
        ("FACTORY_AUTO", "low"),
    ] {
        assert!(refusal("", &[variable]).contains(variable.0));
    }
    assert!(
        Settings::of("", "BRIDGE_JAIL_MODE=off\nGEMINI_APPROVAL_MODE=yolo", &[]).unwrap().warnings.is_empty()
    );
}

#[test]
fn a_variable_without_effect_is_named_in_a_warning() {
    for name in ["BRIDGE_PROT", "NANOCLAW_SOCKET", "HERMES_BIN"] {
        let warnings = Settings::of("", &format!("{name}=x"), &[]).unwrap().warnings;
        assert!(matches!(&warnings[..], [warning] if warning.starts_with(name)), "{warnings:?}");
    }
}

#[test]
fn a_harness_takes_its_own_variables_over_the_general_ones() {
    let env = [
        ("CLI_TIMEOUT_MS", "5"),
        ("CLAUDE_TIMEOUT_MS", "0"),
        ("CLAUDE_BIN", "~/bin/claude"),
        ("DROID_BIN", "d"),
    ];
    let settings = Settings::of("[harnesses.claude]\ncommand = ['claude', '--bare']", "", &env).unwrap();
    assert_eq!(settings.harness("echo").timeout, Some(Duration::from_millis(5)));
    assert_eq!(settings.harness("claude").timeout, None);
    assert_eq!(settings.harness("factory").command.as_deref().unwrap(), ["d"]);
    assert_eq!(settings.harness("claude").command.as_deref().unwrap(), ["/home/me/bin/claude", "--bare"]);
}

#[test]
fn the_case_of_a_variable_in_the_file_is_kept() {
    let settings =
        Settings::of("[harnesses.work]\nkind = 'claude'\nenv = { Mixed_Case = '1' }", "", &[]).unwrap();
    assert_eq!(settings.harness("work").env["Mixed_Case"], "1");
}

#[test]
fn a_list_of_backends_takes_any_spelling() {
    let settings = Settings::of("", "", &[("BRIDGE_BACKENDS", " Claude-Code, ")]).unwrap();
    assert_eq!(Vec::from_iter(settings.harnesses.iter().map(|harness| &harness.name)), ["claude"]);
}

#[test]
fn the_bearer_can_be_a_systemd_credential() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("bearer"), "token\r\n").unwrap();
    let settings = Settings::of("", "", &[("CREDENTIALS_DIRECTORY", dir.path().to_str().unwrap())]).unwrap();
    assert_eq!(settings.http.bearer.unwrap().0, "token");
    assert!(refusal("[http]\nbearer = ' '", &[]).contains("one line of text"));
}

#[test]
fn variables_make_a_pool_and_leave_no_way_around_it() {
    let dotenv = "BRIDGE_DEFAULT_EXECUTOR=Docker\nCODEX_EXECUTOR=host\nCLAUDE_DOCKER_POOL_SIZE=2\n\
                  CLAUDE_DOCKER_OAUTH_MOUNT=per-slot\nBRIDGE_POOL_MEMORY='1 GiB'\nBRIDGE_POOL_CPUS=0.5\nBRIDGE_SLOT_MAX_HOLD_MS=7";
    let settings = Settings::of("", dotenv, &[]).unwrap();
    for name in ["claude", "claudish"] {
        let (pool, timeout) = (settings.harness(name).pool.as_ref().unwrap(), settings.harness(name).timeout);
        assert_eq!((pool.size, pool.max_queue, pool.login), (2, 8, LoginMount::PerSlot));
        assert_eq!(
            (pool.memory.as_deref(), pool.cpus, timeout),
            (Some("1gib"), Some(0.5), Some(Duration::from_millis(7)))
        );
        assert_eq!(pool.container_name(1), format!("cli-bridge-{name}-pool-1"));
    }
    assert!(["codex", "echo"].iter().all(|name| settings.harness(name).pool.is_none()));
    assert!(settings.harnesses.iter().all(|harness| harness.kind != Kind::ClaudeTui));
}

#[test]
fn a_provider_is_served_once_it_has_a_key_which_no_cli_gets_from_the_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("ZAI_API_KEY"), "\u{feff}filed\r\n").unwrap();
    let toml = "[providers.open-router]\nbase_url = 'https://example.com/v1'\napi_key = 'beaten'";
    let dotenv = "OPEN_ROUTER_API_KEY=own\nOPENAI_BASE_URL=nonsense\nMOONSHOT_API_KEY=";
    let settings =
        Settings::of(toml, dotenv, &[("CREDENTIALS_DIRECTORY", dir.path().to_str().unwrap())]).unwrap();
    let served =
        settings.upstreams.providers.iter().map(|it| (it.name.as_str(), it.key.as_ref().unwrap().0.as_str()));
    assert_eq!(Vec::from_iter(served), [("open-router", "own"), ("zai", "filed")]);
    assert_eq!(Vec::from_iter(settings.cli_env.keys()), ["HOME"]);
    assert!(settings.warnings.is_empty());
}

#[test]
fn the_default_executor_does_not_part_claudes_heirs_from_it() {
    let settings = Settings::of("", "BRIDGE_DEFAULT_EXECUTOR=host\nCLAUDE_EXECUTOR=docker", &[]).unwrap();
    assert!(settings.harness("claudish").pool.is_some());
    assert!(settings.harnesses.iter().all(|harness| harness.kind != Kind::ClaudeTui));
}

#[test]
fn results_last_30_days_unless_a_setting_or_the_request_says_less() {
    const HOUR_MS: u128 = 3_600_000;
    for (set, is_stored, expected) in [
        (&[][..], true, [24, 720, 720]),
        (&[], false, [24, 24, 24]),
        (&[("REPLAY", 1)], true, [1, 1, 24]),
        (&[("REPLAY", 2000)], true, [2000, 2000, 2000]),
        (&[("IDENTITY", 1)], true, [24, 24, 24]),
        (&[("IDENTITY", 48)], true, [24, 48, 48]),
        (&[("IDENTITY", 2000)], true, [24, 720, 2000]),
        (&[("RESULT", 1)], true, [1, 1, 24]),
        (&[("REPLAY", 1), ("RESULT", 48)], true, [1, 48, 48]),
    ] {
        let line =
            |(what, hours): &(&str, u128)| format!("BRIDGE_RUN_{what}_RETENTION_MS={}\n", hours * HOUR_MS);
        let kept = Settings::of("", &String::from_iter(set.iter().map(line)), &[])
            .unwrap()
            .runs
            .retention(is_stored);
        assert_eq!(
            [kept.replay, kept.result, kept.identity].map(|it| it.as_millis() / HOUR_MS),
            expected,
            "{set:?}"
        );
    }
}
