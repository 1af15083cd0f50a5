//! The commands that a CLI runs to reach its host: a hook, and an editor.
//!
//! Each sends the host one byte that says which command it is, then its input, and reads the reply to the end.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::dir::{DIR_VARIABLE, HostDir};

pub const HOOK: u8 = b'h';
pub const EDITOR: u8 = b'e';
/// The variable that holds the editor that the CLI would have had without the bridge.
pub const OWN_EDITOR: &str = "CLI_BRIDGE_EDITOR";

pub fn hook() -> Result<()> {
    Ok(io::stdout().write_all(&call(HOOK, &mut io::stdin())?)?)
}

/// Puts the prompt that is being sent into `file`. At any other time, this runs the user's own editor.
pub fn editor(file: &Path) -> Result<()> {
    let text = call(EDITOR, &mut io::empty())?;
    if !text.is_empty() {
        return Ok(fs::write(file, text)?);
    }
    let editor = env::var(OWN_EDITOR).unwrap_or("vi".into());
    let error = Command::new("/bin/sh").args(["-c", &format!(r#"exec {editor} "$0""#)]).arg(file).exec();
    Err(error).context("cannot start the editor")
}

fn call(kind: u8, input: &mut impl Read) -> Result<Vec<u8>> {
    let dir =
        env::var_os(DIR_VARIABLE).context("this subcommand is for a CLI in one of the bridge's terminals")?;
    let mut host = HostDir(dir.into()).connect_callback().context("cannot reach the terminal's host")?;
    io::copy(&mut [kind].as_slice().chain(input), &mut host)?;
    host.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    host.read_to_end(&mut reply)?;
    Ok(reply)
}
