//! What a render can see of the host. Source can read any file that OpenSCAD can, through `include`,
//! `import` and `surface`, so bubblewrap shows it installed software and its own directory alone.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::programs::Programs;

/// Each is shown if it exists. Not all of `/usr`, where `/usr/local/etc` and `/usr/src` may hold secrets.
const SOFTWARE: &[&str] = &[
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/share",
    "/nix/store",
    "/run/opengl-driver",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/var/cache/fontconfig",
];
/// Where the render's directory appears, so that Xvfb's files go there too.
const INNER_DIR: &str = "/tmp";

pub struct Sandbox {
    words: Vec<OsString>,
}

impl Sandbox {
    /// `None` without bubblewrap. Blocks.
    pub fn plan(programs: &Programs, path: Option<&String>, dir: &Path) -> Option<Self> {
        let mut words = vec![programs.bwrap.clone()?.into_os_string()];
        let mut add = |more: &[&dyn AsRef<OsStr>]| words.extend(more.iter().map(|word| word.into()));
        // No `--new-session`: the tree has no terminal as it is, and must stay in one process group.
        add(&[&"--unshare-all", &"--die-with-parent", &"--cap-drop", &"ALL"]);
        // No `/proc` either. Nothing needs it, and it tells of the host.
        add(&[&"--dev", &"/dev", &"--bind", &dir, &INNER_DIR, &"--chdir", &INNER_DIR]);
        for place in SOFTWARE {
            add(&[&"--ro-bind-try", place, place]);
        }
        for program in programs.xvfb_run.iter().chain([&programs.openscad]).filter(|it| !is_software(it)) {
            add(&[&"--ro-bind", program, program]);
        }
        add(&[&"--remount-ro", &"/", &"--setenv", &"HOME", &INNER_DIR]);
        add(&[&"--setenv", &"PATH", &inner_path(path), &"--"]);
        Some(Self { words })
    }

    /// The words that run `command` inside.
    pub fn around(&self, command: Vec<OsString>) -> Vec<OsString> {
        self.words.iter().cloned().chain(command).collect()
    }
}

fn is_software(path: &Path) -> bool {
    SOFTWARE.iter().any(|place| path.starts_with(place))
}

/// For what `xvfb-run` starts. On NixOS, a profile's directory is a link into the store.
fn inner_path(path: Option<&String>) -> OsString {
    let given = path.into_iter().flat_map(std::env::split_paths).filter_map(|dir| dir.canonicalize().ok());
    let dirs = given.filter(|dir| is_software(dir)).chain(["/usr/bin", "/bin"].map(PathBuf::from));
    Vec::from_iter(dirs.map(PathBuf::into_os_string)).join(":".as_ref())
}
