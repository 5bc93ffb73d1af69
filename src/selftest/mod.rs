//! Checking a device on the inputs where conversions go wrong.

mod case;
mod inputs;
mod random;
mod suite;

pub use case::Case;
pub use random::{random_cases, random_operation};
pub use suite::suite;
