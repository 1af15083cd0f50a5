//! Applies variables and flags over the settings file, and records the source of each value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use config::{Config, ConfigError, FileFormat, Value};
use serde::de::DeserializeOwned;

use super::keys::without_key;
use super::kind::Kind;
use super::variables::{self, Meaning};
use super::{Env, Flags};

pub struct Layers {
    file: Config,
    file_name: String,
    /// By key: the value, and the variable or flag that gave it.
    overrides: BTreeMap<String, (Value, String)>,
    harnesses: BTreeSet<String>,
    pub warnings: Vec<String>,
}

impl Layers {
    pub fn from_file(path: Option<&Path>, kinds: &[Kind]) -> Result<Self> {
        let text = path.map(super::text_file::read).transpose()?.unwrap_or_default();
        let file_name = path.map_or("the defaults".into(), |path| path.display().to_string());
        let file = Config::builder()
            .add_source(config::File::from_str(&text, FileFormat::Toml))
            .build()
            .map_err(|error| {
                let message = without_excerpt(&error);
                anyhow!(
                    "{file_name} is not valid TOML: {message}{}",
                    pasting_hint(&text, &message).unwrap_or_default()
                )
            })?;
        let declared = file.get_table("harnesses").unwrap_or_default().into_keys();
        let built_in = kinds.iter().filter(|kind| kind.is_built_in);
        let harnesses = built_in.map(|kind| kind.name.to_owned()).chain(declared).collect();
        Ok(Self { file, file_name, overrides: BTreeMap::new(), harnesses, warnings: Vec::new() })
    }

    /// Applies one layer of variables. An empty value counts as unset.
    pub fn apply_variables(&mut self, env: &Env, kinds: &[Kind]) -> Result<()> {
        for (name, value) in env.iter().filter(|(_, value)| !value.trim().is_empty()) {
            let value = value.trim();
            if let Some(proper) = variables::miscased(name, false, kinds) {
                bail!("the variable {name} would have no effect; set {proper}, or unset it");
            }
            match variables::meaning(name, kinds) {
                Meaning::Setting(key) if variables::is_list(key) => {
                    let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
                    self.set(key, items.collect::<Vec<_>>(), name);
                }
                Meaning::Setting(key) => self.set(key, value, name),
                Meaning::HarnessSetting { harness, key } if self.harnesses.contains(harness) => {
                    self.set_for_harness(harness, key, value, name);
                }
                Meaning::TargetSetting(key) => self.set_for_target(key, value, name),
                Meaning::UnknownPoolSetting => {
                    let known = Vec::from_iter(variables::POOL_SETTINGS.iter().map(|(suffix, _)| *suffix));
                    bail!("{name} is no setting of a pool; those end in {}", known.join(", "));
                }
                Meaning::Approval { unlimited, .. } if value.eq_ignore_ascii_case(unlimited) => {}
                Meaning::Approval { harness, .. } => bail!(
                    "{name} asks for a limit that the bridge does not pass on; unset it, and set \
                     harnesses.{harness}.permissions to \"read-only\" or \"none\""
                ),
                Meaning::OtherJail
                    if ["off", "0", "false", "no"].contains(&value.to_lowercase().as_str()) => {}
                Meaning::OtherJail => bail!(
                    "{name} asks for a limit that the bridge does not pass on; unset it. BRIDGE_JAIL_MODE confines an \
                     agent's files, and a pool's `network` limits its network"
                ),
                Meaning::HarnessSetting { harness, .. } => {
                    self.warnings.push(format!("{name} has no effect: there is no harness named {harness}"));
                }
                Meaning::Unsupported => self.warnings.push(format!("{name} has no effect on this version")),
                Meaning::ProviderKey | Meaning::Foreign => {}
            }
        }
        Ok(())
    }

    pub fn apply_flags(&mut self, flags: &Flags) -> Result<()> {
        if let Some(host) = &flags.host {
            self.set("http.host", host.as_str(), "--host");
        }
        if let Some(port) = flags.port {
            self.set("http.port", port, "--port");
        }
        for (key, path, flag) in [
            ("state_dir", &flags.sources.state_dir, "--state-dir"),
            ("terminal.socket", &flags.socket, "--socket"),
        ] {
            if let Some(path) = path {
                self.set(key, path.to_str().with_context(|| format!("{flag} is not UTF-8"))?, flag);
            }
        }
        Ok(())
    }

    /// Deserialises the merged settings. Also returns the values as they were written, without defaults.
    pub fn merge<T: DeserializeOwned>(&self) -> Result<(T, serde_json::Value)> {
        let mut builder = Config::builder().add_source(self.file.clone());
        for (key, (value, _)) in &self.overrides {
            builder = builder.set_override(key, value.clone())?;
        }
        let merged = builder.build()?;
        let file = serde_path_to_error::deserialize(merged.clone()).map_err(|error| {
            let key = error.path().to_string();
            // A table that is read whole, as `jail` is, has a bad variable's error at the table.
            let hint = quoting_hint(&key).unwrap_or_default();
            anyhow!("{}: {}{hint}", self.describe_table(&key), without_key(reason(error.inner())))
        })?;
        Ok((file, merged.try_deserialize()?))
    }

    /// A key with its source, for messages.
    pub fn describe(&self, key: &str) -> String {
        format!("{key} (from {})", self.overrides.get(key).map_or(&self.file_name, |(_, source)| source))
    }

    /// Describes one of the table's overridden keys, or else the table itself.
    pub fn describe_table(&self, table: &str) -> String {
        let overridden = self.overrides.keys().find(|key| key.starts_with(&format!("{table}.")));
        self.describe(overridden.map_or(table, String::as_str))
    }

    pub fn is_overridden(&self, key: &str) -> bool {
        self.overrides.contains_key(key)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>, source: &str) {
        self.overrides.insert(key.to_owned(), (value.into(), source.to_owned()));
    }

    fn set_for_target(&mut self, key: &str, value: &str, variable: &str) {
        let targets = self.file.get_table("notifications").unwrap_or_default().into_keys();
        match targets.filter(|target| variables::target_variable(target, key) == variable).min() {
            Some(target) => self.set(&format!("notifications.{target}.{key}"), value, variable),
            None => {
                self.warnings.push(format!("{variable} has no effect: `notifications` has no such target"))
            }
        }
    }

    fn set_for_harness(&mut self, harness: &str, key: &str, value: &str, source: &str) {
        let path = format!("harnesses.{harness}.{key}");
        if key == "command" {
            // The variable names the program; arguments from the file stay.
            let arguments = self.file.get::<Vec<String>>(&path).unwrap_or_default().into_iter().skip(1);
            self.set(&path, [value.to_owned()].into_iter().chain(arguments).collect::<Vec<_>>(), source);
        } else {
            self.set(&path, value, source);
        }
    }
}

/// The error's message without the key, which the caller adds.
fn reason(error: &ConfigError) -> String {
    match error {
        ConfigError::At { error, .. } => reason(error),
        ConfigError::Type { unexpected, expected, .. } => format!("expected {expected}, found {unexpected}"),
        other => other.to_string(),
    }
}

/// The error's message without the quoted line, which may hold a secret.
fn without_excerpt(error: &ConfigError) -> String {
    let message = error.to_string();
    let is_excerpt =
        |line: &str| line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|');
    message.lines().filter(|line| !line.is_empty() && !is_excerpt(line)).collect::<Vec<_>>().join(": ")
}

/// TOML reads `[models.gpt-5.5]` as a table `5` in the alias `gpt-5`.
fn quoting_hint(key: &str) -> Option<&'static str> {
    let (_, last) = key.strip_prefix("models.")?.rsplit_once('.')?;
    last.starts_with(|first: char| first.is_ascii_digit())
        .then_some("; a name with a dot needs quotes, as in [models.\"gpt-5.5\"]")
}

/// Points out a leftover from copying and pasting on the error's line, which the parser's message does not name.
fn pasting_hint(text: &str, message: &str) -> Option<&'static str> {
    let number: usize = message.split_once("line ")?.1.split(',').next()?.parse().ok()?;
    match text.lines().nth(number.checked_sub(1)?)? {
        line if line.starts_with("```") => Some("; remove the Markdown fence"),
        line if line.contains(['\u{a0}', '\u{200b}']) => {
            Some("; that line has a no-break or zero-width space")
        }
        line if line.contains(['“', '”', '‘', '’']) => Some("; that line has a curly quote"),
        _ => None,
    }
}
