//! Rewrites a JSON Schema, as generators and older drafts write it, in draft 2020-12. Providers refuse anything else.

use std::fmt;

use indexmap::{IndexMap, IndexSet};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// JSON that keeps the order of its keys, because the order of a schema's properties steers the model.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Schema {
    Object(Keywords),
    List(Vec<Schema>),
    Scalar(Value),
}

pub type Keywords = IndexMap<String, Schema>;

/// The keywords whose value is a schema, or a list of them.
const SUBSCHEMAS: &str = "additionalProperties allOf anyOf contains else if items not oneOf prefixItems propertyNames \
                          then unevaluatedItems unevaluatedProperties";
/// The keywords whose value has a schema for each name.
const NAMED_SUBSCHEMAS: [&str; 5] =
    ["$defs", "definitions", "dependentSchemas", "patternProperties", "properties"];

impl Schema {
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Scalar(value) = self { value.as_str() } else { None }
    }

    pub fn as_object(&self) -> Option<&Keywords> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    /// Empty unless this is a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn of(value: impl Into<Value>) -> Self {
        Self::Scalar(value.into())
    }

    pub fn to_json(&self) -> String {
        crate::http::json::raw(self).to_string()
    }

    /// Rewrites this schema and those inside it. Each keeps its meaning.
    pub fn modernise(&mut self) {
        let keywords = match self {
            Self::Object(keywords) => keywords,
            Self::List(schemas) => return schemas.iter_mut().for_each(Self::modernise),
            Self::Scalar(_) => return,
        };
        // Typed SDKs write `null` for each keyword that is not set.
        keywords.retain(|key, value| *value != Self::of(Value::Null) || key == "const" || key == "default");
        keywords.shift_remove("$schema");
        convert_types(keywords);
        convert_tuple(keywords);
        convert_bounds(keywords);
        convert_required(keywords);
        for (key, value) in keywords {
            match value {
                Self::Object(named) if NAMED_SUBSCHEMAS.contains(&key.as_str()) => {
                    named.values_mut().for_each(Self::modernise)
                }
                // PHP and Lua write an empty object as an empty list.
                Self::List(empty) if empty.is_empty() && NAMED_SUBSCHEMAS.contains(&key.as_str()) => {
                    *value = Self::Object(Keywords::new())
                }
                _ if SUBSCHEMAS.split(' ').any(|keyword| keyword == key) => value.modernise(),
                _ => {}
            }
        }
    }
}

// Not derived, because `untagged` would copy the whole schema at each level of it.
impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyJson;

        macro_rules! scalars {
            ($($method:ident: $type:ty),*) => {
                $(fn $method<E: de::Error>(self, value: $type) -> Result<Schema, E> { Ok(Schema::of(value)) })*
            };
        }

        impl<'de> Visitor<'de> for AnyJson {
            type Value = Schema;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON Schema")
            }

            scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

            fn visit_unit<E: de::Error>(self) -> Result<Schema, E> {
                Ok(Schema::of(Value::Null))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Schema, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(Schema::List)
            }

            fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Schema, A::Error> {
                Keywords::deserialize(MapAccessDeserializer::new(members)).map(Schema::Object)
            }
        }

        deserializer.deserialize_any(AnyJson)
    }
}

/// The names in a schema's `required`.
pub fn required(schema: &Keywords) -> IndexSet<String> {
    schema
        .get("required")
        .map_or(&[][..], Schema::items)
        .iter()
        .filter_map(Schema::as_str)
        .map(String::from)
        .collect()
}

pub fn list_of(names: impl IntoIterator<Item = String>) -> Schema {
    Schema::List(names.into_iter().map(Schema::of).collect())
}

/// Takes Gemini's and Python's names of types, and OpenAPI's `nullable`.
fn convert_types(keywords: &mut Keywords) {
    let is_nullable = keywords.shift_remove("nullable") == Some(Schema::of(true));
    let Some(written) = keywords.get("type") else { return };
    let names = Vec::from_iter(
        written
            .items()
            .iter()
            .chain([written])
            .filter_map(Schema::as_str)
            .chain(is_nullable.then_some("null"))
            .map(str::to_lowercase),
    );
    let mut types = IndexSet::new();
    for name in names {
        types.insert(String::from(match name.as_str() {
            "any" => return drop(keywords.shift_remove("type")),
            "bool" => "boolean",
            "dict" => "object",
            "double" | "float" => "number",
            "int" => "integer",
            "list" | "tuple" => "array",
            "none" => "null",
            "str" => "string",
            other => other,
        }));
    }
    // OpenAI refuses an array with no `items`.
    if types.contains("array") {
        keywords.entry("items".into()).or_insert(Schema::Object(Keywords::new()));
    }
    match types.len() {
        0 => {}
        1 => keywords["type"] = Schema::of(types[0].as_str()),
        _ => keywords["type"] = list_of(types),
    }
}

/// Before draft 2020-12, a tuple was a list in `items`.
fn convert_tuple(keywords: &mut Keywords) {
    let rest = keywords.shift_remove("additionalItems").unwrap_or(Schema::Object(Keywords::new()));
    if let Some(items @ Schema::List(_)) = keywords.get_mut("items") {
        let members = std::mem::replace(items, rest);
        keywords.extend((!members.items().is_empty()).then(|| ("prefixItems".into(), members)));
    }
}

/// In draft 4, `exclusiveMinimum` was a switch on `minimum`.
fn convert_bounds(keywords: &mut Keywords) {
    for (switch, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(&Schema::Scalar(Value::Bool(is_exclusive))) = keywords.get(switch) {
            keywords.shift_remove(switch);
            let limit = is_exclusive.then(|| keywords.shift_remove(bound)).flatten();
            keywords.extend(limit.map(|limit| (switch.into(), limit)));
        }
    }
}

/// In draft 3, and in many schemas written by hand, `required` is a switch on each property.
fn convert_required(keywords: &mut Keywords) {
    if let Some(Schema::Scalar(Value::Bool(_))) = keywords.get("required") {
        keywords.shift_remove("required");
    }
    let mut names = required(keywords);
    for (name, property) in keywords.get("properties").and_then(Schema::as_object).into_iter().flatten() {
        if property.as_object().and_then(|it| it.get("required")) == Some(&Schema::of(true)) {
            names.insert(name.clone());
        }
    }
    if !names.is_empty() {
        keywords.insert("required".into(), list_of(names));
    }
}
