//! The state buffer.

use bytemuck::{Pod, Zeroable};

use crate::spec::Losses;

/// The contents of the state buffer, which carries single values from one operation to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// What delayed scaling reads, and where an amax is recorded.
    pub amax: f32,
    /// NVFP4's outer scale: written by quantizing, and read by dequantizing and with supplied scales.
    pub tensor_scale: f32,
    pub(crate) prologue_amax: f32,
    padding: u32,
    pub(crate) counters: [[u32; 2]; 4],
}

impl State {
    /// The size of a state buffer.
    pub const BYTES: u64 = size_of::<Self>() as u64;

    /// A state that holds a first amax for delayed scaling.
    pub fn with_amax(amax: f32) -> Self {
        Self { amax, ..Self::default() }
    }

    /// The counters. Operations only add to them.
    pub fn losses(&self) -> Losses {
        let [overflowed, became_zero, nan, undefined] =
            self.counters.map(|[low, high]| u64::from(high) << 32 | u64::from(low));
        Losses { overflowed, became_zero, nan, undefined }
    }
}
