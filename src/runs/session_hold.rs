//! Keeps a session's turns back while a person has it open in the CLI.
