//! Deletes runs at their owner's request.
