//! The rules that hide secrets and sockets, and that protect what the account runs later.

use std::io;
use std::path::PathBuf;

use super::known_paths::{CREDENTIALS, ROOTS_CREDENTIALS, RUN, SERVICES, START_UP_FILES};
use super::layout::Layout;
use super::login::placeholder_for;
use crate::harness::CLIS;
use crate::os;
use crate::os::jail::{Placeholder, Rule, resolve};

impl Layout<'_> {
    pub(super) fn hide_secrets(&mut self) -> io::Result<()> {
        let spec = self.spec;
        let cwd = resolve(&self.launch.cwd);
        let of_root = if rustix::process::geteuid().is_root() { ROOTS_CREDENTIALS } else { &[] };
        let mut credentials = Vec::from_iter(
            CREDENTIALS.iter().chain(of_root).flat_map(|name| [self.home.join(name), self.in_home(name)]),
        );
        credentials.dedup();
        let scratch_dirs = resolve(&spec.state_dir).join("workspaces");
        let worktree = self.worktree();
        for path in
            [&credentials, &spec.private_paths, &spec.other_logins, &spec.named_secrets].into_iter().flatten()
        {
            if self.home.starts_with(path) && !spec.private_paths.contains(path) {
                continue;
            }
            let hidden = self.rules.add(path, Rule::Hide);
            // The system service's home is in the state directory.
            let is_shown_again = [&self.home, &scratch_dirs]
                .into_iter()
                .chain(&worktree)
                .any(|dir| dir.starts_with(&hidden) && cwd.starts_with(dir));
            if cwd.starts_with(&hidden)
                && !is_shown_again
                && !spec.write.iter().chain(&spec.read).any(|it| cwd.starts_with(resolve(it)))
            {
                return Err(io::Error::other(format!("cwd is in {}, which the jail hides", path.display())));
            }
        }
        // Settings that an agent created could turn its jail off at the next start.
        spec.private_paths
            .iter()
            .for_each(|path| _ = self.rules.add(path, Rule::Protect(Some(Placeholder::Dir))));

        // A read-only mount does not stop a connection, so every other program's socket is covered.
        let is_a_project = |dir: &&PathBuf| !self.home.starts_with(dir) && !dir.ends_with("tmp");
        let open_dirs = Vec::from_iter(
            self.writable.iter().filter(is_a_project).cloned().chain(SERVICES.iter().map(PathBuf::from)),
        );
        for socket in os::net::listening_unix_sockets()? {
            let socket = resolve(&socket);
            if !open_dirs.iter().any(|dir| socket.starts_with(dir))
                && !RUN.iter().any(|dir| socket.starts_with(dir))
            {
                self.rules.add(socket, Rule::Disconnect);
            }
        }
        Ok(())
    }

    pub(super) fn protect_home(&mut self) {
        for (name, placeholder) in START_UP_FILES {
            self.rules.add(self.in_home(name), Rule::Protect(*placeholder));
        }
        if self.is_home_writable() {
            let names = CLIS.iter().flat_map(|cli| {
                [
                    cli.own_files.account_file.as_slice(),
                    cli.own_files.in_project,
                    cli.own_files.files_in_project,
                ]
                .concat()
            });
            let paths = names.map(|name| (self.in_home(name.trim_end_matches('/')), placeholder_for(name)));
            let others = self.spec.other_logins.iter().filter(|path| path.extension().is_none());
            for (path, placeholder) in
                Vec::from_iter(paths.chain(others.map(|dir| (dir.clone(), Placeholder::Dir))))
            {
                if !self.login.as_ref().is_some_and(|login| login.starts_with(resolve(&path))) {
                    self.rules.add(path, Rule::Protect(Some(placeholder)));
                }
            }
        }
    }
}
