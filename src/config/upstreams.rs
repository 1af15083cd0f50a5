//! The HTTP services that requests can be passed on to. `docs/upstreams.md` describes each key.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::Deserialize;

use super::file::{Millis, Secret};
use super::harnesses::check_name;
use super::layers::Layers;
use super::{Env, Paths, Secrets, text_file};

/// In `backends`: every provider.
const PASSTHROUGH: &str = "passthrough";
pub const SANDBOX: &str = "sandbox";
/// In a `.env` file it is the bridge's alone: given to Codex, it would take a subscription's token elsewhere.
pub const OPENAI_ADDRESS: &str = "OPENAI_BASE_URL";

/// Each is served once it has a key.
pub const BUILT_IN: &[(&str, &str)] = &[
    ("anthropic", "https://api.anthropic.com/v1"),
    ("moonshot", "https://api.moonshot.ai/v1"),
    ("openai", "https://api.openai.com/v1"),
    ("zai", "https://api.z.ai/api/paas/v4"),
];
const ROUTER: &str = "https://router.tangle.tools/v1";

/// `[providers.*]`, `[sandbox]` or `[image_router]`, as it is written.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    base_url: Option<String>,
    api_key: Option<Secret>,
    api_key_file: Option<PathBuf>,
    models: Option<Vec<String>>,
    #[serde(rename = "timeout_ms")]
    timeout: Option<Millis>,
}

#[derive(Clone)]
pub struct Upstream {
    pub name: String,
    pub base_url: Url,
    pub key: Option<Secret>,
    pub models: Option<Vec<String>>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Default)]
pub struct Upstreams {
    pub providers: Vec<Upstream>,
    pub sandbox: Option<Upstream>,
    pub profiles_dir: PathBuf,
    pub images: Option<Upstream>,
}

pub struct Tables {
    pub providers: BTreeMap<String, Table>,
    pub sandbox: Table,
    pub image_router: Table,
    pub profiles_dir: Option<PathBuf>,
}

pub struct Sources<'a> {
    pub backends: Option<&'a [String]>,
    pub timeout: Millis,
    /// The environment, over the `.env` file.
    pub variables: &'a Env,
    pub paths: &'a Paths,
    pub layers: &'a Layers,
    pub secrets: Secrets,
}

pub fn key_variable(upstream: &str) -> String {
    format!("{}_API_KEY", upstream.to_uppercase().replace('-', "_"))
}

impl Tables {
    /// What `backends` may hold besides harnesses.
    pub fn backend_names(&self) -> Vec<String> {
        let built_in = BUILT_IN.iter().map(|(name, _)| *name).chain([PASSTHROUGH, SANDBOX]);
        built_in.map(String::from).chain(self.providers.keys().cloned()).collect()
    }

    pub fn resolve(mut self, sources: &Sources<'_>) -> Result<Upstreams> {
        for (name, _) in BUILT_IN {
            self.providers.entry(name.to_string()).or_default();
        }
        let mut providers = Vec::new();
        for (name, mut table) in self.providers {
            let path = format!("providers.{name}");
            check_name(&name, &[PASSTHROUGH, SANDBOX], &sources.layers.describe(&path))?;
            let usual = BUILT_IN.iter().find(|(built_in, _)| *built_in == name).map(|(_, url)| *url);
            // One that was given an address of its own, such as Ollama, may need no key.
            let needs_key = usual.is_some() && table.base_url.is_none();
            if name == "openai" {
                table.base_url = sources.variable(OPENAI_ADDRESS).map(String::from).or(table.base_url);
            }
            providers.extend(sources.upstream(&name, &path, table, usual, needs_key)?);
        }
        let router = sources.upstream("tangle", "image_router", self.image_router, Some(ROUTER), true)?;
        let images = router.or_else(|| providers.iter().find(|provider| provider.name == "openai").cloned());
        let needs_key = self.sandbox.base_url.is_none();
        let sandbox = sources.upstream(SANDBOX, SANDBOX, self.sandbox, None, needs_key)?;

        let is_wanted = |names: &[&str]| {
            sources
                .backends
                .is_none_or(|wanted| wanted.iter().any(|one| names.contains(&&*one.to_lowercase())))
        };
        providers.retain(|provider| is_wanted(&[PASSTHROUGH, &provider.name]));
        Ok(Upstreams {
            providers,
            sandbox: sandbox.filter(|_| is_wanted(&[SANDBOX])),
            profiles_dir: sources.paths.of_setting(&self.profiles_dir.unwrap_or("profiles".into())),
            images,
        })
    }
}

impl Sources<'_> {
    /// `path` is that of its table. `None` if it needs a key and has none.
    fn upstream(
        &self,
        name: &str,
        path: &str,
        table: Table,
        usual_url: Option<&str>,
        needs_key: bool,
    ) -> Result<Option<Upstream>> {
        let key = self.key(name, path, &table)?;
        if needs_key && key.is_none() {
            return Ok(None);
        }
        let setting = match self.variable(OPENAI_ADDRESS) {
            Some(_) if name == "openai" => OPENAI_ADDRESS.into(),
            _ => self.layers.describe(&format!("{path}.base_url")),
        };
        let base_url = table.base_url.as_deref().or(usual_url).and_then(|url| Url::parse(url).ok());
        let base_url = base_url.filter(|url| ["http", "https"].contains(&url.scheme()));
        Ok(Some(Upstream {
            name: name.into(),
            base_url: base_url
                .with_context(|| format!("{setting}: give a URL such as \"http://localhost:11434/v1\""))?,
            key,
            models: table.models,
            timeout: table.timeout.unwrap_or(self.timeout).limit(),
        }))
    }

    fn key(&self, name: &str, path: &str, table: &Table) -> Result<Option<Secret>> {
        let variable = key_variable(name);
        let file = table.api_key_file.as_deref().map(|file| self.paths.of_setting(file));
        let file =
            file.or_else(|| self.paths.credential(&variable)).filter(|_| self.secrets == Secrets::Read);
        let (key, source) = match (self.variable(&variable), &table.api_key, file) {
            (Some(key), ..) => (key.to_owned(), variable),
            (_, Some(key), _) => (key.0.clone(), format!("{path}.api_key")),
            (.., Some(file)) => (
                text_file::read(&file).with_context(|| format!("{path}.api_key_file"))?,
                file.display().to_string(),
            ),
            (None, None, None) => return Ok(None),
        };
        let key = key.trim();
        ensure!(
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
            "{source}: a key is one word of ASCII"
        );
        Ok(Some(Secret(key.to_owned())))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}
