//! Resolves `[notifications.*]`: the targets that are told when a run ends, fails or waits.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::Secret;
use super::file::{self, File, RunEvent, TargetKind};
use super::kind::check_name;
use super::layers::Layers;
use super::paths::Paths;
use super::text_file::{self, Secrets};
use super::variables::target_variable;

/// The least that Standard Webhooks allows.
const MIN_KEY_BYTES: usize = 24;
const HOW_TO_MAKE_A_SECRET: &str = "`echo whsec_$(openssl rand -base64 32)` makes one";

pub struct Notifications {
    /// Empty if secrets were not read.
    pub targets: Vec<Target>,
    /// Where a person reaches the bridge, with no slash at the end.
    pub public_url: Option<String>,
}

pub struct Target {
    pub name: String,
    pub endpoint: Endpoint,
    pub subscription: Subscription,
}

/// All of it is secret, since many services take whoever knows an address for its owner.
#[derive(Hash)]
pub enum Endpoint {
    Webhook { url: Url, signing_key: Vec<u8> },
    Ntfy { server: Url, topic: String, token: Option<String> },
}

/// What a target is told. It is stored, so that the commit that changes a run can fill the outbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subscription {
    pub events: Vec<RunEvent>,
    /// Whether it hears of the end of a run whose client is there to see it.
    pub chats: bool,
    /// Whether it gets commands, questions and error messages.
    pub text: bool,
}

pub struct Resolver<'a> {
    pub file: &'a File,
    pub paths: &'a Paths,
    pub layers: &'a Layers,
    pub secrets: Secrets,
    pub own_address: Option<&'a (String, u16)>,
}

impl Resolver<'_> {
    pub fn resolve(&self) -> Result<Notifications> {
        let mut targets = Vec::new();
        for (name, table) in &self.file.notifications {
            targets.extend(self.target(name, table)?);
        }
        Ok(Notifications { targets, public_url: self.public_url()? })
    }

    fn public_url(&self) -> Result<Option<String>> {
        let Some(written) = &self.file.http.public_url else {
            return Ok(self.own_address.and_then(|(host, port)| local_url(host, *port)));
        };
        let is_base = |url: &Url| url.query().or(url.fragment()).or(url.password()).is_none();
        let url = http_url(written).filter(is_base).with_context(|| {
            let setting = self.layers.describe("http.public_url");
            format!("{setting}: give the bridge's own address, such as \"https://bridge.example.com\"")
        })?;
        Ok(Some(url.as_str().trim_end_matches('/').to_owned()))
    }

    /// `None` if secrets are not read. What the settings themselves hold is checked even then.
    fn target(&self, name: &str, table: &file::Target) -> Result<Option<Target>> {
        let path = format!("notifications.{name}");
        check_name(name, &[] as &[&str], &[], &self.layers.describe(&path))?;
        let kind = table.kind.with_context(|| format!("{path}.kind: give \"webhook\" or \"ntfy\""))?;
        let subscription = subscription(kind, table);
        ensure!(!subscription.events.is_empty(), "{path}.events: name at least one, or remove the target");
        let url = self.value(name, "url", &table.url, &table.url_file)?;
        let secret = self.value(name, "secret", &table.secret, &table.secret_file)?;
        let bad_url = || format!("{path}.url: give an address that begins with https:// or http://");
        let url = url.map(|url| http_url(&url).with_context(bad_url)).transpose()?;
        let in_table = |key| format!("{path}.{key}");
        let endpoint = match kind {
            TargetKind::Webhook => {
                let key = secret.as_deref().map(signing_key).transpose().context(in_table("secret"))?;
                url.clone().zip(key).map(|(url, signing_key)| Endpoint::Webhook { url, signing_key })
            }
            TargetKind::Ntfy => {
                let token = secret.map(token).transpose().context(in_table("secret"))?;
                let topic = url.as_ref().map(split_topic).transpose().context(in_table("url"))?;
                topic.map(|(server, topic)| Endpoint::Ntfy { server, topic, token })
            }
        };
        let missing = |key| format!("{path}: set {key}, {key}_file or {}", target_variable(name, key));
        match endpoint {
            _ if self.secrets != Secrets::Read => Ok(None),
            Some(endpoint) => Ok(Some(Target { name: name.into(), endpoint, subscription })),
            None if url.is_none() => bail!(missing("url")),
            None => bail!("{}; {HOW_TO_MAKE_A_SECRET}", missing("secret")),
        }
    }

    /// The value of `key`, from its variable, the settings file, or a file of its own.
    fn value(
        &self,
        target: &str,
        key: &str,
        written: &Option<Secret>,
        file: &Option<PathBuf>,
    ) -> Result<Option<String>> {
        let path = format!("notifications.{target}.{key}");
        let value = match (written, file) {
            (Some(_), Some(_)) if !self.layers.is_overridden(&path) => {
                bail!("{path}: give either {key} or {key}_file")
            }
            (Some(value), _) => value.0.clone(),
            (None, Some(file)) if self.secrets == Secrets::Read => {
                text_file::read(&self.paths.of_setting(file)).with_context(|| format!("{path}_file"))?
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(value.trim().to_owned()))
    }
}

/// ntfy rings a phone, often through somebody else's server, so it gets less by default.
fn subscription(kind: TargetKind, table: &file::Target) -> Subscription {
    let gets_all = kind == TargetKind::Webhook;
    let usual = [RunEvent::Done, RunEvent::Failed, RunEvent::Waiting];
    let usual = usual.into_iter().chain(gets_all.then_some(RunEvent::Cancelled));
    Subscription {
        events: table.events.clone().unwrap_or_else(|| usual.collect()),
        chats: table.chats.unwrap_or(gets_all),
        text: table.text.unwrap_or(gets_all),
    }
}

fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

/// `None` for port 0, which stands for a port that is not chosen yet.
fn local_url(host: &str, port: u16) -> Option<String> {
    let address = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => format!("localhost:{port}"),
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) => format!("{host}:{port}"),
    };
    (port != 0).then(|| format!("http://{address}"))
}

fn signing_key(secret: &str) -> Result<Vec<u8>> {
    let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
    key.filter(|key| key.len() >= MIN_KEY_BYTES).with_context(|| {
        format!("it must be whsec_ and at least {MIN_KEY_BYTES} bytes in base64; {HOW_TO_MAKE_A_SECRET}")
    })
}

fn token(secret: String) -> Result<String> {
    let is_one_word = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_one_word, "an access token is one word of ASCII");
    Ok(secret)
}

/// Splits a topic's address into the server's address and the topic's name.
fn split_topic(url: &Url) -> Result<(Url, String)> {
    let (base, topic) = url.path().trim_end_matches('/').rsplit_once('/').unwrap_or_default();
    let is_plain = topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ensure!(
        is_plain && (1..=64).contains(&topic.len()),
        "it must end in a topic of up to 64 letters, digits, - and _, as in \"https://ntfy.sh/my-topic\""
    );
    let mut server = url.clone();
    server.set_path(&format!("{base}/"));
    Ok((server, topic.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    const HOOK: &str = "[notifications.my-hook]\nkind = 'webhook'\n";
    const PHONE: &str = "[notifications.phone]\nkind = 'ntfy'\n";

    #[test]
    fn a_mistake_is_named_without_its_value() {
        for (table, rest, expected) in [
            ("[notifications.a]\n", "", "notifications.a.kind: give"),
            ("[notifications.A]\n", "", "choose another name"),
            (HOOK, "", "set url, url_file or BRIDGE_NOTIFY_MY_HOOK_URL"),
            (HOOK, "url = 'http://a/hush'", "set secret, secret_file or BRIDGE_NOTIFY_MY_HOOK_SECRET"),
            (HOOK, "url = 'ftp://a/hush'", "my-hook.url: give an address"),
            (HOOK, "secret = 'whsec_hush'", "my-hook.secret: it must be whsec_ and at least 24 bytes"),
            (HOOK, "secret = 'hush'\nsecret_file = 'a'", "either secret or secret_file"),
            (HOOK, "url_file = 'absent'", "my-hook.url_file: cannot read"),
            (HOOK, "events = []", "name at least one"),
            (HOOK, "events = ['ended']", "expected one of `done`, `failed`, `cancelled`, `waiting`"),
            (PHONE, "url = 'https://hush'", "phone.url: it must end in a topic"),
            (PHONE, "secret = 'hush hush'", "one word"),
            ("[http]\n", "public_url = 'https://a/ui#hush'", "http.public_url"),
        ] {
            let error = format!("{:#}", Settings::of(&format!("{table}{rest}"), "", &[]).err().unwrap());
            assert!(error.contains(expected) && !error.contains("hush"), "{error}");
        }
    }

    #[test]
    fn a_variable_beats_a_file_and_reaches_no_cli() {
        let dotenv = "BRIDGE_NOTIFY_PHONE_URL=https://a/ntfy/mine/\nBRIDGE_NOTIFY_OTHER_URL=https://b";
        let settings = Settings::of(&format!("{PHONE}url_file = '/absent'"), dotenv, &[]).unwrap();
        let Endpoint::Ntfy { server, topic, .. } = &settings.notifications.targets[0].endpoint else {
            panic!()
        };
        assert_eq!([server.as_str(), topic], ["https://a/ntfy/", "mine"]);
        assert!(settings.private_paths.contains(&"/absent".into()));
        assert!(!settings.cli_env.contains_key("BRIDGE_NOTIFY_PHONE_URL"));
        assert!(settings.warnings[0].starts_with("BRIDGE_NOTIFY_OTHER_URL has no effect"));
    }

    #[test]
    fn links_lead_to_the_public_url_or_else_to_where_the_bridge_listens() {
        for (http, expected) in [
            ("public_url = 'https://a/bridge/'", Some("https://a/bridge")),
            ("", Some("http://127.0.0.1:3344")),
            ("host = '::1'", Some("http://[::1]:3344")),
            ("host = '0.0.0.0'", Some("http://localhost:3344")),
            ("port = 0", None),
        ] {
            let settings = Settings::of(&format!("[http]\n{http}"), "", &[]).unwrap();
            assert_eq!(settings.notifications.public_url.as_deref(), expected);
        }
    }
}
