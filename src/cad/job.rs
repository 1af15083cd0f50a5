//! One render, from its source to its artifacts.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitStatus;

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::log::Log;
use super::programs::Programs;
use super::sandbox::Sandbox;
use super::scratch::{SOURCE_FILE, Scratch};
use super::tree::{SHELL, Tree};
use super::{Artifacts, Failure, Flaw, Format, Lack, Report, Request, define, glb, stl, verdict};
use crate::config;
use crate::platform::{Platform, Software};
use crate::process::blocking;

const MAX_ARTIFACT_BYTES: usize = 10_000_000;
/// A closed mesh takes 50 bytes a triangle as an STL and 18 as a GLB, so a larger STL gives no GLB that fits.
const MAX_MESH_BYTES: usize = 3 * MAX_ARTIFACT_BYTES;
const MESH_FILE: &str = "model.stl";
const IMAGE_FILE: &str = "model.png";

pub struct Job {
    settings: config::Cad,
    path: Option<String>,
    scratch: Scratch,
    abandoned: CancellationToken,
    started: Instant,
    /// `None` until it has been seen to work.
    sandbox: Option<Sandbox>,
    log: Log,
}

impl Job {
    pub fn new(
        settings: config::Cad,
        path: Option<String>,
        scratch: Scratch,
        abandoned: CancellationToken,
    ) -> Self {
        Self {
            settings,
            path,
            scratch,
            abandoned,
            started: Instant::now(),
            sandbox: None,
            log: Log::default(),
        }
    }

    /// Leaves no process and no file.
    pub async fn render(mut self, request: Request) -> Report {
        let outcome = self.make_artifacts(request).await;
        self.scratch.remove().await;
        self.log.report(outcome)
    }

    async fn make_artifacts(&mut self, mut request: Request) -> Result<Artifacts, Failure> {
        let wants = |format| request.formats.contains(&format);
        let (path, needs_display) = (self.path.clone(), wants(Format::Png));
        let programs = blocking(move || Ok(Programs::find(path.as_ref(), needs_display))).await??;
        define::append(&mut request.source, &request.defines);
        self.scratch.create(std::mem::take(&mut request.source)).await?;
        self.confine(&programs).await?;

        let mut artifacts = Artifacts::new();
        if wants(Format::Stl) || wants(Format::Glb) {
            artifacts = self.make_meshes(&programs.openscad, &request).await?;
        }
        if let Some(xvfb_run) = &programs.xvfb_run {
            artifacts.insert(Format::Png, self.make_image(xvfb_run, &programs.openscad, &request).await?);
        }
        Ok(artifacts)
    }

    /// The sandbox is tried on a command of ours, so nothing that a model does can make it look broken.
    async fn confine(&mut self, programs: &Programs) -> Result<(), Failure> {
        let (programs, path, dir) = (programs.clone(), self.path.clone(), self.scratch.dir.clone());
        let problem = match blocking(move || Ok(Sandbox::plan(&programs, path.as_ref(), &dir))).await? {
            None => {
                let fix = Platform::current().install_fix(Software::Bubblewrap);
                format!("`bwrap` is not on the bridge's PATH; {fix}")
            }
            Some(sandbox) => {
                let mut log = Log::default();
                if self.run(&sandbox.around(words(&[SHELL, "-c", ":"])), &mut log).await?.success() {
                    self.sandbox = Some(sandbox);
                    return Ok(());
                }
                format!(
                    "bubblewrap cannot make a sandbox here ({}). Let the bridge's user make user namespaces: \
                     see the sysctl `user.max_user_namespaces`, AppArmor's rules for bwrap, a unit's \
                     `RestrictNamespaces=`, or a container's seccomp profile",
                    log.remarks.to_vec().join(" ")
                )
            }
        };
        if !self.settings.allow_unconfined {
            let choice = "Or set `cad.allow_unconfined = true`, which lets source read the bridge's files";
            return Err(Failure::Host(Lack::Sandbox, format!("{problem}. {choice}")));
        }
        self.log.warnings.push(format!("rendered without a sandbox: {problem}"));
        Ok(())
    }

    async fn make_meshes(&mut self, openscad: &Path, request: &Request) -> Result<Artifacts, Failure> {
        let [wants_stl, wants_glb] = [Format::Stl, Format::Glb].map(|it| request.formats.contains(&it));
        let command = [vec![openscad.into()], words(&["--export-format", "binstl", "-o", MESH_FILE])];
        let ran = self.run_openscad(command.concat()).await;
        let mesh = match wants_stl {
            true => self.read(MESH_FILE, MAX_ARTIFACT_BYTES, Format::Stl).await,
            false => self.read(MESH_FILE, MAX_MESH_BYTES, Format::Glb).await,
        };
        let mesh = match mesh {
            // Then its size is also the reason, if the run failed at the limit on files.
            Err(too_large @ Failure::Model(..)) => return Err(too_large),
            mesh => ran.and(mesh)?,
        };
        let convert = move || {
            let triangles = stl::triangles(&mesh).map_err(|why| Failure::Model(Flaw::Invalid, why.into()))?;
            let glb = wants_glb.then(|| glb::encode(&triangles));
            if glb.as_ref().is_some_and(|glb| glb.len() > MAX_ARTIFACT_BYTES) {
                return Err(too_large(Format::Glb));
            }
            let made = [(Format::Stl, wants_stl.then_some(mesh)), (Format::Glb, glb)];
            Ok(made.into_iter().filter_map(|(format, bytes)| Some((format, bytes?))).collect())
        };
        blocking(move || Ok(convert())).await?
    }

    /// A preview, which unlike a full render keeps the model's colours, and does not build the mesh again.
    async fn make_image(
        &mut self,
        xvfb_run: &Path,
        openscad: &Path,
        request: &Request,
    ) -> Result<Vec<u8>, Failure> {
        let [width, height] = request.image_size;
        let command = [
            vec![xvfb_run.into()],
            words(&["--auto-servernum", "--auth-file=Xauthority", "--server-args=-screen 0 640x480x24"]),
            vec![openscad.into()],
            words(&[&format!("--imgsize={width},{height}"), "--viewall", "--autocenter", "-o", IMAGE_FILE]),
        ];
        self.run_openscad(command.concat()).await?;
        self.read(IMAGE_FILE, MAX_ARTIFACT_BYTES, Format::Png).await
    }

    async fn run_openscad(&mut self, mut command: Vec<OsString>) -> Result<(), Failure> {
        command.push(SOURCE_FILE.into());
        if let Some(sandbox) = &self.sandbox {
            command = sandbox.around(command);
        }
        let mut log = Log::default();
        let outcome = self.run(&command, &mut log).await.and_then(|status| verdict::judge(status, &log));
        if outcome.is_ok() && log.has_no_geometry {
            log.warnings.push("the model seems to be empty".into());
        }
        self.log.absorb(log);
        outcome
    }

    async fn run(&self, command: &[OsString], log: &mut Log) -> Result<ExitStatus, Failure> {
        let limit = self.settings.timeout.get();
        let mut tree = Tree::spawn(command, self.path.as_ref(), &self.scratch)?;
        let in_time = timeout(limit.saturating_sub(self.started.elapsed()), tree.wait(log));
        let ending = self.abandoned.run_until_cancelled(in_time).await;
        tree.end().await?;
        match ending {
            Some(Ok(status)) => Ok(status?),
            Some(Err(_)) => Err(Failure::Model(
                Flaw::TimedOut,
                format!("the render passed its limit of {} ms, set by `cad.timeout_ms`", limit.as_millis()),
            )),
            None => Err(io::Error::other("the client left").into()),
        }
    }

    async fn read(&self, file: &str, max_bytes: usize, format: Format) -> Result<Vec<u8>, Failure> {
        let unreadable = |error| io::Error::other(format!("cannot read OpenSCAD's {file}: {error}"));
        self.scratch.read(file, max_bytes).await.map_err(unreadable)?.ok_or_else(|| too_large(format))
    }
}

fn too_large(format: Format) -> Failure {
    let remedy = if format == Format::Png { "ask for a smaller imageSize" } else { "lower the model's $fn" };
    let megabytes = MAX_ARTIFACT_BYTES / 1_000_000;
    Failure::Model(
        Flaw::TooLarge,
        format!("the {format} is larger than the limit of {megabytes} MB; {remedy}"),
    )
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}
