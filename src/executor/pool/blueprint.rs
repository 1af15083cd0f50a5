//! What a pool's containers are made from, checked against the engine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::layout::{self, Layout};
use crate::config::{self, Executor};
use crate::harness::Harness;
use crate::platform::{Platform, Software};
use crate::process::container::{Container, Engine, OWN_DIR};
use crate::process::{self, shell::quote};
use crate::turn::new_key;

/// Then it removes itself, even if whoever made it has died.
const VISITOR_LIFE: Duration = Duration::from_secs(3600);

pub struct Blueprint {
    engine: Engine,
    settings: config::Pool,
    layout: Layout,
    image_id: String,
    /// `uid:gid`.
    user: String,
    /// If the image lacks the CLI: the fix.
    lack: Option<String>,
}

impl Blueprint {
    /// For a command that runs with no daemon.
    pub async fn of(harness: &Arc<Harness>, settings: &config::Pool) -> Result<Arc<Self>, String> {
        let blueprint = Self::draw(harness, settings, None).await?;
        blueprint.usable()?;
        Ok(Arc::new(blueprint))
    }

    /// An error says what is missing, and the fix. What `earlier` found in the same image is taken over.
    pub(super) async fn draw(
        harness: &Arc<Harness>,
        settings: &config::Pool,
        earlier: Option<&Self>,
    ) -> Result<Self, String> {
        let (of, pool) = (Arc::clone(harness), settings.clone());
        let look =
            move || Ok(find_engine(&of, &pool).and_then(|engine| Ok((engine, Layout::new(&of, &pool)?))));
        let (engine, layout) = process::blocking(look).await.map_err(|error| error.to_string())??;
        let image_id = find_image(&engine, harness, settings).await?;
        let mut blueprint =
            Self { engine, settings: settings.clone(), layout, image_id, user: String::new(), lack: None };
        match earlier
            .filter(|earlier| earlier.image_id == blueprint.image_id && earlier.layout == blueprint.layout)
        {
            Some(earlier) => (blueprint.user, blueprint.lack) = (earlier.user.clone(), earlier.lack.clone()),
            None => blueprint.try_out(harness).await?,
        }
        Ok(blueprint)
    }

    /// Whether its directories are still those that it was drawn with.
    pub(super) async fn fits(&self, harness: &Arc<Harness>) -> bool {
        let (harness, pool) = (Arc::clone(harness), self.settings.clone());
        let now = process::blocking(move || Ok(Layout::new(&harness, &pool))).await;
        matches!(now, Ok(Ok(layout)) if layout == self.layout)
    }

    pub fn image_id(&self) -> &str {
        &self.image_id
    }

    pub fn usable(&self) -> Result<(), String> {
        self.lack.clone().map_or(Ok(()), Err)
    }

    /// Changes with whatever a running container cannot be told.
    pub fn fingerprint(&self, owner: &str) -> String {
        let parts = [
            vec![self.image_id.clone(), self.settings.container_name(0), format!("{:?}", self.layout.inodes)],
            self.run_args(0, Some(owner)),
        ]
        .concat();
        hex::encode(&Sha256::digest(parts.join("\0"))[..12])
    }

    pub fn container(&self, name: String) -> Container {
        let workspace_root = self.layout.workspace_root.clone();
        Container { engine: self.engine.clone(), name, user: self.user.clone(), workspace_root }
    }

    pub async fn start_slot(&self, slot: usize, owner: &str, labels: [String; 2]) -> Result<(), String> {
        let options = labels.map(|label| format!("--label={label}"));
        self.start(&self.settings.container_name(slot), options.into(), self.run_args(slot, Some(owner)))
            .await
    }

    /// A container with a slot's login that is no part of the pool, so no turn's clean-up reaches into it.
    pub async fn start_visitor(&self, slot: usize) -> Result<Container, String> {
        let name = format!("{}-visitor-{}", self.settings.name_prefix, new_key());
        self.start(&name, vec!["--rm".into()], self.run_args(slot, None)).await?;
        Ok(self.container(name))
    }

    /// Runs a shell script with the scratch volume alone, and returns what it printed.
    pub async fn run_as_root(&self, owner: &str, script: &str, args: &[String]) -> Result<String, String> {
        let (name, target) = Layout::scratch_volume(owner);
        let (volume, image) = (mount("volume", &name, &target), &self.settings.image);
        let start = [
            "run",
            "--rm",
            "--pull=never",
            "--network=none",
            "--user=0:0",
            "--entrypoint=sh",
            &volume,
            image,
        ];
        let args = start.into_iter().chain(["-c", script, "sh"]).chain(args.iter().map(String::as_str));
        self.engine.run(&Vec::from_iter(args)).await
    }

    /// The names of the containers that have `label`.
    pub async fn list(&self, which: &str, label: &str) -> Result<Vec<String>, String> {
        let listed =
            self.engine.run(&["ps", which, &format!("--filter=label={label}"), "--format={{.Names}}"]).await;
        Ok(listed
            .map_err(|said| unreachable_engine(&self.engine, &said))?
            .lines()
            .map(String::from)
            .collect())
    }

    /// Named volumes stay.
    pub async fn remove(&self, name: &str) -> Result<(), String> {
        let removed = self.engine.run(&["rm", "--force", "--volumes", name]).await;
        removed.map(drop).map_err(|said| format!("cannot remove the container {name}: {said}"))
    }

    async fn start(&self, name: &str, options: Vec<String>, rest: Vec<String>) -> Result<(), String> {
        let args = [vec!["run".into(), "--detach".into(), format!("--name={name}")], options, rest].concat();
        self.engine.run(&args).await.map(drop).map_err(|said| match said.contains("already in use") {
            true => format!(
                "the container {name} is not this bridge's; remove it, or set another pool.name_prefix"
            ),
            false => self.explain(&said),
        })
    }

    /// Finds the CLI, and the user to run it as.
    async fn try_out(&mut self, harness: &Harness) -> Result<(), String> {
        // Engines map ids in different ways, so only the container can say who owns the host's files.
        let owner = self.layout.binds.first().map_or("echo \"$(id -u):$(id -g)\"".into(), |bind| {
            format!("stat -c %u:%g {}", quote(&bind.target.to_string_lossy()))
        });
        let path =
            self.settings.env.get("PATH").map(|path| format!("PATH={}; ", quote(path))).unwrap_or_default();
        let script = format!("{owner} && {{ {path}command -v {} || true; }}", quote(harness.program()));
        let tail = [self.settings.image.clone(), "-c".into(), script];
        let mut args = vec!["run".to_owned(), "--rm".into()];
        args.extend(self.layout.binds.first().map(|_| "--user=0:0".into()));
        args.extend(self.options().into_iter().chain(tail));
        let said = self.engine.run(&args).await.map_err(|said| self.explain(&said))?;
        let mut lines = said.lines();
        let owner = lines.next().unwrap_or_default().to_owned();
        self.user = self.settings.user.clone().unwrap_or(owner);
        self.lack = lines.next().is_none().then(|| {
            let (program, image, name) = (harness.program(), &self.settings.image, harness.name());
            let fix = Platform::current().image_fix(name, "the CLI");
            let fix = fix.unwrap_or_else(|| format!("build it in, or set harnesses.{name}.command"));
            format!("`{program}` not found in the image {image}; {fix}")
        });
        Ok(())
    }

    /// All that is the same for each slot.
    fn options(&self) -> Vec<String> {
        let config::Pool { network, memory, cpus, .. } = &self.settings;
        let mut options = vec!["--pull=never".to_owned(), "--entrypoint=sh".into()];
        options.extend(network.iter().map(|network| format!("--network={network}")));
        options.extend(memory.iter().map(|memory| format!("--memory={memory}")));
        options.extend(cpus.iter().map(|cpus| format!("--cpus={cpus}")));
        options.extend(
            self.layout.binds.iter().map(|bind| mount("bind", &bind.source.to_string_lossy(), &bind.target)),
        );
        options
    }

    /// With no `owner`, for a visitor.
    fn run_args(&self, slot: usize, owner: Option<&str>) -> Vec<String> {
        let mut args = self.options();
        let volumes = self.layout.volumes(&self.settings.name_prefix, slot, owner);
        args.extend(volumes.iter().map(|(name, target)| mount("volume", name, target)));
        args.extend([
            "--user=0:0".into(),
            self.settings.image.clone(),
            "-c".into(),
            keeper(owner.is_none().then_some(VISITOR_LIFE)),
            "cli-bridge".into(),
        ]);
        let home = &self.settings.home;
        args.extend([self.user.clone(), home.display().to_string()]);
        args.extend(self.layout.dirs_to_own(home).iter().map(|dir| dir.display().to_string()));
        args.extend(self.layout.trees_to_own().iter().map(|dir| format!("{}/.", dir.display())));
        args
    }

    fn explain(&self, said: &str) -> String {
        let (engine, words) = (self.engine.name(), said.to_lowercase());
        let fix = match &self.settings.network {
            Some(network) if words.contains("network") && words.contains("not found") => {
                return format!(
                    "there is no network {network}; run `{engine} network create {network}`, or change pool.network"
                );
            }
            _ if words.contains("cpu") || words.contains("memory") => {
                "; set pool.cpus and pool.memory lower, or to 0"
            }
            _ if words.contains("bind source") || words.contains("statfs") => {
                "; pool.workspace_root and the login's directory must exist on the engine's machine"
            }
            _ => "",
        };
        format!("{engine} cannot start a container{fix}. It said: {said}")
    }
}

/// A container's first process. Its arguments are the user, the home, and the directories that the user is to own:
/// with all that is in them, if they end in `/.`.
/// A shell that waits also reaps orphans, and no process in the container can kill it.
fn keeper(life: Option<Duration>) -> String {
    let stay = match life {
        Some(life) => format!("sleep {} & wait $!", life.as_secs()),
        None => "while :; do sleep 86400 & wait $!; done".into(),
    };
    format!(
        r#"trap 'exit 0' TERM; user=$1 home=$2; shift 2; rm -rf {OWN_DIR}
grep -q "^[^:]*:[^:]*:${{user%:*}}:" /etc/passwd || echo "agent:x:$user::$home:/bin/sh" >>/etc/passwd
for dir in "$@" {OWN_DIR}.new; do
  mkdir -p "$dir"; case $dir in */.) deep=-hR ;; *) deep= ;; esac
  [ "$(stat -c %u:%g "$dir")" = "$user" ] || chown $deep "$user" "$dir"
done
mv {OWN_DIR}.new {OWN_DIR}
{stay}"#
    )
}

/// The value is a row of CSV.
fn mount(kind: &str, source: &str, target: &Path) -> String {
    let [source, target] = [source, &target.to_string_lossy()].map(|path| path.replace('"', "\"\""));
    format!(r#"--mount=type={kind},"source={source}","target={target}""#)
}

/// Blocks.
fn find_engine(harness: &Harness, settings: &config::Pool) -> Result<Engine, String> {
    let programs: &[&'static str] =
        if settings.executor == Executor::Podman { &["podman"] } else { &["docker", "podman"] };
    let mut env = harness.settings.env.clone();
    let found: Option<PathBuf> = programs.iter().find_map(|program| process::find(program, env.get("PATH")));
    let found = found.ok_or_else(|| {
        format!(
            "`{}` not found; {}, or set harnesses.{}.executor to \"host\"",
            programs[0],
            Platform::current().install_fix(Software::Engine(programs[0])),
            harness.name()
        )
    })?;
    env.retain(|name, _| layout::is_for_the_client(name));
    if let Some(host) = &settings.host {
        env.retain(|name, _| name != "DOCKER_CONTEXT" && name != "CONTAINER_CONNECTION");
        env.extend(["DOCKER_HOST", "CONTAINER_HOST"].map(|name| (name.into(), host.clone())));
    }
    Ok(Engine { program: found.display().to_string(), env })
}

async fn find_image(engine: &Engine, harness: &Harness, settings: &config::Pool) -> Result<String, String> {
    let (name, image) = (engine.name(), &settings.image);
    if let Ok(id) = engine.run(&["image", "inspect", "--format={{.Id}}", image]).await {
        return Ok(id);
    }
    engine.run(&["ps", "--quiet"]).await.map_err(|said| unreachable_engine(engine, &said))?;
    let fix = Platform::current().image_fix(harness.name(), "the CLI").unwrap_or_else(|| {
        format!(
            "run `{name} build -f docker/Dockerfile.cli-runtime -t {image} .`, pull it, or change pool.image"
        )
    });
    Err(format!("there is no image {image}; {fix}"))
}

fn unreachable_engine(engine: &Engine, said: &str) -> String {
    let name = engine.name();
    format!(
        "cannot reach {name}; start it, let the bridge's account use its socket, or change pool.host. It said: {said}"
    )
}
