//! Sessions that a person has begun or continued by hand.
