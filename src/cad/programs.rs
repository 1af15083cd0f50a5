//! Finds the programs that a render needs. They are looked for each time, so installing one needs no restart.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::error::{Dependency, RenderError};
use super::sandbox;
use crate::os;

/// The paths have their symbolic links resolved, since a link may lie where the sandbox cannot see.
pub struct Programs {
    pub openscad: PathBuf,
    /// `Some` if an image is wanted.
    pub xvfb_run: Option<PathBuf>,
    /// bubblewrap with its arguments, if it is installed.
    pub bwrap: Option<Vec<OsString>>,
}

impl Programs {
    /// `dir` is the render's directory. Blocks.
    pub fn find(path: Option<&String>, needs_display: bool, dir: &Path) -> Result<Self, RenderError> {
        let find = |name| os::find(name, path)?.canonicalize().ok();
        let require = |name, dependency: Dependency| {
            let message = || format!("`{name}` is not on the bridge's PATH; {}", dependency.fix());
            find(name).ok_or_else(|| RenderError::Host(dependency, message()))
        };
        let openscad = require("openscad", Dependency::OpenScad)?;
        let xvfb_run = needs_display.then(|| require("xvfb-run", Dependency::Display)).transpose()?;
        let shown = Vec::from_iter(xvfb_run.iter().chain([&openscad]));
        let bwrap = find("bwrap").map(|bwrap| sandbox::command_prefix(bwrap, &shown, path, dir));
        Ok(Self { openscad, xvfb_run, bwrap })
    }
}
