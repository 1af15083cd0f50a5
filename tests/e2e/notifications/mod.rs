//! Webhooks and ntfy.
