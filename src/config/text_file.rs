//! Reads the files that settings come from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};

use super::MISSING_CREDENTIAL;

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

/// A pipe, as in `--env-file <(pass bridge)`, gives its text only once, so that is kept for later readings.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    static PIPED: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if path.is_file() {
        return fs::read(path);
    }
    let mut piped = PIPED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(bytes) = piped.get(path) {
        return Ok(bytes.clone());
    }
    let bytes = fs::read(path)?;
    piped.insert(path.into(), bytes.clone());
    Ok(bytes)
}
