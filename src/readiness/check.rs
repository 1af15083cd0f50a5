//! Finds one harness's [`Readiness`]: looks for its program, and runs its probes on the host or in a container.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::state::{NotReady, Readiness, State};
use super::target::ProbeTarget;
use super::version_cache::VersionCache;
use crate::harness::{Harness, Login, Probe, ProbeResult};
use crate::pool::ContainerSpec;
use crate::worker::find_command;
use crate::{config, os};

/// What is known without starting the CLI, and the CLI's command if it has yet to be probed. Blocks briefly.
pub fn find_program(harness: &Arc<Harness>) -> (Readiness, Option<Vec<String>>) {
    let needs_check = harness.description.has_probes() || harness.settings.pool.is_some();
    match find_command(harness) {
        Ok(command) if needs_check => (Readiness::new(harness, State::Checking), Some(command)),
        Ok(_) => (Readiness::new(harness, State::Ready), None),
        Err(error) => (Readiness::missing(harness, error), None),
    }
}

pub async fn on_host(target: ProbeTarget, versions: &VersionCache) -> Readiness {
    let readiness = check(&target, versions).await;
    // Some CLIs list their models only in a session, which leaves a transcript.
    let dir_name = target.dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
    os::remove_matching(target.harness.transcript_dirs(), vec![dir_name], 1).await;
    readiness
}

/// Uses a temporary container that has the login of the pool's first slot.
pub async fn in_container(target: ProbeTarget, versions: &VersionCache, spec: &ContainerSpec) -> Readiness {
    if !target.harness.description.has_probes() {
        return Readiness::new(&target.harness, State::Ready);
    }
    let container = match spec.start_temporary(0).await {
        Ok(container) => container,
        Err(error) => return Readiness::missing(&target.harness, error),
    };
    let target = ProbeTarget { container: Some((container.clone(), spec.image_id.clone())), ..target };
    let readiness = check(&target, versions).await;
    let _ = spec.remove(&container.name).await;
    readiness
}

async fn check(target: &ProbeTarget, versions: &VersionCache) -> Readiness {
    let harness = &target.harness;
    let mut findings = ProbeResult { dir: target.cwd().display().to_string(), ..ProbeResult::default() };
    let mut result = run_probes(target, versions, &mut findings).await;
    if findings.login == Login::Missing {
        result = Err(NotReady::new(State::LoggedOut, format!("not logged in, {}", harness.login_fix())));
    }
    if let Some(url) = harness.proxy()
        && let Err(error) = check_proxy(url, harness.settings.pool.as_ref(), target.timeout).await
    {
        result = Err(NotReady::new(State::Broken, format!("cannot reach its proxy: {error}")));
    }
    let ready = Readiness { findings: Arc::new(findings), ..Readiness::new(harness, State::Ready) };
    match result {
        Ok(detail) => Readiness { detail, ..ready },
        Err(problem) => ready.with(problem),
    }
}

/// A CLI that starts as it would for a turn is ready, even if another probe fails. `Ok` has that probe's error.
async fn run_probes(
    target: &ProbeTarget,
    versions: &VersionCache,
    findings: &mut ProbeResult,
) -> Result<Option<String>, NotReady> {
    let description = target.harness.description;
    if description.oldest.is_some() {
        findings.version = versions.refresh(target).await?;
    }
    let (version, mut detail) = (findings.version_number(), None);
    if let Some(detail) = target.harness.too_old(version) {
        return Err(NotReady::new(State::TooOld, detail));
    }
    let is_supported = |probe: &&Probe| !probe.since.is_some_and(|since| since.is_after(version));
    for probe in description.probes.iter().filter(is_supported) {
        let (is_required, mut result) = (probe.as_for_a_turn.is_some(), target.run(probe, findings).await);
        // If a CLI is started twice at once after an install or upgrade, one start may fail to set up its database.
        if is_required && result.as_ref().is_err_and(|problem| problem.state == State::Broken) {
            result = target.run(probe, findings).await;
        }
        match result {
            Ok(()) => {}
            Err(problem) if is_required => return Err(problem),
            Err(problem) => detail = Some(problem.detail),
        }
    }
    Ok(detail)
}

async fn check_proxy(url: &str, pool: Option<&config::Pool>, limit: Duration) -> io::Result<()> {
    let url = url.parse::<Uri>().ok().filter(|url| url.scheme().is_some());
    let (url, host) =
        url.as_ref().and_then(|url| Some((url, url.host()?))).ok_or(io::Error::other("that is no URL"))?;
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let host = host.trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match pool.map(|pool| (pool.network.as_deref() == Some("host"), pool.is_remote())) {
        None | Some((true, false)) => timeout(limit, TcpStream::connect((host, port))).await?.map(drop),
        Some((false, _)) if is_loopback => Err(io::Error::other(
            "in a container, that address is the container's own; give another, or set pool.network to \"host\"",
        )),
        // The container is on another network or machine, so a connection from here would prove nothing.
        Some(_) => Ok(()),
    }
}
