//! A shell that stays open in a container. A command takes a millisecond here, and a hundred through the engine.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(15);
const MAX_OUTPUT_BYTES: u64 = 8 << 20;

/// Dropping it closes the shell's input. Everything here blocks.
pub struct Shell {
    stream: BufReader<UnixStream>,
    /// Ends each command's output.
    mark: String,
}

pub struct Output {
    pub succeeded: bool,
    /// Of both streams.
    pub bytes: Vec<u8>,
}

impl Shell {
    /// The caller reaps the process.
    pub fn open(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        let end = || theirs.try_clone().map(OwnedFd::from);
        super::tie_to_parent(command.stdin(end()?).stdout(end()?).stderr(end()?));
        command.spawn()?;
        Ok(Self { stream: BufReader::new(ours), mark: crate::turn::new_key() })
    }

    /// For a line that is not the shell's to run.
    pub fn send(&mut self, line: &str) -> io::Result<()> {
        self.stream.get_ref().write_all(format!("{line}\n").as_bytes())
    }

    /// After an error the shell is of no more use.
    pub fn run(&mut self, script: &str) -> io::Result<Output> {
        // If it is gone, what it said last tells more than the broken pipe.
        let _ = self.send(&format!("{{ {script}\n}} </dev/null 2>&1; printf '\\n{} %s\\n' $?", self.mark));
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
            if let Some(status) = bytes[line..].strip_prefix(self.mark.as_bytes()) {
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

/// Shell code that prints `text`. No word can hold a NUL.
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
