//! The CPU kernels.
//!
//! A job is cut into spans for threads, and each span into tiles that stay in the first cache.
//! `choose.rs` picks the loops for a tile of a cast, and `scaled/` those for a scheme.

mod bytes;
mod choose;
mod element;
mod fallback;
mod fast;
mod general;
mod jobs;
mod losses;
mod memory;
mod native;
mod pack;
mod rounding;
mod scaled;
mod scratch;
mod simd;
mod threads;
mod tiles;

pub use bytes::{pack, unpack};
pub(crate) use element::{decode_scalar, encode_scalar};
#[cfg(feature = "files")]
pub(crate) use fast::squares::sums_of_squares;
pub use jobs::amax;
pub(crate) use jobs::{execute, run};
#[cfg(feature = "files")]
pub(crate) use scaled::weighted::{can_weight, choose_weighted};
