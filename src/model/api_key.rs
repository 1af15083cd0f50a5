//! The keys that apps call with: their form, their identity and their limits.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Permissions, Timestamp, clock, now};

/// Tells a key from the placeholder that an SDK sends when it needs none.
pub const PREFIX: &str = "cbk_";
/// Stands where a key's name would, for what belongs to no key.
pub const OWNER_NAME: &str = "owner";

const MIN_SECRET_CHARS: usize = 32;
const MAX_SECRET_CHARS: usize = 256;
const MAX_NAME_CHARS: usize = 64;
const MAX_LIST_ITEMS: usize = 256;
/// The end of the year 9999, and so of RFC 3339.
const LAST_TIME: Timestamp = 253_402_300_799_000;

/// Whose a run or a session is. Unlike a key's name, it is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(pub i64);

impl KeyId {
    pub const OWNER: Self = Self(0);
}

/// All that is kept of a key's secret. A secret is random, so a fast hash is enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(pub [u8; 32]);

impl KeyHash {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

/// What a key may do. With nothing set, it gets plain chats with any model.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct KeyLimits {
    /// Model ids, names of harnesses, or prefixes that end in `*`. `null` allows every model.
    pub models: Option<Vec<String>>,
    pub agent: bool,
    /// The most that its agents may do. `null` leaves that to the harness.
    pub permissions: Option<Permissions>,
    #[schema(value_type = Vec<String>)]
    pub workspaces: Vec<PathBuf>,
    pub images: bool,
    pub cad: bool,
    /// In milliseconds since the Unix epoch.
    #[schema(value_type = Option<i64>)]
    pub expires_at: Option<Timestamp>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub turns_at_once: Option<NonZeroU32>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub requests_per_day: Option<NonZeroU64>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub tokens_per_day: Option<NonZeroU64>,
}

/// No message quotes what was given, since that may be a secret in the wrong place.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidKey {
    #[error(
        "a key's name is up to {MAX_NAME_CHARS} lower-case letters, digits, - and _. It begins with a letter but not \
         with {PREFIX}, and is not `{OWNER_NAME}`"
    )]
    Name,
    #[error("a key must begin with {PREFIX}")]
    NoPrefix,
    #[error("the key is too short: it needs at least {MIN_SECRET_CHARS} characters after {PREFIX}")]
    TooShort,
    #[error("a key is one line of at most {MAX_SECRET_CHARS} letters, digits and - _ + / =")]
    NotOneWord,
    #[error("`{0}` is for agent turns, so it needs `agent` too")]
    NeedsAgent(&'static str),
    #[error("`models` must name at least one model, and can have * only at the end of a name")]
    Models,
    #[error("a workspace must be an absolute path")]
    RelativeWorkspace,
    #[error("a key can have at most {MAX_LIST_ITEMS} models, and as many workspaces")]
    TooMany,
    #[error("an expiry is a date such as 2030-12-31, or a time in UTC such as 2030-12-31T18:00:00Z")]
    Expiry,
}

impl KeyLimits {
    pub fn check(&self) -> Result<(), InvalidKey> {
        let is_pattern =
            |model: &String| !model.trim().is_empty() && !model.trim_end_matches('*').contains('*');
        let models = self.models.as_deref();
        let problems = [
            (!self.agent && self.permissions.is_some(), InvalidKey::NeedsAgent("permissions")),
            (!self.agent && !self.workspaces.is_empty(), InvalidKey::NeedsAgent("workspaces")),
            (models.is_some_and(|all| all.is_empty() || !all.iter().all(is_pattern)), InvalidKey::Models),
            (self.workspaces.iter().any(|dir| Path::is_relative(dir)), InvalidKey::RelativeWorkspace),
            (self.workspaces.len().max(models.map_or(0, <[_]>::len)) > MAX_LIST_ITEMS, InvalidKey::TooMany),
            (self.expires_at.is_some_and(|at| !(0..=LAST_TIME).contains(&at)), InvalidKey::Expiry),
        ];
        problems.into_iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, problem)| Err(problem))
    }

    /// The most that the CLI's own tools may do in this key's turns.
    pub fn permission_limit(&self) -> Permissions {
        if self.agent { self.permissions.unwrap_or_default() } else { Permissions::None }
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= now())
    }
}

pub fn new_secret() -> String {
    format!("{PREFIX}{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

/// Checks a secret that a person made.
pub fn check_secret(secret: &str) -> Result<(), InvalidKey> {
    let random = secret.strip_prefix(PREFIX).ok_or(InvalidKey::NoPrefix)?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_+/=".contains(&byte);
    if secret.len() > MAX_SECRET_CHARS || !random.bytes().all(is_plain) {
        return Err(InvalidKey::NotOneWord);
    }
    if random.len() < MIN_SECRET_CHARS { Err(InvalidKey::TooShort) } else { Ok(()) }
}

/// Whether a word of `text` begins as a key does, as in `Bearer "cbk_…"`. The prefix can also turn up by chance in
/// the middle of a vendor's key.
pub fn mentions_key(text: &str) -> bool {
    text.split(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it))
        .any(|word| word.starts_with(PREFIX))
}

/// A name goes into metrics' labels, URLs and the names of systemd's credentials.
pub fn check_name(name: &str) -> Result<(), InvalidKey> {
    let is_valid = name.len() <= MAX_NAME_CHARS
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        && !name.starts_with(PREFIX)
        && name != OWNER_NAME;
    if is_valid { Ok(()) } else { Err(InvalidKey::Name) }
}

/// A date means the start of that day in UTC.
pub fn parse_expiry(text: &str) -> Result<Timestamp, InvalidKey> {
    let parse = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    let time = parse(text.trim()).or_else(|| parse(&format!("{}T00:00:00Z", text.trim())));
    time.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
        .map(clock::millis)
        .ok_or(InvalidKey::Expiry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_however_it_is_wrapped_but_not_inside_another_secret() {
        let found = ["cbk_a", "Bearer cbk_a", "Bearer \"cbk_a\"", "Basic x:cbk_a"].map(mentions_key);
        let ignored = ["", "Bearer none", "Bearer sk-ant-cbk_a", "xcbk_a"].map(mentions_key);
        assert_eq!((found, ignored), ([true; 4], [false; 4]));
    }

    #[test]
    fn an_expiry_is_a_date_or_a_time_in_utc() {
        assert_eq!(parse_expiry("1970-01-02"), Ok(86_400_000));
        assert_eq!(parse_expiry("1970-01-01T00:01:00Z"), Ok(60_000));
        for wrong in ["", "tomorrow", "2030-13-01", "2030-01-01T00:00:00+02:00", "é030-01-01"] {
            assert_eq!(parse_expiry(wrong), Err(InvalidKey::Expiry), "{wrong}");
        }
    }
}
