//! Resolves `[models.*]`: names of the user's own, each for one or more models. `docs/models.md` describes them.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::file::{self, File};
use super::kind::{Kind, ROUTER_PREFIX, canonical_name};
use super::layers::Layers;
use super::model_names::{harness_of_vendor, trim_model_id, vendor_of};
use super::paths::Paths;
use super::text_file::Secrets;
use super::{Harness, PROVIDERS, Upstreams, upstreams};
use crate::model::{Effort, ModelId};

#[derive(Debug, Clone)]
pub struct Alias {
    pub name: String,
    /// The target, then its fallbacks. If there are several, all are harnesses. They need not be served.
    pub targets: Vec<ModelId>,
    pub effort: Option<Effort>,
    /// The id of a file in `profiles_dir`.
    pub profile: Option<String>,
    /// An absolute path.
    pub cwd: Option<String>,
}

pub struct Resolver<'a> {
    pub kinds: &'a [Kind],
    pub file: &'a File,
    pub harnesses: &'a [Harness],
    pub upstreams: &'a Upstreams,
    pub paths: &'a Paths,
    pub secrets: Secrets,
}

impl Resolver<'_> {
    pub fn resolve(&self, layers: &mut Layers) -> Result<Vec<Alias>> {
        let mut aliases: Vec<Alias> = Vec::new();
        for (name, table) in &self.file.models {
            let source = layers.describe(&format!("models.{name}"));
            let alias = self.resolve_one(name, table).with_context(|| source.clone())?;
            if let Some(twin) = aliases.iter().find(|other| other.name.eq_ignore_ascii_case(name)) {
                bail!("{source}: only its case tells it from models.{}; choose another name", twin.name);
            }
            let unserved = alias.targets.iter().filter(|target| !self.is_served(&target.backend));
            layers.warnings.extend(unserved.map(|it| format!("{source}: {} is not served", it.backend)));
            aliases.push(alias);
        }
        Ok(aliases)
    }

    fn resolve_one(&self, name: &str, table: &file::Alias) -> Result<Alias> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.:[]".contains(letter);
        ensure!(
            !name.is_empty() && name.chars().all(is_plain),
            "choose another name, of ASCII letters, digits and - _ . : [ ]"
        );
        let backend = canonical_name(self.kinds, name);
        let is_upstream = upstreams::backend_names(self.file).contains(&backend);
        ensure!(
            !self.is_harness(&backend) && !is_upstream && backend != ROUTER_PREFIX,
            "choose another name, since this one already starts other models' ids"
        );
        ensure!(
            !table.target.trim().is_empty(),
            "`target` is missing; set it to a model, such as \"claude/sonnet\""
        );

        let mut targets = vec![self.target(&table.target).context("target")?];
        for written in &table.fallback {
            let target = self.target(written).context("fallback")?;
            ensure!(!targets.contains(&target), "fallback: {target} would be tried twice");
            targets.push(target);
        }
        if let Some(provider) = targets.iter().find(|target| !self.is_harness(&target.backend)) {
            ensure!(
                table.fallback.is_empty(),
                "fallback is only between harnesses, and {provider} is a provider's; give it an alias of its own"
            );
            ensure!(
                table.cwd.is_none(),
                "cwd would have no effect, since {provider} is a provider's; remove it"
            );
        }
        let cwd = table.cwd.as_ref().filter(|dir| !dir.as_os_str().is_empty());
        let profile = table.profile.as_deref().map(str::trim).filter(|id| !id.is_empty());
        profile.map(|id| self.check_profile(id)).transpose().context("profile")?;
        Ok(Alias {
            name: name.into(),
            targets,
            effort: table.effort,
            profile: profile.map(String::from),
            cwd: cwd.map(|dir| self.paths.of_setting(dir).display().to_string()),
        })
    }

    fn target(&self, written: &str) -> Result<ModelId> {
        let id = trim_model_id(written);
        let is_odd = |letter: char| letter.is_control() || "*,".contains(letter);
        ensure!(!id.contains(is_odd), "{written:?} is not one model's id, such as \"claude/sonnet\"");
        let (name, model) = id.split_once('/').unwrap_or((id, ""));
        let (backend, model) = (canonical_name(self.kinds, name.trim()), model.trim());
        ensure!(!model.starts_with('-'), "{written:?}: a model's name cannot start with `-`");
        if self.is_harness(&backend) {
            let model = Some(model).filter(|model| !["", "default"].contains(model));
            return Ok(ModelId { backend, model: model.map(String::from) });
        }
        if self.file.providers.contains_key(&backend) || PROVIDERS.iter().any(|(name, _)| *name == backend) {
            ensure!(
                !model.is_empty(),
                "{written:?} is a provider; name a model, as in \"{backend}/<model>\""
            );
            return Ok(ModelId { backend, model: Some(model.into()) });
        }
        if let Some(vendor) = vendor_of(self.kinds, id) {
            let backend = match self.harnesses.iter().any(|harness| harness.kind == vendor) {
                true => harness_of_vendor(vendor, self.harnesses.iter())
                    .map_err(|why| anyhow!("{written:?}: {why}"))?,
                false => vendor,
            };
            return Ok(ModelId { backend: backend.into(), model: Some(id.to_lowercase()) });
        }
        let is_alias = self.file.models.keys().any(|name| name.eq_ignore_ascii_case(id));
        ensure!(!is_alias, "{written:?} is an alias itself; name its models instead");
        let names = Vec::from_iter(self.harnesses.iter().map(|harness| harness.name.as_str())).join(", ");
        bail!(
            "{written:?} names no harness or provider; a model is <harness>/<model>, and the harnesses are: {names}"
        )
    }

    /// A profile may hold secrets, so its file may exist only where the daemon runs.
    fn check_profile(&self, id: &str) -> Result<()> {
        ensure!(
            !id.contains('/') && !id.ends_with(".json"),
            "{id:?} is a path; give the name of a file in profiles_dir, without `.json`"
        );
        let file = self.upstreams.profiles_dir.join(format!("{id}.json"));
        ensure!(self.secrets != Secrets::Read || file.is_file(), "there is no file {}", file.display());
        Ok(())
    }

    /// Also true for a harness that is not served.
    fn is_harness(&self, name: &str) -> bool {
        self.file.harnesses.contains_key(name)
            || self.kinds.iter().any(|kind| kind.is_built_in && kind.name == name)
    }

    /// Without the secrets, a provider is taken to have its key.
    fn is_served(&self, name: &str) -> bool {
        match self.is_harness(name) {
            true => self.harnesses.iter().any(|harness| harness.name == name),
            false => {
                self.secrets != Secrets::Read || self.upstreams.providers.iter().any(|it| it.name == name)
            }
        }
    }
}
