//! A plan: the dispatches that carry out an operation.

use std::collections::HashSet;

use super::dispatch::Dispatch;
use super::dispatcher::Dispatcher;
use super::kernel::{Kernel, Role, Stage};
use super::options::{Limits, Options, Slices};
use super::passes::{Chooser, Pass, Sharing};
use crate::spec::{Addressing, Error, Operation, Result};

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
        Self::on_slices(operation, options, Slices::default())
    }

    pub(crate) fn on_slices(
        operation: Operation,
        options: Options,
        slices: Slices,
    ) -> Result<Self> {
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
        let chooser = Chooser::new(operation, options, slices)?;
        let attempt = |sharing| Self::of_passes(operation, chooser.passes(sharing), limits, slices);
        attempt(Sharing::Orientations)
            .or_else(|_| attempt(Sharing::Measuring))
            .or_else(|_| attempt(Sharing::Nothing))
    }

    /// A plan of `operation` with this one's kernels, which were chosen for `earlier`, if they suit it.
    #[cfg(feature = "_gpu")]
    pub(crate) fn reused(
        &self,
        earlier: Operation,
        operation: Operation,
        options: Options,
        slices: Slices,
    ) -> Option<Self> {
        operation.check().ok()?;
        let operation = operation.on_parts();
        let chooser = Chooser::new(operation, options, slices).ok()?;
        (earlier.elements() > 0 && chooser.can_reuse(&earlier.on_parts(), &self.passes))
            .then_some(())?;
        Self::of_passes(operation, self.passes.clone(), options.limits, slices).ok()
    }

    /// Its kernels, and those that a shorter tensor would need.
    #[cfg(feature = "_gpu")]
    pub(crate) fn kernels_for_any_length(&self) -> impl Iterator<Item = Kernel> {
        self.passes.iter().flat_map(|pass| [Some(pass.kernel), pass.tail]).flatten()
    }

    /// Leaves the largest magnitude of `len` elements in the state, as the prologue's amax.
    #[cfg(feature = "_gpu")]
    pub(crate) fn amax(format: crate::spec::Format, len: u64, limits: Limits) -> Result<Self> {
        use super::kernel::AmaxSource;
        use crate::spec::{Scheme, Shape};
        let operation = Operation::quantize(Scheme::FP8_TENSOR, format, Shape::new(1, len));
        let chooser =
            Chooser::new(operation, Options { limits, ..Options::default() }, Slices::default())?;
        Self::of_passes(
            operation,
            vec![chooser.partials(), chooser.prologue(AmaxSource::Partials)],
            limits,
            Slices::default(),
        )
    }

    fn of_passes(
        operation: Operation,
        passes: Vec<Pass>,
        limits: Limits,
        slices: Slices,
    ) -> Result<Self> {
        let (mut dispatcher, len) =
            (Dispatcher::new(operation, limits, slices), operation.elements());
        let fills_tiles = |side: Operation| {
            let (blocks, tile) = (side.grid().blocks_shape(), Addressing::TILE);
            blocks.rows.is_multiple_of(tile.rows) && blocks.columns.is_multiple_of(tile.columns)
        };
        let is_needed = |pass: &&Pass| {
            pass.kernel.stage != Stage::Pad || !pass.kernel.sides(operation).all(fills_tiles)
        };
        for &pass in passes.iter().filter(is_needed) {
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
        bindings.filter(|binding| binding.role == role).map(|b| b.used.end).max().unwrap_or(0)
    }
}
