//! Deletes runs and sessions at their owner's request.
