//! The host path: a job goes to the GPU in chunks, and the CPU repeats each to check it.

mod batch;
mod call;
mod chunks;
mod tasks;
mod totals;
mod transfer;

pub(super) use call::{Call, HostPath};
