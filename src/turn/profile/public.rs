//! The part of a profile that the model and other callers may see.
//!
//! A secret can be under any key, so a value is shown only where this file knows it to be prose or a name.

use serde_json::{Map, Value};

const MASK: &str = "***";

/// What may be shown of a value. A list has the shape of its items.
#[derive(Clone, Copy)]
enum Shape {
    /// Written for a reader.
    Prose,
    /// A number, a flag, or text that [`is_label`].
    Label,
    /// A flag, or `allow`, `ask` or `deny`.
    Rule,
    Secret,
    /// An object, of which only these keys are known.
    Fields(&'static [(&'static str, Shape)]),
    /// Things by name, or a list of them or of their names.
    Named(&'static Shape),
    /// Text or a flag that stands for the inner shape.
    LabelOr(&'static Shape),
    ProseOr(&'static Shape),
}

use Shape::{Fields, Label, LabelOr, Named, Prose, ProseOr, Rule, Secret};

const PROMPT: Shape = ProseOr(&Fields(&[("systemPrompt", Prose), ("instructions", Prose)]));
const MODEL: Shape = LabelOr(&Fields(&[
    ("default", Label),
    ("small", Label),
    ("provider", Label),
    ("reasoningEffort", Label),
]));
const RULES: Shape = LabelOr(&Named(&Rule));
const RESOURCE: Shape =
    LabelOr(&Fields(&[("name", Label), ("description", Prose), ("path", Label), ("mode", Label)]));
const SUBAGENT: Shape = Fields(&[
    ("name", Label),
    ("description", Prose),
    ("prompt", PROMPT),
    ("model", MODEL),
    ("tools", RULES),
    ("permissions", RULES),
]);
/// Any part of a command or a URL can be a key.
const SERVER: Shape = Fields(&[
    ("name", Label),
    ("type", Label),
    ("transport", Label),
    ("enabled", Label),
    ("disabled", Label),
    ("timeout", Label),
    ("env", Fields(&[])),
    ("headers", Fields(&[])),
]);
const PROFILE: &[(&str, Shape)] = &[
    ("name", Label),
    ("description", Prose),
    ("version", Label),
    ("tags", Label),
    ("systemPrompt", Prose),
    ("instructions", Prose),
    ("prompt", PROMPT),
    ("model", MODEL),
    ("permissions", RULES),
    ("tools", RULES),
    ("skills", RESOURCE),
    (
        "resources",
        LabelOr(&Fields(&[
            ("name", Label),
            ("path", Label),
            ("files", RESOURCE),
            ("skills", RESOURCE),
            ("instructions", Prose),
        ])),
    ),
    ("subagents", Named(&SUBAGENT)),
    ("mcp", Named(&SERVER)),
    ("mcpServers", Named(&SERVER)),
    ("mcp_servers", Named(&SERVER)),
];

/// With `***` for each value that is not known to be safe.
pub fn masked(document: &Map<String, Value>) -> Map<String, Value> {
    entries(document, |key| field(PROFILE, key), Some(MASK))
}

/// Without those values.
pub fn only_safe(document: &Map<String, Value>) -> Map<String, Value> {
    entries(document, |key| field(PROFILE, key), None)
}

fn field(fields: &[(&str, Shape)], key: &str) -> Shape {
    fields.iter().find(|(name, _)| *name == key).map_or(Secret, |(_, shape)| *shape)
}

fn entries(
    object: &Map<String, Value>,
    shape_of: impl Fn(&str) -> Shape,
    mask: Option<&str>,
) -> Map<String, Value> {
    let entry = |(key, value): (&String, &Value)| match is_label(key) {
        true => Some((key.clone(), filter(value, shape_of(key), mask)?)),
        false => mask.map(|mask| (mask.into(), mask.into())),
    };
    object.iter().filter_map(entry).collect()
}

fn filter(value: &Value, shape: Shape, mask: Option<&str>) -> Option<Value> {
    let hidden = || mask.map(Value::from);
    let kept = match (value, shape) {
        (Value::Null, _) | (Value::String(_), Prose | ProseOr(_)) => return Some(value.clone()),
        (_, Secret) => return hidden(),
        (Value::String(text), Label | LabelOr(_)) if is_label(text) => return Some(value.clone()),
        (Value::Bool(_) | Value::Number(_), Label | LabelOr(_)) => return Some(value.clone()),
        (Value::Bool(_), Rule) => return Some(value.clone()),
        (Value::String(rule), Rule) if matches!(&**rule, "allow" | "ask" | "deny") => {
            return Some(value.clone());
        }
        (Value::Array(items), Named(item)) => {
            items.iter().filter_map(|it| filter(it, LabelOr(item), mask)).collect()
        }
        (Value::Array(items), _) => items.iter().filter_map(|item| filter(item, shape, mask)).collect(),
        (Value::Object(_), LabelOr(inner) | ProseOr(inner)) => return filter(value, *inner, mask),
        (Value::Object(object), Fields(fields)) => entries(object, |key| field(fields, key), mask).into(),
        (Value::Object(object), Named(item)) => {
            entries(object, |key| if key == "mcpServers" { shape } else { *item }, mask).into()
        }
        _ => return hidden(),
    };
    let is_empty = kept == Value::Array(Vec::new()) || kept == Value::Object(Map::new());
    Some(kept).filter(|kept| !is_empty || kept == value)
}

/// Whether it reads as a name or a path, and not as a URL, a login, a header, an assignment or a command's option.
pub fn is_label(text: &str) -> bool {
    let is_plain =
        |letter: char| !letter.is_ascii() || letter.is_alphanumeric() || " -_./:@+*~'(),&".contains(letter);
    text.chars().all(is_plain)
        && !["//", " -", ": "].iter().any(|sign| text.contains(sign))
        && !(text.contains(':') && text.contains('@'))
}
