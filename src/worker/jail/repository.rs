//! Lets an agent commit, and keeps it from the files through which git would later run its commands outside the jail.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::os::jail::{Placeholder, Rule, Rules, resolve};
use crate::os::no_follow;

/// How far below the working directory other repositories are looked for, and in how many directories at most.
const NESTED_DEPTH: usize = 2;
const MAX_DIRS: usize = 5000;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Repository {
    /// Where its files are checked out.
    pub top: PathBuf,
    /// Has the index and `HEAD` of that checkout.
    pub git_dir: PathBuf,
    /// Has the objects, branches and settings. It is `git_dir`, except for a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The repository whose top is `dir`, or, with `looks_above`, the one below `home` that `dir` is part of.
    pub fn find(dir: &Path, home: &Path, looks_above: bool) -> Option<Self> {
        let mut dirs = dir.ancestors().take_while(|it| *it == dir || looks_above && !home.starts_with(it));
        let top = dirs.find(|dir| dir.join(".git").symlink_metadata().is_ok())?;
        let entry = top.join(".git");
        if entry.symlink_metadata().ok()?.is_dir() {
            return Some(Self { top: top.into(), git_dir: entry.clone(), common_dir: entry });
        }
        // An agent may have written this file, so it counts only if the other side agrees.
        let git_dir = resolve(&top.join(read(&entry)?.strip_prefix("gitdir:")?.trim()));
        let points_back = |text: &str, to: &Path| resolve(&git_dir.join(text.trim())) == to;
        let common_dir = match git_dir.parent().filter(|dir| dir.ends_with("worktrees")) {
            Some(worktrees) => {
                let is_confirmed = points_back(&read(&git_dir.join("gitdir"))?, &entry);
                worktrees.parent().filter(|_| is_confirmed).map(PathBuf::from)
            }
            None => points_back(&setting(&read(&git_dir.join("config"))?, "worktree")?, top)
                .then_some(git_dir.clone()),
        }?;
        let is_whole = common_dir.join("objects").is_dir() && common_dir.join("HEAD").is_file();
        (is_whole && !git_dir.starts_with(top)).then(|| Self { top: top.into(), git_dir, common_dir })
    }

    /// Whether it names its objects by SHA-256, and not by SHA-1.
    pub fn uses_sha256(&self) -> bool {
        let config = read(&self.common_dir.join("config")).unwrap_or_default();
        setting(&config, "objectformat").is_some_and(|format| format == "sha256")
    }

    /// The patterns in `info/exclude`.
    pub fn own_excludes(&self) -> String {
        read(&self.common_dir.join("info/exclude")).unwrap_or_default()
    }
}

/// Protects the repository of `dir`, and those just below it. Returns the directories of the latter.
pub fn protect_all_in(dir: &Path, rules: &mut Rules) -> Vec<PathBuf> {
    let (mut level, mut found) = (vec![dir.to_owned()], Vec::new());
    for depth in 0..=NESTED_DEPTH {
        for dir in &level {
            found.extend((protect_in(dir, rules) && depth > 0).then(|| dir.clone()));
        }
        let is_searched = |dir: &PathBuf| {
            dir.file_name()
                .is_some_and(|name| !name.as_encoded_bytes().starts_with(b".") && name != "node_modules")
        };
        let below = level.iter().filter(|_| depth < NESTED_DEPTH).flat_map(|dir| subdirectories(dir));
        level = below.filter(is_searched).take(MAX_DIRS).collect();
    }
    found
}

/// Protects the repository whose files are in `dir`, and returns whether there is one.
pub fn protect_in(dir: &Path, rules: &mut Rules) -> bool {
    let entry = dir.join(".git");
    match entry.metadata() {
        Ok(git) if git.is_dir() => protect(&entry, dir, rules),
        Ok(_) => _ = rules.add(entry, Rule::Protect(None)),
        Err(_) => return false,
    }
    true
}

/// Protects a git directory whose files are checked out in `top`, and those of its submodules and linked worktrees.
pub fn protect(git_dir: &Path, top: &Path, rules: &mut Rules) {
    let config = rules.add(git_dir.join("config"), Rule::Protect(Some(Placeholder::File(""))));
    let config = read(&config).unwrap_or_default();
    let per_worktree = Rule::Protect(setting(&config, "worktreeconfig").map(|_| Placeholder::File("")));
    rules.add(git_dir.join("hooks"), Rule::Protect(Some(Placeholder::Dir)));
    // This file would send git to another directory's settings and hooks. libgit2 needs the slash.
    rules.add(git_dir.join("commondir"), Rule::Protect(Some(Placeholder::File("./\n"))));
    rules.add(git_dir.join("config.worktree"), per_worktree.clone());
    if let Some(hooks) = setting(&config, "hookspath").filter(|path| !path.starts_with('~')) {
        // Husky's `.husky/_` only starts the scripts above it.
        rules.add(top.join(hooks.trim_end_matches("/_")), Rule::Protect(Some(Placeholder::Dir)));
    }
    for worktree in subdirectories(&git_dir.join("worktrees")) {
        rules.add(worktree.join("commondir"), Rule::Protect(None));
        rules.add(worktree.join("gitdir"), Rule::Protect(None));
        rules.add(worktree.join("config.worktree"), per_worktree.clone());
    }
    // A submodule's name may have slashes in it.
    let mut unread = Vec::from_iter(subdirectories(&git_dir.join("modules")));
    for _ in 0..MAX_DIRS {
        let Some(dir) = unread.pop() else { break };
        match read(&dir.join("config")).map(|config| setting(&config, "worktree")) {
            Some(checkout) => {
                let checkout = dir.join(checkout.unwrap_or_default());
                rules.add(checkout.join(".git"), Rule::Protect(None));
                protect(&dir, &checkout, rules);
            }
            None => unread.extend(subdirectories(&dir)),
        }
    }
}

fn subdirectories(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// The last value of a key, in whichever section.
fn setting(config: &str, key: &str) -> Option<String> {
    let (_, value) = config
        .lines()
        .rev()
        .filter_map(|line| line.split_once('='))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
    Some(value.trim().trim_matches('"').to_owned())
}

fn read(path: &Path) -> Option<String> {
    let mut text = String::new();
    no_follow::open(Path::new("/"), path).ok()?.take(MAX_FILE_BYTES).read_to_string(&mut text).ok()?;
    Some(text)
}
