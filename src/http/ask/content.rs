//! What the messages of every dialect have in common.

use std::fmt;
use std::marker::PhantomData;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor, value::SeqAccessDeserializer};
use utoipa::openapi::{Array, Object, OneOfBuilder, Ref, Type};
use utoipa::{PartialSchema, ToSchema};

use crate::turn::{Image, Message, Part, Role};

type Result<T> = std::result::Result<T, &'static str>;

/// A list, or a string that stands for one item.
pub struct TextOr<T>(pub Vec<T>);

#[derive(Default)]
pub struct Conversation {
    pub system: Vec<String>,
    pub messages: Vec<Message>,
}

impl Conversation {
    pub fn instruct(&mut self, parts: &[Part]) -> Result<()> {
        let texts: Option<Vec<&str>> = parts.iter().map(Part::as_text).collect();
        let text = texts.ok_or("a system message cannot hold an image")?.join("\n");
        self.system.extend(Some(text).filter(|text| !text.trim().is_empty()));
        Ok(())
    }

    /// For a dialect in which one answer can come back as several messages.
    pub fn extend_answer(&mut self, more: Message) {
        match self.messages.last_mut().filter(|last| last.role == Role::Assistant) {
            Some(last) => {
                last.parts.extend(more.parts);
                last.calls.extend(more.calls);
            }
            None => self.messages.push(more),
        }
    }

    /// The system text, and the rest.
    pub fn finish(self) -> Result<(Option<String>, Vec<Message>)> {
        // A CLI would not call the model for it, and would answer with nothing.
        let asked = self.messages.iter().rev().skip_while(|message| message.role == Role::Assistant);
        if asked.take_while(|message| message.role != Role::Assistant).all(Message::is_blank) {
            return Err("there is no user message to answer, or it is blank");
        }
        Ok((Some(self.system.join("\n\n")).filter(|text| !text.is_empty()), self.messages))
    }
}

/// `source` is a URL, or base64 of this `media_type`.
pub fn image(source: String, media_type: Option<&str>) -> Result<Part> {
    if source.starts_with("https://") || source.starts_with("http://") {
        return Ok(Part::Image(Image::Url(source)));
    }
    let inline = source.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
    let (media_type, data) = inline
        .or(media_type.map(|media_type| (media_type, source.as_str())))
        .filter(|(media_type, _)| media_type.starts_with("image/"))
        .ok_or("an image must be an http(s) URL, or data:image/...;base64,...")?;
    // The `base64` command breaks its output into lines.
    let data: String = data.split_ascii_whitespace().collect();
    if !BASE64_STANDARD.decode(&data).is_ok_and(|bytes| !bytes.is_empty()) {
        return Err("an image's data is not valid base64");
    }
    Ok(Part::Image(Image::Base64 { media_type: media_type.to_owned(), data }))
}

impl<T: ToSchema> TextOr<T> {
    /// `T` must be among the document's components.
    pub fn schema() -> OneOfBuilder {
        OneOfBuilder::new().item(String::schema()).item(Array::new(Ref::from_schema_name(T::name())))
    }

    pub fn schema_or_null() -> OneOfBuilder {
        Self::schema().item(Object::with_type(Type::Null))
    }
}

impl<T> Default for TextOr<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

// By hand, because `untagged` would hide which item is wrong.
impl<'de, T: Deserialize<'de> + From<String>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + From<String>> Visitor<'de> for Either<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self::Value, E> {
                Ok(vec![text.to_owned().into()])
            }

            fn visit_unit<E: de::Error>(self) -> std::result::Result<Self::Value, E> {
                Ok(Vec::new())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> std::result::Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }

        deserializer.deserialize_any(Either(PhantomData)).map(Self)
    }
}
