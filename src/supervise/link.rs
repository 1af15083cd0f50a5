//! What both ends of a link agree on: one JSON value a line, of which the first is the process's greeting.
//!
//! After an upgrade or a rollback the two ends are of different releases, so these rules hold for every link:
//!
//! - A new field needs `#[serde(default)]`. Nothing is renamed or removed.
//! - A new command, or a field that an older process must not ignore, needs a new capability. The daemon uses it only
//!   with a process whose greeting lists that capability.
//! - A process closes the link on a command that it cannot read, because the daemon would otherwise wait for its effect.
//! - The daemon skips a report that it cannot read, unless [`Supervised::substitute_report`] has a replacement.
//! - The version changes only if none of that is enough. A daemon refuses a newer version, and speaks all older ones.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

/// Room for the largest request or CLI line, with its escapes.
pub const MAX_LINE_BYTES: usize = 256 << 20;

/// One kind of process that outlives the daemon. The implementing type is the directory of one such process.
pub trait Supervised: Clone + Send + Sync + 'static {
    /// What logs call this kind of process.
    const NAME: &str;
    const VERSION: u32;
    /// The capabilities of this release.
    const CAPABILITIES: &[Self::Capability];
    /// Tells the process to kill what it started, and exit.
    const QUIT: Self::Command;

    type Capability: Copy + PartialEq + Serialize + DeserializeOwned + Send + Sync;
    /// The process's state, as its greeting gives it. The default stands for a dead process.
    type Hello: Default + Serialize + DeserializeOwned + Send;
    type Command: Serialize + DeserializeOwned + Send + Sync;
    type Report: DeserializeOwned + Send;

    fn path(&self) -> &Path;

    fn socket(&self) -> PathBuf;

    fn spool(&self) -> PathBuf;

    fn pid(hello: &Self::Hello) -> i32;

    /// Kills whatever the process left running when it died. Blocks.
    fn kill_leftovers(&self);

    /// A replacement for a newer release's report, if skipping that report would break a count or lose an end.
    fn substitute_report(line: &str) -> Option<Self::Report>;

    fn log(&self) -> PathBuf {
        self.path().join("log")
    }

    /// Opens the log for use as the process's standard error.
    fn open_log(&self) -> io::Result<File> {
        OpenOptions::new().create(true).append(true).mode(0o600).open(self.log())
    }
}

/// The first line on every link.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Greeting<P: Supervised> {
    pub version: u32,
    /// The first release sends none.
    #[serde(default, deserialize_with = "known_capabilities")]
    pub capabilities: Vec<P::Capability>,
    #[serde(flatten)]
    pub hello: P::Hello,
}

/// Leaves out the capabilities that only a newer release knows.
fn known_capabilities<'de, D: Deserializer<'de>, C: DeserializeOwned>(list: D) -> Result<Vec<C>, D::Error> {
    Ok(Vec::<serde_json::Value>::deserialize(list)?.into_iter().flat_map(serde_json::from_value).collect())
}

/// Appends `message` and a newline.
pub fn encode(message: &impl Serialize, line: &mut Vec<u8>) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *line, message)?;
    line.push(b'\n');
    Ok(())
}

/// Reads one message. A line that its sender died while writing is an error, as a closed link is. Blocks.
pub fn receive<T: DeserializeOwned>(lines: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    lines.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
