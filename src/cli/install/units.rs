//! The shipped units, and the drop-ins that fit them to one machine.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::config::MISSING_CREDENTIAL;

pub const DAEMON: &str = "cli-bridge.service";
pub const TMUX: &str = "cli-bridge-tmux.service";
const WORKER: &str = "cli-bridge-worker@.service";
/// For HTTP, terminals and workers.
pub const SOCKETS: [&str; 3] =
    ["cli-bridge.socket", "cli-bridge-terminal.socket", "cli-bridge-worker.socket"];

pub const SYSUSERS: &str = include_str!("../../../systemd/sysusers.conf");
const USER_SERVICE: &str = include_str!("../../../systemd/user-service.conf");
const UNITS: [(&str, &str); 6] = [
    (DAEMON, include_str!("../../../systemd/cli-bridge.service")),
    (TMUX, include_str!("../../../systemd/cli-bridge-tmux.service")),
    (WORKER, include_str!("../../../systemd/cli-bridge-worker@.service")),
    (SOCKETS[0], include_str!("../../../systemd/cli-bridge.socket")),
    (SOCKETS[1], include_str!("../../../systemd/cli-bridge-terminal.socket")),
    (SOCKETS[2], include_str!("../../../systemd/cli-bridge-worker.socket")),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    System,
    User,
}

pub struct Account {
    pub name: String,
    pub home: PathBuf,
    /// Where its CLIs are looked for.
    pub path: String,
    /// Otherwise its primary group may be everyone's, as `users` is.
    pub has_own_group: bool,
}

pub struct Plan<'a> {
    pub scope: Scope,
    pub binary: &'a Path,
    pub tmux: &'a Path,
    pub settings_file: &'a Path,
    pub credentials: Vec<PathBuf>,
    pub addresses: Vec<SocketAddr>,
    pub terminal_socket: Option<PathBuf>,
    pub workspaces: Vec<PathBuf>,
    pub account: Account,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    UNITS.into_iter().map(|(name, _)| name)
}

pub fn drop_in(unit: &str) -> String {
    format!("{unit}.d/50-install.conf")
}

pub fn account_in(drop_in: &str) -> Option<String> {
    drop_in.lines().find_map(|line| line.strip_prefix("User=")).map(String::from)
}

impl Plan<'_> {
    /// By their names in systemd's directory of units.
    pub fn files(&self) -> Vec<(String, String)> {
        let with_drop_in = |(name, text): (&str, &str)| {
            let additions =
                if name.ends_with(".socket") { self.for_socket(name) } else { self.for_service(name) };
            let note = "# Written by `cli-bridge install`. Make your own changes with `systemctl edit`.";
            [
                (name.into(), self.localise(text)),
                (drop_in(name), format!("{note}\n{}\n", additions.join("\n"))),
            ]
        };
        UNITS.into_iter().flat_map(with_drop_in).collect()
    }

    fn localise(&self, unit: &str) -> String {
        let unit = match self.scope {
            Scope::System => unit.into(),
            // With `+`, the pause is also made when the sandbox cannot be set up. For the system, that means root.
            Scope::User => unit
                .replace("multi-user.target", "default.target")
                .replace("ExecStopPost=-", "ExecStopPost=-+"),
        };
        unit.replace("ExecStart=cli-bridge ", &format!("ExecStart={} ", quote(self.binary.display())))
            .replace("ExecStart=tmux ", &format!("ExecStart={} ", quote(self.tmux.display())))
    }

    fn for_service(&self, name: &str) -> Vec<String> {
        let mut lines = match self.scope {
            Scope::User => vec![USER_SERVICE.trim_end().into()],
            Scope::System => {
                let home = quote(format!("-{}", self.account.home.display()));
                vec![
                    "[Service]".into(),
                    format!("User={}", self.account.name),
                    format!("ReadWritePaths={home}"),
                ]
            }
        };
        // Unlike ReadWritePaths, this also reaches into the real /tmp.
        lines.extend(
            self.workspaces.iter().map(|dir| format!("BindPaths={}", quote(format!("-{}", dir.display())))),
        );
        if name != DAEMON && !self.account.has_own_group {
            lines.push("UMask=0027".into());
        }
        if name == DAEMON {
            let (binary, settings) = (quote(self.binary.display()), quote(self.settings_file.display()));
            lines.extend(["ExecStart=".into(), format!("ExecStart={binary} serve --config {settings}")]);
            lines.push(format!("Environment={}", quote(format!("PATH={}", self.account.path))));
            for file in &self.credentials {
                let name = file.file_name().unwrap_or_default().display();
                lines.push(format!("LoadCredential={name}:{}", literal(file.display())));
                lines.push(format!("SetCredential={name}:{MISSING_CREDENTIAL}"));
            }
        }
        lines
    }

    fn for_socket(&self, name: &str) -> Vec<String> {
        let owner = if self.scope == Scope::System { self.account.name.as_str() } else { "" };
        let mut lines = vec!["[Socket]".into(), format!("SocketUser={owner}")];
        let addresses = match name {
            _ if name == SOCKETS[0] => Vec::from_iter(self.addresses.iter().map(literal)),
            _ if name == SOCKETS[1] => {
                Vec::from_iter(self.terminal_socket.iter().map(|path| literal(path.display())))
            }
            _ => Vec::new(),
        };
        if !addresses.is_empty() {
            lines.extend(
                [String::new()].iter().chain(&addresses).map(|address| format!("ListenStream={address}")),
            );
        }
        if name == SOCKETS[0] && self.scope == Scope::User {
            // Inside the daemon's user namespace, all other accounts look alike. Through this socket they do not.
            lines.push("ListenNetlink=inet-diag".into());
        }
        lines
    }
}

/// In a unit, `%` starts a specifier.
fn literal(text: impl ToString) -> String {
    text.to_string().replace('%', "%%").replace('\n', " ")
}

fn quote(word: impl ToString) -> String {
    format!("\"{}\"", literal(word).replace('\\', "\\\\").replace('"', "\\\""))
}
