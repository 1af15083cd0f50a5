//! Builds the bubblewrap command for a render. Source can read any file that OpenSCAD can, through `include`,
//! `import` and `surface`, so the sandbox shows it only installed software and its own directory.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Each is mounted read-only if it exists. Not all of `/usr`, where `/usr/local/etc` and `/usr/src` may hold secrets.
const SOFTWARE_PATHS: &[&str] = &[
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

/// What goes before a command to run it in the sandbox. `programs` are shown there wherever they are installed. Blocks.
pub fn command_prefix(
    bwrap: PathBuf,
    programs: &[&PathBuf],
    path: Option<&String>,
    dir: &Path,
) -> Vec<OsString> {
    let mut args = vec![bwrap.into_os_string()];
    let mut add = |more: &[&dyn AsRef<OsStr>]| args.extend(more.iter().map(|arg| arg.into()));
    // No `--new-session`: the render already has no terminal, and must stay in one process group.
    add(&[&"--unshare-all", &"--die-with-parent", &"--cap-drop", &"ALL"]);
    // No `/proc` either. Nothing needs it, and it reveals facts about the host.
    add(&[&"--dev", &"/dev", &"--bind", &dir, &INNER_DIR, &"--chdir", &INNER_DIR]);
    for software in SOFTWARE_PATHS {
        add(&[&"--ro-bind-try", software, software]);
    }
    for program in programs.iter().filter(|it| !is_software(it)) {
        add(&[&"--ro-bind", program, program]);
    }
    add(&[&"--remount-ro", &"/", &"--setenv", &"HOME", &INNER_DIR]);
    add(&[&"--setenv", &"PATH", &inner_path(path), &"--"]);
    args
}

fn is_software(path: &Path) -> bool {
    SOFTWARE_PATHS.iter().any(|software| path.starts_with(software))
}

/// The `PATH` inside, for what `xvfb-run` starts. On NixOS, a profile's directory is a link into the store.
fn inner_path(path: Option<&String>) -> OsString {
    let given = path.into_iter().flat_map(std::env::split_paths).filter_map(|dir| dir.canonicalize().ok());
    let dirs = given.filter(|dir| is_software(dir)).chain(["/usr/bin", "/bin"].map(PathBuf::from));
    Vec::from_iter(dirs.map(PathBuf::into_os_string)).join(":".as_ref())
}
