//! What a plan depends on, besides its operation.

use super::kernel::Role;

/// What a device allows. The default is WebGPU's. Fields may be added, so end a literal with
/// `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest storage binding, in bytes.
    pub binding_bytes: u64,
    /// What the offset of a storage binding must be a multiple of.
    pub offset_alignment: u32,
    /// The most workgroups in one dimension of a dispatch.
    pub workgroups: u32,
    /// The most invocations in a workgroup.
    pub workgroup_size: u32,
    /// The most storage buffers in a shader. With only 4, a few operations take one more dispatch.
    pub storage_buffers: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            binding_bytes: 128 << 20,
            offset_alignment: 256,
            workgroups: 65535,
            workgroup_size: 256,
            storage_buffers: 8,
        }
    }
}

/// Choices that change an operation's kernels. Fields may be added, so end a literal with
/// `..Options::default()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Adds what was lost to the counters of the [`State`](super::State).
    pub count_losses: bool,
    /// Leaves the input's largest magnitude in the [`State`](super::State). Only for quantizing, where
    /// [`Scaling::Delayed`](crate::Scaling::Delayed) implies it.
    pub record_amax: bool,
    /// The output buffer starts out holding the input, and there is no other.
    pub in_place: bool,
    /// A buffer that is read is also written, in another range, so all are declared `read_write`.
    pub shared_buffer: bool,
    /// What the device allows.
    pub limits: Limits,
}

/// What a plan knows of the caller's buffers, so that its bindings stay the same from step to step.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slices {
    /// The bytes that may be bound of the input, the output, the scales and the scratch buffer.
    pub rooms: [u64; 4],
    /// How many other states come first in the state's binding.
    pub state_index: u32,
    /// A buffer on the GPU says which rows to take.
    pub has_rows: bool,
}

impl Slices {
    pub fn room(&self, role: Role) -> u64 {
        self.rooms[role as usize - 1]
    }
}
