//! Shader text and dispatch plans, for those who drive the GPU themselves. This needs no wgpu.
//!
//! [`library`] gives functions to call in your own kernel. A [`Plan`] gives whole kernels, with the
//! dispatches that carry out an [`Operation`](crate::Operation).

mod blocks;
mod constants;
#[cfg(feature = "files")]
mod json;
mod kernel;
mod passes;
mod plan;
mod planner;
#[cfg(feature = "gpu")]
mod probe;
mod source;
mod unrolled;

pub use constants::{format_constant, library, scheme_constant};
pub use kernel::{Kernel, Role};
pub use plan::{Binding, Dispatch, Limits, Options, Plan, State};
