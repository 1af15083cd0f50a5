//! The harnesses being served, and the model ids that name them.

use std::sync::Arc;

use super::{Description, Program, descriptions};
use crate::config::{self, ROUTER_PREFIX, canonical_name};

pub struct Harness {
    pub settings: config::Harness,
    pub description: &'static Description,
}

impl Harness {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The ids to list. A CLI may well take others.
    pub fn model_ids(&self) -> Vec<String> {
        let models: Vec<&str> = match &self.settings.models {
            Some(models) => models.iter().map(String::as_str).collect(),
            None => self.description.models.to_vec(),
        };
        if models.is_empty() {
            return vec![self.name().to_owned()];
        }
        models.iter().map(|model| format!("{}/{model}", self.name())).collect()
    }

    /// The program as the user would type it.
    pub fn program(&self) -> &str {
        match (self.settings.command.as_deref(), &self.description.program) {
            (Some([program, ..]), _) => program,
            (_, Program::OnPath(program) | Program::BuiltIn(program)) => program,
            (_, Program::Configured) => self.name(),
        }
    }

    /// What to do when the CLI is logged out.
    pub fn login_fix(&self) -> String {
        match &self.description.login {
            Some(login) => format!("run `{}`", (login.command)(self.program(), &self.settings.env)),
            None => format!("run `{}` in a terminal and log in", self.program()),
        }
    }

    /// What to do when the program cannot be found.
    pub fn install_fix(&self) -> String {
        let setting = format!("set harnesses.{}.command", self.name());
        match self.description.install {
            Some(install) => format!("run `{install}`, or {setting}"),
            None => format!("install it, or {setting}"),
        }
    }
}

pub struct Catalog(Vec<Arc<Harness>>);

impl Catalog {
    pub fn new(settings: Vec<config::Harness>) -> Self {
        let describe =
            |settings: config::Harness| Harness { description: descriptions::of(settings.kind), settings };
        Self(settings.into_iter().map(describe).map(Arc::new).collect())
    }

    pub fn all(&self) -> &[Arc<Harness>] {
        &self.0
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Harness>> {
        let name = canonical_name(name);
        self.0.iter().find(|harness| harness.name() == name)
    }

    /// Splits `[bridge/]harness[/model]`. No model, or `default`, leaves the choice to the CLI.
    pub fn resolve<'a>(&self, id: &'a str) -> Option<(&Arc<Harness>, Option<&'a str>)> {
        let id = match id.trim().split_once('/') {
            Some((first, rest)) if first.eq_ignore_ascii_case(ROUTER_PREFIX) => rest,
            _ => id.trim(),
        };
        let (name, model) = id.split_once('/').unwrap_or((id, ""));
        Some((self.get(name)?, Some(model).filter(|model| !["", "default"].contains(model))))
    }
}
