//! Reads a binary STL.

use super::error::{RenderError, invalid};

pub type Point = [f32; 3];
pub type Triangle = [Point; 3];

/// A comment of 80 bytes, then the number of triangles.
const HEADER_BYTES: usize = 84;
/// A normal, three corners, and two bytes that mean nothing.
const RECORD_BYTES: usize = 50;
const POINT_BYTES: usize = 12;

pub fn triangles(stl: &[u8]) -> Result<Vec<Triangle>, RenderError> {
    let incomplete = || invalid("OpenSCAD wrote an incomplete STL; the bridge's disk may be full");
    let ([.., a, b, c, d], body) = stl.split_first_chunk::<HEADER_BYTES>().ok_or_else(incomplete)?;
    let (records, rest) = body.as_chunks::<RECORD_BYTES>();
    if !rest.is_empty() || records.len() != u32::from_le_bytes([*a, *b, *c, *d]) as usize {
        return Err(incomplete());
    }
    let triangles = Vec::from_iter(records.iter().map(corners));
    if triangles.is_empty() || triangles.as_flattened().as_flattened().iter().any(|it| !it.is_finite()) {
        return Err(invalid("the model has no surface that 32-bit coordinates can hold; check its scale"));
    }
    Ok(triangles)
}

fn corners(record: &[u8; RECORD_BYTES]) -> Triangle {
    let (numbers, _) = record[POINT_BYTES..].as_chunks::<4>();
    [0, 3, 6].map(|corner| [0, 1, 2].map(|axis| f32::from_le_bytes(numbers[corner + axis])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_cut_short_anywhere_is_refused() {
        let whole = [&[0; 80][..], &2u32.to_le_bytes(), &[0; 100]].concat();
        assert_eq!(triangles(&whole).unwrap().len(), 2);
        assert!((0..whole.len()).all(|length| triangles(&whole[..length]).is_err()));
    }
}
