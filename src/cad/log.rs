//! Sorts what OpenSCAD prints by kind. A model can print without end, so each kind is bounded.

const MAX_LINES: usize = 100;
const MAX_LINE_BYTES: usize = 2000;
const TRUNCATION_NOTE: &str = "further lines were left out";

/// How OpenSCAD's lines of progress and statistics begin. Those lines are dropped.
const PROGRESS_PREFIXES: &[&str] = &[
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
    pub unlabelled: Lines,
    pub has_no_geometry: bool,
}

#[derive(Default)]
pub struct Lines {
    kept: Vec<String>,
    is_truncated: bool,
}

impl Log {
    /// The label on a message's first line holds for all its lines, since the others may be the model's own text.
    pub fn add(&mut self, message: &str) {
        self.has_no_geometry |= message.trim_end() == NO_GEOMETRY;
        let label = message.lines().next().and_then(|line| line.split_once(':')).map(|(label, _)| label);
        // The figures under a line of statistics are indented.
        let is_progress =
            message.starts_with(' ') || PROGRESS_PREFIXES.iter().any(|it| message.starts_with(it));
        // Some labels have a prefix, as `EXPORT-WARNING` has.
        let kind = match label.and_then(|label| label.rsplit('-').next()) {
            Some("ERROR" | "TRACE") => &mut self.errors,
            Some("WARNING" | "DEPRECATED") => &mut self.warnings,
            Some("ECHO") => &mut self.echoes,
            _ if is_progress => return,
            _ => &mut self.unlabelled,
        };
        for line in message.lines().map(str::trim_end).filter(|line| !line.is_empty()) {
            let ellipsis = if line.len() > MAX_LINE_BYTES { "…" } else { "" };
            kind.push(format!("{}{ellipsis}", &line[..line.floor_char_boundary(MAX_LINE_BYTES)]));
        }
    }
}

impl Lines {
    pub fn push(&mut self, line: String) {
        match self.kept.len() < MAX_LINES {
            true => self.kept.push(line),
            false => self.is_truncated = true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn contain_any(&self, phrases: &[&str]) -> bool {
        self.kept.iter().any(|line| phrases.iter().any(|phrase| line.contains(phrase)))
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.kept.iter().cloned().chain(self.is_truncated.then(|| TRUNCATION_NOTE.into())).collect()
    }

    /// Adds the lines that are new. Each run of OpenSCAD evaluates the source again, and mostly repeats itself.
    pub fn merge(&mut self, mut other: Self) {
        other.kept.retain(|line| !self.kept.contains(line));
        other.kept.into_iter().for_each(|line| self.push(line));
        self.is_truncated |= other.is_truncated;
    }
}
