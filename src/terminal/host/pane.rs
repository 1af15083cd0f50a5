//! A terminal's tmux pane: how to find it, read it and type into it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use serde::{Deserialize, Serialize};

use super::dir::{HostDir, write_private};
use super::files::entries;
use crate::supervise::LINK_TIMEOUT;
use crate::terminal::parsers::Screen;
use crate::terminal::tmux::{Tmux, TmuxError, literal};
use crate::worker::WorkerDir;

const FILE_NAME: &str = "address";
const FORMAT: &str =
    "#{cursor_x} #{cursor_y} #{history_size} #{history_limit} #{session_attached} #{pane_title}";

#[derive(Serialize, Deserialize)]
pub struct Pane {
    /// The terminal's name.
    pub name: String,
    pub tmux: Tmux,
    #[serde(rename = "pane")]
    pub id: String,
    /// The host's directory.
    #[serde(skip)]
    pub(super) dir: PathBuf,
}

impl Pane {
    /// The panes of the live hosts under this state directory, with the socket's before the workers'. Blocks.
    pub fn all_in(state_dir: &Path) -> Vec<Self> {
        let of_workers = entries(&state_dir.join("workers")).map(|dir| WorkerDir(dir).terminal());
        let dirs = entries(&state_dir.join("terminals")).chain(of_workers).map(HostDir);
        let live = dirs.filter(|dir| dir.connect_callback().is_ok());
        let read = |dir: &Path| serde_json::from_slice::<Self>(&fs::read(dir.join(FILE_NAME)).ok()?).ok();
        live.filter_map(|HostDir(dir)| read(&dir).map(|pane| Self { dir, ..pane })).collect()
    }

    /// The text of each pane, if tmux gives it. A server that has timed out is not asked again. Blocks.
    pub fn screens(panes: &[Self]) -> Vec<Option<String>> {
        let mut stuck = Vec::new();
        let screens = panes.iter().map(|pane| {
            let screen = (!stuck.contains(&&pane.tmux.socket)).then(|| pane.capture(false))?;
            stuck.extend(matches!(screen, Err(TmuxError::TimedOut)).then_some(&pane.tmux.socket));
            Some(screen.ok()?.lines.join("\n").trim_end().into())
        });
        screens.collect()
    }

    /// Hangs up on the pane's host, and waits until it has killed its CLI and exited. Blocks.
    pub fn close(&self) -> Result<(), TmuxError> {
        self.tmux.call(&["kill-pane", "-t", &self.id], "")?;
        let deadline = Instant::now() + LINK_TIMEOUT;
        while HostDir(self.dir.clone()).connect_callback().is_ok() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Lets [`all_in`](Self::all_in) find this pane.
    pub(super) fn publish(&self) -> io::Result<()> {
        write_private(&self.dir.join(FILE_NAME), &serde_json::to_vec(self)?)
    }

    pub(super) fn capture(&self, with_scrollback: bool) -> Result<Screen, TmuxError> {
        let mut args = vec!["display-message", "-p", "-t", &self.id, FORMAT];
        args.extend([";", "capture-pane", "-p", "-t", &self.id]);
        args.extend(with_scrollback.then_some(["-J", "-S", "-"]).into_iter().flatten());
        let capture = self.tmux.call(&args, "")?;
        let mut lines = capture.lines();
        let mut fields = lines.next().unwrap_or_default().splitn(6, ' ');
        let [cursor_column, cursor_row, scrollback, limit, viewers] = [(); 5]
            .map(|()| fields.next().and_then(|number| number.parse::<usize>().ok()).unwrap_or_default());
        Ok(Screen {
            title: fields.next().unwrap_or_default().into(),
            lines: lines.map(String::from).collect(),
            cursor_column,
            cursor_row,
            scrollback_percent: (scrollback * 100).checked_div(limit).unwrap_or_default(),
            viewers,
            status: None,
        })
    }

    /// Pastes `text`, unless it is empty, and then presses `key`. A pane that `is_locked` is unlocked for just this
    /// call. That is safe for a key, since tmux runs its commands with no other client's keys between them.
    pub(super) fn input(&self, text: &str, key: Option<&str>, is_locked: bool) -> Result<(), TmuxError> {
        let (pane, key) = (self.id.as_str(), key.map(literal));
        // In copy mode, as after someone has scrolled back, keys would go to tmux itself.
        let mut args = vec!["copy-mode", "-q", "-t", pane];
        args.extend(is_locked.then_some([";", "select-pane", "-e", "-t", pane]).into_iter().flatten());
        if !text.is_empty() {
            args.extend([";", "load-buffer", "-b", pane, "-"]);
            args.extend([";", "paste-buffer", "-p", "-r", "-d", "-b", pane, "-t", pane]);
        }
        args.extend(key.iter().flat_map(|key| [";", "send-keys", "-t", pane, "--", key]));
        args.extend(is_locked.then_some([";", "select-pane", "-d", "-t", pane]).into_iter().flatten());
        self.tmux.call(&args, text).map(drop)
    }

    /// While a pane is locked, tmux drops whatever is typed into it.
    pub(super) fn lock_input(&self, is_locked: bool) -> Result<(), TmuxError> {
        self.tmux.call(&["select-pane", if is_locked { "-d" } else { "-e" }, "-t", &self.id], "").map(drop)
    }

    pub(super) fn clear_scrollback(&self) -> Result<(), TmuxError> {
        self.tmux.call(&["clear-history", "-t", &self.id], "").map(drop)
    }
}
