//! Resolves a model id to the harness, provider or sandbox that serves it.

use std::sync::Arc;

use crate::config::{PROVIDERS, SANDBOX, Upstream, key_variable, trim_model_id};
use crate::harness::{Catalog, Harness};
use crate::http::error::{ApiError, Result};
use crate::http::loop_guard::Connection;
use crate::keys::{ApiKey, not_allowed};
use crate::model::Failure;
use crate::upstream::Upstreams;
use crate::worker::find_command;

/// Everything that can serve a turn, as one caller sees it.
pub struct Backends {
    pub catalog: Arc<Catalog>,
    pub upstreams: Arc<Upstreams>,
    /// `None` for the owner.
    pub key: Option<Arc<ApiKey>>,
    pub connection: Option<Connection>,
}

pub enum Target<'a> {
    Harness(&'a Arc<Harness>),
    Provider(&'a Arc<Upstream>),
    Sandbox,
}

impl Backends {
    /// Refuses a model that the caller's key may not use.
    pub fn check_allowed(&self, target: &Target<'_>, model: Option<&str>) -> Result<(), Failure> {
        let Some(key) = &self.key else { return Ok(()) };
        match target {
            Target::Harness(harness) => key
                .check_model(&self.catalog, harness.name(), model)
                .and_then(|()| key.check_harness(harness)),
            Target::Provider(provider) => key.check_model(&self.catalog, &provider.name, model),
            Target::Sandbox => key.check_sandbox(model),
        }
    }

    /// As [`Self::check_allowed`], and also refuses a harness on which every turn of the key would be refused.
    pub fn check_listed(&self, target: &Target<'_>, model: Option<&str>) -> Result<(), Failure> {
        self.check_allowed(target, model)?;
        match (&self.key, target) {
            (Some(key), Target::Harness(harness)) if !key.can_use(harness) => Err(not_allowed(format!(
                "{} has no plain chats, and only the owner may use its agents",
                harness.name()
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the caller may use this model id.
    pub fn allows(&self, id: &str) -> bool {
        self.key.is_none()
            || self.resolve(id).is_ok_and(|(target, model)| self.check_listed(&target, model).is_ok())
    }

    /// Whether the caller may know of the harness or upstream with this name.
    pub fn shows(&self, name: &str) -> bool {
        let Some(key) = &self.key else { return true };
        key.has_models_of(&self.catalog, name)
            && self.catalog.get(name).is_none_or(|harness| key.can_use(harness))
    }

    /// The full id for a vendor's own name of a model, or `None` for any other id. Blocks.
    pub fn expand_vendor_name(&self, id: &str) -> Result<Option<String>> {
        let name = trim_model_id(id);
        let full_id =
            self.catalog.id_of_vendor_name(name).filter(|_| self.upstreams.provider(name).is_none());
        let Some(full_id) = full_id.transpose().map_err(|why| no_backend(id, &why))? else { return Ok(None) };
        let (target, model) = self.resolve(&full_id)?;
        if let Target::Harness(harness) = target
            && self.check_allowed(&target, model).is_ok()
            && let Err(why) = find_command(harness)
        {
            return Err(no_backend(
                id,
                &format!("it stands for {full_id}, whose CLI is not installed: {why}"),
            ));
        }
        Ok(Some(full_id))
    }

    /// Refuses a vendor's name for a model from a process that the bridge started, since that is how a CLI asks. Blocks.
    pub fn refuse_loop(&self, id: &str) -> Result<()> {
        let is_vendors = self.catalog.id_of_vendor_name(trim_model_id(id)).is_some();
        self.connection.as_ref().filter(|_| is_vendors).map_or(Ok(()), Connection::refuse_own_cli)
    }

    /// Splits `[bridge/]name[/model]`. With no model, or a harness's `default`, the CLI chooses one.
    pub fn resolve<'i>(&self, id: &'i str) -> Result<(Target<'_>, Option<&'i str>)> {
        let Self { catalog, upstreams, .. } = self;
        let rest = trim_model_id(id);
        let (name, model) = rest.split_once('/').unwrap_or((rest, ""));
        let model = Some(model).filter(|model| !model.is_empty());
        if let Some(harness) = catalog.get(name) {
            return Ok((Target::Harness(harness), model.filter(|model| *model != "default")));
        }
        if let Some(provider) = upstreams.provider(name) {
            return Ok((Target::Provider(provider), model));
        }
        let needs =
            |variables: &str| format!("it needs {variables}, and a place in `backends` if that is set");
        let fix = match name.to_lowercase().as_str() {
            SANDBOX if upstreams.sandbox.is_some() => return Ok((Target::Sandbox, model)),
            SANDBOX => needs("SANDBOX_API_URL and SANDBOX_API_KEY"),
            name if PROVIDERS.iter().any(|(provider, _)| *provider == name) => needs(&key_variable(name)),
            _ => {
                let aliases =
                    catalog.aliases().iter().filter(|_| self.key.is_none()).map(|alias| alias.name.as_str());
                let aliases = Some(Vec::from_iter(aliases).join(", ")).filter(|names| !names.is_empty());
                let aliases = aliases.map(|names| format!(". The aliases are: {names}")).unwrap_or_default();
                let names = catalog.all().iter().map(|harness| harness.name()).chain(upstreams.names());
                let names = Vec::from_iter(names.filter(|name| self.shows(name))).join(", ");
                format!("a model is <harness>/<model>, and the harnesses are: {names}{aliases}")
            }
        };
        Err(no_backend(id, &fix))
    }
}

fn no_backend(id: &str, why: &str) -> ApiError {
    ApiError::not_found(format!("no backend matches model {id:?}; {why}"))
}
