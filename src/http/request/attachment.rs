//! Reads an image or a file that comes with a message. A text file becomes text, which every CLI takes.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::{Image, Part, Pdf};

pub const NO_FILES_API: &str = "the bridge stores no files, so send the file's data and not its id";

const PDF_TYPE: &str = "application/pdf";
/// Readers of PDFs look this far for the header.
const PDF_HEADER_WITHIN: usize = 1024;
const MAX_NAME_CHARS: usize = 200;

/// `source` is a URL, or base64 of this `media_type`.
pub fn image(source: String, media_type: Option<&str>) -> Result<Part> {
    if is_web_url(&source) {
        return Ok(Part::Image(Image::Url(source)));
    }
    match split_data_url(&source).or(media_type.map(|media_type| (media_type, source.as_str()))) {
        // LiteLLM and opencode send a PDF as an image.
        Some((media_type, data)) if media_type.starts_with("image/") || media_type == PDF_TYPE => {
            inline(data, media_type, None)
        }
        _ => bail!("an image must be an http(s) URL, or data:image/...;base64,..."),
    }
}

/// `source` is a URL, or base64. What the file holds counts for more than its `media_type`, which is often a guess.
pub fn file(source: String, media_type: Option<&str>, name: Option<&str>) -> Result<Part> {
    if is_web_url(&source) {
        return Ok(Part::Pdf(Pdf::Url(source)));
    }
    let (media_type, data) = split_data_url(&source).unwrap_or((media_type.unwrap_or_default(), &source));
    inline(data, media_type, name)
}

/// The text of a file, marked so that the model can tell it from the message.
pub fn text_file(text: &str, name: Option<&str>) -> Part {
    let attribute = name.map(|name| format!(" name={}", serde_json::Value::from(name))).unwrap_or_default();
    Part::Text(format!("<file{attribute}>\n{}\n</file>", text.trim_start_matches('\u{feff}')))
}

fn inline(data: &str, media_type: &str, name: Option<&str>) -> Result<Part> {
    // The `base64` command breaks its output into lines.
    let data: String = data.split_ascii_whitespace().collect();
    let bytes =
        BASE64_STANDARD.decode(&data).context("the data of an image or a file is not valid base64")?;
    if media_type.starts_with("image/") {
        ensure!(!bytes.is_empty(), "an image has no data");
        return Ok(Part::Image(Image::Base64 { media_type: media_type.to_owned(), data }));
    }
    let start = &bytes[..bytes.len().min(PDF_HEADER_WITHIN)];
    if bytes.starts_with(b"%PDF-") || media_type == PDF_TYPE && start.windows(5).any(|it| it == b"%PDF-") {
        let name = name.filter(|name| !name.trim().is_empty()).map(|name| format!("{name:.MAX_NAME_CHARS$}"));
        return Ok(Part::Pdf(Pdf::Base64 { name, data }));
    }
    ensure!(media_type != PDF_TYPE, "a file of the type {PDF_TYPE} holds no PDF");
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text_file(&text, name)),
        _ => bail!("{:.100} is not a PDF, an image or text in UTF-8", name.unwrap_or("a file")),
    }
}

fn is_web_url(source: &str) -> bool {
    source.starts_with("https://") || source.starts_with("http://")
}

/// The media type, without its parameters, and the base64.
fn split_data_url(source: &str) -> Option<(&str, &str)> {
    let (media_type, data) = source.strip_prefix("data:")?.split_once(";base64,")?;
    Some((media_type.split(';').next()?, data))
}
