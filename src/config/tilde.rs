//! Expands `~` to the home directory. No shell does that for a CLI, which would create a directory named `~`.

use std::path::{Path, PathBuf};

use super::Env;

/// Variables with these suffixes are passed on unchanged, even if they start with `~`.
const SECRET_SUFFIXES: &[&str] = &["API_KEY", "BEARER", "PASSPHRASE", "PASSWORD", "SECRET", "TOKEN"];
/// Variables with these suffixes hold paths separated by colons.
const PATH_LIST_SUFFIXES: &[&str] = &["PATH", "_DIRS", "KUBECONFIG"];

/// Expands `~` alone or before a slash.
pub fn expand_home(path: &Path, home: Option<&Path>) -> PathBuf {
    path.to_str().map_or_else(|| path.into(), |text| expand(text, home).into())
}

pub fn expand_home_in_variables(env: Env, home: Option<&Path>) -> Env {
    let expand_variable = |(name, value): (String, String)| {
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.to_uppercase().ends_with(ending));
        let value = match value {
            secret if ends_in(SECRET_SUFFIXES) => secret,
            list if ends_in(PATH_LIST_SUFFIXES) => {
                Vec::from_iter(list.split(':').map(|item| expand(item, home))).join(":")
            }
            other => expand(&other, home),
        };
        (name, value)
    };
    env.into_iter().map(expand_variable).collect()
}

/// Also expands the value in `--option=~/file`.
pub fn expand_home_in_arguments(arguments: &[String], home: Option<&Path>) -> Vec<String> {
    let expand_argument = |argument: &String| match argument.split_once('=') {
        Some((option, value)) if option.starts_with('-') => format!("{option}={}", expand(value, home)),
        _ => expand(argument, home),
    };
    arguments.iter().map(expand_argument).collect()
}

fn expand(text: &str, home: Option<&Path>) -> String {
    match (text.strip_prefix('~'), home) {
        (Some(""), Some(home)) => home.display().to_string(),
        (Some(rest), Some(home)) if rest.starts_with('/') => {
            home.join(rest.trim_start_matches('/')).display().to_string()
        }
        _ => text.into(),
    }
}
