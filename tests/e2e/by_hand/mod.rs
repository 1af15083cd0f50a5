//! Opening a session in its CLI, and adopting one.
