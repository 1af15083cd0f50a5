//! Compiles [`Rules`] to the fewest mounts that enforce them. bubblewrap's start-up time grows with each bind.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::placeholders::{Placeholder, Placeholders, is_placeholder};
use super::plan::{Mount, Plan};
use super::rules::{Entry, Rule, Rules};
use crate::os::{FileId, no_follow};

/// bubblewrap takes no more than 9,000 arguments.
const MAX_MOUNTS: usize = 2000;

/// The files that a jail hides or protects, as they were when it was built. The kernel drops a mount when the host
/// replaces the file below it, and a file that appears later has none.
#[derive(Default)]
pub struct Covered(Vec<(PathBuf, Option<FileId>)>);

/// What the jail has at a path, and below it.
#[derive(Clone, Default)]
struct Place {
    backing: Backing,
    /// The mount point of `backing`.
    base: PathBuf,
    is_hidden: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
enum Backing {
    /// Nothing of the host's.
    #[default]
    Memory,
    /// This directory of the bridge's.
    Private(PathBuf),
    ReadOnly,
    Writable,
}

struct Compiler<'a> {
    mounts: BTreeMap<PathBuf, Mount>,
    places: BTreeMap<OsString, Place>,
    pinned_links: Vec<PathBuf>,
    covered: Covered,
    placeholders: &'a mut Placeholders,
    dir: &'a Path,
    /// Shown in place of hidden files.
    empty_file: PathBuf,
}

impl Covered {
    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, id)| path.symlink_metadata().ok().as_ref().map(FileId::of) == *id)
    }

    /// Returns what is there now.
    fn add(&mut self, path: &Path) -> Option<Metadata> {
        let found = path.symlink_metadata().ok();
        self.0.push((path.to_owned(), found.as_ref().map(FileId::of)));
        found
    }
}

/// Also makes the placeholders and mount points that the plan needs. The files that cover others are made in `dir`.
pub fn compile(rules: Rules, placeholders: &mut Placeholders, dir: &Path) -> io::Result<(Plan, Covered)> {
    // Each bind and each locked directory takes a descriptor, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(2 * MAX_MOUNTS as u64);
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|now| now.max(wanted)), ..limit });
    let mounts = BTreeMap::from([("/dev".into(), Mount::Devices), ("/proc".into(), Mount::Processes)]);
    let hidden =
        |base: &PathBuf| (base.into(), Place { base: base.clone(), is_hidden: true, ..Place::default() });
    let places = mounts.keys().map(hidden).collect();
    let (pinned_links, covered) = Default::default();
    let mut compiler =
        Compiler { mounts, places, pinned_links, covered, placeholders, dir, empty_file: new_file_in(dir)? };
    for (path, entry) in rules.entries {
        let path = PathBuf::from(path);
        compiler
            .add(&path, entry)
            .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    }
    let Compiler { mounts, pinned_links, covered, .. } = compiler;
    if mounts.len() > MAX_MOUNTS {
        let why = "as for hundreds of repositories; choose a cwd with fewer";
        return Err(io::Error::other(format!("it would take over {MAX_MOUNTS} mounts, {why}")));
    }
    Ok((Plan { mounts: in_fastest_order(mounts), pinned_links, ..Plan::default() }, covered))
}

/// bubblewrap reads the whole table of mounts after each bind. So a tmpfs with no mount in it comes last.
fn in_fastest_order(mounts: BTreeMap<PathBuf, Mount>) -> Vec<(PathBuf, Mount)> {
    let (mut first, mut last, mut mounts) = (Vec::new(), Vec::new(), mounts.into_iter().peekable());
    while let Some((path, mount)) = mounts.next() {
        let is_empty = mounts.peek().is_none_or(|(next, _)| !next.starts_with(&path));
        if is_empty && matches!(mount, Mount::Tmpfs { .. }) { &mut last } else { &mut first }
            .push((path, mount));
    }
    [first, last].concat()
}

impl Compiler<'_> {
    fn add(&mut self, path: &Path, Entry { rules, link, must_stay }: Entry) -> io::Result<()> {
        let outer =
            path.ancestors().find_map(|dir| self.places.get(dir.as_os_str())).cloned().unwrap_or_default();
        let mut place = outer.clone();
        let mut mount = link.filter(|_| !outer.is_the_hosts()).map(Mount::Link);
        for rule in rules {
            let hides = matches!(rule, Rule::Hide | Rule::Discard);
            if let Some((backing, cover)) = self.apply(path, rule, &place)? {
                (place, mount) = (Place { backing, base: path.to_owned(), is_hidden: false }, Some(cover));
            }
            place.is_hidden |= hides;
        }
        self.places.insert(path.into(), place);

        match outer.backing {
            Backing::Writable if must_stay || mount.is_some() => {
                if must_stay {
                    self.pinned_links.push(path.to_owned());
                    self.covered.add(path);
                }
                // A mount point cannot be renamed. Any other directory could be, and be made again with new contents.
                for dir in path.ancestors().skip(1).take_while(|dir| *dir != outer.base) {
                    self.mounts.insert(dir.to_owned(), bind(dir, true));
                }
            }
            Backing::Private(dir) => {
                let inner = path.strip_prefix(&outer.base).unwrap_or(path);
                mount = mount.map(|mount| prepare_in_private(&dir, inner, mount)).transpose()?.flatten();
            }
            _ => {}
        }
        self.mounts.extend(mount.map(|mount| (path.to_owned(), mount)));
        Ok(())
    }

    /// The mount that `rule` needs at a path that so far is `place`, if it needs one.
    fn apply(&mut self, path: &Path, rule: Rule, place: &Place) -> io::Result<Option<(Backing, Mount)>> {
        let is_dir = || path.symlink_metadata().ok().map(|found| found.is_dir());
        let (is_the_hosts, is_writable) = (place.is_the_hosts(), place.backing == Backing::Writable);
        Ok(match rule {
            Rule::Show if is_the_hosts || place.is_hidden || is_dir().is_none() => None,
            Rule::Read | Rule::GrantRead if is_the_hosts => None,
            Rule::Show | Rule::Read | Rule::GrantRead => Some((Backing::ReadOnly, bind(path, false))),
            Rule::Write | Rule::GrantWrite => (!is_writable).then(|| (Backing::Writable, bind(path, true))),
            Rule::Blank | Rule::Replace(_) if is_the_hosts && is_dir() != Some(true) => None,
            Rule::Blank => Some((Backing::Memory, Mount::Tmpfs { is_writable: true })),
            Rule::Replace(dir) => Some((Backing::Private(dir.clone()), bind(&dir, true))),
            Rule::Protect(placeholder) if is_writable => self.protect(path, placeholder)?,
            Rule::Substitute { .. } if is_the_hosts && is_dir() != Some(false) => None,
            Rule::Substitute { file, is_writable } => Some((Backing::Memory, bind(&file, is_writable))),
            Rule::Hide if is_the_hosts => {
                let found = self.covered.add(path);
                let cover = |is_dir| match is_dir {
                    true => Mount::Tmpfs { is_writable: false },
                    false => bind(&self.empty_file, false),
                };
                found.map(|found| (Backing::Memory, cover(found.is_dir())))
            }
            Rule::Discard if is_the_hosts => match is_dir() {
                Some(true) => Some((Backing::Memory, Mount::Tmpfs { is_writable: true })),
                // Not `/dev/null`: a CLI sets its files' modes, and as root would set that of the host's device.
                Some(false) => Some((Backing::Memory, bind(&new_file_in(self.dir)?, true))),
                None => None,
            },
            // The kernel's list of sockets keeps a name after its file is gone.
            Rule::Disconnect
                if is_the_hosts && path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket()) =>
            {
                Some((Backing::Memory, bind(&self.empty_file, false)))
            }
            Rule::Protect(_) | Rule::Hide | Rule::Discard | Rule::Disconnect => None,
        })
    }

    fn protect(
        &mut self,
        path: &Path,
        placeholder: Option<Placeholder>,
    ) -> io::Result<Option<(Backing, Mount)>> {
        // Another jail's placeholder has to be held too.
        let is_anothers = || path.symlink_metadata().is_ok_and(|found| is_placeholder(&found));
        let placeholder = placeholder.or_else(|| is_anothers().then_some(Placeholder::Dir));
        if let Some(Err(error)) = placeholder.map(|placeholder| self.placeholders.hold(path, placeholder))
            && !stops_the_agent_too(&error, path)
        {
            return Err(error);
        }
        Ok(self.covered.add(path).map(|found| match found.is_dir() && is_placeholder(&found) {
            true => (Backing::Memory, Mount::Tmpfs { is_writable: false }),
            false => (Backing::ReadOnly, bind(path, false)),
        }))
    }
}

impl Place {
    fn is_the_hosts(&self) -> bool {
        matches!(self.backing, Backing::ReadOnly | Backing::Writable)
    }
}

fn new_file_in(dir: &Path) -> io::Result<PathBuf> {
    let path = dir.join(crate::model::new_key());
    std::fs::write(&path, "").map(|()| path)
}

fn bind(source: &Path, is_writable: bool) -> Mount {
    Mount::Bind { source: source.to_owned(), is_writable }
}

/// Whether an agent would get the same error if it tried to create `path`. It can change the mode of a directory of its own.
fn stops_the_agent_too(error: &io::Error, path: &Path) -> bool {
    let owner = path.ancestors().skip(1).find_map(|dir| dir.metadata().ok()).map(|dir| dir.uid());
    error.kind() == ErrorKind::ReadOnlyFilesystem
        || error.kind() == ErrorKind::PermissionDenied && owner != Some(rustix::process::geteuid().as_raw())
}

/// Removes any link that an agent has left in a mount's way, since bubblewrap would follow it. Returns the mount, unless
/// it is a link, which is made here.
fn prepare_in_private(dir: &Path, path: &Path, mount: Mount) -> io::Result<Option<Mount>> {
    match (no_follow::clear(dir, path), mount) {
        (Ok((dir, name)), Mount::Link(target)) => {
            Ok(rustix::fs::symlinkat(target, dir, name).map(|()| None)?)
        }
        (Err(error), _) if error.kind() != ErrorKind::IsADirectory => Err(error),
        (_, Mount::Link(_)) => Ok(None),
        (_, mount) => Ok(Some(mount)),
    }
}
