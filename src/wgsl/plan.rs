//! A plan: the dispatches that carry out an operation.

use std::collections::HashSet;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::kernel::{Kernel, Role};
use super::passes::Pass;
use crate::spec::Losses;

/// What a device allows. The default is WebGPU's.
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
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            binding_bytes: 128 << 20,
            offset_alignment: 256,
            workgroups: 65535,
            workgroup_size: 256,
        }
    }
}

/// Choices that change an operation's kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Adds what was lost to the counters of the [`State`].
    pub count_losses: bool,
    /// Leaves the input's largest magnitude in the [`State`]. Only for quantizing, where
    /// [`Scaling::Delayed`](crate::Scaling::Delayed) implies it.
    pub record_amax: bool,
    /// The output buffer starts out holding the input, and there is no other.
    pub in_place: bool,
    /// A buffer that is read is also written, in another range, so all are declared `read_write`.
    pub shared_buffer: bool,
    /// What the device allows.
    pub limits: Limits,
}

/// The contents of the state buffer, which carries single values from one operation to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// What delayed scaling reads, and where an amax is recorded.
    pub amax: f32,
    /// NVFP4's outer scale: written by quantizing, and read by dequantizing and with supplied scales.
    pub tensor_scale: f32,
    working: [u32; 2],
    pub(crate) counters: [[u32; 2]; 4],
}

impl State {
    /// The size of a state buffer.
    pub const BYTES: u64 = size_of::<Self>() as u64;

    /// The counters. Operations only add to them.
    pub fn losses(&self) -> Losses {
        let [overflowed, became_zero, nan, undefined] =
            self.counters.map(|[low, high]| u64::from(high) << 32 | u64::from(low));
        Losses { overflowed, became_zero, nan, undefined }
    }
}

/// The part of a buffer that a dispatch binds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// Which buffer.
    pub role: Role,
    /// The bytes to bind.
    pub range: Range<u64>,
    /// The first byte that is used. Those before it are bound only for alignment.
    pub(crate) first_used: u64,
}

/// The uniform of `parameters.wgsl`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Parameters {
    pub key: [u32; 2],
    pub first_index: [u32; 2],
    pub elements: u32,
    pub blocks: u32,
    pub input_base: u32,
    pub output_base: u32,
    pub block_base: u32,
    pub first_row: u32,
    pub first_column: u32,
    pub columns: u32,
    pub block_rows: u32,
    pub block_columns: u32,
    pub blocks_across: u32,
    pub amax: u32,
}

/// One dispatch of one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// The shader.
    pub kernel: Kernel,
    /// The workgroups in the first dimension. The others have one.
    pub workgroups: u32,
    /// The storage buffers.
    pub bindings: Vec<Binding>,
    pub(super) parameters: Parameters,
}

impl Dispatch {
    /// The contents of the uniform buffer at binding 0.
    pub fn parameters(&self) -> &[u32; 16] {
        bytemuck::cast_ref(&self.parameters)
    }
}

/// The dispatches that carry out an operation, to be run in order.
///
/// ```
/// use narrowcast::wgsl::{Options, Plan, Role};
/// use narrowcast::{Format, Operation, Scheme, Shape};
///
/// let operation = Operation::quantize(Scheme::MXFP8, Format::BFLOAT16, Shape::new(64, 4096));
/// let plan = Plan::new(operation, Options::default())?;
/// assert_eq!(plan.dispatches.len(), 1);
/// assert_eq!(plan.bytes(Role::Scales), 64 * 4096 / 32);
/// assert!(plan.dispatches[0].kernel.source().contains("@compute"));
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The dispatches, in order. An empty tensor may need none.
    pub dispatches: Vec<Dispatch>,
    pub(super) passes: Vec<Pass>,
}

impl Plan {
    /// Its kernels, each once, with the main one first.
    pub fn kernels(&self) -> Vec<Kernel> {
        let mut seen = HashSet::new();
        let all = self.dispatches.iter().map(|dispatch| dispatch.kernel);
        let mut kernels: Vec<_> = all.filter(|kernel| seen.insert(*kernel)).collect();
        kernels.sort_by_key(|kernel| !kernel.writes_output());
        kernels
    }

    /// The size that the buffer for `role` needs: a multiple of 4, and 0 if it is not used.
    pub fn bytes(&self, role: Role) -> u64 {
        let bindings = self.dispatches.iter().flat_map(|dispatch| &dispatch.bindings);
        bindings.filter(|binding| binding.role == role).map(|b| b.range.end).max().unwrap_or(0)
    }
}
