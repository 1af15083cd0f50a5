//! `cli-bridge harness forget-quota`: makes the daemon forget what a harness has reported of its subscription.

use anyhow::Result;
use reqwest::Method;

use super::daemon::{Common, Daemon, parse_path_segment};
use super::replies::Deletion;
use crate::cli::exit::Exit;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Options {
    /// The harness
    #[arg(value_parser = parse_path_segment)]
    name: String,
    #[command(flatten)]
    common: Common,
}

pub async fn forget(Options { name, common }: Options) -> Result<()> {
    let daemon = Daemon::find(&common)?;
    let reply =
        daemon.fetch::<Deletion>(daemon.request(Method::DELETE, &["v1", "quota", &name], &[])).await?;
    if reply.body.deleted == 0 {
        return Err(Exit::Refused.with(format!("no quota is known of a harness {name:?}")));
    }
    Ok(reply.print(common.json, |_| output::line("forgotten"))?)
}
