//! Shader text and dispatch plans, for those who drive the GPU themselves. This needs no wgpu.
//!
//! [`library`] gives functions to call in your own kernel. A [`Plan`] gives whole kernels, with the
//! dispatches that carry out an [`Operation`](crate::Operation).

mod dispatch;
mod dispatcher;
#[cfg(feature = "files")]
mod json;
mod kernel;
mod library;
mod options;
mod parameters;
mod passes;
mod plan;
#[cfg(feature = "_gpu")]
mod probe;
mod settings;
mod state;
mod template;
mod tuning;
mod units;
mod window;

pub use dispatch::{Binding, Dispatch};
pub use kernel::{Kernel, Role};
pub use library::{format_constant, library, scheme_constant};
#[cfg(feature = "_gpu")]
pub(crate) use options::Slices;
pub use options::{Limits, Options};
pub use plan::Plan;
pub use state::State;
