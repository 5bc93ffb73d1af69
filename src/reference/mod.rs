//! The specification as code: exact, plain and slow.
//!
//! It finds a value's neighbours by search and chooses between them by comparing, so it shares no
//! method with the CPU kernels or the shaders that are tested against it.

mod cast;
mod exact;
mod scaled;
mod tensor;
mod undefined;

#[cfg(test)]
pub(crate) use cast::convert;
pub(crate) use cast::encode;
pub(crate) use exact::Exact;
pub(crate) use scaled::divisor;
pub(crate) use tensor::{execute, scales};
#[cfg(feature = "_gpu")]
pub(crate) use undefined::guarded_async;
pub use undefined::run;
pub(crate) use undefined::{Executor, guarded};
