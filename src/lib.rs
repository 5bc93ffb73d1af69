//! Bit-exact conversion of tensors to and from bf16, fp16, fp8, fp6, fp4 and scaled formats.

#[cfg(target_endian = "big")]
compile_error!("narrowcast reads typed slices as little-endian codes");

mod compare;
mod cpu;
mod device;
mod error;
#[cfg(feature = "files")]
pub mod files;
mod format;
#[cfg(feature = "gpu")]
mod gpu;
mod job;
mod losses;
mod number;
mod operation;
mod packing;
mod random;
pub mod reference;
pub mod selftest;
mod values;
mod verbs;
pub mod wgsl;

pub use cpu::amax;
pub use device::{Check, Device};
pub use error::{Error, Result};
pub use format::{
    Block, Cast, FloatFormat, Format, IntegerFormat, MxRule, Overflow, Rounding, Scale, Scaling,
    Scheme, Shape, Specials, Target,
};
#[cfg(feature = "gpu")]
pub use gpu::{Buffers, Gpu, Prepared};
pub use half;
pub use job::Job;
pub use losses::Losses;
pub use number::*;
pub use operation::Operation;
pub use values::{Element, Quantized, Values, ValuesMut};
#[cfg(feature = "gpu")]
pub use wgpu;

verbs::verbs!(cpu::run);
