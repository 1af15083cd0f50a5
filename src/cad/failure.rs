//! Why a render gave no artifacts.

use std::io;

#[derive(Debug)]
pub enum Failure {
    /// The request has to change.
    Model(Flaw, String),
    /// The host has to change, and the message says how.
    Host(Lack, String),
    Internal(io::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    Invalid,
    TooLarge,
    OutOfMemory,
    TimedOut,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    OpenScad,
    Display,
    Sandbox,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Internal(error)
    }
}
