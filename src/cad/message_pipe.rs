//! Splits what a render prints into messages.
//!
//! OpenSCAD prints an echoed string with no escapes, so its lines can look like any other message. But it writes each
//! message in one call, and a pipe in packet mode keeps the writes apart.

use std::io::{self, PipeWriter};

use rustix::fs::OFlags;
use tokio::net::unix::pipe::Receiver;

/// More than the log keeps of one message.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub struct MessagePipe {
    pipe: Receiver,
    /// A write of more than a page comes as several packets.
    packet: Vec<u8>,
}

impl MessagePipe {
    pub fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        rustix::fs::fcntl_setfl(&writer, OFlags::DIRECT)?;
        let pipe = Receiver::from_owned_fd(reader.into())?;
        Ok((Self { pipe, packet: vec![0; rustix::param::page_size()] }, writer))
    }

    /// `None` once every writer has closed the pipe.
    pub async fn next(&mut self) -> io::Result<Option<String>> {
        let mut message = Vec::new();
        loop {
            // Not `read`, which takes a short read to mean that the pipe is empty.
            self.pipe.readable().await?;
            let length = match self.pipe.try_read(&mut self.packet) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                read => read?,
            };
            let packet = &self.packet[..length];
            message.extend(packet.iter().take(MAX_MESSAGE_BYTES - message.len()));
            // The newline that ends a message may be a write of its own.
            if length == 0 || (length < self.packet.len() && packet.ends_with(b"\n")) {
                // Yields now and then, so that the timeout still fires for a model that prints without end.
                tokio::task::coop::consume_budget().await;
                return Ok((!message.is_empty()).then(|| String::from_utf8_lossy(&message).into_owned()));
            }
        }
    }
}
