//! Variables that point at the bridge itself. They were exported for its clients, and a CLI or a provider that
//! followed one would call the bridge in place of its vendor.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use reqwest::Url;

use super::Env;

/// What follows the vendor's name, as in `OPENAI_BASE_URL`.
const ADDRESS_ENDINGS: &[&str] = &["_BASE_URL", "_API_BASE"];
const KEY_ENDINGS: &[&str] = &["_API_KEY", "_AUTH_TOKEN"];
/// What the manual has clients send to a bridge with no bearer.
const DUMMY_KEY: &str = "none";

pub struct OwnAddress<'a> {
    /// Where the bridge listens.
    pub hosts_and_ports: &'a [(String, u16)],
    pub bearer: Option<&'a str>,
}

impl OwnAddress<'_> {
    /// Removes each such variable, the keys in the same source, and dummy keys in the other. Returns a warning for each.
    pub fn remove_from(&self, mut sources: [&mut Env; 2]) -> Vec<String> {
        let mut warnings = Vec::new();
        for origin in 0..sources.len() {
            let found = Vec::from_iter(sources[origin].iter().filter_map(|(name, value)| {
                let vendor = ADDRESS_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending))?;
                self.is_named_by(value).then(|| (name.clone(), vendor.to_owned()))
            }));
            for (name, vendor) in found {
                sources[origin].remove(&name);
                let mut keys = Vec::from_iter(KEY_ENDINGS.iter().map(|ending| format!("{vendor}{ending}")));
                keys.retain(|key| {
                    let holders = sources.iter_mut().enumerate().filter(|(number, source)| {
                        source.get(key).is_some_and(|value| *number == origin || self.is_dummy(value))
                    });
                    holders.filter_map(|(_, source)| source.remove(key)).count() > 0
                });
                let along = String::from_iter(keys.iter().map(|key| format!(" or {key}")));
                warnings.push(format!(
                    "{name} is this bridge's own address, so no CLI or provider gets it{along}"
                ));
            }
        }
        warnings
    }

    fn is_dummy(&self, key: &str) -> bool {
        key.trim() == DUMMY_KEY || Some(key.trim()) == self.bearer
    }

    /// Names are looked up only if the port is the bridge's.
    fn is_named_by(&self, address: &str) -> bool {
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
    // Clients take these for loopback, whether or not the system's resolver does.
    if host == "localhost" || host.ends_with(".localhost") || host == "host.docker.internal" {
        return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    }
    (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip().to_canonical()).collect()
}

/// Only an address of this machine can be bound.
fn is_this_machine(address: IpAddr) -> bool {
    address.is_loopback() || UdpSocket::bind(SocketAddr::new(address, 0)).is_ok()
}
