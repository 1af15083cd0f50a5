//! From a CLI's output, in whatever pieces it comes, to its driver's lines.

use super::{Driver, Step};

/// A CLI echoes whole prompts and answers, images included, on one line.
pub const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
}

pub struct LineTooLong;

impl Lines {
    /// Gives the driver each line that `output` completes.
    pub fn feed(
        &mut self,
        output: &[u8],
        driver: &mut dyn Driver,
        steps: &mut Vec<Step>,
    ) -> Result<(), LineTooLong> {
        for piece in output.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if self.unfinished.len() > MAX_LINE_BYTES {
                return Err(LineTooLong);
            }
            if piece.ends_with(b"\n") {
                driver.read(&std::mem::take(&mut self.unfinished), steps);
            }
        }
        Ok(())
    }
}
