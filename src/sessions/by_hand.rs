//! Hands a session to a person in the CLI itself, and takes one over from there.
