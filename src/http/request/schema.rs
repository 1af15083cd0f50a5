//! Rewrites a JSON Schema, as generators and older drafts write it, in draft 2020-12. Providers refuse anything else.

use std::fmt;

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use percent_encoding::percent_decode_str;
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

const MAX_KIB: usize = 256;
/// How the name of a definition that the bridge has made starts.
const MOVED: &str = "shared_part_";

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

    /// What a `$ref` in this schema points to.
    pub fn resolve(&self, reference: &str) -> Option<&Self> {
        let pointer = percent_decode_str(reference.strip_prefix("#/")?).decode_utf8_lossy();
        pointer.split('/').try_fold(self, |parent, key| match parent {
            Self::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => parent.as_object()?.get(&key.replace("~1", "/").replace("~0", "~")),
        })
    }

    /// Reads a whole schema and rewrites it, which keeps its meaning.
    pub fn modernise(written: &str) -> Result<Self> {
        check_size(written)?;
        let mut schema: Self = serde_json::from_str(written)?;
        schema.move_targets_to_definitions()?;
        schema.convert();
        Ok(schema)
    }

    /// The schema on one line. If it needed no change, that is the text as it was `written`.
    pub fn to_line(&self, written: &str) -> String {
        let is_unchanged = serde_json::from_str::<Self>(written).is_ok_and(|original| original == *self);
        if is_unchanged { written.replace(['\n', '\r'], " ") } else { self.to_json() }
    }

    /// zod refers to a repeated schema by its path, and a conversion may change that path.
    fn move_targets_to_definitions(&mut self) -> Result<()> {
        let (written, mut moved) = (self.clone(), IndexSet::new());
        self.rewrite_references(&mut |reference| {
            let is_definition = ["#/$defs/", "#/definitions/"]
                .iter()
                .any(|start| reference.strip_prefix(start).is_some_and(|name| !name.contains('/')));
            let is_path = !is_definition && written.resolve(reference).is_some();
            is_path.then(|| format!("#/$defs/{MOVED}{}", moved.insert_full(reference.to_owned()).0))
        });
        let (mut definitions, mut bytes) = (Keywords::new(), 0);
        for (index, target) in moved.iter().filter_map(|reference| self.resolve(reference)).enumerate() {
            bytes += target.to_json().len();
            ensure!(bytes <= MAX_KIB << 10, "refers to more than the limit of {MAX_KIB} KiB");
            definitions.insert(format!("{MOVED}{index}"), target.clone());
        }
        if let Self::Object(root) = self
            && !definitions.is_empty()
            && let Self::Object(known) = root.entry("$defs".into()).or_insert(Self::Object(Keywords::new()))
        {
            known.extend(definitions);
        }
        Ok(())
    }

    fn rewrite_references(&mut self, rewrite: &mut impl FnMut(&str) -> Option<String>) {
        match self {
            Self::Object(members) => {
                if let Some(reference) = members.get("$ref").and_then(Self::as_str).and_then(&mut *rewrite) {
                    members["$ref"] = Self::of(reference);
                }
                members.values_mut().for_each(|member| member.rewrite_references(rewrite));
            }
            Self::List(items) => items.iter_mut().for_each(|item| item.rewrite_references(rewrite)),
            Self::Scalar(_) => {}
        }
    }

    fn convert(&mut self) {
        let keywords = match self {
            Self::Object(keywords) => keywords,
            Self::List(schemas) => return schemas.iter_mut().for_each(Self::convert),
            Self::Scalar(_) => return,
        };
        // Typed SDKs write `null` for each keyword that is not set.
        keywords.retain(|key, value| *value != Self::of(Value::Null) || key == "const" || key == "default");
        // With `encrypted`, which Codex sets, OpenAI would answer in ciphertext that only it can read.
        keywords.retain(|key, _| key != "$schema" && key != "encrypted");
        convert_nullable(keywords);
        convert_types(keywords);
        convert_tuple(keywords);
        convert_bounds(keywords);
        convert_required(keywords);
        for (key, value) in keywords {
            match value {
                Self::Object(named) if NAMED_SUBSCHEMAS.contains(&key.as_str()) => {
                    named.values_mut().for_each(Self::convert)
                }
                // PHP and Lua write an empty object as an empty list.
                Self::List(empty) if empty.is_empty() && NAMED_SUBSCHEMAS.contains(&key.as_str()) => {
                    *value = Self::Object(Keywords::new())
                }
                _ if SUBSCHEMAS.split(' ').any(|keyword| keyword == key) => value.convert(),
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

pub fn check_size(json: &str) -> Result<()> {
    ensure!(json.len() <= MAX_KIB << 10, "is larger than the limit of {MAX_KIB} KiB");
    Ok(())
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

/// OpenAPI's `nullable` lets `null` past every keyword that would refuse it.
fn convert_nullable(keywords: &mut Keywords) {
    if keywords.shift_remove("nullable") != Some(Schema::of(true)) {
        return;
    }
    for (key, null) in [("type", Schema::of("null")), ("enum", Schema::of(Value::Null))] {
        match keywords.get_mut(key) {
            Some(Schema::List(allowed)) if !allowed.contains(&null) => allowed.push(null),
            Some(one @ Schema::Scalar(_)) => *one = Schema::List(vec![one.clone(), null]),
            _ => {}
        }
    }
    let others = ["$ref", "allOf", "anyOf", "const", "oneOf"];
    let not_null = Keywords::from_iter(others.iter().filter_map(|key| keywords.shift_remove_entry(*key)));
    if !not_null.is_empty() {
        let null = Keywords::from([("type".into(), Schema::of("null"))]);
        keywords.insert("anyOf".into(), Schema::List(vec![Schema::Object(not_null), Schema::Object(null)]));
    }
}

/// Takes Gemini's and Python's names of types.
fn convert_types(keywords: &mut Keywords) {
    let Some(written) = keywords.get("type") else { return };
    let names = Vec::from_iter(
        written.items().iter().chain([written]).filter_map(Schema::as_str).map(str::to_lowercase),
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
