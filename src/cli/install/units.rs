//! The shipped units, and the drop-ins that fit them to one machine.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::config::MISSING_CREDENTIAL;

pub const DAEMON: &str = "cli-bridge.service";
pub const TMUX: &str = "cli-bridge-tmux.service";
const WORKER: &str = "cli-bridge-worker@.service";
pub const HTTP_SOCKET: &str = "cli-bridge.socket";
pub const TERMINAL_SOCKET: &str = "cli-bridge-terminal.socket";
pub const WORKER_SOCKET: &str = "cli-bridge-worker.socket";

pub const SYSUSERS: &str = include_str!("../../../systemd/sysusers.conf");
const USER_SERVICE: &str = include_str!("../../../systemd/user-service.conf");
pub const UNITS: [(&str, &str); 6] = [
    (DAEMON, include_str!("../../../systemd/cli-bridge.service")),
    (TMUX, include_str!("../../../systemd/cli-bridge-tmux.service")),
    (WORKER, include_str!("../../../systemd/cli-bridge-worker@.service")),
    (HTTP_SOCKET, include_str!("../../../systemd/cli-bridge.socket")),
    (TERMINAL_SOCKET, include_str!("../../../systemd/cli-bridge-terminal.socket")),
    (WORKER_SOCKET, include_str!("../../../systemd/cli-bridge-worker.socket")),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    System,
    User,
}

pub struct Account {
    pub name: String,
    pub home: PathBuf,
    /// The `PATH` on which the service looks for CLIs.
    pub path: String,
    /// If not, its primary group may be one that everyone is in, such as `users`.
    pub has_own_group: bool,
}

pub struct ServiceSetup<'a> {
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

pub fn drop_in(unit: &str) -> String {
    format!("{unit}.d/50-install.conf")
}

impl ServiceSetup<'_> {
    /// Each unit and its drop-in: the path below systemd's directory of units, and the text.
    pub fn files(&self) -> Vec<(String, String)> {
        let with_drop_in = |(name, text): (&str, &str)| {
            let additions =
                if name.ends_with(".socket") { self.for_socket(name) } else { self.for_service(name) };
            let note = "# Written by `cli-bridge install`. Make your own changes with `systemctl edit`.";
            [(name.into(), self.adapt(text)), (drop_in(name), format!("{note}\n{}\n", additions.join("\n")))]
        };
        UNITS.into_iter().flat_map(with_drop_in).collect()
    }

    fn adapt(&self, unit: &str) -> String {
        let unit = match self.scope {
            Scope::System => unit.into(),
            // With `+`, the pause before a restart is also made when the sandbox cannot be set up. A system
            // unit does without, since there `+` would run it as root.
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
            HTTP_SOCKET => Vec::from_iter(self.addresses.iter().map(literal)),
            TERMINAL_SOCKET => {
                Vec::from_iter(self.terminal_socket.iter().map(|path| literal(path.display())))
            }
            _ => Vec::new(),
        };
        if !addresses.is_empty() {
            // The empty value drops the address of the shipped unit.
            lines.push("ListenStream=".into());
            lines.extend(addresses.iter().map(|address| format!("ListenStream={address}")));
        }
        if name == HTTP_SOCKET && self.scope == Scope::User {
            // Inside the daemon's user namespace, all other accounts look alike. Through this socket they do not.
            lines.push("ListenNetlink=inet-diag".into());
        }
        lines
    }
}

/// Escapes text for a unit file, where `%` starts a specifier.
fn literal(text: impl ToString) -> String {
    text.to_string().replace('%', "%%").replace('\n', " ")
}

fn quote(word: impl ToString) -> String {
    format!("\"{}\"", literal(word).replace('\\', "\\\\").replace('"', "\\\""))
}
