//! Removes variables, such as `OPENAI_BASE_URL`, that point at the bridge itself.
//!
//! They are meant for the bridge's clients. A CLI or provider that used one would call the bridge instead of its
//! vendor.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use reqwest::Url;

use super::Env;
use crate::model::api_key;

/// What follows the vendor's name, as in `OPENAI_BASE_URL`.
const URL_SUFFIXES: &[&str] = &["_BASE_URL", "_API_BASE"];
const KEY_SUFFIXES: &[&str] = &["_API_KEY", "_AUTH_TOKEN"];
/// The key that the docs tell clients to send to a bridge with no bearer.
const DUMMY_KEY: &str = "none";

pub struct OwnAddress<'a> {
    /// Where the bridge listens.
    pub hosts_and_ports: &'a [(String, u16)],
    pub bearer: Option<&'a str>,
}

impl OwnAddress<'_> {
    /// Removes each such variable from both `sources`. Its vendor's keys are removed from the same source, and from the
    /// other source if they are dummies. Returns a warning for each variable.
    pub fn remove_from(&self, mut sources: [&mut Env; 2]) -> Vec<String> {
        let mut warnings = Vec::new();
        for origin in 0..sources.len() {
            let found = Vec::from_iter(sources[origin].iter().filter_map(|(name, value)| {
                let vendor = URL_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))?;
                self.matches(value).then(|| (name.clone(), vendor.to_owned()))
            }));
            for (name, vendor) in found {
                sources[origin].remove(&name);
                let mut keys = Vec::from_iter(KEY_SUFFIXES.iter().map(|suffix| format!("{vendor}{suffix}")));
                keys.retain(|key| {
                    let holders = sources.iter_mut().enumerate().filter(|(number, source)| {
                        source.get(key).is_some_and(|value| *number == origin || self.is_dummy(value))
                    });
                    holders.filter_map(|(_, source)| source.remove(key)).count() > 0
                });
                let removed_keys = String::from_iter(keys.iter().map(|key| format!(" or {key}")));
                warnings.push(format!(
                    "{name} is this bridge's own address, so no CLI or provider gets it{removed_keys}"
                ));
            }
        }
        warnings
    }

    fn is_dummy(&self, key: &str) -> bool {
        key.trim() == DUMMY_KEY || Some(key.trim()) == self.bearer || key.trim().starts_with(api_key::PREFIX)
    }

    /// Whether `address` reaches the bridge. Host names are resolved only if the port matches.
    fn matches(&self, address: &str) -> bool {
        let address = address.trim();
        let scheme = if address.contains("://") { "" } else { "http://" };
        let Ok(url) = Url::parse(&format!("{scheme}{address}")) else { return false };
        let same_port =
            self.hosts_and_ports.iter().filter(|(_, port)| url.port_or_known_default() == Some(*port));
        same_port.flat_map(|(host, _)| resolve(host)).any(|listening| {
            resolve(url.host_str().unwrap_or_default()).into_iter().any(|called| {
                called == listening
                    || (called.is_unspecified() && listening.is_loopback())
                    || (listening.is_unspecified() && is_this_machine(called))
            })
        })
    }
}

fn resolve(host: &str) -> Vec<IpAddr> {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.');
    // Clients treat these names as loopback, whether or not the system's resolver does.
    if host == "localhost" || host.ends_with(".localhost") || host == "host.docker.internal" {
        return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    }
    (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip().to_canonical()).collect()
}

/// Only an address of this machine can be bound.
fn is_this_machine(address: IpAddr) -> bool {
    address.is_loopback() || UdpSocket::bind(SocketAddr::new(address, 0)).is_ok()
}
