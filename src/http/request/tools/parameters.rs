//! Makes a function's schema what providers want at its root: one plain object, with plainly named properties.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use sha2::{Digest, Sha256};

use crate::http::request::schema::{Keywords, Schema, check_size, list_of, required};

/// Anthropic's limit on a parameter's name.
const MAX_PARAMETER_BYTES: usize = 64;
/// Bounds the work on a root that refers to itself, or to one definition many times.
const MAX_MERGED_SCHEMAS: usize = 256;
const MAX_MERGED_KIB: usize = 1024;

pub struct Parameters {
    pub schema: String,
    /// The client's name for each parameter that was renamed.
    pub renamed: BTreeMap<String, String>,
}

pub fn convert(written: &str) -> Result<Parameters> {
    let whole = match Schema::modernise(written)? {
        schema @ Schema::Object(_) => schema,
        Schema::List(empty) if empty.is_empty() => Schema::Object(Keywords::new()),
        _ => bail!("must be a JSON object"),
    };
    let mut root = Merger { whole: &whole, merged: 0, bytes: 0 }.flatten(&whole)?;
    let is_object = |kind: &Schema| kind.items().iter().chain([kind]).any(|it| it.as_str() == Some("object"));
    ensure!(root.get("type").is_none_or(is_object), "must have the type \"object\"");
    // MCP requires `"type": "object"`, and some providers require `properties` even if there are none.
    root.shift_insert(0, "type".into(), Schema::of("object"));
    root.entry("properties".into()).or_insert(Schema::Object(Keywords::new()));
    let renamed = rename_properties(&mut root);
    let schema = Schema::Object(root).to_line(written);
    check_size(&schema)?;
    Ok(Parameters { schema, renamed })
}

/// A name of at most `max_bytes` letters, digits, `-` and `_`. Its end is a hash, which keeps different names apart.
pub fn plain_name(name: &str, max_bytes: usize) -> String {
    let hash = hex::encode(&Sha256::digest(name)[..4]);
    let letters = name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' });
    format!("{}_{hash}", String::from_iter(letters.take(max_bytes - hash.len() - 1)))
}

/// Replaces `$ref`, `allOf`, `anyOf` and `oneOf` at the root with the properties that they lead to.
struct Merger<'a> {
    whole: &'a Schema,
    merged: usize,
    bytes: usize,
}

impl<'a> Merger<'a> {
    fn flatten(&mut self, schema: &'a Schema) -> Result<Keywords> {
        self.merged += 1;
        ensure!(
            self.merged <= MAX_MERGED_SCHEMAS,
            "combines more than {MAX_MERGED_SCHEMAS} schemas at its root"
        );
        self.bytes += schema.to_json().len();
        ensure!(self.bytes <= MAX_MERGED_KIB << 10, "combines more than {MAX_MERGED_KIB} KiB at its root");
        let Some(written) = schema.as_object() else { return Ok(Keywords::new()) };
        let mut flat = written.clone();
        flat.retain(|key, _| !["$ref", "allOf", "anyOf", "oneOf"].contains(&key.as_str()));
        let listed = |key: &str| written.get(key).map_or(&[][..], Schema::items);
        let target = written.get("$ref").and_then(Schema::as_str).map(|it| self.resolve(it)).transpose()?;
        for part in target.into_iter().chain(listed("allOf")) {
            merge(&mut flat, self.flatten(part)?, "allOf");
        }
        for key in ["anyOf", "oneOf"] {
            let forms = listed(key).iter().map(|form| self.flatten(form)).collect::<Result<_>>()?;
            merge(&mut flat, union(forms), "allOf");
        }
        Ok(flat)
    }

    fn resolve(&self, reference: &str) -> Result<&'a Schema> {
        // TypeBox refers to a definition by its `$id`.
        let has_id =
            |schema: &&Schema| schema.as_object().and_then(|it| it.get("$id")?.as_str()) == Some(reference);
        let by_id = || self.whole.resolve("#/$defs")?.as_object()?.values().find(has_id);
        self.whole
            .resolve(reference)
            .or_else(by_id)
            .with_context(|| format!("refers to {reference:.100}, which is not one of its definitions"))
    }
}

/// One object that admits each of `forms`. Which properties go together is lost, so the description says that.
fn union(mut forms: Vec<Keywords>) -> Keywords {
    forms.retain(|form| form.get("type").and_then(Schema::as_str).is_none_or(|kind| kind == "object"));
    if forms.len() < 2 {
        return forms.pop().unwrap_or_default();
    }
    let required = Vec::from_iter(forms.iter().map(required));
    let shared = required[0].iter().filter(|name| required.iter().all(|names| names.contains(*name)));
    let lists = Vec::from_iter(required.iter().map(|names| list_of(names.clone()).to_json()));
    let mut all = Keywords::new();
    for mut form in forms {
        form.retain(|key, _| key == "properties");
        merge(&mut all, form, "anyOf");
    }
    all.insert("required".into(), list_of(shared.cloned()));
    let hint = format!("The arguments take one of several forms, which require: {}.", lists.join(" or "));
    all.insert("description".into(), Schema::of(hint));
    all
}

/// Adds the keywords of `more`. Two schemas of one property are joined by the keyword `joiner`.
fn merge(into: &mut Keywords, more: Keywords, joiner: &str) {
    let names = required(into).into_iter().chain(required(&more)).collect::<IndexSet<_>>();
    for (key, value) in more {
        match (key.as_str(), into.get_mut(&key), value) {
            ("$id", ..) => {}
            (_, None, value) => drop(into.insert(key, value)),
            ("properties", Some(Schema::Object(known)), Schema::Object(more)) => more
                .into_iter()
                .for_each(|(name, schema)| join(known.entry(name).or_insert(schema.clone()), schema, joiner)),
            ("required", Some(known), _) => *known = list_of(names.clone()),
            ("description", Some(known), more) if *known != more => {
                *known = Schema::of(
                    Vec::from_iter([&*known, &more].into_iter().filter_map(Schema::as_str)).join(" "),
                )
            }
            _ => {}
        }
    }
}

fn join(known: &mut Schema, more: Schema, joiner: &str) {
    let joined = known.as_object().filter(|it| it.len() == 1).and_then(|it| it.get(joiner));
    let mut parts = joined.map_or_else(|| vec![known.clone()], |parts| parts.items().to_vec());
    if *known != more && !parts.contains(&more) {
        parts.push(more);
        *known = Schema::Object([(joiner.into(), Schema::List(parts))].into());
    }
}

/// Anthropic refuses a name such as `$filter` or `page[size]`.
fn rename_properties(root: &mut Keywords) -> BTreeMap<String, String> {
    let mut renamed = BTreeMap::new();
    let mut rename = |name: String| {
        let is_plain = (1..=MAX_PARAMETER_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        if is_plain {
            return name;
        }
        let plain = plain_name(&name, MAX_PARAMETER_BYTES);
        renamed.insert(plain.clone(), name);
        plain
    };
    if let Some(Schema::Object(properties)) = root.get_mut("properties") {
        *properties = properties.drain(..).map(|(name, schema)| (rename(name), schema)).collect();
    }
    if let Some(Schema::List(names)) = root.get_mut("required") {
        for name in names {
            *name = Schema::of(rename(name.as_str().unwrap_or_default().to_owned()));
        }
    }
    renamed
}
