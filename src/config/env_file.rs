//! `.env` files, which are parsed and never exported.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::Env;

/// Private characters, which stand in for these while a value is read as it was written.
const DOLLAR: &str = "\u{e000}";
const ESCAPED_DOLLAR: &str = "\u{e001}";

pub fn read(path: &Path) -> Result<Env> {
    let text = super::read_text(path)?;
    parse(&text).with_context(|| path.display().to_string())
}

/// From a file that may be any project's, and so hold anything.
pub fn read_one(path: &Path, name: &str) -> Env {
    let text = super::read_text(path).unwrap_or_default();
    Env::from_iter(entries(&text).into_iter().flatten().filter(|(found, _)| found == name))
}

fn parse(text: &str) -> Result<Env> {
    let mut env = Env::new();
    let mut previous: Option<String> = None;
    let unexpanded = entries(&text.replace(r"\$", ESCAPED_DOLLAR).replace('$', DOLLAR));
    for (entry, written) in entries(text).into_iter().zip(unexpanded) {
        // The library's own message quotes the line, which may hold a secret.
        let ((name, value), (_, written)) = entry.ok().zip(written.ok()).ok_or_else(|| {
            let place =
                previous.as_ref().map_or("the first entry".into(), |name| format!("the entry after {name}"));
            anyhow!(
                "{place} is not NAME=value; put a value with spaces, quotes or backslashes in single quotes"
            )
        })?;
        let was_expanded = value.matches('$').count() < written.matches(DOLLAR).count();
        let is_set = |name| env.contains_key(name) || std::env::var_os(name).is_some();
        // It would be left out without a word, and a bearer could end up empty.
        ensure!(
            !was_expanded || written.split(DOLLAR).skip(1).map(variable_at).all(is_set),
            "a $ in the value of {name} names no variable that is set; put the value in single quotes, or write ${{NAME}}"
        );
        previous = Some(name.clone());
        env.insert(name, value);
    }
    Ok(env)
}

fn entries(text: &str) -> Vec<dotenvy::Result<(String, String)>> {
    // With carriage returns alone, a first comment would swallow the whole file.
    dotenvy::from_read_iter(text.replace("\r\n", "\n").replace('\r', "\n").as_bytes()).collect()
}

/// As the library reads the text after a `$`.
fn variable_at(text: &str) -> &str {
    match text.strip_prefix('{') {
        Some(braced) => braced.split('}').next(),
        None => text.split(|it: char| !it.is_alphanumeric()).next(),
    }
    .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_entries_as_people_write_them() {
        let env = parse("# note\rexport A = 1 # why\r\n\r\nB='two words'\r\nC=\r\n").unwrap();
        assert_eq!(Vec::from_iter(env.iter().map(|(k, v)| format!("{k}={v}"))), ["A=1", "B=two words", "C="]);
    }

    #[test]
    fn a_dollar_is_expanded_kept_or_refused_but_never_dropped() {
        let env = parse("A_1=x\nB=${A_1}y\nC='$ecret'\nD=\\$ecret\nE=\"${B}\\$\"").unwrap();
        assert_eq!(Vec::from_iter(env.values()), ["x", "xy", "$ecret", "$ecret", "xy$"]);
        for value in ["$ecret", "ab$ecret", "pa$$ecret", "${ecret}", "ecret$", "$A_1"] {
            let message = parse(&format!("A_1=x\nTOKEN={value}")).unwrap_err().to_string();
            assert!(message.contains("value of TOKEN") && !message.contains("ecret"), "{message}");
        }
    }

    #[test]
    fn a_bad_entry_is_located_without_being_quoted() {
        let message = parse("A=1\nTOKEN=very secret\n").unwrap_err().to_string();
        assert!(message.starts_with("the entry after A is not NAME=value"), "{message}");
        assert!(!message.contains("secret"));
    }
}
