//! The programs that a render needs. They are looked for each time, so installing one needs no restart.

use std::path::PathBuf;

use super::{Failure, Lack};
use crate::platform::{Platform, Software};
use crate::process;

pub fn display_fix() -> String {
    format!("{}, or leave \"png\" out of `outputs`", Platform::current().install_fix(Software::Display))
}

/// Each with its symbolic links resolved, since a link may lie where the sandbox cannot see.
#[derive(Clone)]
pub struct Programs {
    pub openscad: PathBuf,
    /// Only for an image.
    pub xvfb_run: Option<PathBuf>,
    pub bwrap: Option<PathBuf>,
}

impl Programs {
    /// Blocks.
    pub fn find(path: Option<&String>, needs_display: bool) -> Result<Self, Failure> {
        let find = |name| process::find(name, path)?.canonicalize().ok();
        let require = |name, lack, fix: String| {
            find(name)
                .ok_or_else(|| Failure::Host(lack, format!("`{name}` is not on the bridge's PATH; {fix}")))
        };
        Ok(Self {
            openscad: require(
                "openscad",
                Lack::OpenScad,
                Platform::current().install_fix(Software::OpenScad),
            )?,
            xvfb_run: needs_display.then(|| require("xvfb-run", Lack::Display, display_fix())).transpose()?,
            bwrap: find("bwrap"),
        })
    }
}
