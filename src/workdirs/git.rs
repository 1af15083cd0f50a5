//! Runs git, for a limited time, and so that it starts no other program. Everything here blocks.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, path_beneath_rules,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use crate::os;
use crate::worker::jail::SYSTEM;

/// Enough for any command that prints a few names.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_COMPLAINT_BYTES: u64 = 1000;

/// No settings of the user's or the system's, and no transport, through which a partial clone would fetch.
const VARIABLES: [(&str, &str); 7] = [
    ("GIT_ALLOW_PROTOCOL", "none"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("LC_ALL", "C"),
];

/// For a [`PrivateRepository`], which is deleted in a moment.
const PRIVATE_SETTINGS: &str = "[core]\ncompression = 0\nfsync = none\nprotectNTFS = false\n\
                                [fastimport]\nunpackLimit = 0\n";

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("git is not on the bridge's PATH")]
    Missing,
    #[error("a key's repository needs Landlock, which this kernel lacks or has switched off")]
    NoLandlock,
    #[error("it took git more than {} s", .0.as_secs())]
    TooSlow(Duration),
    #[error("the directory has too many files that git does not ignore")]
    TooLarge,
    #[error("git failed: {0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Git {
    search_path: Option<String>,
    temporary: PathBuf,
    limit: Duration,
    deadline: Instant,
    /// If there are any, git can reach nothing but these directories and installed software.
    only_dirs: Vec<OwnedFd>,
}

/// An empty git directory of the bridge's own. With it as `GIT_DIR`, git reads none of a repository's settings, so the
/// filters and drivers that a `.gitattributes` names do not exist.
pub struct PrivateRepository(TempDir);

impl Git {
    pub fn new(search_path: Option<String>, temporary: PathBuf, limit: Duration) -> Self {
        Self { search_path, temporary, limit, deadline: Instant::now() + limit, only_dirs: Vec::new() }
    }

    /// Keeps later commands to `dirs`, wherever the links and alternates in them lead.
    pub fn confine_to(&mut self, dirs: &[&Path]) -> io::Result<()> {
        let handles = dirs.iter().map(|dir| os::no_follow::handle(Path::new("/"), dir));
        self.only_dirs = handles.collect::<io::Result<_>>()?;
        Ok(())
    }

    /// One with the same deadline, which is kept to `dirs`.
    pub fn confined_to(&self, dirs: &[&Path]) -> io::Result<Self> {
        let fresh = Self::new(self.search_path.clone(), self.temporary.clone(), self.limit);
        let mut git = Self { deadline: self.deadline, ..fresh };
        git.confine_to(dirs).map(|()| git)
    }

    pub fn check_time(&self) -> Result<(), GitError> {
        if Instant::now() < self.deadline { Ok(()) } else { Err(GitError::TooSlow(self.limit)) }
    }

    pub fn private_repository(&self, uses_sha256: bool) -> io::Result<PrivateRepository> {
        let dir = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&self.temporary)?;
        ["objects", "refs"].iter().try_for_each(|name| fs::create_dir(dir.path().join(name)))?;
        fs::write(dir.path().join("HEAD"), "ref: refs/heads/none\n")?;
        let format = "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n";
        fs::write(
            dir.path().join("config"),
            [PRIVATE_SETTINGS, if uses_sha256 { format } else { "" }].concat(),
        )?;
        Ok(PrivateRepository(dir))
    }

    /// A file with no name, for a command's input.
    pub fn temporary_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.temporary)
    }

    pub fn command(&self, git_dir: &Path) -> Result<Command, GitError> {
        let mut command = Command::new(self.program()?);
        command.env_clear().envs(VARIABLES).envs(self.search_path.iter().map(|path| ("PATH", path)));
        command.env("GIT_DIR", git_dir).current_dir("/").stdin(Stdio::null());
        Ok(command)
    }

    /// What the command prints, without the last line's end.
    pub fn text(&self, command: &mut Command) -> Result<String, GitError> {
        Ok(String::from_utf8_lossy(&self.whole_output(command, MAX_TEXT_BYTES)?).trim_end().to_owned())
    }

    /// For a command that fails with no message when it finds nothing.
    pub fn text_if_found(&self, command: &mut Command) -> Result<Option<String>, GitError> {
        match self.text(command) {
            Err(GitError::Failed(complaint)) if complaint.is_empty() => Ok(None),
            text => text.map(Some),
        }
    }

    pub fn whole_output(&self, command: &mut Command, max_bytes: usize) -> Result<Vec<u8>, GitError> {
        Some(self.output(command, max_bytes + 1)?)
            .filter(|it| it.len() <= max_bytes)
            .ok_or(GitError::TooLarge)
    }

    /// Stops the command once it has printed `max_bytes`.
    pub fn output(&self, command: &mut Command, max_bytes: usize) -> Result<Vec<u8>, GitError> {
        if self.only_dirs.is_empty() {
            return self.run(command, max_bytes, || Ok(()));
        }
        // Landlock holds for one thread, and for the processes that it starts.
        let program = self.program()?.canonicalize()?;
        let restrict = || match self.restrict_thread(&program).map_err(io::Error::other)? {
            RulesetStatus::NotEnforced => Err(GitError::NoLandlock),
            RulesetStatus::PartiallyEnforced | RulesetStatus::FullyEnforced => Ok(()),
        };
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().spawn_scoped(scope, || self.run(command, max_bytes, restrict))?;
            thread.join().map_err(|_| io::Error::other("the thread that ran git has panicked"))?
        })
    }

    fn program(&self) -> Result<PathBuf, GitError> {
        os::find("git", self.search_path.as_ref()).ok_or(GitError::Missing)
    }

    fn restrict_thread(&self, program: &Path) -> Result<RulesetStatus, RulesetError> {
        let (all, read) = (AccessFs::from_all(ABI::V2), AccessFs::from_read(ABI::V2));
        let prefix = program.ancestors().nth(2).unwrap_or(program);
        let own_files = ["bin", "lib", "libexec", "share/git-core"].map(|name| prefix.join(name));
        let software = SYSTEM.iter().map(PathBuf::from).chain(own_files).chain([program.into()]);
        let ruleset = Ruleset::default().handle_access(all)?.create()?;
        ruleset
            .add_rules(path_beneath_rules(software.chain(["/dev/urandom".into()]), read))?
            .add_rules(path_beneath_rules(["/dev/null"], all))?
            .add_rules(self.only_dirs.iter().map(|dir| Ok::<_, RulesetError>(PathBeneath::new(dir, all))))?
            .restrict_self()
            .map(|status| status.ruleset)
    }

    fn run(
        &self,
        command: &mut Command,
        max_bytes: usize,
        before_start: impl FnOnce() -> Result<(), GitError>,
    ) -> Result<Vec<u8>, GitError> {
        let mut complaints = self.temporary_file()?;
        command.stdout(Stdio::piped()).stderr(complaints.try_clone()?);
        os::tie_to_parent(command);
        before_start()?;
        let mut child = command.spawn()?;
        let output = self.read_output(&mut child, max_bytes);
        let is_whole = output.as_ref().is_ok_and(|output| output.len() < max_bytes);
        if !is_whole {
            let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let status = child.wait()?;
        if !is_whole || status.success() {
            return output;
        }
        let mut complaint = Vec::new();
        complaints.rewind()?;
        complaints.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint)?;
        Err(GitError::Failed(match status.code() {
            Some(_) => String::from_utf8_lossy(&complaint).trim().replace('\n', "; "),
            None => format!("it {}", os::describe_exit(status)),
        }))
    }

    fn read_output(&self, child: &mut Child, max_bytes: usize) -> Result<Vec<u8>, GitError> {
        let mut pipe = child.stdout.take().ok_or(io::Error::other("git has no output"))?;
        let (mut output, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
        while output.len() < max_bytes {
            self.check_time()?;
            let left = Timespec::try_from(self.deadline.saturating_duration_since(Instant::now())).ok();
            match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], left.as_ref()) {
                Ok(0) | Err(rustix::io::Errno::INTR) => continue,
                ready => ready.map_err(io::Error::from)?,
            };
            match pipe.read(&mut buffer)? {
                0 => break,
                count => output.extend(&buffer[..count]),
            }
        }
        output.truncate(max_bytes);
        Ok(output)
    }
}

impl PrivateRepository {
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}
