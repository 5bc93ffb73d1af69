//! A probe: a small operation that runs exactly the kernels of a plan, to test them.

use super::dispatcher::Dispatcher;
use super::kernel::Arrangement;
use super::options::{Limits, Slices};
use super::plan::Plan;
use crate::spec::{Block, BlockGrid, Operation, Orientation, Result, ScaleLayout, Shape, View};

/// This fills several workgroups, and holds each boundary of an 8-bit format several times.
const ELEMENTS: u64 = 1 << 14;
/// A block that is wider than this shrinks, unless a team is made for its size.
const WIDE_BLOCK: u64 = 256;
/// A kernel depends on no more of an extent, an offset or a stride than its remainder by this.
const PERIOD: u64 = 32;

fn at_least(least: u64, like: u64, period: u64) -> u64 {
    least.next_multiple_of(period) + like % period
}

impl Plan {
    /// An operation that suits all this plan's kernels, on a tensor of about [`ELEMENTS`], or of a
    /// few blocks if that is more. `operation` is the one for which they were chosen.
    pub(crate) fn probe(&self, operation: Operation) -> Operation {
        let real = operation.on_parts();
        let kernels =
            || self.passes.iter().map(|pass| pass.kernel).filter(|kernel| kernel.reads_input());
        // A team is made for one size of block.
        let keeps_block = kernels().any(|kernel| kernel.team().is_some());
        let arrangement =
            kernels().map(|kernel| kernel.arrangement).max().unwrap_or(Arrangement::Linear);
        let probe = match real.layout.orientation {
            Orientation::Both => real.with_shape(for_both_orientations(real, keeps_block)),
            Orientation::Straight | Orientation::Transposed => {
                let (shape, block) = resized(real, arrangement, keeps_block);
                // Only a team searches, and any other kernel may get a block that is too large for that.
                real.piece(0, shape)
                    .map_scheme(|scheme| scheme.block(block).search(scheme.search && keeps_block))
            }
        };
        let is_strided = arrangement == Arrangement::Strided;
        let like = |view: View, columns: u64| View {
            offset: view.offset.min(at_least(1, view.offset, PERIOD)),
            row_stride: view
                .row_stride
                .filter(|_| is_strided)
                .map(|stride| at_least(columns, stride, PERIOD)),
        };
        let scales = match real.layout.scales {
            ScaleLayout::Rows(view) => ScaleLayout::Rows(like(view, probe.grid().across())),
            ScaleLayout::Tiled => ScaleLayout::Tiled,
        };
        probe
            .input_view(like(real.layout.input, probe.input_shape().columns))
            .output_view(like(real.layout.output, probe.shape.columns))
            .scale_layout(scales)
    }

    /// The dispatches of this plan's kernels on a probe.
    pub(crate) fn on_probe(
        &self,
        probe: Operation,
        limits: Limits,
        slices: Slices,
    ) -> Result<Self> {
        let mut dispatcher = Dispatcher::new(probe, limits, slices);
        for &pass in &self.passes {
            // A tail kernel takes any length, so here it gets half of the boundaries.
            dispatcher.add(pass, (probe.elements() / 2).next_multiple_of(PERIOD))?;
        }
        Ok(Self { dispatches: dispatcher.dispatches, passes: self.passes.clone() })
    }

    /// Whether one of the kernels runs only on an empty tensor.
    pub(crate) fn has_kernel_for_empty(&self) -> bool {
        self.passes.iter().any(|pass| pass.only_if_empty)
    }
}

fn resized(real: Operation, arrangement: Arrangement, keeps_block: bool) -> (Shape, Block) {
    let has_rows = arrangement >= Arrangement::Grid;
    let BlockGrid { shape, mut block } =
        if has_rows { real.grid() } else { real.grid().flattened() };
    if !keeps_block {
        block = Block::new(
            block.rows.min(3),
            block.columns.min(at_least(WIDE_BLOCK, block.columns, PERIOD)),
        );
    }
    let is_one_block = real.grid().count() <= 1;
    let spans_rows = real.scheme().is_some_and(|scheme| scheme.block.rows == Block::ALL);
    if !has_rows {
        let len = at_least(ELEMENTS.max(block.columns * 5 / 2), shape.columns, PERIOD);
        return (
            Shape::new(1, len),
            if is_one_block && !keeps_block { Block::TENSOR } else { block },
        );
    }
    let columns = at_least(block.columns + 1, shape.columns, PERIOD);
    // This many rows hold a multiple of the period, or are one where they are the input's columns.
    let period = if real.is_transposed() {
        PERIOD
    } else {
        PERIOD.unbounded_shr(columns.trailing_zeros()).max(1)
    };
    let rows = at_least((ELEMENTS / columns).max(block.rows + 1), shape.rows, period);
    match (is_one_block && !keeps_block, spans_rows) {
        (true, _) => (Shape::new(rows, columns), Block::TENSOR),
        (_, true) if keeps_block => {
            (Shape::new(block.rows, columns), Block::new(Block::ALL, block.columns))
        }
        (_, true) => (Shape::new(rows, columns), Block::new(Block::ALL, block.columns)),
        _ => (Shape::new(rows, columns), block),
    }
}

/// Both orientations keep the scheme's block, so an extent that one block spans must not grow.
fn for_both_orientations(real: Operation, keeps_block: bool) -> Shape {
    let (shape, block) =
        (real.shape, real.scheme().map_or(Block::new(1, 1), |scheme| scheme.block));
    let longest = block.rows.max(block.columns);
    let extent = |real: u64| match longest >= real {
        true => real.min(at_least(ELEMENTS.isqrt(), real, PERIOD)),
        false => at_least(ELEMENTS.isqrt().max(longest + 1), real, PERIOD),
    };
    let keeps_rows_whole = keeps_block && longest >= shape.columns;
    Shape::new(
        extent(shape.rows),
        if keeps_rows_whole { shape.columns } else { extent(shape.columns) },
    )
}
