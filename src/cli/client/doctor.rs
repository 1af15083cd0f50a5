//! `cli-bridge doctor`.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::replies::List;
use super::{Common, block_on};
use crate::checkup::{Check, Grade};
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::config::Settings;
use crate::daemon;

pub fn run(common: &Common) -> Result<()> {
    let checks = examine(common);
    if common.json {
        output::line(json!({ "object": "list", "data": checks }))?;
    } else {
        let row = |check: &Check| [word(check.grade).into(), check.name.clone(), check.detail.clone()];
        output::table([""; 3], checks.iter().map(row))?;
    }
    let failed = Vec::from_iter(
        checks.iter().filter(|check| check.grade == Grade::Failed).map(|check| check.name.as_str()),
    );
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// The daemon makes the checks, since it has its workers' account, variables and sandbox.
fn examine(common: &Common) -> Vec<Check> {
    let failed = |name, error: anyhow::Error| Check::new(name, Grade::Failed, format!("{error:#}"));
    let daemon = match common.daemon() {
        Ok(daemon) => daemon,
        Err(error) => return vec![failed("settings", error)],
    };
    let asked = block_on(daemon.fetch::<List<Check>>(daemon.request(Method::POST, &["v1", "checks"], &[])));
    let (first, rest) = match asked {
        Ok(reply) => (Check::new("daemon", Grade::Ok, format!("at {}", daemon.address)), reply.body.data),
        Err(error) if Exit::of(&error) == Exit::Unavailable && common.url.is_none() => {
            let first = failed("daemon", anyhow::anyhow!("{error}. The rest is as this user sees it"));
            let own = Settings::load(&common.flags()).and_then(daemon::examine);
            (first, own.unwrap_or_else(|error| vec![failed("settings", error)]))
        }
        Err(error) => (failed("daemon", error), Vec::new()),
    };
    [first].into_iter().chain(rest).collect()
}

fn word(grade: Grade) -> &'static str {
    match grade {
        Grade::Ok => "ok",
        Grade::Absent => "absent",
        Grade::Warning => "warning",
        Grade::Failed => "FAILED",
    }
}
