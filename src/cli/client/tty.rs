//! The controlling terminal, on which a person is prompted even if the standard streams are pipes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::termios::{QueueSelector, tcflush, tcgetpgrp, tcgetwinsize};
use tokio::net::unix::pipe::Receiver;

const PATH: &str = "/dev/tty";
/// The kernel's own limit on a line.
const MAX_LINE_BYTES: usize = 4096;

pub struct Tty {
    /// tokio has no type for a terminal, which can be polled as a pipe can.
    input: Receiver,
    output: File,
}

impl Tty {
    /// `None` if there is none, or if this is a background job, which reading from it would stop.
    pub fn open() -> Option<Self> {
        let input = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(PATH).ok()?;
        tcgetpgrp(&input).ok().filter(|group| *group == rustix::process::getpgrp())?;
        let output = File::options().write(true).open(PATH).ok()?;
        Some(Self { input: Receiver::from_file_unchecked(input).ok()?, output })
    }

    /// The caller must have made a model's text safe.
    pub fn write(&self, text: &str) -> io::Result<()> {
        (&self.output).write_all(text.as_bytes())
    }

    /// Whether all of `text` fits on the screen above a prompt.
    pub fn can_show(&self, text: &str) -> bool {
        let size = tcgetwinsize(&self.output).ok().filter(|size| size.ws_col > 0);
        let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
        // A character has at least as many bytes as columns, but for a tab.
        let rows_of = |line: &str| (line.len() + 7 * line.matches('\t').count()).div_ceil(columns);
        text.lines().map(rows_of).sum::<usize>() < rows
    }

    /// Drops what has been typed so far, which was not meant for a prompt that is yet to be shown.
    pub fn discard_input(&self) -> io::Result<()> {
        Ok(tcflush(&self.input, QueueSelector::IFlush)?)
    }

    /// Reads a line, and trims it. Ctrl-D is the error `UnexpectedEof`.
    pub async fn prompt(&self, prompt: &str) -> io::Result<String> {
        self.write(prompt)?;
        let (mut line, mut byte) = (Vec::new(), [0]);
        while !matches!(byte, [b'\n' | b'\r']) && line.len() < MAX_LINE_BYTES {
            self.input.readable().await?;
            match self.input.try_read(&mut byte) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => line.extend(byte),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(String::from_utf8_lossy(&line).trim().into())
    }
}
