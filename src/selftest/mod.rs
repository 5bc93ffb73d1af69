//! Checking a device on the inputs where conversions go wrong.

mod case;
mod inputs;
mod suite;

pub use case::Case;
pub use suite::suite;
