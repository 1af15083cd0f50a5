//! Finds out whether this machine can make a jail.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::enter::ISOLATION;
use crate::config::platform::{Platform, Software};
use crate::os;

/// Ubuntu 24.04 and later give namespaces only to programs that have an AppArmor profile for them.
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// Returns bubblewrap's path once it has made a jail, or else the cause and its fix.
pub fn find_bubblewrap(path: Option<&String>) -> Result<PathBuf, String> {
    let install = || Platform::current().install_fix(Software::Bubblewrap);
    let program =
        os::find("bwrap", path).ok_or_else(|| format!("bubblewrap (`bwrap`) not found; {}", install()))?;
    os::no_follow::handle_at("/".as_ref()).map_err(|error| {
        format!("the jail needs `openat2` ({error}); use Linux 5.6 or later, and no `RestrictSUIDSGID=` in the unit")
    })?;
    let output = File::open("/").and_then(|root| {
        let mut trial = Command::new(&program);
        trial.env_clear().args(ISOLATION).args([
            "--ro-bind-fd",
            "0",
            "/",
            "--dev",
            "/dev",
            "--proc",
            "/proc",
        ]);
        trial.arg(&program).arg("--version").stdin(root).stdout(Stdio::null()).output()
    });
    let said = match output {
        Ok(output) if output.status.success() => return Ok(program),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    let is_restricted = fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|value| value.trim() == "1");
    let fix = if said.contains("Unknown option") {
        "upgrade it"
    } else if is_restricted {
        "AppArmor keeps user namespaces from it, so give it a profile with the rule `userns,` (see docs/jail.md)"
    } else {
        "allow user namespaces, as with `sysctl user.max_user_namespaces=15000`, on Ubuntu with an AppArmor rule, or in \
         a container by allowing nesting (see docs/jail.md)"
    };
    Err(format!("bubblewrap cannot make a jail ({said}); {fix}"))
}
