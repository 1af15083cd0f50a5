//! Runs that wait for a person or a limit, or are steered.
