//! A CLI's own state, for what its protocol leaves out.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use crate::harness::SessionFile;
use crate::process;

const TAIL_BYTES: u64 = 4 << 20;

pub fn read_tail(file: &SessionFile) -> io::Result<Vec<u8>> {
    let (mut file, mut tail) = (File::open(find(file)?)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(tail)
}

pub fn write(file: &SessionFile, text: &str) -> io::Result<()> {
    let path = find(file)?;
    path.parent().map_or(Ok(()), process::make_private_dir)?;
    fs::write(path, text)
}

fn find(file: &SessionFile) -> io::Result<PathBuf> {
    let mut sessions = fs::read_dir(&file.root)?.flatten().map(|entry| entry.path().join(&file.session));
    Ok(sessions.find(|dir| dir.is_dir()).ok_or(io::ErrorKind::NotFound)?.join(file.name))
}
