//! `cli-bridge sessions open` and `sessions adopt`.

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Action {}

pub async fn run(action: Action) -> Result<()> {
    match action {}
}
