//! Whether a run of OpenSCAD succeeded, and if not, whether the model or the host is to blame.

use std::io;
use std::process::ExitStatus;

use rustix::process::Signal;

use super::log::Log;
use super::programs::display_fix;
use super::tree::MAX_MEMORY_GIB;
use super::{Failure, Flaw, Lack};
use crate::platform::{Platform, Software};

/// A shell's exit codes for a program that it could not start, and its offset for one that was killed.
const CANNOT_START: [i32; 2] = [126, 127];
const KILLED_BY: i32 = 128;

const NO_MEMORY: &[&str] = &["bad_alloc", "Cannot allocate memory", "Cannot reallocate memory"];
const NO_DISK: &[&str] = &["write error. (Disk full?)"];
const NO_DISPLAY: &[&str] = &["xvfb-run: ", "X server", "OpenGL", "GLX"];

pub fn judge(status: ExitStatus, log: &Log) -> Result<(), Failure> {
    // It exits 0 after many an error, having left out part of the model or all of it.
    if status.success() && log.errors.is_empty() {
        return Ok(());
    }
    let said = [log.errors.to_vec(), log.remarks.to_vec()].concat().join("\n");
    let code = status.code().unwrap_or(KILLED_BY + Signal::KILL.as_raw());
    Err(if log.errors.mention(NO_MEMORY) || log.remarks.mention(NO_MEMORY) {
        Failure::Model(Flaw::OutOfMemory, format!("the model needs more than {MAX_MEMORY_GIB} GiB of memory"))
    } else if log.errors.mention(NO_DISK) {
        Failure::Internal(io::Error::other(said))
    } else if !log.errors.is_empty() {
        Failure::Model(Flaw::Invalid, said)
    } else if log.remarks.mention(NO_DISPLAY) {
        Failure::Host(
            Lack::Display,
            format!("OpenSCAD got no display to draw on: {said}\nTo get one, {}", display_fix()),
        )
    } else if CANNOT_START.contains(&code) || log.remarks.mention(&["bwrap: "]) {
        let fix = Platform::current().install_fix(Software::OpenScad);
        let fix = format!("The sandbox shows only software in /usr and /nix/store, so {fix}");
        Failure::Host(Lack::OpenScad, format!("OpenSCAD could not start: {said}\n{fix}"))
    } else if code > KILLED_BY {
        let ending = format!("OpenSCAD was killed by signal {}\n{said}", code - KILLED_BY);
        Failure::Model(Flaw::Invalid, ending.trim_end().into())
    } else if said.is_empty() {
        Failure::Model(Flaw::Invalid, format!("OpenSCAD exited {code} and gave no reason"))
    } else {
        Failure::Model(Flaw::Invalid, said)
    })
}
