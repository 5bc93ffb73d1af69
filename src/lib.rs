//! Bit-exact conversion of tensors to and from bf16, fp16, fp8, fp6, fp4 and scaled formats, on any
//! GPU or the CPU. The same input gives the same bits everywhere.
//!
//! ```
//! use narrowcast::{Cast, Format, Quantized, Scheme, Shape, half::bf16};
//!
//! let values = [0.1f32, -2.5, 300.0, 1e-9];
//!
//! let mut halves = [bf16::ZERO; 4];
//! narrowcast::convert(Cast::to(Format::BFLOAT16), &values, &mut halves)?;
//!
//! let (codes, losses) = narrowcast::convert_to_vec::<u8>(Cast::to(Format::FLOAT8_E4M3FN), &values)?;
//! assert_eq!((codes[0], losses.became_zero), (0x1D, 1));
//!
//! let mut quantized = Quantized::new(Scheme::NVFP4, Shape::new(1, 4))?;
//! narrowcast::quantize(&values, &mut quantized)?;
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | Convert a slice on the CPU | [`convert`], [`round_trip`], [`quantize`], [`dequantize`], [`fake_quantize`] |
//! | Do the same on a GPU, cross-checked | `Gpu` (feature `gpu`, `wgpu-31` or `wgpu-30`) |
//! | Convert a `wgpu::Buffer` in your own encoder | `Gpu::prepare` |
//! | Round inside your own kernel, or from JavaScript | [`wgsl`] |
//! | Convert files and model folders | `files` (feature `files`) |
//! | Work with single numbers | [`F8E4M3`], [`Number`], [`Code`] |
//!
//! With both `wgpu-30` and `wgpu-31`, which `gpu` turns on, every wgpu type here is version 31's.

#[cfg(target_endian = "big")]
compile_error!("narrowcast reads typed slices as little-endian codes");

#[cfg(all(feature = "_gpu", not(any(feature = "wgpu-30", feature = "wgpu-31"))))]
compile_error!("the feature `_gpu` is internal; choose `gpu`, `wgpu-31` or `wgpu-30`");

// The command names this crate as any other user does.
#[cfg(all(feature = "cli", not(target_family = "wasm")))]
extern crate self as narrowcast;

mod check;
#[cfg(all(feature = "cli", not(target_family = "wasm")))]
#[doc(hidden)]
pub mod cli;
mod cpu;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "_gpu")]
mod gpu;
mod number;
pub mod reference;
mod run;
pub mod selftest;
mod spec;
pub mod wgsl;

pub use check::Check;
pub use cpu::{amax, pack, unpack};
#[cfg(feature = "_gpu")]
pub use gpu::{Buffers, Gpu, Prepared};
pub use half;
pub use number::*;
pub use run::*;
pub use spec::{
    Block, Cast, Element, Error, FloatFormat, Format, IntegerFormat, Job, Layout, Losses, MxRule,
    Operation, Orientation, Overflow, Quantized, Result, Rounding, Rows, Scale, ScaleLayout,
    Scales, Scaling, Scheme, Shape, Specials, Target, Values, ValuesMut, Verb, View,
};
#[cfg(feature = "wgpu-31")]
pub use wgpu;
// This also gives every module the older version under the usual name.
#[cfg(all(feature = "wgpu-30", not(feature = "wgpu-31")))]
pub extern crate wgpu30 as wgpu;

/// Compiles and runs the examples in the manual.
#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/formats.md")]
#[doc = include_str!("../docs/gpu.md")]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
