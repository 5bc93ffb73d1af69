//! Checking a device on the inputs where conversions go wrong.

mod random;
mod run;
mod suite;

pub use crate::check::Case;
pub use random::{random_cases, random_operation};
pub use suite::suite;
