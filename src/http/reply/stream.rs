//! A run as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::time::timeout;

use super::Voice;
use crate::runs::{Piece, Reader};
use crate::turn::{Outcome, Status};

pub fn stream(reader: Reader, mut voice: impl Voice, heartbeat: Duration) -> Response {
    let mut opening = Frames::default();
    voice.open(&mut opening);
    let rest = stream::unfold(Some((reader, voice)), move |state| async move {
        let ((mut reader, mut voice), mut frames) = (state?, Frames::default());
        let piece = timeout(heartbeat, reader.next()).await;
        let goes_on = matches!(piece, Err(_) | Ok(Ok(Piece::Events { .. })));
        match piece {
            Err(_) => voice.keep_alive(&mut frames),
            Ok(Ok(Piece::Events { batch, cursor })) => {
                batch.past(cursor).for_each(|(seq, event)| voice.event(seq, event, &mut frames))
            }
            Ok(Ok(Piece::End { seq, outcome })) => {
                let has_acted = reader.run.snapshot().progress.has_acted;
                let is_limited = outcome.failure().is_some_and(|failure| failure.retry_at.is_some());
                if outcome.status() != Status::Done && (has_acted || is_limited) {
                    voice.prevent_retry(seq, &mut frames);
                }
                voice.end(seq, &outcome, &mut frames)
            }
            Ok(Err(failure)) => voice.end(None, &Outcome::Failed(failure), &mut frames),
        }
        Some((frames.0, goes_on.then_some((reader, voice))))
    });
    let body = Body::from_stream(stream::iter([opening.0]).chain(rest).map(Ok::<_, Infallible>));
    let headers = [(CONTENT_TYPE, "text/event-stream; charset=utf-8"), (CACHE_CONTROL, "no-cache")];
    // Otherwise nginx holds the tokens back.
    (headers, [("x-accel-buffering", "no")], body).into_response()
}

#[derive(Default)]
pub struct Frames(Vec<u8>);

impl Frames {
    pub fn line(&mut self, line: &str) {
        self.0.extend(line.bytes().chain(*b"\n\n"));
    }

    pub fn data(&mut self, id: Option<u64>, data: &impl Serialize) {
        self.0.extend(b"data: ");
        serde_json::to_writer(&mut self.0, data).expect("a frame holds only what JSON can express");
        self.line(&id.map(|id| format!("\nid: {id}")).unwrap_or_default());
    }

    /// An event whose name is also the `type` of its data.
    pub fn named(&mut self, name: &str, fields: &impl Serialize) {
        #[derive(Serialize)]
        struct Typed<'a, T> {
            #[serde(rename = "type")]
            name: &'a str,
            #[serde(flatten)]
            fields: T,
        }

        self.0.extend(["event: ", name, "\n"].concat().bytes());
        self.data(None, &Typed { name, fields });
    }
}
