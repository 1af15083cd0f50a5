//! What OpenSCAD prints, sorted by kind. A model can print without end, so each kind is bounded.

use super::{Artifacts, Failure, Report};

const MAX_LINES: usize = 100;
const MAX_LINE_BYTES: usize = 2000;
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
}

#[derive(Default)]
pub struct Lines {
    kept: Vec<String>,
    is_cut_short: bool,
}

impl Log {
    /// The label on a message's first line holds for all its lines, since the others may be the model's own text.
    pub fn take(&mut self, message: &str) {
        self.has_no_geometry |= message.trim_end() == NO_GEOMETRY;
        let label = message.lines().next().and_then(|line| line.split_once(':')).map(|(label, _)| label);
        // Some labels have a prefix, as `EXPORT-WARNING` has.
        let kind = match label.and_then(|label| label.rsplit('-').next()) {
            Some("ERROR" | "TRACE") => &mut self.errors,
            Some("WARNING" | "DEPRECATED") => &mut self.warnings,
            Some("ECHO") => &mut self.echoes,
            // The figures under a line of statistics are indented.
            _ if message.starts_with(' ') || CHATTER.iter().any(|start| message.starts_with(start)) => return,
            _ => &mut self.remarks,
        };
        for line in message.lines().map(str::trim_end).filter(|line| !line.is_empty()) {
            let ellipsis = if line.len() > MAX_LINE_BYTES { "…" } else { "" };
            kind.push(format!("{}{ellipsis}", &line[..line.floor_char_boundary(MAX_LINE_BYTES)]));
        }
    }

    /// Each run evaluates the source afresh, and mostly says the same again.
    pub fn absorb(&mut self, run: Self) {
        self.warnings.absorb(run.warnings);
        self.echoes.absorb(run.echoes);
    }

    pub fn report(self, outcome: Result<Artifacts, Failure>) -> Report {
        Report { outcome, warnings: self.warnings.to_vec(), echoes: self.echoes.to_vec() }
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
