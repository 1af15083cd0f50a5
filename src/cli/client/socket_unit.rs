//! Finds where `cli-bridge.socket` listens by reading its unit files. Asking systemd would need D-Bus, or root.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use super::address::Address;
use crate::config::{Settings, xdg_dir};

const UNIT: &str = "cli-bridge.socket";

/// The system's systemd, or this user's.
struct Manager {
    /// Where systemd looks for units. A file hides any of the same name in a later directory.
    dirs: Vec<PathBuf>,
    /// The settings file of the bridge that this systemd runs.
    settings_file: PathBuf,
    /// What `%t` and `%h` stand for.
    runtime_dir: PathBuf,
    home: PathBuf,
}

/// The addresses of this user's service, then of the system's, unless the settings are about some other daemon.
pub fn addresses(settings: &Settings) -> Vec<Address> {
    let managers = Manager::of_user().into_iter().chain([Manager::of_system()]);
    let meant = managers.filter(|manager| settings.may_mean_the_service_of(&manager.settings_file));
    meant.flat_map(|manager| manager.addresses_in(&manager.unit_text())).collect()
}

impl Manager {
    fn of_system() -> Self {
        let dirs = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"];
        Self {
            dirs: dirs.map(|dir| Path::new(dir).join("systemd/system")).into(),
            settings_file: "/etc/cli-bridge/config.toml".into(),
            runtime_dir: "/run".into(),
            home: "/root".into(),
        }
    }

    fn of_user() -> Option<Self> {
        let home = std::env::home_dir()?;
        let dir = |name, default| xdg_dir(name).unwrap_or(default);
        let config = dir("XDG_CONFIG_HOME", home.join(".config"));
        let data = dir("XDG_DATA_HOME", home.join(".local/share"));
        // A cron job has no such variable.
        let runtime_dir =
            dir("XDG_RUNTIME_DIR", format!("/run/user/{}", rustix::process::geteuid().as_raw()).into());
        let [etc, run, local, usr] = ["/etc", "/run", "/usr/local/lib", "/usr/lib"].map(Path::new);
        let dirs = [&config, etc, &runtime_dir, run, &data, local, usr].map(|dir| dir.join("systemd/user"));
        Some(Self {
            dirs: dirs.into(),
            settings_file: config.join("cli-bridge/config.toml"),
            runtime_dir,
            home,
        })
    }

    /// The unit, then its drop-ins in the order of their names.
    fn unit_text(&self) -> String {
        let Some(unit) = self.dirs.iter().map(|dir| dir.join(UNIT)).find(|file| file.exists()) else {
            return String::new();
        };
        let listings = self.dirs.iter().rev().flat_map(|dir| dir.join(format!("{UNIT}.d")).read_dir());
        let drop_ins =
            BTreeMap::from_iter(listings.flatten().flatten().map(|entry| (entry.file_name(), entry.path())));
        let drop_ins = drop_ins.into_values().filter(|file| file.extension().is_some_and(|it| it == "conf"));
        [unit].into_iter().chain(drop_ins).flat_map(fs::read_to_string).map(|text| text + "\n").collect()
    }

    fn addresses_in(&self, unit_text: &str) -> Vec<Address> {
        let mut addresses = Vec::new();
        for (key, value) in unit_text.lines().filter_map(|line| line.split_once('=')) {
            match (key.trim(), value.trim()) {
                ("ListenStream", "") => addresses.clear(),
                ("ListenStream", value) => addresses.extend(self.parse_listen(value)),
                _ => {}
            }
        }
        addresses
    }

    fn parse_listen(&self, listen: &str) -> Vec<Address> {
        let expand = |part: &str| {
            part.replace("%t", &self.runtime_dir.to_string_lossy())
                .replace("%h", &self.home.to_string_lossy())
                .replace("%U", &rustix::process::geteuid().as_raw().to_string())
        };
        let listen = Vec::from_iter(listen.split("%%").map(expand)).join("%");
        if listen.starts_with('/') {
            return vec![Address::Socket(listen.into())];
        }
        let any_address = |port: u16| SocketAddr::from((Ipv6Addr::UNSPECIFIED, port));
        let bound = listen.parse().ok().or_else(|| listen.parse().ok().map(any_address));
        bound.into_iter().flat_map(Address::for_connecting_to).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(addresses: Vec<Address>) -> String {
        Vec::from_iter(addresses.iter().map(Address::to_string)).join(" ")
    }

    #[test]
    fn each_form_of_address_is_understood_and_the_rest_is_passed_over() {
        for (listen, ways) in [
            ("10.0.0.1:80", "http://10.0.0.1:80"),
            ("0.0.0.0:80", "http://127.0.0.1:80"),
            ("[fd00::1]:80", "http://[fd00::1]:80"),
            ("[::]:80", "http://[::1]:80 http://127.0.0.1:80"),
            (" 80 ", "http://[::1]:80 http://127.0.0.1:80"),
            ("%t/100%%t=.sock", "/run/100%t=.sock"),
            ("vsock:2:80", ""),
            ("65536", ""),
        ] {
            let text = format!("ListenStream=1\nListenStream=\n#ListenStream=2\nListenStream ={listen}");
            assert_eq!(shown(Manager::of_system().addresses_in(&text)), ways);
        }
    }

    #[test]
    fn drop_ins_apply_by_name_and_one_in_an_earlier_directory_hides_its_namesake() {
        let root = tempfile::tempdir().unwrap();
        for (file, path) in [
            ("usr/cli-bridge.socket", "/unit"),
            ("usr/cli-bridge.socket.d/b.conf", "/hidden"),
            ("usr/cli-bridge.socket.d/c.conf", "/c"),
            ("etc/cli-bridge.socket.d/b.conf", "/b"),
            ("etc/cli-bridge.socket.d/a.conf~", "/backup"),
        ] {
            let file = root.path().join(file.replacen('/', "/systemd/", 1));
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("[Socket]\nListenStream={path}")).unwrap();
        }
        let dirs = ["etc/systemd", "usr/systemd"].map(|dir| root.path().join(dir)).into();
        let manager = Manager { dirs, ..Manager::of_system() };
        assert_eq!(shown(manager.addresses_in(&manager.unit_text())), "/unit /b /c");
    }
}
