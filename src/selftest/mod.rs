//! Checking a device on the inputs where conversions go wrong.

mod random;
mod run;
mod suite;
#[cfg(all(test, feature = "_gpu"))]
mod tampered;

pub use crate::check::Case;
pub use random::{random_cases, random_operation};
pub use suite::suite;
