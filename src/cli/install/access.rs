//! Lets whoever runs the installer call the service, and keeps its bearer from everyone else.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, Item, table, value};

/// The person behind `sudo`, `doas`, `pkexec` or `su`. `None` for root's own login, which needs no entry.
pub fn installer() -> Option<String> {
    let variable = |name| std::env::var(name).ok();
    let by_name = |name| uzers::get_user_by_name(&variable(name)?);
    let by_id = |id: Option<String>| uzers::get_user_by_uid(id?.trim().parse().ok()?);
    let candidates = [
        by_name("SUDO_USER"),
        by_id(variable("SUDO_UID")),
        by_name("DOAS_USER"),
        by_id(variable("PKEXEC_UID")),
        by_id(fs::read_to_string("/proc/self/loginuid").ok()),
    ];
    candidates.into_iter().flatten().find(|user| user.uid() != 0)?.name().to_str().map(String::from)
}

/// Whether the file holds the bearer itself, and every user may read it.
pub fn exposes_bearer(settings_file: &Path) -> Result<bool> {
    let document: DocumentMut = fs::read_to_string(settings_file)?.parse()?;
    let has_bearer = document.get("http").and_then(|http| http.get("bearer")).is_some();
    Ok(has_bearer && fs::metadata(settings_file)?.mode() & 0o004 != 0)
}

/// Adds `name` to `http.allowed_users`, unless it is there.
pub fn allow(name: &str, settings_file: &Path) -> Result<()> {
    let edit = || {
        let Some(text) = with_user(&fs::read_to_string(settings_file)?, name)? else { return Ok(()) };
        // Written in place, so that the file keeps its owner and mode, and a link stays one.
        fs::write(settings_file, text)?;
        println!("{name} is added to http.allowed_users, and so may call the bridge");
        anyhow::Ok(())
    };
    edit().with_context(|| format!("cannot add {name} to http.allowed_users in {}", settings_file.display()))
}

/// The settings with `name` added, or `None` if it is listed already.
fn with_user(settings: &str, name: &str) -> Result<Option<String>> {
    let mut document: DocumentMut = settings.parse()?;
    // With nothing but comments in the file, a new table would go above them.
    let heading = if document.is_empty() { std::mem::take(&mut document).to_string() } else { String::new() };
    let http = document.entry("http").or_insert_with(table).as_table_like_mut();
    let users = http.map(|http| http.entry("allowed_users").or_insert(value(Array::new())));
    let users = users.and_then(Item::as_array_mut).context("it is not a list")?;
    if users.iter().any(|user| user.as_str() == Some(name)) {
        return Ok(None);
    }
    users.push(name);
    let gap = if heading.is_empty() { "" } else { "\n" };
    Ok(Some(format!("{heading}{gap}{document}")))
}

#[cfg(test)]
#[test]
fn the_rest_of_the_settings_stays_as_it_was_written() {
    for (before, after) in [
        ("# Mine\n", Some("# Mine\n\n[http]\nallowed_users = [\"me\"]\n")),
        (
            "[http]\nport = 1 # Mine\n[runs]\n",
            Some("[http]\nport = 1 # Mine\nallowed_users = [\"me\"]\n[runs]\n"),
        ),
        ("http.allowed_users = ['@a']\n", Some("http.allowed_users = ['@a', \"me\"]\n")),
        ("http = { allowed_users = ['me'] }", None),
    ] {
        assert_eq!(with_user(before, "me").unwrap().as_deref(), after);
    }
}
