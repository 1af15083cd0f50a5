//! What OpenSCAD prints, sorted by kind. A model can print without end, so each kind is bounded.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::{Artifacts, Failure, Report};

const MAX_LINES: usize = 100;
const MAX_LINE_BYTES: u64 = 2000;
const CUT_SHORT: &str = "further lines were left out";

/// How its lines of progress and statistics begin.
const CHATTER: &[&str] = &[
    "CGAL Polyhedrons in cache",
    "CGAL cache size",
    "Compiling design",
    "Geometries in cache",
    "Geometry cache size",
    "Normalized CSG tree",
    "Total rendering time",
];
/// The only sign that a preview has nothing in it.
const NO_GEOMETRY: &str = "Geometries in cache: 0";

#[derive(Default)]
pub struct Log {
    pub errors: Lines,
    pub warnings: Lines,
    pub echoes: Lines,
    /// Lines with no label: why an export failed, and whatever the programs around OpenSCAD say.
    pub remarks: Lines,
    pub has_no_geometry: bool,
    /// The last line was an echo that left a string open, so one with no label continues it.
    is_in_echo: bool,
}

#[derive(Default)]
pub struct Lines {
    kept: Vec<String>,
    is_cut_short: bool,
}

impl Log {
    pub async fn read(&mut self, output: impl AsyncRead + Unpin) -> io::Result<()> {
        let (mut output, mut piece, mut starts_line) = (BufReader::new(output), Vec::new(), true);
        while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut piece).await? > 0 {
            let ends_line = piece.ends_with(b"\n");
            if starts_line {
                let ellipsis = if !ends_line && piece.len() as u64 == MAX_LINE_BYTES { "…" } else { "" };
                self.sort(format!("{}{ellipsis}", String::from_utf8_lossy(&piece).trim_end()));
            }
            starts_line = ends_line;
            piece.clear();
        }
        Ok(())
    }

    /// Each run evaluates the source afresh, and mostly says the same again.
    pub fn absorb(&mut self, run: Self) {
        self.warnings.absorb(run.warnings);
        self.echoes.absorb(run.echoes);
    }

    pub fn report(self, outcome: Result<Artifacts, Failure>) -> Report {
        Report { outcome, warnings: self.warnings.to_vec(), echoes: self.echoes.to_vec() }
    }

    fn sort(&mut self, line: String) {
        if line.is_empty() {
            return;
        }
        self.has_no_geometry |= line == NO_GEOMETRY;
        let is_in_echo = std::mem::take(&mut self.is_in_echo);
        // Some labels have a prefix, as `EXPORT-WARNING` has.
        match line.split_once(':').and_then(|(label, _)| label.rsplit('-').next()) {
            Some("ERROR" | "TRACE") => self.errors.push(line),
            Some("WARNING" | "DEPRECATED") => self.warnings.push(line),
            Some("ECHO") => self.push_echo(line, false),
            _ if CHATTER.iter().any(|start| line.starts_with(start)) => {}
            _ if is_in_echo => self.push_echo(line, true),
            // The indented figures under a line of statistics.
            _ if line.starts_with(' ') => {}
            _ => self.remarks.push(line),
        }
    }

    fn push_echo(&mut self, line: String, starts_in_string: bool) {
        self.is_in_echo = starts_in_string ^ (line.matches('"').count() % 2 == 1);
        self.echoes.push(line);
    }
}

impl Lines {
    pub fn push(&mut self, line: String) {
        match self.kept.len() < MAX_LINES {
            true => self.kept.push(line),
            false => self.is_cut_short = true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn mention(&self, phrases: &[&str]) -> bool {
        self.kept.iter().any(|line| phrases.iter().any(|phrase| line.contains(phrase)))
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.kept.iter().cloned().chain(self.is_cut_short.then(|| CUT_SHORT.into())).collect()
    }

    fn absorb(&mut self, mut other: Self) {
        other.kept.retain(|line| !self.kept.contains(line));
        other.kept.into_iter().for_each(|line| self.push(line));
        self.is_cut_short |= other.is_cut_short;
    }
}
