//! Running on a GPU through wgpu: on the caller's buffers, or on slices with a cross-check.

mod adapters;
mod buffers;
mod by_role;
mod compat;
mod context;
mod handle;
mod host;
mod pipelines;
mod prepared;
mod steps;
mod verify;
mod wait;

pub use buffers::Buffers;
pub use handle::Gpu;
pub use prepared::Prepared;
