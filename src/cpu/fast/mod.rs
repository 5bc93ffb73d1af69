//! The fast loops, which run first. Each serves a few formats and modes, assumes that all values
//! are finite and in range, and gives up at the end of a tile if one was not.

pub(super) mod bfloat16;
pub(super) mod float16;
pub(super) mod narrow;
#[cfg(feature = "files")]
pub(super) mod squares;
pub(super) mod steps;
pub(super) mod whole_range;
pub(super) mod widen;
