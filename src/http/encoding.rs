//! Decodes a request body that has a `Content-Encoding`.

use std::io::{self, Read};

use axum::body::Bytes;
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, StatusCode};
use flate2::bufread::MultiGzDecoder;

use super::error::{ApiError, Result};

/// A zstd frame says how much memory its decoder needs. 2^25 bytes are enough for any body within the limit.
const MAX_ZSTD_WINDOW_LOG: u32 = 25;

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Encoding {
    Identity,
    Gzip,
    Zstd,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Result<Self> {
        let values =
            headers.get_all(CONTENT_ENCODING).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        let list = Vec::from_iter(values).join(",").to_ascii_lowercase();
        let names = list.split(',').map(str::trim).filter(|name| !["", "identity"].contains(name));
        match Vec::from_iter(names)[..] {
            [] => Ok(Self::Identity),
            ["gzip" | "x-gzip"] => Ok(Self::Gzip),
            ["zstd"] => Ok(Self::Zstd),
            _ => {
                let message =
                    format!("Content-Encoding: {list:.100} is not supported; send gzip, zstd or none");
                Err(ApiError::invalid(message).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE))
            }
        }
    }

    /// Returns `None` as soon as the decoded body is longer than `max_bytes`. Blocks.
    pub fn decode(self, body: Bytes, max_bytes: usize) -> Result<Option<Bytes>> {
        let decoded = match self {
            Self::Identity => Ok(body),
            Self::Gzip => read_up_to(MultiGzDecoder::new(&*body), max_bytes + 1),
            Self::Zstd => zstd::Decoder::with_buffer(&*body).and_then(|mut decoder| {
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                read_up_to(decoder, max_bytes + 1)
            }),
        };
        let broken = |error| {
            ApiError::invalid(format!(
                "the body has Content-Encoding: {self}, but cannot be decoded: {error}"
            ))
        };
        Ok(Some(decoded.map_err(broken)?).filter(|decoded| decoded.len() <= max_bytes))
    }
}

fn read_up_to(decoder: impl Read, max_bytes: usize) -> io::Result<Bytes> {
    let mut decoded = Vec::new();
    decoder.take(max_bytes as u64).read_to_end(&mut decoded)?;
    Ok(decoded.into())
}
