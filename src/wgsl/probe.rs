//! A probe: a small operation that runs exactly the kernels of a plan, to test them.

use super::kernel::Stage;
use super::plan::{Limits, Plan};
use super::planner::Planner;
use crate::spec::{Operation, Result, Scaling};

/// This fills several workgroups, and holds each boundary of an 8-bit format several times.
const ELEMENTS: u64 = 1 << 14;

impl Plan {
    /// The probe for this plan of `operation`, and the probe's own plan. If the operation is given
    /// an amax, the probe is given `amax`.
    pub(crate) fn probe(
        &self,
        operation: Operation,
        amax: f32,
        limits: Limits,
    ) -> Result<(Operation, Self)> {
        let Planner { operation, blocks, .. } = Planner::checked(operation, limits)?;
        // A fused kernel is made for one size of block.
        let is_fused =
            self.passes.iter().any(|pass| matches!(pass.kernel.stage, Stage::Fused { .. }));
        let (blocks, shape, block) = blocks.resized(ELEMENTS, is_fused);
        let probe = operation.piece(0, shape).map_scheme(|scheme| match scheme.scaling {
            Scaling::Amax(_) => scheme.block(block).scaling(Scaling::Amax(amax)),
            _ => scheme.block(block),
        });
        let (mut planner, len) = (Planner::new(probe, blocks, limits), probe.elements());
        for &pass in &self.passes {
            let unit = u64::from(pass.kernel.unit);
            // A tail kernel takes any length, so here it gets many boundaries, and not just a few.
            let tail_start = match operation.elements() {
                real if real.is_multiple_of(unit) => len,
                real if real < unit => 0,
                _ => (len / 2).next_multiple_of(unit),
            };
            planner.add(pass, tail_start)?;
        }
        Ok((probe, Self { dispatches: planner.dispatches, passes: self.passes.clone() }))
    }
}
