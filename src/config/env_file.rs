//! `.env` files, which are parsed and never exported.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::Env;

pub fn read(path: &Path) -> Result<Env> {
    let text = super::read_text(path)?;
    parse(&text).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Env> {
    let mut env = Env::new();
    let mut previous: Option<String> = None;
    // With carriage returns alone, a first comment would swallow the whole file.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for entry in dotenvy::from_read_iter(text.as_bytes()) {
        // The library's own message quotes the line, which may hold a secret.
        let (name, value) = entry.map_err(|_| {
            let place =
                previous.as_ref().map_or("the first entry".into(), |name| format!("the entry after {name}"));
            anyhow!(
                "{place} is not NAME=value; put a value with spaces, quotes or backslashes in single quotes"
            )
        })?;
        previous = Some(name.clone());
        env.insert(name, value);
    }
    Ok(env)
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
    fn a_bad_entry_is_located_without_being_quoted() {
        let message = parse("A=1\nTOKEN=very secret\n").unwrap_err().to_string();
        assert!(message.starts_with("the entry after A is not NAME=value"), "{message}");
        assert!(!message.contains("secret"));
    }
}
