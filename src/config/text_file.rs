//! Reads the files that settings come from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

/// The value that the systemd units pass for a credential whose file is missing. Without a fallback the unit would fail
/// to start, and systemd would retry forever.
pub const MISSING_CREDENTIAL: &str = "cli-bridge:missing";

/// Which files of secrets to read. A subcommand's user may not be allowed to read them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Read,
    /// Only the bearer, and only if it is readable.
    BearerOnly,
    Skipped,
}

pub fn read(path: &Path) -> Result<String> {
    let bytes = read_bytes(path).with_context(|| format!("cannot read {}", path.display()))?;
    // UTF-16 with no byte order mark is valid UTF-8 that is full of zeros.
    let text =
        bytes.utf8_chunks().next().and_then(|chunk| chunk.valid().split('\0').next()).unwrap_or_default();
    if text.len() < bytes.len() {
        let line = text.matches('\n').count() + 1;
        bail!("{}, line {line}: this is not UTF-8 text; save the file as UTF-8", path.display());
    }
    ensure!(
        text != MISSING_CREDENTIAL,
        "the file behind the credential {} does not exist; `systemctl cat cli-bridge` names it",
        path.file_name().unwrap_or_default().display()
    );
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A pipe, as in `--env-file <(pass bridge)`, can be read only once, so its content is cached.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    static PIPED: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if path.is_file() {
        return fs::read(path);
    }
    let mut piped = PIPED.lock();
    if let Some(bytes) = piped.get(path) {
        return Ok(bytes.clone());
    }
    let bytes = fs::read(path)?;
    piped.insert(path.into(), bytes.clone());
    Ok(bytes)
}
