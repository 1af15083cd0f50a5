//! A guest whose units come from the Nix modules, by way of the stand-ins in `tests/tools/nix`.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use super::{AS_ME, Guest, Model, installed, passes, unavailable};

const SOURCES: [&str; 6] = ["Cargo.toml", "flake.nix", "nix", "nixos-module", "systemd", "tests/tools/nix"];
const SWITCH: &str = "bash /opt/source/tests/tools/nix/switch.sh";
/// With these settings Nix downloads nothing, and its builds use the guest's /usr.
const NIX_SETTINGS: &str = "substituters =\nflake-registry = /etc/nix/empty.json\nsandbox = false\n\
                            build-users-group =\nmax-jobs = 2\nexperimental-features = nix-command flakes\n";

/// The `lib` directory of a nixpkgs, if there is a Nix to use it with.
pub fn nixpkgs_lib() -> Option<String> {
    if !Path::new("/usr/bin/nix-build").exists() {
        return unavailable("Nix is not installed; run scripts/test");
    }
    let named = std::env::var("NIXPKGS_LIB").ok().filter(|lib| !lib.is_empty());
    named.or_else(|| unavailable("set NIXPKGS_LIB to the lib of a nixpkgs, which scripts/nixpkgs-lib prints"))
}

/// The first block of Nix that follows `heading` in one of the project's pages.
pub fn nix_example(page: &str, heading: &str) -> String {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let block = || text.split_once(heading)?.1.split_once("```nix\n")?.1.split_once("```");
    block().unwrap_or_else(|| panic!("{page} has no Nix after {heading}")).0.into()
}

pub struct NixGuest {
    guest: Guest,
    pub model: Model,
    clis: String,
}

impl NixGuest {
    /// An environment file that points the CLIs at the model.
    pub const ENV_FILE: &str = "/etc/secrets/env";

    /// Boots a guest in which the bridge is not installed yet.
    pub fn boot() -> Option<Self> {
        Self::boot_with_clis("node_modules/.bin")
    }

    /// The stand-ins for nixpkgs' CLIs lead to `clis`, a directory among the tests' tools.
    pub fn boot_with_clis(clis: &str) -> Option<Self> {
        let lib = nixpkgs_lib()?;
        installed(clis)?;
        let (guest, model) = (Guest::boot()?, Model::start()?);
        guest.write("/etc/nix/nix.conf", NIX_SETTINGS);
        guest.write("/etc/nix/empty.json", r#"{ "version": 2, "flakes": [] }"#);
        guest.run("mkdir /opt/source");
        let mut copy = Command::new("cp");
        copy.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-r", "--parents"]).args(SOURCES);
        passes(copy.arg(guest.path("/opt/source")));
        passes(Command::new("cp").arg("-rL").arg(lib).arg(guest.path("/opt/lib")));
        guest.configure("/etc/secrets", "", &model);
        guest.run("chmod -R go= /etc/secrets");
        guest.prepare_home(&model);
        Some(Self { guest, model, clis: format!("/opt/tools/{clis}") })
    }

    /// Switches to a NixOS with the README's example and `more`.
    pub fn switch_to_readme(&self, more: &str) {
        self.switch(&[&nix_example("README.md", ""), more]);
    }

    /// Switches to a NixOS with these modules, each given as its body. The service gets the guest's port and the model.
    pub fn switch(&self, modules: &[&str]) {
        let system = self.build("nixos", modules);
        self.run(&format!("{SWITCH} --system /run/current-system {system}"));
    }

    /// Like [`Self::switch`], for the Home Manager of `me`, whose systemd must be running.
    pub fn switch_home(&self, modules: &[&str]) {
        let home = self.build("home", modules);
        self.run(&format!("{AS_ME} {SWITCH} --user /home/me/.generation {home}"));
    }

    fn build(&self, kind: &str, modules: &[&str]) -> String {
        let (port, env_file, clis) = (self.port, Self::ENV_FILE, &self.clis);
        let own = format!(
            r#"services.cli-bridge.listen = [ "127.0.0.1:{port}" ]; services.cli-bridge.environmentFile = "{env_file}";"#
        );
        let imports = modules.iter().copied().chain([own.as_str()]);
        let imports = imports.map(|module| format!("({{ config, lib, pkgs, ... }}: {{\n{module}\n}})\n"));
        let stand_ins =
            format!(r#"import /opt/source/tests/tools/nix {{ libPath = /opt/lib; clis = "{clis}"; }}"#);
        let expression =
            format!("(({stand_ins}).{kind} {{ imports = [ {} ]; }}).built", String::from_iter(imports));
        self.write("/root/machine.nix", &expression);
        self.run("HOME=/root nix-build --no-out-link /root/machine.nix").lines().last().unwrap().into()
    }
}

impl Deref for NixGuest {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}
