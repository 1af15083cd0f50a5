//! Why a render gave no artifacts, and how that is told from OpenSCAD's exit status and output.

use std::io;
use std::process::ExitStatus;

use rustix::process::Signal;

use super::log::Log;
use super::process_tree::MAX_MEMORY_GIB;
use crate::config::platform::{Platform, Software};

/// A shell's exit codes for a program that it could not start.
const CANNOT_START: [i32; 2] = [126, 127];
/// For a program that was killed, a shell exits with this plus the signal's number.
const KILLED_BY: i32 = 128;

const NO_MEMORY: &[&str] = &["bad_alloc", "Cannot allocate memory", "Cannot reallocate memory"];
const NO_DISK: &[&str] = &["write error. (Disk full?)"];
const NO_DISPLAY: &[&str] = &["xvfb-run: ", "X server", "OpenGL", "GLX"];

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// The request has to change.
    #[error("{1}")]
    Model(ModelError, String),
    /// The host lacks something, and the message says how to get it.
    #[error("{1}")]
    Host(Dependency, String),
    #[error(transparent)]
    Internal(#[from] io::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelError {
    Invalid,
    TooLarge,
    OutOfMemory,
    TimedOut,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dependency {
    OpenScad,
    Display,
    Sandbox,
}

impl Dependency {
    pub(super) fn fix(self) -> String {
        let install = |software| Platform::current().install_fix(software);
        match self {
            Self::OpenScad => install(Software::OpenScad),
            Self::Display => format!("{}, or leave \"png\" out of `outputs`", install(Software::Display)),
            Self::Sandbox => install(Software::Bubblewrap),
        }
    }
}

pub fn invalid(message: impl Into<String>) -> RenderError {
    RenderError::Model(ModelError::Invalid, message.into())
}

/// Whether a run of OpenSCAD succeeded, and if not, whether the model or the host is at fault.
pub fn check_exit(status: ExitStatus, log: &Log) -> Result<(), RenderError> {
    // OpenSCAD exits 0 after many errors, having left out part of the model or all of it.
    if status.success() && log.errors.is_empty() {
        return Ok(());
    }
    let output = [log.errors.to_vec(), log.unlabelled.to_vec()].concat().join("\n");
    let code = status.code().unwrap_or(KILLED_BY + Signal::KILL.as_raw());
    Err(if log.errors.contain_any(NO_MEMORY) || log.unlabelled.contain_any(NO_MEMORY) {
        let message = format!("the model needs more than {MAX_MEMORY_GIB} GiB of memory");
        RenderError::Model(ModelError::OutOfMemory, message)
    } else if log.errors.contain_any(NO_DISK) {
        io::Error::other(output).into()
    } else if !log.errors.is_empty() {
        invalid(output)
    } else if log.unlabelled.contain_any(NO_DISPLAY) {
        let fix = format!("To get one, {}", Dependency::Display.fix());
        RenderError::Host(Dependency::Display, format!("OpenSCAD got no display to draw on: {output}\n{fix}"))
    } else if CANNOT_START.contains(&code) || log.unlabelled.contain_any(&["bwrap: "]) {
        let fix = format!(
            "The sandbox shows only software in /usr and /nix/store, so {}",
            Dependency::OpenScad.fix()
        );
        RenderError::Host(Dependency::OpenScad, format!("OpenSCAD could not start: {output}\n{fix}"))
    } else if code > KILLED_BY {
        invalid(format!("OpenSCAD was killed by signal {}\n{output}", code - KILLED_BY).trim_end())
    } else if output.is_empty() {
        invalid(format!("OpenSCAD exited {code} and gave no reason"))
    } else {
        invalid(output)
    })
}
