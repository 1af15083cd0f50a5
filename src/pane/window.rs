//! The host's own pane, as tmux shows it and types into it.

use std::io;

use rustix::termios::LocalModes;

use crate::harness::tui::Screen;
use crate::process::Tmux;

const FORMAT: &str =
    "#{cursor_x} #{cursor_y} #{history_size} #{history_limit} #{session_attached} #{pane_title}";
/// The kernel drops the rest of a longer line.
const MAX_COOKED_LINE_BYTES: usize = 4095;

pub struct Window {
    pub tmux: Tmux,
    pub pane: String,
}

impl Window {
    pub fn look(&self, with_scrollback: bool) -> io::Result<Screen> {
        let capture = self.tmux.capture(&self.pane, FORMAT, with_scrollback)?;
        let mut lines = capture.lines();
        let mut facts = lines.next().unwrap_or_default().splitn(6, ' ');
        let [cursor_column, cursor_row, scrollback, limit, viewers] = [(); 5]
            .map(|()| facts.next().and_then(|number| number.parse::<usize>().ok()).unwrap_or_default());
        Ok(Screen {
            title: facts.next().unwrap_or_default().into(),
            lines: lines.map(String::from).collect(),
            cursor_column,
            cursor_row,
            scrollback_percent: (scrollback * 100).checked_div(limit).unwrap_or_default(),
            viewers,
            status: None,
        })
    }

    pub fn paste_lines(&self, text: &str) -> io::Result<()> {
        let is_cooked = rustix::termios::tcgetattr(io::stdin())?.local_modes.contains(LocalModes::ICANON);
        if is_cooked && text.split('\n').any(|line| line.len() > MAX_COOKED_LINE_BYTES) {
            let message =
                format!("this program's terminal takes lines of at most {MAX_COOKED_LINE_BYTES} bytes");
            return Err(io::Error::other(message));
        }
        self.tmux.paste(&self.pane, text)
    }
}
