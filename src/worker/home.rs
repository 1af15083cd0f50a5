use std::path::PathBuf;

/// A worker's directory. The daemon makes and removes it.
#[derive(Debug, Clone)]
pub struct Home(pub PathBuf);

impl Home {
    /// Exists until the worker has ended everything it started.
    pub fn socket(&self) -> PathBuf {
        self.0.join("socket")
    }

    /// For a CLI's calls of functions, if they come by relay.
    pub fn relay(&self) -> PathBuf {
        self.0.join("relay")
    }

    pub fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// For what a CLI is given as a file, such as its system prompt.
    pub fn cli_files(&self) -> PathBuf {
        self.0.join("cli")
    }

    /// For the pane's host, if the CLI runs in a terminal.
    pub fn terminal(&self) -> PathBuf {
        self.0.join("terminal")
    }
}
