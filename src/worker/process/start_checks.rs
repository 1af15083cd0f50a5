//! Refuses to start a CLI that would ignore a limit, or show its model a file that it must not.
//!
//! Only a file that is known to be absent counts as harmless. Any other error is a refusal.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::executor::Executor;
use crate::harness::{FileTest, Startup, UnsafeSetting};
use crate::model::{Failure, FailureKind};
use crate::worker::jail::EMPTY_JSON;

const MAX_SETTINGS_BYTES: u64 = 4 << 20;

pub fn check_settings(settings: &[UnsafeSetting], executor: &dyn Executor) -> Result<(), Failure> {
    settings.iter().try_for_each(|UnsafeSetting { test, why }| match test {
        FileTest::Extension(dir, extension) => {
            let has_extension = |name: &String| name.ends_with(&format!(".{extension}"));
            refuse_if(executor.list(dir).map(|names| names.iter().any(has_extension)), dir, why)
        }
        FileTest::Line(file, is_unsafe) => {
            let found = executor.read_tail(file, MAX_SETTINGS_BYTES).and_then(|text| {
                match (text.len() as u64) < MAX_SETTINGS_BYTES {
                    true => Ok(String::from_utf8_lossy(&text).lines().any(is_unsafe)),
                    false => Err(ErrorKind::FileTooLarge.into()),
                }
            });
            refuse_if(found, file, why)
        }
    })
}

/// For files and directories that should have been hidden from the CLI, and could not be.
pub fn check_empty(paths: &[PathBuf], executor: &dyn Executor) -> Result<(), Failure> {
    paths.iter().try_for_each(|path| {
        let has_content = match executor.list(path) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                // A pool's shared login has placeholders.
                let text = executor.read_tail(path, EMPTY_JSON.len() as u64 + 1);
                text.map(|text| !text.is_empty() && text != EMPTY_JSON.as_bytes())
            }
            names => names.map(|names| !names.is_empty()),
        };
        refuse_if(has_content, path, &Startup::cannot_hide(path))
    })
}

fn refuse_if(is_unsafe: io::Result<bool>, path: &Path, why: &str) -> Result<(), Failure> {
    let why = match is_unsafe {
        Ok(false) => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(true) => why.to_owned(),
        Err(error) => {
            format!("cannot read {} ({error}), so the bridge must assume that {why}", path.display())
        }
    };
    Err(Failure::new(FailureKind::InvalidRequest, why))
}

#[cfg(test)]
#[test]
fn only_a_harmless_or_absent_file_passes() {
    let dir = tempfile::tempdir().unwrap();
    let (path, host) =
        (|name| dir.path().join(name), super::executor::open(None, &crate::worker::WorkerDir("/".into())));
    std::fs::write(path("empty"), "").unwrap();
    std::fs::write(path("huge"), format!("hook\n{}", " ".repeat(MAX_SETTINGS_BYTES as usize))).unwrap();
    // Even root cannot read a link to itself.
    std::os::unix::fs::symlink("loop", path("loop")).unwrap();
    let passes = |test| check_settings(&[UnsafeSetting { test, why: String::new() }], &*host).is_ok();
    for (name, is_safe) in [("absent", true), ("empty", true), ("loop", false), ("huge", false)] {
        assert_eq!(passes(FileTest::Line(path(name), |line| line == "hook")), is_safe, "{name}");
        assert_eq!(check_empty(&[path(name)], &*host).is_ok(), is_safe, "{name}");
    }
    assert_eq!(
        ["absent", ".", "loop"].map(|name| passes(FileTest::Extension(path(name), "toml"))),
        [true, true, false]
    );
}
