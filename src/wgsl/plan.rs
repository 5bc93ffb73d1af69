//! A plan: the dispatches that carry out an operation.

use std::collections::HashSet;

use super::dispatch::Dispatch;
use super::kernel::{Kernel, Role};
use super::options::{Limits, Options};
use super::passes::{Chooser, Pass};
use super::windows::Dispatcher;
use crate::spec::{Error, Operation, Result};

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
    /// Plans `operation`. Fails if it is not valid, or if the limits leave no room for it.
    pub fn new(operation: Operation, options: Options) -> Result<Self> {
        operation.check()?;
        let (operation, limits) = (operation.on_parts(), options.limits);
        let refuse = |why: &str| Err(Error::Unsupported(why.to_owned()));
        if operation.elements() == u64::MAX {
            return refuse("the tensor has more elements than 64 bits count");
        }
        if limits.workgroup_size < 8
            || limits.workgroups == 0
            || !limits.offset_alignment.is_power_of_two()
        {
            return refuse(
                "the limits need 8 invocations in a workgroup and a power-of-two alignment",
            );
        }
        let chooser = Chooser::new(operation, options)?;
        // A fused pass binds whole blocks, for which the limits may leave no room.
        Self::of_passes(operation, chooser.passes(true), limits)
            .or_else(|_| Self::of_passes(operation, chooser.passes(false), limits))
    }

    /// Leaves the largest magnitude of `len` elements in the state, as the prologue's amax.
    #[cfg(feature = "gpu")]
    pub(crate) fn amax(format: crate::spec::Format, len: u64, limits: Limits) -> Result<Self> {
        use super::kernel::AmaxSource;
        use crate::spec::{Scheme, Shape};
        let operation = Operation::quantize(Scheme::FP8_TENSOR, format, Shape::new(1, len));
        let chooser = Chooser::new(operation, Options { limits, ..Options::default() })?;
        Self::of_passes(
            operation,
            vec![chooser.partials(), chooser.prologue(AmaxSource::Partials)],
            limits,
        )
    }

    fn of_passes(operation: Operation, passes: Vec<Pass>, limits: Limits) -> Result<Self> {
        let (mut dispatcher, len) = (Dispatcher::new(operation, limits), operation.elements());
        for &pass in &passes {
            dispatcher.add(pass, len - len % u64::from(pass.kernel.unit))?;
        }
        Ok(Self { dispatches: dispatcher.dispatches, passes })
    }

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
