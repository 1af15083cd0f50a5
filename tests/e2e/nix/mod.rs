//! The NixOS and Home Manager modules. All but the tests of their scripts need nixpkgs' `lib`.

mod evaluation;
mod home_manager;
mod nixos;
mod scripts;

use crate::support::Guest;

/// Changes whenever the unit is started. `systemctl` is the command for its manager.
fn invocation(guest: &Guest, systemctl: &str, unit: &str) -> String {
    let id = guest.run(&format!("{systemctl} show --value -p InvocationID {unit}"));
    assert!(!id.is_empty(), "{unit} has not been started");
    id
}
