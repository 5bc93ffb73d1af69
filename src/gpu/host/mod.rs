//! The host path: a job goes to the GPU in chunks, and the CPU repeats each while the GPU works.

mod batch;
mod call;
mod chunks;
mod transfer;

pub(super) use call::{Call, HostPath};
