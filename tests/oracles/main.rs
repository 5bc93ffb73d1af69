//! The reference and the CPU kernels against other people's implementations.
//!
//! `scripts/oracles/generate.py` writes what those give to `tests/data/oracles`, as digests.

mod casts;
mod limits;
mod rust;
mod schemes;
#[path = "../numbers_support/mod.rs"]
mod support;
mod tables;
