//! A probe: a small operation that runs exactly the kernels of a plan, to test them.

use super::kernel::{Arrangement, Stage};
use super::options::Limits;
use super::plan::Plan;
use super::units::arrangement_of;
use super::windows::Dispatcher;
use crate::spec::{Block, BlockGrid, Operation, Result, Scaling, Shape};

/// This fills several workgroups, and holds each boundary of an 8-bit format several times.
const ELEMENTS: u64 = 1 << 14;
/// A block that is wider than this shrinks, unless a team is made for its size.
const WIDE_BLOCK: u64 = 256;
/// A kernel depends on no more of an extent than its remainder by this.
const PERIOD: u64 = 32;

impl Plan {
    /// The probe for this plan of `operation`, and the probe's own plan. If the operation is given
    /// an amax, the probe is given `amax`.
    pub(crate) fn probe(
        &self,
        operation: Operation,
        amax: f32,
        limits: Limits,
    ) -> Result<(Operation, Self)> {
        let operation = operation.on_parts();
        let is_fused = self.passes.iter().any(|pass| matches!(pass.kernel.stage, Stage::Fused(_)));
        let BlockGrid { shape, block } = resized(operation.grid(), is_fused);
        let probe = operation.piece(0, shape).map_scheme(|scheme| match scheme.scaling {
            Scaling::Amax(_) => scheme.block(block).scaling(Scaling::Amax(amax)),
            _ => scheme.block(block),
        });
        let (mut dispatcher, len) = (Dispatcher::new(probe, limits), probe.elements());
        for &pass in &self.passes {
            let unit = u64::from(pass.kernel.unit);
            // A tail kernel takes any length, so here it gets many boundaries, and not just a few.
            let tail_start = match operation.elements() {
                real if real.is_multiple_of(unit) => len,
                real if real < unit => 0,
                _ => (len / 2).next_multiple_of(unit),
            };
            dispatcher.add(pass, tail_start)?;
        }
        Ok((probe, Self { dispatches: dispatcher.dispatches, passes: self.passes.clone() }))
    }
}

/// Blocks that suit the same kernels as `grid`, in a tensor of about [`ELEMENTS`], or of a few
/// blocks if that is more.
fn resized(grid: BlockGrid, keeps_block: bool) -> BlockGrid {
    let at_least =
        |least: u64, like: u64, period: u64| least.next_multiple_of(period) + like % period;
    let arrangement = arrangement_of(grid);
    let BlockGrid { shape, mut block } = grid.flattened();
    if !keeps_block {
        block = Block::new(
            block.rows.min(3),
            block.columns.min(at_least(WIDE_BLOCK, block.columns, PERIOD)),
        );
    }
    let shape = if arrangement == Arrangement::Grid {
        let columns = at_least(block.columns + 1, shape.columns, PERIOD);
        // This many rows hold a multiple of the period.
        let period = PERIOD.unbounded_shr(columns.trailing_zeros()).max(1);
        Shape::new(at_least((ELEMENTS / columns).max(block.rows + 1), shape.rows, period), columns)
    } else {
        Shape::new(1, at_least(ELEMENTS.max(block.columns * 5 / 2), shape.columns, PERIOD))
    };
    BlockGrid::new(
        shape,
        if arrangement == Arrangement::Linear && !keeps_block { Block::TENSOR } else { block },
    )
}
