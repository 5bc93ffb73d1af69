//! One dispatch, and the parts of buffers that it binds.

use std::ops::Range;

use super::kernel::{Kernel, Role};
use super::parameters::Parameters;

/// The part of a buffer that a dispatch binds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// Which buffer.
    pub role: Role,
    /// The bytes to bind.
    pub range: Range<u64>,
    /// The words that are used. Others are bound only for alignment, or for later steps.
    pub(crate) used: Range<u64>,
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
    /// One set, or one for each orientation.
    pub(super) parameters: Vec<Parameters>,
}

impl Dispatch {
    /// The most bytes that the uniform at binding 0 takes.
    pub const PARAMETER_BYTES: u64 = 2 * size_of::<Parameters>() as u64;

    /// The contents of the uniform buffer at binding 0.
    pub fn parameters(&self) -> &[u32] {
        bytemuck::cast_slice(&self.parameters)
    }
}
