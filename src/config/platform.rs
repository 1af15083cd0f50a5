//! Detects how this machine installs software, so that a hint names a method that works here.

use std::path::Path;
use std::sync::LazyLock;

use super::xdg_dir;

pub const NIX_STORE: &str = "/nix/store";
/// The NixOS module and the Home Manager module have the same options.
const MODULE: &str = "services.cli-bridge";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    NixOs,
    /// The user's service is declared by Home Manager, on any distribution.
    HomeManager,
    Other,
}

/// What the bridge needs besides the CLIs.
#[derive(Debug, Clone, Copy)]
pub enum Software {
    Tmux,
    OpenScad,
    Display,
    Bubblewrap,
    /// `docker` or `podman`.
    Engine(&'static str),
}

impl Platform {
    pub fn current() -> Self {
        static CURRENT: LazyLock<Platform> = LazyLock::new(Platform::detect);
        *CURRENT
    }

    fn detect() -> Self {
        let config = xdg_dir("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
        let unit = config.and_then(|dir| dir.join("systemd/user/cli-bridge.service").read_link().ok());
        if unit.is_some_and(|target| target.starts_with(NIX_STORE)) {
            Self::HomeManager
        } else if Path::new("/etc/NIXOS").exists() {
            Self::NixOs
        } else {
            Self::Other
        }
    }

    /// Whether software comes from the options of a Nix module.
    pub fn is_declarative(self) -> bool {
        self != Self::Other
    }

    /// The command that puts changed settings into effect.
    pub fn apply_command(self) -> &'static str {
        match self {
            Self::NixOs => "nixos-rebuild switch",
            Self::HomeManager => "home-manager switch",
            Self::Other => "cli-bridge install",
        }
    }

    /// Advice on the Nix options that put `cli`, such as "a newer one", in a pool's image. `None` without a Nix module.
    pub fn image_fix(self, harness: &str, cli: &str) -> Option<String> {
        let option = harness_option(harness);
        let own_image = format!("`{option}.pool.image` to an image with {cli}");
        match self {
            Self::NixOs => {
                Some(format!("set `{option}.package` to {cli}, for the module's image, or {own_image}"))
            }
            Self::HomeManager => Some(format!("set {own_image}")),
            Self::Other => None,
        }
    }

    /// What to do about missing software, as in "tmux not found; …".
    pub fn install_fix(self, software: Software) -> String {
        let apt = |packages| format!("install it, as with `apt install {packages}`");
        match (self, software) {
            (Self::Other, Software::Tmux) => apt("tmux"),
            (Self::Other, Software::OpenScad) => apt("openscad"),
            (Self::Other, Software::Display) => {
                "install Xvfb and Mesa, as with `apt install xvfb xauth libgl1-mesa-dri`".into()
            }
            (Self::Other, Software::Bubblewrap) => apt("bubblewrap"),
            (Self::NixOs, Software::Engine(name)) => format!("set `virtualisation.{name}.enable = true;`"),
            // Home Manager cannot set an engine up.
            (_, Software::Engine(_)) => "install it".into(),
            (_, Software::Tmux) => format!("add `pkgs.tmux` to `{}`", option("extraPackages")),
            (_, Software::Bubblewrap) => format!("add `pkgs.bubblewrap` to `{}`", option("extraPackages")),
            (_, Software::OpenScad | Software::Display) => {
                format!("set `{} = true;`", option("cad.enable"))
            }
        }
    }
}

/// The full name of one of the modules' options.
pub fn option(name: &str) -> String {
    format!("{MODULE}.{name}")
}

/// The full name of the option that holds one harness's options.
pub fn harness_option(name: &str) -> String {
    let is_bare = name.starts_with(|first: char| first.is_ascii_alphabetic()) && !name.contains('.');
    option(&if is_bare { format!("harnesses.{name}") } else { format!("harnesses.{name:?}") })
}
