//! Random names for runs, workers and workspaces.

const KEY_DIGITS: usize = 24;

/// A new random name of 24 hex digits.
pub fn new_key() -> String {
    let mut key = uuid::Uuid::new_v4().simple().to_string();
    key.truncate(KEY_DIGITS);
    key
}

/// Whether [`new_key`] could have made `name`. Clean-up code deletes only files with such names.
pub fn is_key(name: &str) -> bool {
    name.len() == KEY_DIGITS && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}
