//! The verbs that users call, and the choice of a device at run time.

mod device;
mod verbs;

pub use device::Device;
pub use verbs::*;
