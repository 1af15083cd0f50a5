//! Resolves `[keys.*]`: reads each API key from its file, and keeps only its hash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::paths::Paths;
use super::text_file::{self, Secrets};
use super::{Env, file};
use crate::model::api_key::{self, PREFIX, mentions_key};
use crate::model::{KeyHash, KeyLimits};

#[derive(Debug, Clone)]
pub struct Key {
    pub name: String,
    /// `None` if secrets were not read.
    pub hash: Option<KeyHash>,
    /// The file that holds the key. `None` if that is a credential, and this process was given none.
    pub file: Option<PathBuf>,
    /// Its workspaces are where `written_workspaces` lead now, in the same order.
    pub limits: KeyLimits,
    pub written_workspaces: Vec<PathBuf>,
}

pub fn resolve(written: &BTreeMap<String, file::Key>, paths: &Paths, secrets: Secrets) -> Result<Vec<Key>> {
    let mut keys: Vec<Key> = Vec::new();
    for (name, table) in written {
        api_key::check_name(name).context("keys")?;
        let key = resolve_one(name, table, paths, secrets).with_context(|| format!("keys.{name}"))?;
        if let Some(twin) = keys.iter().find(|other| other.hash.is_some() && other.hash == key.hash) {
            bail!("keys.{name} and keys.{} have the same key; {}", twin.name, how_to_make_one());
        }
        keys.push(key);
    }
    Ok(keys)
}

/// Removes the variables that hold a key, such as an `OPENAI_API_KEY` that is meant for the bridge's clients.
pub fn remove_from(env: &mut Env, warnings: &mut Vec<String>) {
    for (name, _) in env.extract_if(.., |_, value| api_key::check_secret(value.trim()).is_ok()) {
        warnings.push(format!("{name} holds a key of the bridge, so no CLI gets it"));
    }
}

fn resolve_one(name: &str, table: &file::Key, paths: &Paths, secrets: Secrets) -> Result<Key> {
    let is_key = |path: &PathBuf| {
        path.to_string_lossy().trim().starts_with(PREFIX) && !paths.of_setting(path).exists()
    };
    ensure!(
        !table.key_file.as_ref().is_some_and(is_key),
        "key_file is the path of a file, and not the key itself"
    );
    let file = table.key_file.as_deref().map(|path| paths.of_setting(path));
    let file = file.or_else(|| paths.credential(&format!("key-{name}")));
    let read = || {
        let path = file.as_ref().with_context(|| format!("it needs a key_file; {}", how_to_make_one()))?;
        let text = text_file::read(path)?;
        let invalid = |why| anyhow!("{}: {why}; {}", path.display(), how_to_make_one());
        api_key::check_secret(text.trim()).map_err(invalid)?;
        anyhow::Ok(KeyHash::of(text.trim().as_bytes()))
    };
    let written_workspaces = Vec::from_iter(table.workspaces.iter().map(|dir| paths.of_setting(dir)));
    let limits = KeyLimits {
        models: table.models.clone(),
        agent: table.agent,
        permissions: table.permissions,
        workspaces: written_workspaces.iter().map(|dir| real_path(dir)).collect(),
        images: table.images,
        cad: table.cad,
        expires_at: table.expires.as_deref().map(api_key::parse_expiry).transpose()?,
        turns_at_once: table.turns_at_once,
        requests_per_day: table.requests_per_day,
        tokens_per_day: table.tokens_per_day,
    };
    limits.check()?;
    let hash = (secrets == Secrets::Read).then(read).transpose()?;
    Ok(Key { name: name.into(), hash, file, limits, written_workspaces })
}

/// Resolves as much of `dir` as exists.
fn real_path(dir: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        Some(
            start
                .canonicalize()
                .ok()?
                .components()
                .chain(dir.strip_prefix(start).ok()?.components())
                .collect(),
        )
    };
    dir.ancestors().find_map(resolve).filter(|real: &PathBuf| real.to_str().is_some()).unwrap_or(dir.into())
}

/// Replaces an error's message if it quotes a key that was written into the settings.
pub fn without_key(message: String) -> String {
    if mentions_key(&message) {
        "a key cannot be written here; put it in a file, and name that in key_file".into()
    } else {
        message
    }
}

fn how_to_make_one() -> String {
    format!("`echo {PREFIX}$(openssl rand -hex 32) > FILE` makes a key")
}
