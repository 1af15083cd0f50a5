//! A variable set from outside. It is added to the source, so only literals go there.

use serde_json::Value;

/// `use` and `include` are left out: they are keywords only before a `<`.
const KEYWORDS: &[&str] =
    &["assert", "each", "echo", "else", "false", "for", "function", "if", "let", "module", "true", "undef"];

/// `name=literal`.
pub struct Define(String);

impl Define {
    /// An error says what is wrong with the name or the value.
    pub fn new(name: &str, value: &Value) -> Result<Self, &'static str> {
        check_name(name)?;
        Ok(Self(format!("{name}={}", literal(value)?)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Adds them as OpenSCAD does with `-D`, which would show them to every user of the host. After its mark for the end
/// of a file, an assignment beats the source's own with no warning.
pub fn append(source: &mut String, defines: &[Define]) {
    if !defines.is_empty() {
        source.push_str("\n\u{3}\n");
        source.extend(defines.iter().flat_map(|define| [define.as_str(), ";\n"]));
    }
}

fn check_name(name: &str) -> Result<(), &'static str> {
    let word = name.strip_prefix('$').unwrap_or(name);
    let is_identifier = word.starts_with(|first: char| !first.is_ascii_digit())
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_identifier {
        return Err("a name is made of A-Z a-z 0-9 _, with no digit first, and may have a $ before it");
    }
    if KEYWORDS.contains(&name) {
        return Err("this name is one of OpenSCAD's keywords");
    }
    Ok(())
}

fn literal(value: &Value) -> Result<String, &'static str> {
    match value {
        // JSON writes these as OpenSCAD does.
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            Ok(format!("[{}]", items.iter().map(literal).collect::<Result<Vec<_>, _>>()?.join(",")))
        }
        Value::Null | Value::Object(_) => Err("must be a string, a number, a boolean or a list of those"),
    }
}

/// JSON's escapes will not do, since OpenSCAD lacks `\b` and `\f`.
fn quoted(text: &str) -> Result<String, &'static str> {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match letter {
            '\0' => return Err("OpenSCAD's strings cannot hold the character U+0000"),
            '"' | '\\' => quoted.extend(['\\', letter]),
            // `*/` would end a comment that the source had left open.
            _ if letter.is_control() || letter == '/' => quoted += &format!("\\u{:04x}", u32::from(letter)),
            _ => quoted.push(letter),
        }
    }
    Ok(quoted + "\"")
}
