//! What the settings need to know about each kind of CLI. The caller supplies the table, from `harness::KINDS`.

use anyhow::{Result, ensure};

/// Routers put this before model ids, so no harness can use it as its name.
pub const ROUTER_PREFIX: &str = "bridge";

#[derive(Clone, Copy)]
pub struct Kind {
    /// The kind's spelling in `harnesses.<name>.kind` and on the worker link.
    pub name: &'static str,
    /// Another spelling of the built-in harness's name.
    pub alias: Option<&'static str>,
    /// Whether a harness of this name exists without being declared. Any other kind needs a `command`.
    pub is_built_in: bool,
    /// The first words of the CLI's variables, as in `CLAUDE_BIN` and `CLAUDE_CONFIG_DIR`. `None` means its name in
    /// upper case.
    pub variable_prefixes: Option<&'static [&'static str]>,
    pub parent: Option<Parent>,
    pub containers: Containers,
    /// Shown at start-up if a harness's `permissions` are below `full`.
    pub limits_warning: Option<&'static str>,
}

/// A built-in harness that runs the same program. Its settings are inherited, so that its limits cannot be bypassed.
#[derive(Clone, Copy)]
pub struct Parent {
    pub name: &'static str,
    pub shares_models: bool,
}

/// What happens when a harness's `executor` asks for containers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Containers {
    Supported,
    /// The harness is not served, since on the host it would bypass the containers.
    Unsupported,
    /// The harness runs on the host, since it has no tools to confine.
    NotNeeded,
}

impl Kind {
    /// A built-in kind with no special rules.
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            alias: None,
            is_built_in: true,
            variable_prefixes: None,
            parent: None,
            containers: Containers::Supported,
            limits_warning: None,
        }
    }
}

/// The name of the harness that `spelling` means.
pub fn canonical_name(kinds: &[Kind], spelling: &str) -> String {
    let name = spelling.to_lowercase();
    kinds.iter().find(|kind| kind.alias == Some(&name)).map_or(name, |kind| kind.name.into())
}

/// Checks that `name` can be the prefix of a model id. `table` names its source, for the error.
pub fn check_name(name: &str, taken: &[impl AsRef<str>], kinds: &[Kind], table: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    ensure!(
        is_plain && !name.is_empty(),
        "{table}: choose another name, of lower-case letters, digits, - and _"
    );
    ensure!(
        name != ROUTER_PREFIX
            && canonical_name(kinds, name) == name
            && taken.iter().all(|it| it.as_ref() != name),
        "{table}: choose another name, since this one already starts other models' ids"
    );
    Ok(())
}
