//! The rules of one CLI's jail. `docs/jail.md` describes them for users. Everything here blocks.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::known_paths::{
    CREDENTIALS, ROOTS_CREDENTIALS, RUN, SERVICES, START_UP_FILES, SYSTEM, TOOL_SETTINGS,
};
use super::login::{LoginDir, copy_account_file, placeholder_for};
use super::software::Software;
use super::{caches, repository};
use crate::config::{Env, locate_in_home};
use crate::harness::{CLIS, Description, JailSpec, Launch, describe};
use crate::model::{Endpoint, JailMode, Permissions, new_key};
use crate::os::jail::{Placeholder, Rule, Rules, resolve};
use crate::os::{self, no_follow};

const KEYS_GIT_SETTINGS: &str = "[user]\nname = cli-bridge\nemail = cli-bridge@localhost\n";

pub struct Layout<'a> {
    spec: &'a JailSpec,
    launch: &'a Launch,
    /// The worker's directory for this jail. It and `home` have no link in them.
    dir: &'a Path,
    home: PathBuf,
    pub rules: Rules,
    /// Added to the CLI's environment.
    pub env: Env,
    /// The CLI's login directory, with no link in it.
    pub login: Option<PathBuf>,
    writable: Vec<PathBuf>,
}

impl<'a> Layout<'a> {
    pub fn new(spec: &'a JailSpec, launch: &'a Launch, dir: &'a Path) -> io::Result<Self> {
        let named = launch.env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        let home = named.filter(|home| home.is_absolute() && home.parent().is_some());
        let home = home.ok_or(io::Error::other("HOME does not name a home directory"))?;
        let (rules, env, writable) = Default::default();
        let mut layout = Self { spec, launch, dir, home: resolve(&home), rules, env, login: None, writable };
        layout.add_working_dir()?;
        layout.add_system(&home)?;
        layout.add_login(describe(&launch.kind))?;
        layout.add_software()?;
        layout.hide_secrets()?;
        layout.protect_home();
        Ok(layout)
    }

    fn add_working_dir(&mut self) -> io::Result<()> {
        let (spec, rules) = (self.spec, &mut self.rules);
        let cwd = rules.add(&self.launch.cwd, Rule::Read);
        // The daemon resolved a key's directory when it checked it against the key's workspaces.
        if !spec.is_owners && !spec.is_in_scratch_dir && cwd != self.launch.cwd {
            return Err(io::Error::other("cwd has become a symbolic link"));
        }
        spec.read.iter().for_each(|path| _ = rules.add(path, Rule::GrantRead));
        self.writable = spec.write.iter().map(|path| rules.add(path, Rule::GrantWrite)).collect();
        if spec.is_in_scratch_dir {
            self.writable.push(rules.add(&cwd, Rule::Write));
            return Ok(());
        }

        let writes = self.launch.tools.permissions == Permissions::Full;
        if let Some(git_dir) = repository::outer_git_dir(&cwd, &self.home, spec.mode == JailMode::WriteJail) {
            rules.add(&git_dir, if writes && spec.root.is_none() { Rule::Write } else { Rule::Read });
            repository::protect(&git_dir, git_dir.parent().unwrap_or(&cwd), rules);
        }
        if !writes {
            return Ok(());
        }
        let root = spec.root.as_ref().map_or(cwd.clone(), |root| resolve(&cwd.join(root)));
        let outside = |_| io::Error::other("execution.jail.root is not inside cwd");
        let inner = root.strip_prefix(&cwd).map_err(outside)?;
        if !root.exists() {
            no_follow::make_dirs(&cwd, inner)?;
        }
        self.writable.push(rules.add(&root, Rule::Write));
        let nested = repository::protect_all_in(&root, rules);
        for cli in CLIS {
            for name in cli.own_files.in_project.iter().map(|name| name.trim_end_matches('/')) {
                // A placeholder that `ls` shows is not worth it for a CLI that has never run here.
                let has_run = || cli.state_dirs_in(&self.launch.env).iter().any(|dir| dir.exists());
                let is_wanted = name.starts_with('.') || cli.kind.name == self.launch.kind || has_run();
                // In the home, these are the logins' directories, which have rules of their own.
                if root != self.home {
                    // A directory stands in for a file too, since git would offer to commit a file.
                    rules.add(root.join(name), Rule::Protect(is_wanted.then_some(Placeholder::Dir)));
                }
                nested.iter().for_each(|dir| _ = rules.add(dir.join(name), Rule::Protect(None)));
            }
        }
        Ok(())
    }

    /// `home` is as the CLI's environment spells it.
    fn add_system(&mut self, home: &Path) -> io::Result<()> {
        let (is_home_writable, rules) = (self.is_home_writable(), &mut self.rules);
        if self.spec.mode == JailMode::WriteJail {
            rules.add("/", Rule::Read);
            rules.add("/run", Rule::Blank);
            rules.add(home, Rule::Read);
            SERVICES.iter().chain(&["/run/media"]).for_each(|path| _ = rules.add(path, Rule::Show));
            if !is_home_writable {
                let shared = resolve(&self.spec.state_dir).join("caches");
                caches::add(&shared, &self.home, &self.launch.env, rules, &mut self.env)?;
            }
        } else {
            SYSTEM.iter().for_each(|path| _ = rules.add(path, Rule::Show));
            let private = resolve(&self.spec.own_dir()).join("home");
            os::make_private_dir(&private)?;
            rules.add(home, if is_home_writable { Rule::Read } else { Rule::Replace(private) });
        }
        RUN.iter().for_each(|path| _ = rules.add(path, Rule::Show));
        let tmp = self.dir.join("tmp");
        os::make_private_dir(&tmp)?;
        rules.add("/tmp", Rule::Replace(tmp));
        rules.add("/var/tmp", Rule::Blank);
        if let Some(runtime) = self.launch.env.get("XDG_RUNTIME_DIR").filter(|dir| dir.starts_with('/')) {
            rules.add(runtime, Rule::Blank);
        }
        Ok(())
    }

    fn add_login(&mut self, description: &Description) -> io::Result<()> {
        let own = &description.own_files;
        for name in own.scratch_in_home {
            let dir = self.in_home(name);
            let _ = os::make_private_dir(&dir);
            self.rules.add(dir, Rule::Discard);
        }
        for name in own.read_in_home {
            let path = self.in_home(name.trim_end_matches('/'));
            if path.exists() {
                self.show_settings(&path);
            }
        }
        // A variable such as `OPENCODE_CONFIG` names a file that the CLI reads.
        for (_, value) in
            self.launch.env.iter().filter(|(name, _)| description.needs_variable(name, &self.launch.env))
        {
            if value.starts_with('/') && Path::new(value).is_file() {
                self.rules.add(value, Rule::Read);
            }
        }
        let mut dirs = description.state_dirs_in(&self.launch.env);
        let Some(login) = dirs.pop() else { return Ok(()) };
        for dir in dirs {
            // The CLI adds files to its settings as it starts, and fails if it cannot. They stay in memory.
            os::make_private_dir(&dir)?;
            self.rules.add(&dir, Rule::Blank);
            fs::read_dir(&dir)?.flatten().for_each(|entry| self.show_links(&entry.path()));
        }
        os::make_private_dir(&login)?;
        let login = self.rules.add(login, Rule::Write);
        let LoginDir { settings, history } = LoginDir::read(&login, description);
        for (path, placeholder) in settings {
            self.rules.add(&path, Rule::Protect(placeholder));
            // An agent could have made any other link, to have its target shown.
            if placeholder.is_some() {
                self.show_links(&path);
            }
        }
        for (path, placeholder) in history {
            match placeholder {
                // The CLI would make it anyway, and a placeholder costs a lock.
                Some(Placeholder::Dir) => _ = fs::create_dir(&path),
                placeholder => _ = self.rules.add(&path, Rule::Protect(placeholder)),
            }
            self.rules.add(path, Rule::Discard);
        }
        self.login = Some(login);
        description.account_file_in(&self.launch.env).map_or(Ok(()), |file| self.add_account_file(&file))
    }

    /// The file names commands that run later, and the CLI cannot do without writing to it. So it gets a copy.
    fn add_account_file(&mut self, file: &Path) -> io::Result<()> {
        let copy = self.dir.join(new_key());
        copy_account_file(file, &copy)?;
        self.rules.add(file, Rule::Protect(None));
        self.rules.add(file, Rule::Substitute { file: copy, is_writable: true });
        Ok(())
    }

    fn show_settings(&mut self, path: &Path) {
        self.rules.add(path, Rule::Read);
        self.rules.add(path, Rule::Protect(None));
        self.show_links(path);
    }

    /// Shows where `path` and its entries lead, as for settings that are kept with the user's dotfiles.
    fn show_links(&mut self, path: &Path) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        for path in links.map(|entry| entry.path()).chain([path.to_owned()]) {
            self.rules.add(&path, Rule::Show);
            self.rules.add(&path, Rule::Protect(None));
        }
    }

    fn add_software(&mut self) -> io::Result<()> {
        let Launch { command, env, tools, .. } = self.launch;
        // A key must not choose what its jail shows.
        let servers =
            tools.mcp.values().filter(|_| self.spec.is_owners).filter_map(|server| match &server.endpoint {
                Endpoint::Stdio { command, args, .. } => Some([std::slice::from_ref(command), args].concat()),
                Endpoint::Http { .. } | Endpoint::Sse { .. } => None,
            });
        let commands = Vec::from_iter(servers.chain([command.clone()]));
        let is_home_writable = self.is_home_writable();
        for path in Software::find(&commands, env, &self.home) {
            self.rules.add(&path, Rule::Show);
            // A project's own programs, such as those in `.venv/bin`, stay writable.
            if is_home_writable && path.starts_with(&self.home) {
                self.rules.add(&path, Rule::Protect(None));
            }
        }
        if self.spec.is_owners {
            for name in TOOL_SETTINGS {
                self.rules.add(self.in_home(name), Rule::Show);
            }
        } else {
            self.substitute(".gitconfig", KEYS_GIT_SETTINGS)?;
        }
        // npm keeps its mirror in the same file as its tokens.
        if let Ok(settings) = fs::read_to_string(self.home.join(".npmrc")) {
            let names_a_mirror = |line: &&str| {
                line.split_once('=')
                    .is_some_and(|(key, url)| key.trim().ends_with("registry") && !url.contains('@'))
            };
            self.substitute(".npmrc", &Vec::from_iter(settings.lines().filter(names_a_mirror)).join("\n"))?;
        }
        Ok(())
    }

    fn substitute(&mut self, name: &str, text: &str) -> io::Result<()> {
        fs::write(self.dir.join(name), text)?;
        self.rules
            .add(self.home.join(name), Rule::Substitute { file: self.dir.join(name), is_writable: false });
        Ok(())
    }

    fn hide_secrets(&mut self) -> io::Result<()> {
        let spec = self.spec;
        let cwd = resolve(&self.launch.cwd);
        let of_root = if rustix::process::geteuid().is_root() { ROOTS_CREDENTIALS } else { &[] };
        let credentials = Vec::from_iter(
            CREDENTIALS.iter().chain(of_root).flat_map(|name| [self.home.join(name), self.in_home(name)]),
        );
        let scratch_dirs = resolve(&spec.state_dir).join("workspaces");
        for path in
            [&credentials, &spec.private_paths, &spec.other_logins, &spec.named_secrets].into_iter().flatten()
        {
            if self.home.starts_with(path) && !spec.private_paths.contains(path) {
                continue;
            }
            let hidden = self.rules.add(path, Rule::Hide);
            // The system service's home is in the state directory.
            let is_shown_again = [&self.home, &scratch_dirs]
                .iter()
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

    fn protect_home(&mut self) {
        for (name, placeholder) in START_UP_FILES {
            self.rules.add(self.in_home(name), Rule::Protect(*placeholder));
        }
        if self.is_home_writable() {
            let names = CLIS
                .iter()
                .flat_map(|cli| [cli.own_files.account_file.as_slice(), cli.own_files.in_project].concat());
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

    fn is_home_writable(&self) -> bool {
        self.writable.iter().any(|dir| self.home.starts_with(dir))
    }

    fn in_home(&self, name: &str) -> PathBuf {
        locate_in_home(name, &self.launch.env).unwrap_or_else(|| self.home.join(name))
    }
}
