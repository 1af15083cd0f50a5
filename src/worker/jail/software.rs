//! Finds the files of the CLI and of the toolchains on its `PATH`, wherever they are installed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::known_paths::{PATH_VARIABLES, SYSTEM, TOOLCHAINS};
use crate::config::{Env, expand_home};
use crate::os::jail::resolve;

/// What a program in `bin` needs from beside that directory. The rest may be someone's project, as in `~/go`.
const BESIDE_BIN: [&str; 8] = ["bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg"];

const MAX_SCRIPT_BYTES: u64 = 4096;

pub struct Software<'a> {
    home: &'a Path,
    paths: BTreeSet<PathBuf>,
}

impl<'a> Software<'a> {
    /// `home` has no link in it.
    pub fn find(commands: &[Vec<String>], env: &Env, home: &'a Path) -> BTreeSet<PathBuf> {
        let mut found = Self { home, paths: BTreeSet::new() };
        found.paths.extend(TOOLCHAINS.iter().map(|path| home.join(path)));
        found.paths.extend(PATH_VARIABLES.iter().filter_map(|name| env.get(*name)).map(PathBuf::from));
        for dir in env.get("PATH").into_iter().flat_map(std::env::split_paths).filter(|dir| dir.is_absolute())
        {
            found.add_path_entry(&dir);
        }
        for (program, arguments) in commands.iter().filter_map(|command| command.split_first()) {
            if let Some(program) = Some(Path::new(program)).filter(|program| program.is_absolute()) {
                found.add_program(program);
                programs_named_in(program, home).iter().for_each(|named| found.add_program(named));
            }
            // An interpreter's script is among its arguments.
            let files = arguments.iter().map(Path::new).filter(|path| path.is_absolute() && path.is_file());
            files.for_each(|file| found.add_program(file));
        }
        found.paths.retain(|path| path.is_absolute() && !home.starts_with(resolve(path)));
        found.paths
    }

    fn add_path_entry(&mut self, dir: &Path) {
        let real = resolve(dir);
        self.paths.insert(dir.to_owned());
        if is_system(&real) {
            return;
        }
        self.add_installation(&real);
        let entries = fs::read_dir(&real).into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            // Most links lead to another name in the same directory.
            if fs::read_link(link.path()).is_ok_and(|target| target.components().count() > 1) {
                self.add_link(&link.path());
            }
        }
    }

    /// A link may lead to a script in someone's project, so its neighbours are shown only if they are an installation.
    fn add_link(&mut self, link: &Path) {
        self.paths.insert(link.to_owned());
        let is_installation =
            |dir: &&Path| dir.ends_with("bin") || dir.iter().any(|name| name == "node_modules");
        if let Some(dir) = resolve(link).parent().filter(is_installation).filter(|dir| !is_system(dir)) {
            self.add_installation(dir);
        }
    }

    fn add_program(&mut self, program: &Path) {
        self.paths.insert(program.to_owned());
        // A Python environment's interpreter is a link out of it, so both ends count.
        let dirs = [program.parent().map(resolve), resolve(program).parent().map(PathBuf::from)];
        dirs.iter().flatten().filter(|dir| !is_system(dir)).for_each(|dir| self.add_installation(dir));
    }

    /// Adds what a program in `dir` is likely to need.
    fn add_installation(&mut self, dir: &Path) {
        let packages = dir.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
        match (packages, dir.parent().filter(|_| dir.ends_with("bin"))) {
            (Some(packages), _) => _ = self.paths.insert(packages.to_owned()),
            // `~/.local/share` holds every program's data.
            (None, Some(prefix)) if prefix == self.home || prefix == self.home.join(".local") => {
                self.paths.extend(["bin", "lib"].map(|name| prefix.join(name)));
            }
            (None, Some(prefix)) => self.paths.extend(BESIDE_BIN.map(|name| prefix.join(name))),
            (None, None) if ["/tmp", "/var/tmp"].map(Path::new).contains(&dir) => {}
            (None, None) => _ = self.paths.insert(dir.to_owned()),
        }
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|dir| path.starts_with(dir))
}

/// For a script: its interpreter, and the programs that it starts by their full paths, as a wrapper does.
fn programs_named_in(script: &Path, home: &Path) -> Vec<PathBuf> {
    let mut start = Vec::new();
    let read = File::open(script).and_then(|file| file.take(MAX_SCRIPT_BYTES).read_to_end(&mut start));
    let Some(text) = read.ok().and(start.strip_prefix(b"#!")) else { return Vec::new() };
    let text = String::from_utf8_lossy(text).replace("${HOME}", "~").replace("$HOME", "~");
    let words = text.split(|c: char| c.is_whitespace() || "\"';=".contains(c));
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    words
        .map(|word| expand_home(word.as_ref(), Some(home)))
        .filter(|path| path.is_absolute())
        .filter(is_program)
        .collect()
}
