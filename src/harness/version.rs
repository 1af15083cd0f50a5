//! A CLI's release number.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u64, pub u64, pub u64);

impl Version {
    /// Whether a CLI of version `own` is older than this. An unknown version counts as the newest.
    pub fn is_after(self, own: Option<Self>) -> bool {
        own.is_some_and(|own| own < self)
    }

    /// The first version in the output of `--version`. A pre-release counts as its release, and the 0.0.0 of an
    /// untagged build as no version.
    pub fn find_in(text: &str) -> Option<Self> {
        text.split(|letter: char| !letter.is_ascii_digit() && letter != '.')
            .find_map(|word| {
                let mut numbers = word.split('.').map(str::parse);
                Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?))
            })
            .filter(|version| *version != Self(0, 0, 0))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
#[test]
fn it_is_found_in_what_the_clis_print_and_ordered_by_number() {
    for (printed, found) in [
        ("2.1.148 (Claude Code)", Some(Version(2, 1, 148))),
        ("codex-cli 0.133.0-alpha.4", Some(Version(0, 133, 0))),
        ("k2.5 v1.15.0+abc\r", Some(Version(1, 15, 0))),
        ("0.0.1790142911-g7618fb (released 2026-09-23T05:55:11.000Z)", Some(Version(0, 0, 1790142911))),
        ("local", None),
        ("codex-cli 0.0.0", None),
        ("1.2.99999999999999999999999", None),
    ] {
        assert_eq!(Version::find_in(printed), found, "{printed}");
    }
    assert!(Version(2, 1, 99) < Version(2, 1, 148));
}
