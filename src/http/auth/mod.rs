//! Who may call: establishes each request's [`Principal`], and keeps web pages away from a loopback port.

mod accounts;
mod api_key;
mod policy;
mod principal;

pub use accounts::LocalAccounts;
pub use policy::{AccessPolicy, authenticate, check_host_and_origin};
pub use principal::{AuthError, Authentication, Owner, Principal};
