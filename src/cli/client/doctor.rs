//! `cli-bridge doctor`: prints the daemon's checks, or makes them itself if no daemon answers.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::daemon::{Common, Daemon};
use super::replies::List;
use crate::admin::checks::{Check, Grade};
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::config::Settings;
use crate::daemon;
use crate::harness::KINDS;

pub async fn run(common: &Common) -> Result<()> {
    let checks = run_checks(common).await;
    if common.json {
        output::json(&json!({ "object": "list", "data": checks }))?;
    } else {
        let row = |check: &Check| [check.grade.to_string(), check.name.clone(), check.detail.clone()];
        output::table([""; 3], checks.iter().map(row))?;
    }
    let failed = Vec::from_iter(
        checks.iter().filter(|check| check.grade == Grade::Failed).map(|check| check.name.as_str()),
    );
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// The daemon makes the checks, since it has its workers' account, variables and sandbox.
async fn run_checks(common: &Common) -> Vec<Check> {
    let failed = |name, error: anyhow::Error| Check::new(name, Grade::Failed, format!("{error:#}"));
    let daemon = match Daemon::find(common) {
        Ok(daemon) => daemon,
        Err(error) => return vec![failed("settings", error)],
    };
    let asked = daemon.fetch::<List<Check>>(daemon.request(Method::POST, &["v1", "checks"], &[])).await;
    let (first, rest) = match asked {
        Ok(reply) => (Check::new("daemon", Grade::Ok, format!("at {}", daemon.address)), reply.body.data),
        Err(error) if Exit::of(&error) == Exit::Unavailable && common.url.is_none() => {
            let first = failed("daemon", anyhow::anyhow!("{error}. The rest is as this user sees it"));
            let own =
                async { daemon::run_checks(Settings::load(&common.sources.clone().into(), &KINDS)?).await };
            (first, own.await.unwrap_or_else(|error| vec![failed("settings", error)]))
        }
        Err(error) => (failed("daemon", error), Vec::new()),
    };
    [first].into_iter().chain(rest).collect()
}
