//! A long-lived shell in a container. A command takes a millisecond through it, and a hundred through the engine.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_OUTPUT_BYTES: u64 = 8 << 20;

/// Dropping it closes the shell's input. Everything here blocks.
pub struct Shell {
    stream: BufReader<UnixStream>,
    /// A random string that the shell prints after each command's output.
    end_marker: String,
}

pub struct Output {
    pub succeeded: bool,
    /// Stdout and stderr together.
    pub bytes: Vec<u8>,
}

impl Shell {
    /// Starts `command` as the shell. The caller must reap the process.
    pub fn open(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TIMEOUT))?;
        ours.set_write_timeout(Some(TIMEOUT))?;
        let end = || theirs.try_clone().map(OwnedFd::from);
        super::tie_to_parent(command.stdin(end()?).stdout(end()?).stderr(end()?));
        command.spawn()?;
        Ok(Self { stream: BufReader::new(ours), end_marker: crate::model::new_key() })
    }

    /// Writes a raw line to the shell's input.
    pub fn send(&mut self, line: &str) -> io::Result<()> {
        self.stream.get_ref().write_all(format!("{line}\n").as_bytes())
    }

    /// Runs `script` and waits for its output. After an error the shell cannot be used again.
    pub fn run(&mut self, script: &str) -> io::Result<Output> {
        // A failed write is ignored: if the shell has exited, its last output explains more than a broken pipe does.
        let _ =
            self.send(&format!("{{ {script}\n}} </dev/null 2>&1; printf '\\n{} %s\\n' $?", self.end_marker));
        let (mut stream, mut bytes) = (self.stream.by_ref().take(MAX_OUTPUT_BYTES), Vec::new());
        loop {
            let line = bytes.len();
            match stream.read_until(b'\n', &mut bytes) {
                Ok(1..) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                _ => return Err(io::Error::other(Output { succeeded: false, bytes }.text())),
            }
            if let Some(status) = bytes[line..].strip_prefix(self.end_marker.as_bytes()) {
                let succeeded = status == b" 0\n";
                bytes.truncate(line.saturating_sub(1));
                return Ok(Output { succeeded, bytes });
            }
        }
    }
}

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).trim().to_owned()
    }
}

/// `text` as one word of shell code.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Shell code that prints `text`. NUL bytes are printed separately, because a shell word cannot hold one.
pub fn print(text: &str) -> String {
    let pieces = Vec::from_iter(text.split('\0').map(|piece| format!("printf %s {}", quote(piece))));
    format!("{{ {}; }}", pieces.join(r" && printf '\000' && "))
}

#[cfg(test)]
#[test]
fn any_text_comes_back_as_it_was() {
    let mut shell = Shell::open(Command::new("sh")).unwrap();
    for text in ["", "\n", "it's $(exit) `exit` \\ \"q\"\n\n", "a\0b\0", "-n %s é"] {
        assert_eq!(shell.run(&print(text)).unwrap().bytes, text.as_bytes());
    }
    assert!(!shell.run("false").unwrap().succeeded);
    assert_eq!(shell.run("echo bye; exit").err().unwrap().to_string(), "bye");
}
