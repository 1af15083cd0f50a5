//! Removes secrets from a profile, before the model or another caller sees it.
//!
//! In a server's definition, only fields that are known to be safe are kept. The rest of a profile is meant to be read,
//! so there a value is hidden only if its key or its text looks like a credential, at any depth.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

const MASK: &str = "***";

const PROSE_KEYS: [&str; 4] = ["description", "instructions", "prompt", "systemPrompt"];
/// `command` and `url` are not listed, because any part of them can be a secret.
const SAFE_IN_A_SERVER: [&str; 6] = ["disabled", "enabled", "name", "timeout", "transport", "type"];
const SERVER_WORDS: &str = "mcp mcpserver server";
/// A value is secret if its key contains one of these words, in the singular or the plural.
const SECRET_WORDS: &str = "apikey arg argument argv auth authorization bearer cmd command connection cookie credential \
                            dsn endpoint env environment header key pass passphrase passwd password pat pwd secret token \
                            uri url value var variable webhook";

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Z]?[a-z]+|[A-Z]+").expect("it is constant"));
/// Matches a URL, a login, an assignment, a command-line option or a header.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)://|:\S+@|\w=\S|\s--?[a-z][\w-]*[ =]|bearer \S|(key|token|secret|password|auth\w*|cookie)"?\s*:"#;
    Regex::new(pattern).expect("it is constant")
});

/// The role of a value, which decides how much of it is shown. A list has the shape of its items.
#[derive(Clone, Copy)]
enum Shape {
    /// Text for the model, which is never hidden.
    Prose,
    Text,
    Secret,
    /// Servers by name, or a list of them or of their names.
    Servers,
    Server,
    /// A server's variables or headers. Only their names are shown.
    Names,
}

/// The document with `***` in place of each value that may be a secret.
pub fn masked(document: &Map<String, Value>) -> Map<String, Value> {
    entries(document, Shape::Text, Some(MASK))
}

/// The document without the values that may be secrets.
pub fn only_safe(document: &Map<String, Value>) -> Map<String, Value> {
    entries(document, Shape::Text, None)
}

/// Whether `text` looks like a server's name, and not like a URL or a command.
pub fn is_label(text: &str) -> bool {
    text.chars().all(|letter| letter.is_alphanumeric() || " -_./@".contains(letter))
        && !CREDENTIAL.is_match(text)
}

impl Shape {
    /// The shape of the value under `key`, in an object of this shape.
    fn of(self, key: &str) -> Self {
        let has_word = |known: &str| {
            WORD.find_iter(key).map(|word| word.as_str().to_lowercase()).any(|word| {
                known.split(' ').any(|known| word == known || word.strip_suffix('s') == Some(known))
            })
        };
        match self {
            Self::Secret | Self::Names => Self::Secret,
            Self::Servers if key == "mcpServers" => Self::Servers,
            Self::Servers => Self::Server,
            Self::Server if SAFE_IN_A_SERVER.contains(&key) => Self::Text,
            Self::Server if ["env", "headers"].contains(&key) => Self::Names,
            Self::Server => Self::Secret,
            Self::Prose | Self::Text if has_word(SECRET_WORDS) => Self::Secret,
            Self::Prose | Self::Text if has_word(SERVER_WORDS) => Self::Servers,
            Self::Prose | Self::Text if PROSE_KEYS.contains(&key) => Self::Prose,
            Self::Prose | Self::Text => Self::Text,
        }
    }
}

fn entries(object: &Map<String, Value>, shape: Shape, mask: Option<&str>) -> Map<String, Value> {
    let entry = |(key, value): (&String, &Value)| match CREDENTIAL.is_match(key) {
        false => Some((key.clone(), filter(value, shape.of(key), mask)?)),
        true => mask.map(|mask| (mask.into(), mask.into())),
    };
    object.iter().filter_map(entry).collect()
}

fn filter(value: &Value, shape: Shape, mask: Option<&str>) -> Option<Value> {
    let kept = match (value, shape) {
        (Value::Null | Value::Bool(_), _) | (Value::Number(_), Shape::Prose | Shape::Text) => value.clone(),
        (Value::String(_), Shape::Prose) => value.clone(),
        (Value::String(text), Shape::Text) if !CREDENTIAL.is_match(text) => value.clone(),
        (Value::String(text), Shape::Servers) if is_label(text) => value.clone(),
        (Value::Array(items), Shape::Servers) => {
            let shape_of = |item: &Value| if item.is_string() { Shape::Servers } else { Shape::Server };
            items.iter().filter_map(|item| filter(item, shape_of(item), mask)).collect()
        }
        (Value::Array(items), Shape::Prose | Shape::Text) => {
            items.iter().filter_map(|item| filter(item, shape, mask)).collect()
        }
        (Value::Object(object), Shape::Prose | Shape::Text) if object.contains_key("command") => {
            entries(object, Shape::Server, mask).into()
        }
        (Value::Object(object), shape) if !matches!(shape, Shape::Secret) => {
            entries(object, shape, mask).into()
        }
        _ => return mask.map(Value::from),
    };
    let is_empty = kept == Value::Array(Vec::new()) || kept == Value::Object(Map::new());
    Some(kept).filter(|kept| !is_empty || kept == value)
}
