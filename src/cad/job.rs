//! Carries out one render: finds the programs, sets up the sandbox, runs OpenSCAD and reads its files.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::error::{Dependency, ModelError, RenderError, check_exit};
use super::log::Log;
use super::process_tree::{ProcessTree, SHELL};
use super::programs::Programs;
use super::request::{Artifacts, Format, Report, Request};
use super::{define, glb, scratch, stl};
use crate::config;
use crate::os::blocking;

const MAX_ARTIFACT_BYTES: usize = 10_000_000;
/// A closed mesh takes 50 bytes a triangle as an STL and 18 as a GLB, so a larger STL gives no GLB that fits.
const MAX_MESH_BYTES: usize = 3 * MAX_ARTIFACT_BYTES;
const MESH_FILE: &str = "model.stl";
const IMAGE_FILE: &str = "model.png";

struct Job {
    settings: config::Cad,
    path: Option<String>,
    dir: PathBuf,
    cancel: CancellationToken,
    started: Instant,
    /// What goes before each command. Empty until the sandbox has been seen to work.
    sandbox: Vec<OsString>,
    log: Log,
}

/// Leaves no process and no file behind.
pub async fn render(
    request: Request,
    settings: config::Cad,
    path: Option<String>,
    dir: PathBuf,
    cancel: CancellationToken,
) -> Report {
    let started = Instant::now();
    let mut job = Job { settings, path, dir, cancel, started, sandbox: Vec::new(), log: Log::default() };
    let outcome = job.make_artifacts(request).await;
    scratch::remove(&job.dir).await;
    Report { outcome, warnings: job.log.warnings.to_vec(), echoes: job.log.echoes.to_vec() }
}

impl Job {
    async fn make_artifacts(&mut self, mut request: Request) -> Result<Artifacts, RenderError> {
        let wants = |format| request.formats.contains(&format);
        let (path, dir, needs_display) = (self.path.clone(), self.dir.clone(), wants(Format::Png));
        let programs = blocking(move || Ok(Programs::find(path.as_ref(), needs_display, &dir))).await??;
        define::append(&mut request.source, &request.defines);
        scratch::create(self.dir.clone(), std::mem::take(&mut request.source)).await?;
        self.set_up_sandbox(programs.bwrap).await?;

        let mut artifacts = Artifacts::new();
        if wants(Format::Stl) || wants(Format::Glb) {
            artifacts = self.make_meshes(&programs.openscad, &request).await?;
        }
        if let Some(xvfb_run) = &programs.xvfb_run {
            artifacts.insert(Format::Png, self.make_image(xvfb_run, &programs.openscad, &request).await?);
        }
        Ok(artifacts)
    }

    /// Tries the sandbox with an empty command, so that a model cannot make it look broken and run without it.
    async fn set_up_sandbox(&mut self, bwrap: Option<Vec<OsString>>) -> Result<(), RenderError> {
        let problem = match bwrap {
            None => format!("`bwrap` is not on the bridge's PATH; {}", Dependency::Sandbox.fix()),
            Some(bwrap) => {
                let mut log = Log::default();
                if self.run(&[bwrap.clone(), args(&[SHELL, "-c", ":"])].concat(), &mut log).await?.success() {
                    self.sandbox = bwrap;
                    return Ok(());
                }
                format!(
                    "bubblewrap cannot make a sandbox here ({}). Let the bridge's user make user namespaces: \
                     see the sysctl `user.max_user_namespaces`, AppArmor's rules for bwrap, a unit's \
                     `RestrictNamespaces=`, or a container's seccomp profile",
                    log.unlabelled.to_vec().join(" ")
                )
            }
        };
        if !self.settings.allow_unconfined {
            let choice = "Or set `cad.allow_unconfined = true`, which lets source read the bridge's files";
            return Err(RenderError::Host(Dependency::Sandbox, format!("{problem}. {choice}")));
        }
        self.log.warnings.push(format!("rendered without a sandbox: {problem}"));
        Ok(())
    }

    async fn make_meshes(&mut self, openscad: &Path, request: &Request) -> Result<Artifacts, RenderError> {
        let [wants_stl, wants_glb] = [Format::Stl, Format::Glb].map(|it| request.formats.contains(&it));
        let command = [vec![openscad.into()], args(&["--export-format", "binstl", "-o", MESH_FILE])];
        let exited = self.run_openscad(command.concat()).await;
        let mesh = match wants_stl {
            true => self.read(MESH_FILE, MAX_ARTIFACT_BYTES, Format::Stl).await,
            false => self.read(MESH_FILE, MAX_MESH_BYTES, Format::Glb).await,
        };
        let mesh = match mesh {
            // This comes first, since OpenSCAD may have failed only because the file reached its size limit.
            Err(too_large @ RenderError::Model(..)) => return Err(too_large),
            mesh => exited.and(mesh)?,
        };
        let convert = move || {
            let triangles = stl::triangles(&mesh)?;
            let glb = wants_glb.then(|| glb::encode(&triangles));
            if glb.as_ref().is_some_and(|glb| glb.len() > MAX_ARTIFACT_BYTES) {
                return Err(too_large(Format::Glb));
            }
            let made = [(Format::Stl, wants_stl.then_some(mesh)), (Format::Glb, glb)];
            Ok(made.into_iter().filter_map(|(format, bytes)| Some((format, bytes?))).collect())
        };
        blocking(move || Ok(convert())).await?
    }

    /// Makes a preview, which unlike a full render keeps the model's colours, and does not build the mesh again.
    async fn make_image(
        &mut self,
        xvfb_run: &Path,
        openscad: &Path,
        request: &Request,
    ) -> Result<Vec<u8>, RenderError> {
        let [width, height] = request.image_size;
        let command = [
            vec![xvfb_run.into()],
            args(&["--auto-servernum", "--auth-file=Xauthority", "--server-args=-screen 0 640x480x24"]),
            vec![openscad.into()],
            args(&[&format!("--imgsize={width},{height}"), "--viewall", "--autocenter", "-o", IMAGE_FILE]),
        ];
        self.run_openscad(command.concat()).await?;
        self.read(IMAGE_FILE, MAX_ARTIFACT_BYTES, Format::Png).await
    }

    async fn run_openscad(&mut self, command: Vec<OsString>) -> Result<(), RenderError> {
        let command = [self.sandbox.clone(), command, args(&[scratch::SOURCE_FILE])].concat();
        let mut log = Log::default();
        let outcome = self.run(&command, &mut log).await.and_then(|status| check_exit(status, &log));
        if outcome.is_ok() && log.has_no_geometry {
            log.warnings.push("the model seems to be empty".into());
        }
        self.log.warnings.merge(log.warnings);
        self.log.echoes.merge(log.echoes);
        outcome
    }

    async fn run(&self, command: &[OsString], log: &mut Log) -> Result<ExitStatus, RenderError> {
        let limit = self.settings.timeout.get();
        let mut tree = ProcessTree::spawn(command, self.path.as_ref(), &self.dir)?;
        let in_time = timeout(limit.saturating_sub(self.started.elapsed()), tree.wait(log));
        let result = self.cancel.run_until_cancelled(in_time).await;
        tree.kill().await?;
        match result {
            Some(Ok(status)) => Ok(status?),
            Some(Err(_)) => Err(RenderError::Model(
                ModelError::TimedOut,
                format!("the render passed its limit of {} ms, set by `cad.timeout_ms`", limit.as_millis()),
            )),
            None => Err(io::Error::other("the client left").into()),
        }
    }

    async fn read(&self, file: &str, max_bytes: usize, format: Format) -> Result<Vec<u8>, RenderError> {
        let unreadable = |error| io::Error::other(format!("cannot read OpenSCAD's {file}: {error}"));
        scratch::read(self.dir.join(file), max_bytes)
            .await
            .map_err(unreadable)?
            .ok_or_else(|| too_large(format))
    }
}

fn too_large(format: Format) -> RenderError {
    let fix = if format == Format::Png { "ask for a smaller imageSize" } else { "lower the model's $fn" };
    let (format, megabytes) = (format!("{format:?}").to_uppercase(), MAX_ARTIFACT_BYTES / 1_000_000);
    let message = format!("the {format} is larger than the limit of {megabytes} MB; {fix}");
    RenderError::Model(ModelError::TooLarge, message)
}

fn args(args: &[&str]) -> Vec<OsString> {
    args.iter().map(OsString::from).collect()
}
