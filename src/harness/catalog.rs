//! The harnesses being served.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Description, Install, Launch, Limits, Needs, Program, Supports, Toolbox, Version, describe};
use crate::config::{self, canonical_name};
use crate::platform::{self, Platform};
use crate::turn::{Failure, FailureKind, Permissions};

pub struct Harness {
    pub settings: config::Harness,
    pub description: &'static Description,
}

impl Harness {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The ids to list, given the models that the CLI has reported. It may well take others.
    pub fn model_ids(&self, reported: &[String]) -> Vec<String> {
        let models: Vec<&str> = match self.settings.models.as_deref() {
            None if reported.is_empty() => self.description.models.to_vec(),
            chosen => chosen.unwrap_or(reported).iter().map(String::as_str).collect(),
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

    /// The URL of the proxy that it needs, if that is set.
    pub fn proxy(&self) -> Option<&str> {
        let Needs::Proxy { variable, .. } = self.description.needs else { return None };
        self.settings.env.get(variable).map(|url| url.trim()).filter(|url| !url.is_empty())
    }

    /// The tools for a request that asks for these, or why it must be refused.
    pub fn grant(&self, asked: Toolbox) -> Result<Toolbox, String> {
        let granted = asked.granted(self.settings.permissions, &self.description.supports);
        granted.map_err(|why| format!("{}: {why}", self.name()))
    }

    /// Why this version of its CLI is not served, with the fix.
    pub fn too_old(&self, version: Option<Version>) -> Option<String> {
        // The settings may lower its permissions, which the oldest versions cannot be held to.
        let lacks_limits = |supports: &Supports| {
            self.settings.permissions < Permissions::Full && supports.limits == Limits::None
        };
        let for_limits =
            self.description.supports_before.iter().filter(|(_, supports)| lacks_limits(supports));
        let oldest = for_limits.map(|(end, _)| *end).chain(self.description.oldest).max();
        let (version, oldest) = version.zip(oldest).filter(|(version, oldest)| version < oldest)?;
        Some(format!(
            "`{}` is version {version}, and the bridge needs {oldest} or later; {}",
            self.program(),
            self.upgrade_fix()
        ))
    }

    /// Refuses a launch that asks what this version of the CLI cannot do.
    pub fn fit(&self, launch: &mut Launch, version: Option<Version>) -> Result<(), Failure> {
        let name = self.name();
        if let Some(why) = self.too_old(version) {
            return Err(Failure {
                is_too_old: true,
                ..Failure::new(FailureKind::CliMissing, format!("{name}: {why}"))
            });
        }
        let Some(number) = version else { return Ok(()) };
        let refuse = |why| {
            let message =
                format!("{name}: in version {number}, {why}. A newer one can: {}", self.upgrade_fix());
            Failure::new(FailureKind::InvalidRequest, message)
        };
        let granted = std::mem::take(&mut launch.tools)
            .granted(self.settings.permissions, self.description.supports_at(version));
        (launch.version, launch.tools) = (version, granted.map_err(refuse)?);
        Ok(())
    }

    /// What to do when the CLI is logged out.
    pub fn login_fix(&self) -> String {
        self.login_fix_in(0)
    }

    /// The same, if it is logged out in this slot of its pool.
    pub fn login_fix_in(&self, slot: usize) -> String {
        match &self.settings.pool {
            Some(_) if self.proxy().is_none() => {
                format!("run `cli-bridge harness login {} --slot {slot}`", self.name())
            }
            _ => self.description.login_fix(self.program(), &self.settings.env),
        }
    }

    /// What to do when the program cannot be found.
    pub fn install_fix(&self) -> String {
        if Platform::current().is_declarative() {
            let option = platform::harness_option(self.name());
            let is_built_in = config::BUILT_IN.iter().any(|(name, _)| *name == self.name());
            return match self.description.install {
                // nixpkgs has each CLI that npm has.
                Install::Npm(_) if is_built_in && self.settings.command.is_none() => {
                    format!("set `{option} = {{ }};`")
                }
                Install::See(url) => format!("see {url}, and set `{option}.package`"),
                Install::Npm(_) | Install::Unknown => format!("set `{option}.package`"),
            };
        }
        let setting = format!("set harnesses.{}.command", self.name());
        match self.description.install {
            Install::Npm(package) => format!("run `npm install -g {package}`, or {setting}"),
            Install::See(url) => format!("see {url}, or {setting}"),
            Install::Unknown => format!("install it, or {setting}"),
        }
    }

    /// How to get a newer CLI.
    pub fn upgrade_fix(&self) -> String {
        let platform = Platform::current();
        match (&self.settings.pool, &self.description.install) {
            (Some(pool), _) => platform
                .image_fix(self.name(), "a newer one")
                .unwrap_or_else(|| format!("build the image {} again with a newer one", pool.image)),
            (None, _) if platform.is_declarative() => {
                format!("set `{}.package` to a newer one", platform::harness_option(self.name()))
            }
            (None, Install::Npm(package)) => format!("run `npm install -g {package}@latest`"),
            (None, Install::See(url)) => format!("see {url} for a newer one"),
            (None, Install::Unknown) => "install a newer one".into(),
        }
    }
}

pub struct Catalog(Vec<Arc<Harness>>);

impl Catalog {
    /// Refuses settings that ask for a limit that a CLI cannot be held to.
    pub fn new(settings: Vec<config::Harness>) -> Result<Self> {
        let check = |settings: config::Harness| {
            let (name, description) = (&settings.name, describe(settings.kind));
            ensure!(
                settings.permissions == Permissions::Full || description.supports.limits > Limits::None,
                "harnesses.{name}.permissions: this CLI's tools cannot be taken away; set it to \"full\", or set \
                 harnesses.{name}.enabled to false"
            );
            ensure!(
                settings.spares.unwrap_or(0) == 0
                    || (description.fixed_at_start.is_some() && settings.pool.is_none()),
                "harnesses.{name}.spares: {} cannot start ahead of its turn; remove the setting",
                if settings.pool.is_some() { "a CLI in a pool" } else { "this CLI" }
            );
            Ok(Arc::new(Harness { description, settings }))
        };
        settings.into_iter().map(check).collect::<Result<_>>().map(Self)
    }

    pub fn all(&self) -> &[Arc<Harness>] {
        &self.0
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Harness>> {
        let name = canonical_name(name);
        self.0.iter().find(|harness| harness.name() == name)
    }
}
