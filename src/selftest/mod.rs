//! Checking a device on the inputs where conversions go wrong.

mod case;
mod inputs;

pub use case::Case;
