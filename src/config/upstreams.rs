//! The HTTP services that requests can be passed on to. `docs/upstreams.md` describes each key.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Url;

use super::file::{self, File};
use super::kind::{Kind, check_name};
use super::layers::Layers;
use super::paths::Paths;
use super::text_file::{self, Secrets};
use super::{Env, Secret};
use crate::model::api_key::mentions_key;

/// The name in `backends` that stands for every provider.
const PASSTHROUGH: &str = "passthrough";
pub const SANDBOX: &str = "sandbox";
/// In a `.env` file, this variable is only for the bridge. If Codex got it, Codex would send its subscription's token
/// there.
pub const OPENAI_URL_VARIABLE: &str = "OPENAI_BASE_URL";

/// The built-in providers and their addresses. Each is served once it has a key.
pub const BUILT_IN: &[(&str, &str)] = &[
    ("anthropic", "https://api.anthropic.com/v1"),
    ("moonshot", "https://api.moonshot.ai/v1"),
    ("openai", "https://api.openai.com/v1"),
    ("zai", "https://api.z.ai/api/paas/v4"),
];
const ROUTER: &str = "https://router.tangle.tools/v1";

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

pub struct Resolver<'a> {
    pub kinds: &'a [Kind],
    pub file: &'a File,
    /// The environment, over the `.env` file.
    pub variables: Env,
    pub paths: &'a Paths,
    pub layers: &'a Layers,
    pub secrets: Secrets,
}

pub fn key_variable(upstream: &str) -> String {
    format!("{}_API_KEY", upstream.to_uppercase().replace('-', "_"))
}

/// The names that `backends` may hold besides those of harnesses.
pub fn backend_names(file: &File) -> Vec<String> {
    let built_in = BUILT_IN.iter().map(|(name, _)| *name).chain([PASSTHROUGH, SANDBOX]);
    built_in.map(String::from).chain(file.providers.keys().cloned()).collect()
}

impl Resolver<'_> {
    pub fn resolve(&self) -> Result<Upstreams> {
        let File { sandbox, image_router, backends, profiles_dir, .. } = self.file;
        let mut tables = self.file.providers.clone();
        for (name, _) in BUILT_IN {
            tables.entry(name.to_string()).or_default();
        }
        let mut providers = Vec::new();
        for (name, table) in tables {
            let path = format!("providers.{name}");
            check_name(&name, &[PASSTHROUGH, SANDBOX], self.kinds, &self.layers.describe(&path))?;
            let default_url = BUILT_IN.iter().find(|(built_in, _)| *built_in == name).map(|(_, url)| *url);
            // A provider with a custom address, such as Ollama, may need no key.
            let needs_key = default_url.is_some() && table.base_url.is_none();
            providers.extend(self.upstream(&name, &path, &table, default_url, needs_key)?);
        }
        let router = self.upstream("tangle", "image_router", image_router, Some(ROUTER), true)?;
        let sandbox = self.upstream(SANDBOX, SANDBOX, sandbox, None, sandbox.base_url.is_none())?;

        let is_wanted = |names: &[&str]| {
            backends
                .as_ref()
                .is_none_or(|wanted| wanted.iter().any(|one| names.contains(&&*one.to_lowercase())))
        };
        providers.retain(|provider| is_wanted(&[PASSTHROUGH, &provider.name]));
        let images = router.or_else(|| providers.iter().find(|provider| provider.name == "openai").cloned());
        Ok(Upstreams {
            providers,
            sandbox: sandbox.filter(|_| is_wanted(&[SANDBOX])),
            profiles_dir: self.paths.of_setting(profiles_dir.as_deref().unwrap_or("profiles".as_ref())),
            images,
        })
    }

    /// Resolves the table at `path`. Returns `None` if the upstream needs a key and has none.
    fn upstream(
        &self,
        name: &str,
        path: &str,
        table: &file::Upstream,
        default_url: Option<&str>,
        needs_key: bool,
    ) -> Result<Option<Upstream>> {
        let (base_url, setting) = match self.variable(OPENAI_URL_VARIABLE) {
            Some(url) if name == "openai" => (Some(url), OPENAI_URL_VARIABLE.into()),
            _ => (table.base_url.as_deref(), self.layers.describe(&format!("{path}.base_url"))),
        };
        let [base_url, default_url] =
            [base_url.or(default_url), default_url].map(|url| Url::parse(url?).ok());
        let is_the_vendors =
            base_url.as_ref().zip(default_url).is_some_and(|(url, usual)| url.host() == usual.host());
        let key = self.key(name, path, table, is_the_vendors)?;
        if needs_key && key.is_none() {
            return Ok(None);
        }
        let base_url = base_url.filter(|url| ["http", "https"].contains(&url.scheme()));
        Ok(Some(Upstream {
            name: name.into(),
            base_url: base_url
                .with_context(|| format!("{setting}: give a URL such as \"http://localhost:11434/v1\""))?,
            key,
            models: table.models.clone(),
            timeout: table.timeout.unwrap_or(self.file.runs.timeout).limit(),
        }))
    }

    fn key(
        &self,
        name: &str,
        path: &str,
        table: &file::Upstream,
        is_the_vendors: bool,
    ) -> Result<Option<Secret>> {
        let variable = key_variable(name);
        // A key of the bridge's is there for its clients. Any other address may be a second bridge.
        let exported = self.variable(&variable).filter(|key| !(is_the_vendors && mentions_key(key)));
        let file = table.api_key_file.as_deref().map(|file| self.paths.of_setting(file));
        let file =
            file.or_else(|| self.paths.credential(&variable)).filter(|_| self.secrets == Secrets::Read);
        let (key, source) = match (exported, &table.api_key, file) {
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
