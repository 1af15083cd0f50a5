//! The git commands that make, inspect and remove one worktree. Everything here blocks.
//!
//! Only commands about branches see the repository's settings, and its hooks are off for those. Whatever reads or
//! writes files runs in a private repository, where no filter exists.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::git::{Git, GitError};
use super::listing::{self, Listed};
use super::places::Places;
use crate::model::KeyId;
use crate::os::{self, make_private_dir, no_follow, remove_tree};
use crate::store::workdirs::Worktree;
use crate::worker::jail::Repository;

const CHECKOUT_TIME: Duration = Duration::from_secs(600);
const QUERY_TIME: Duration = Duration::from_secs(60);
/// A jail hides other worktrees, so `git worktree prune` in one would take them for gone if they had no lock.
const LOCK_REASON: &str = "cli-bridge removes it once its session is gone and its work is merged";

/// These beat the repository's own settings.
const SETTINGS: [(&str, &str); 6] = [
    ("core.fsmonitor", "false"),
    ("core.hooksPath", "/dev/null"),
    ("core.sparseCheckout", "false"),
    ("user.email", "cli-bridge@localhost"),
    ("user.name", "cli-bridge"),
    ("worktree.useRelativePaths", "false"),
];

pub struct Checkout<'a> {
    places: &'a Places,
    worktree: &'a Worktree,
    dir: PathBuf,
    /// Where git keeps the worktree's index and `HEAD`.
    record: PathBuf,
}

/// Runs commands in a repository's own git directory.
struct Branches<'a> {
    git: &'a Git,
    git_dir: &'a Path,
    settings: Vec<(String, &'static str)>,
}

/// The commit that is checked out in `repository`. `None` if it has none yet.
pub fn head_of(
    places: &Places,
    repository: &Repository,
    is_owners: bool,
) -> Result<Option<String>, GitError> {
    let mut git = places.git(QUERY_TIME);
    if !is_owners {
        git.confine_to(&[&repository.common_dir])?;
    }
    Branches::new(&git, &repository.git_dir)?.commit("HEAD")
}

impl<'a> Checkout<'a> {
    pub fn new(places: &'a Places, worktree: &'a Worktree) -> Self {
        let record = worktree.git_dir.join("worktrees").join(&worktree.name);
        Self { places, worktree, dir: places.worktrees.join(&worktree.name), record }
    }

    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    /// `None` unless the worktree and its repository still name each other.
    pub fn repository(&self) -> Option<Repository> {
        Repository::find(&self.dir, &self.dir, false).filter(|it| it.git_dir == self.record)
    }

    /// Checks out the branch, which is made if it does not exist. Whatever was in the directory is lost.
    pub fn make(&self, source: &Repository) -> Result<(), GitError> {
        let Worktree { git_dir, branch, base, .. } = self.worktree;
        self.remove_files()?;
        make_private_dir(&self.dir)?;
        let mut git = self.places.git(CHECKOUT_TIME);
        let private = git.private_repository(source.uses_sha256())?;
        self.confine(&mut git, &[&self.dir, private.path()])?;

        let branches = Branches::new(&git, git_dir)?;
        let tip = branches.commit(&self.full_branch())?;
        let mut add = branches.command(&["worktree", "add", "--quiet", "--no-checkout"])?;
        add.args(["--lock", "--reason", LOCK_REASON]);
        match tip {
            Some(_) => add.arg(&self.dir).arg(branch),
            None => add.args(["--no-track", "-b", branch]).arg(&self.dir).arg(base),
        };
        git.text(&mut add)?;

        let mut fill = self.private_command(&git, private.path())?;
        git.text(fill.args(["read-tree", "--reset", "-u", tip.as_ref().unwrap_or(base)])).map(drop)
    }

    /// Says what would be lost with the worktree and its branch, if anything would.
    pub fn unmerged_work(&self) -> Result<Option<&'static str>, GitError> {
        let Worktree { git_dir, branch, name, is_ready, .. } = self.worktree;
        let has_files = *is_ready && self.exists();
        let repository = self.repository().filter(|_| has_files);
        if has_files && repository.is_none() {
            return Ok(Some("its repository is gone, or no longer knows it"));
        }
        if !git_dir.exists() {
            return Ok(None);
        }
        let mut git = self.places.git(QUERY_TIME);
        self.confine(&mut git, &[])?;
        let branches = Branches::new(&git, git_dir)?;
        let head_name = format!("worktrees/{name}/HEAD");
        let head = if self.has_own_record() { branches.commit(&head_name)? } else { None };
        if let Some(repository) = &repository
            && self.has_uncommitted_changes(repository, head.as_deref())?
        {
            return Ok(Some("it has uncommitted changes"));
        }

        // The agent may have moved to another branch. Neither that one nor a pushed copy shows that work is merged.
        let mut own = vec![branch.clone()];
        if head.is_some() {
            let current =
                git.text_if_found(&mut branches.command(&["symbolic-ref", "--quiet", &head_name])?)?;
            own.extend(current.and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned())));
        }
        let mut unmerged = branches.command(&["rev-list", "--max-count=1", "--ignore-missing"])?;
        // The commits that the branch began with count too, since the branch that they came from may be gone.
        unmerged.args(head).args(branches.commit(&self.full_branch())?).arg("--not");
        unmerged.args(own.iter().map(|name| format!("--exclude={name}"))).arg("--branches");
        unmerged.args(own.iter().map(|name| format!("--exclude=*/{name}"))).arg("--remotes");
        Ok((!git.text(&mut unmerged)?.is_empty()).then_some("it has commits that no other branch has"))
    }

    /// Removes the worktree, git's record of it, and its branch unless a person has checked that out elsewhere.
    pub fn remove(&self) -> Result<(), GitError> {
        self.remove_files()?;
        if !self.worktree.git_dir.exists() {
            return Ok(());
        }
        let (mut git, branch) = (self.places.git(QUERY_TIME), self.full_branch());
        self.confine(&mut git, &[])?;
        let branches = Branches::new(&git, &self.worktree.git_dir)?;
        let found = git.text(&mut branches.command(&[
            "for-each-ref",
            "--format=%(objectname) %(worktreepath)",
            &branch,
        ])?)?;
        if !found.is_empty() && !found.contains(' ') {
            // `git branch --delete` would replace the repository's settings, and so uncover them in every jail.
            git.text(&mut branches.command(&["update-ref", "--no-deref", "-d", &branch, &found])?)?;
        }
        Ok(())
    }

    fn has_uncommitted_changes(&self, repository: &Repository, head: Option<&str>) -> Result<bool, GitError> {
        let Some(head) = head else { return Ok(true) };
        let mut git = self.places.git(QUERY_TIME);
        let is_work = |(path, listed): (OsString, Listed)| match listed {
            Listed::Unchanged(_) => false,
            Listed::Other => true,
            // A submodule that the agent has checked out has commits and changes of its own.
            Listed::Repository => !listing::is_empty(&self.dir.join(path)),
        };
        if listing::list(self.places, &git, &self.dir, Some(repository))?.into_iter().any(is_work) {
            return Ok(true);
        }
        let private = git.private_repository(repository.uses_sha256())?;
        self.confine(&mut git, &[&self.dir, private.path()])?;
        let mut staged = self.private_command(&git, private.path())?;
        Ok(!git.output(staged.args(["diff-index", "--cached", "--name-only", head]), 1)?.is_empty())
    }

    fn remove_files(&self) -> io::Result<()> {
        let record = self.has_own_record().then_some(&self.record);
        [&self.dir].into_iter().chain(record).try_for_each(|dir| match remove_tree(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }

    /// Whether git has a record of this name, and a person has not moved the worktree away with it.
    fn has_own_record(&self) -> bool {
        let named = no_follow::open(Path::new("/"), &self.record.join("gitdir"));
        let named = named.and_then(|file| io::read_to_string(io::Read::take(file, libc::PATH_MAX as u64)));
        let is_moved = named.is_ok_and(|named| {
            let entry = Path::new(named.trim_end());
            entry.is_absolute() && !entry.starts_with(&self.dir)
        });
        !is_moved && no_follow::handle(Path::new("/"), &self.record).is_ok()
    }

    /// A key's agent could lead git to another repository, by links or alternates in its own.
    fn confine(&self, git: &mut Git, more: &[&Path]) -> io::Result<()> {
        match self.worktree.api_key == KeyId::OWNER {
            true => Ok(()),
            false => git.confine_to(&[&[self.worktree.git_dir.as_path()], more].concat()),
        }
    }

    /// A command on the worktree's files and index, with the repository's objects and none of its settings.
    fn private_command(&self, git: &Git, private: &Path) -> Result<Command, GitError> {
        let mut command = git.command(private)?;
        command.current_dir(&self.dir).env("GIT_WORK_TREE", &self.dir);
        command.env("GIT_INDEX_FILE", self.record.join("index"));
        command.env("GIT_OBJECT_DIRECTORY", self.worktree.git_dir.join("objects"));
        share_like(&self.worktree.git_dir, &mut command)?;
        Ok(command)
    }

    fn full_branch(&self) -> String {
        format!("refs/heads/{}", self.worktree.branch)
    }
}

impl<'a> Branches<'a> {
    fn new(git: &'a Git, git_dir: &'a Path) -> Result<Self, GitError> {
        let settings = Vec::from(SETTINGS.map(|(name, value)| (name.to_owned(), value)));
        let mut branches = Self { git, git_dir, settings };
        // Newer releases of git also run hooks that the settings define, wherever `core.hooksPath` points.
        let mut hooks =
            branches.command(&["config", "--name-only", "--get-regexp", r"^hook\..*\.command$"])?;
        let hooks = git.text_if_found(&mut hooks)?.unwrap_or_default();
        branches.settings.extend(hooks.lines().map(|name| (name.to_owned(), ":")));
        Ok(branches)
    }

    fn command(&self, args: &[&str]) -> Result<Command, GitError> {
        let mut command = self.git.command(self.git_dir)?;
        // The names of hooks may have any character in them, which `-c` could not take.
        command.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, (name, value)) in self.settings.iter().enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{index}"), name)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        // Unlike those variables, this fails on a git that is too old to know them.
        command.arg("--config-env=core.pager=GIT_PAGER").env("GIT_PAGER", "cat").args(args);
        share_like(self.git_dir, &mut command)?;
        Ok(command)
    }

    fn commit(&self, name: &str) -> Result<Option<String>, GitError> {
        let commit = format!("{name}^{{commit}}");
        self.git.text_if_found(&mut self.command(&["rev-parse", "--verify", "--quiet", &commit])?)
    }
}

/// Opens what the command makes to whoever `git_dir` is open to. The daemon's own umask may shut out a person who shares
/// the repository with the service.
fn share_like(git_dir: &Path, command: &mut Command) -> io::Result<()> {
    fs::metadata(git_dir).map(|dir| os::set_umask(command, !dir.mode() & 0o077))
}
