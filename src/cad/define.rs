//! A variable that the request sets. It is appended to the source, so its value can only be a literal.

use serde_json::Value;

/// `use` and `include` are left out: they are keywords only before a `<`.
const KEYWORDS: &[&str] =
    &["assert", "each", "echo", "else", "false", "for", "function", "if", "let", "module", "true", "undef"];

/// `name=literal`.
pub struct Define(String);

#[derive(Debug, thiserror::Error)]
pub enum DefineError {
    #[error("a name is made of A-Z a-z 0-9 _, with no digit first, and may have a $ before it")]
    BadName,
    #[error("this name is one of OpenSCAD's keywords")]
    Keyword,
    #[error("must be a string, a number, a boolean or a list of those")]
    BadType,
    #[error("OpenSCAD's strings cannot hold the character U+0000")]
    NulCharacter,
}

impl Define {
    pub fn new(name: &str, value: &Value) -> Result<Self, DefineError> {
        let word = name.strip_prefix('$').unwrap_or(name);
        let is_identifier = word.starts_with(|first: char| !first.is_ascii_digit())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        match is_identifier {
            false => Err(DefineError::BadName),
            true if KEYWORDS.contains(&name) => Err(DefineError::Keyword),
            true => Ok(Self(format!("{name}={}", literal(value)?))),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Appends the defines as OpenSCAD itself does for `-D`. That flag would show them to every user of the host.
/// U+0003 is OpenSCAD's end-of-file mark, after which an assignment overrides the source's own with no warning.
pub fn append(source: &mut String, defines: &[Define]) {
    if !defines.is_empty() {
        source.push_str("\n\u{3}\n");
        source.extend(defines.iter().flat_map(|define| [define.as_str(), ";\n"]));
    }
}

fn literal(value: &Value) -> Result<String, DefineError> {
    match value {
        // JSON writes these as OpenSCAD does.
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            Ok(format!("[{}]", items.iter().map(literal).collect::<Result<Vec<_>, _>>()?.join(",")))
        }
        Value::Null | Value::Object(_) => Err(DefineError::BadType),
    }
}

/// JSON's escapes will not do, since OpenSCAD lacks `\b` and `\f`.
fn quoted(text: &str) -> Result<String, DefineError> {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match letter {
            '\0' => return Err(DefineError::NulCharacter),
            '"' | '\\' => quoted.extend(['\\', letter]),
            // `*/` would end a comment that the source had left open.
            _ if letter.is_control() || letter == '/' => quoted += &format!("\\u{:04x}", u32::from(letter)),
            _ => quoted.push(letter),
        }
    }
    Ok(quoted + "\"")
}
