//! Splits a long text for a stream. Some clients, such as Open WebUI, give up on a long line.

/// JSON can take six bytes for one, so a line with this much text stays below 64 KiB.
const MAX_PIECE_BYTES: usize = 8 * 1024;

/// Always gives at least one piece.
pub fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (piece, after) = rest?.split_at(rest?.floor_char_boundary(MAX_PIECE_BYTES));
        rest = Some(after).filter(|after| !after.is_empty());
        Some(piece)
    })
}
