//! Going through tensors a slab at a time, in bounded memory.

pub mod maxima;
pub mod pipeline;
pub mod slabs;
pub mod worker;
mod zero_points;
