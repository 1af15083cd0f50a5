//! Sets up logging. If standard error leads to the journal, logs go there directly, with their fields.

use std::io::{self, IsTerminal};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, fmt};

/// A helper is a worker or a terminal's host. Outside the journal it logs only warnings, since its log is a file that
/// is read only if it is not empty.
pub fn start(is_helper: bool) {
    let journal = is_stderr_the_journal().then(tracing_journald::layer).and_then(Result::ok);
    let journal =
        journal.map(|layer| layer.with_field_prefix(None).with_syslog_identifier("cli-bridge".into()));
    let level = if is_helper && journal.is_none() { LevelFilter::WARN } else { LevelFilter::INFO };
    let plain = journal.is_none().then(|| {
        let layer = fmt::layer().with_target(false).with_ansi(io::stderr().is_terminal());
        layer.with_writer(io::stderr).log_internal_errors(false)
    });
    let filter = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    // rmcp logs several lines for each request, and below `info` whole prompts.
    let quiet_mcp = Targets::new().with_default(LevelFilter::TRACE).with_target("rmcp", LevelFilter::ERROR);
    tracing_subscriber::registry().with(filter).with(quiet_mcp).with(journal).with(plain).init();
}

/// The variable is inherited, so it counts only if it names this very stream.
fn is_stderr_the_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}
