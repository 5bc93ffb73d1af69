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
    /// The first byte of the first word that is used. Those before it are bound only for alignment.
    pub(crate) first_used: u64,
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
    /// The size of the uniform buffer at binding 0.
    pub const PARAMETER_BYTES: u64 = size_of::<Parameters>() as u64;

    /// The contents of the uniform buffer at binding 0.
    pub fn parameters(&self) -> &[u32] {
        bytemuck::cast_slice(std::slice::from_ref(&self.parameters))
    }
}
