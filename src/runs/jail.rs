//! Decides which jail a turn gets, and what its CLI's environment keeps.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::config::Env;
use crate::harness::{CLIS, Catalog, Description, Harness, JailSpec, Launch};
use crate::model::{Failure, FailureKind, JailMode, JailRequest};
use crate::worker::jail::{Guards, PATH_VARIABLES};
use crate::{keys, os};

/// What any program needs. A key's CLI gets only these, those of its description, and those of its harness's settings.
#[rustfmt::skip]
const BASIC_VARIABLES: &[&str] = &[
    "ALL_PROXY", "CARGO_HOME", "HOME", "HTTPS_PROXY", "HTTP_PROXY", "LANG", "LANGUAGE", "LOGNAME", "NO_PROXY", "PATH",
    "SHELL", "TERM", "TZ", "TZDIR", "USER", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
];
/// Each names a socket or a store of credentials. The jail hides that, and a program that found the variable would fail.
#[rustfmt::skip]
const SECRET_PLACES: &[&str] = &[
    "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG", "CONTAINER_HOST",
    "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "DOCKER_CONFIG", "DOCKER_HOST", "GH_CONFIG_DIR", "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC", "NPM_CONFIG_USERCONFIG", "PASSWORD_STORE_DIR",
    "REGISTRY_AUTH_FILE", SSH_AGENT, "TMUX", "WAYLAND_DISPLAY", "XAUTHORITY",
];
const SSH_AGENT: &str = "SSH_AUTH_SOCK";
/// What `git push` needs besides the agent.
const SSH_SETTINGS: [&str; 2] = [".ssh/config", ".ssh/known_hosts"];

pub struct JailPolicy {
    state_dir: PathBuf,
    private_paths: Vec<PathBuf>,
    /// Of every harness, and the usual ones of every CLI.
    logins: Vec<PathBuf>,
    /// The copies of bubblewrap that have made a jail.
    working: Mutex<Vec<PathBuf>>,
}

/// What a turn's jail depends on, besides its launch.
pub struct JailWanted {
    pub is_owners: bool,
    pub is_in_scratch_dir: bool,
    pub asked: Option<JailRequest>,
    pub workspace: String,
}

impl JailPolicy {
    /// `logins` are any that `catalog` does not know.
    pub fn new(
        state_dir: PathBuf,
        private_paths: Vec<PathBuf>,
        mut logins: Vec<PathBuf>,
        catalog: &Catalog,
    ) -> Self {
        for harness in catalog.all() {
            let env = &harness.settings.env;
            let home = Env::from_iter(env.get("HOME").map(|home| ("HOME".into(), home.clone())));
            logins
                .extend(CLIS.iter().flat_map(|cli| [cli.login_paths(env), cli.login_paths(&home)].concat()));
            logins.extend(harness.settings.pool.iter().flat_map(|pool| pool.host_config_dir.clone()));
        }
        logins.sort();
        logins.dedup();
        Self { state_dir, private_paths, logins, working: Mutex::default() }
    }

    /// What the daemon itself must keep away from, when it reads or writes in an agent's directory.
    pub fn guards(&self, catalog: &Catalog, cli_env: &Env) -> Guards {
        let harnesses = || catalog.all().iter().map(|harness| &harness.settings);
        let envs = Vec::from_iter(harnesses().map(|it| it.env.clone()).chain([cli_env.clone()]));
        let mut secrets = [self.private_paths.clone(), self.logins.clone()].concat();
        for env in &envs {
            secrets
                .extend(SECRET_PLACES.iter().filter_map(|name| env.get(*name)).flat_map(|it| paths_in(it)));
            secrets.extend(cargo_credentials(env));
        }
        let pool_roots = harnesses().filter_map(|it| it.pool.as_ref()?.workspace_root.clone());
        Guards::new(envs, secrets, pool_roots.collect())
    }

    /// Adds the jail to a launch, or refuses a turn that cannot have the one that it needs. Blocks.
    pub fn confine(
        &self,
        harness: &Harness,
        mut launch: Launch,
        wanted: JailWanted,
    ) -> Result<Launch, Failure> {
        let JailWanted { is_owners, is_in_scratch_dir, asked, workspace } = wanted;
        let (settings, description, name) = (&harness.settings, harness.description, harness.name());
        // A key could point an MCP server at the bridge's own port.
        let can_act = !launch.is_plain_chat || !is_owners && !launch.tools.mcp.is_empty();
        if description.runs_built_in(settings) {
            return Ok(launch);
        }
        if !is_owners {
            keep_needed_variables(&mut launch.env, description, &settings.own_variables);
            if can_act && harness.shares_conversations() {
                let why = "its agents can read each other's conversations, so only the owner may use them";
                return Err(keys::not_allowed(format!("{name}: {why}")));
            }
        }
        if settings.pool.is_some() {
            let why = format!("{name} runs in a pool, where `execution.jail` has no effect");
            return asked.map_or(Ok(launch), |_| Err(Failure::new(FailureKind::InvalidRequest, why)));
        }
        let usual = if is_in_scratch_dir { JailMode::FsJail } else { JailMode::WriteJail };
        let least = if is_owners { settings.jail.mode.unwrap_or(usual) } else { JailMode::FsJail };
        let mode = asked.as_ref().map_or(least, |asked| asked.mode.max(least));
        if mode == JailMode::Off {
            return Ok(launch);
        }
        let bubblewrap = match self.bubblewrap(launch.env.get("PATH")) {
            Ok(bubblewrap) => bubblewrap,
            Err(_) if !can_act => return Ok(launch),
            Err(why) => {
                let other = match (is_owners, &asked) {
                    (true, None) => "Or set `jail = \"off\"`, to let agents do all that your account can",
                    (true, Some(_)) => "This conversation has asked for a jail, with `execution.jail`",
                    (false, _) => "A key's agent never runs without a jail",
                };
                return Err(Failure::new(FailureKind::CliMissing, format!("{name}: {why}. {other}")));
            }
        };

        let (mut read, env) = (settings.jail.read.clone(), &mut launch.env);
        let home = env.get("HOME").map(PathBuf::from).unwrap_or_default();
        read.extend(description.cloud_in(env).map(|cloud| home.join(cloud.dir)));
        let has_ssh = is_owners && settings.jail.ssh_agent == Some(true);
        if has_ssh {
            read.extend(
                env.get(SSH_AGENT).map(PathBuf::from).into_iter().chain(SSH_SETTINGS.map(|it| home.join(it))),
            );
            // ssh refuses settings that are not root's or the user's, and in a jail root's files have no owner.
            let command = r#"ssh -F "$(ls ~/.ssh/config 2>/dev/null || echo /dev/null)""#;
            env.entry("GIT_SSH_COMMAND".into()).or_insert(command.into());
        }
        let mut named_secrets = Vec::new();
        for name in SECRET_PLACES {
            let places = settings.env.get(*name).map(|value| paths_in(value)).unwrap_or_default();
            let is_granted = places
                .iter()
                .any(|place| read.iter().chain(&settings.jail.write).any(|it| place.starts_with(it)));
            if !is_granted && !description.needs_variable(name, env) {
                env.remove(*name);
                named_secrets.extend(places);
            }
        }
        named_secrets.extend(cargo_credentials(env));
        env.remove("TMPDIR");
        // With the keys hidden, a commit that has to be signed would fail.
        let git = env.entry("GIT_CONFIG_PARAMETERS".into()).or_default();
        *git = format!("{git} 'commit.gpgsign=false' 'tag.gpgsign=false'").trim().to_owned();

        let own = description.login_paths(env);
        let spec = JailSpec {
            bubblewrap,
            mode,
            is_owners,
            is_in_scratch_dir,
            state_dir: self.state_dir.clone(),
            workspace,
            root: asked.and_then(|asked| asked.root),
            read,
            write: settings.jail.write.clone(),
            private_paths: self.private_paths.clone(),
            other_logins: self.logins.iter().filter(|path| !own.contains(path)).cloned().collect(),
            named_secrets,
        };
        Ok(Launch { jail: Some(spec), ..launch })
    }

    /// A failure is not remembered, so a fix needs no restart.
    fn bubblewrap(&self, path: Option<&String>) -> Result<PathBuf, String> {
        if let Some(known) = os::find("bwrap", path).filter(|found| self.working.lock().contains(found)) {
            return Ok(known);
        }
        os::jail::find_bubblewrap(path).inspect(|found| self.working.lock().push(found.clone()))
    }
}

fn keep_needed_variables(env: &mut Env, description: &Description, own: &[String]) {
    let all = env.clone();
    env.retain(|name, _| {
        let is_basic = BASIC_VARIABLES.contains(&name.to_uppercase().as_str()) || name.starts_with("LC_");
        is_basic
            || PATH_VARIABLES.contains(&name.as_str())
            || own.contains(name)
            || description.needs_variable(name, &all)
    });
}

fn cargo_credentials(env: &Env) -> Option<PathBuf> {
    env.get("CARGO_HOME").map(|dir| Path::new(dir).join("credentials.toml"))
}

/// The paths in values such as `/a:/b`, `unix:///a`, `unix:path=/a,guid=1` and `/a,1,0`.
fn paths_in(value: &str) -> Vec<PathBuf> {
    let words = value.trim_start_matches("unix://").split([':', ',', '=', ';']);
    words.filter(|word| word.starts_with('/') && !word.starts_with("//")).map(PathBuf::from).collect()
}
