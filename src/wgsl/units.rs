//! How a kernel divides a tensor into units. `shaders/access/units.wgsl` does the same on the GPU.

use std::ops::Range;

use super::kernel::{Arrangement, Kernel, Stage};
use crate::spec::{
    Addressing, Block, BlockGrid, Error, Operation, Orientation, Result, Shape, View,
};

/// Kernels count within a row, and within a block's rows, in 31 bits.
pub(super) const MAX_EXTENT: u64 = (1 << 31) - 1;

/// What a kernel that reads elements must allow for in an operation.
pub(super) struct Geometry {
    operation: Operation,
    kernel: Kernel,
    /// The simplest one that describes the operation.
    pub arrangement: Arrangement,
    /// The largest block of any orientation, as the kernel sees it.
    pub block: Block,
    /// The largest power of two that divides the place of each row of the input, and of the output,
    /// also after the rows are moved.
    pub grains_of_any_rows: [u32; 2],
}

/// The largest power of two, up to the largest unit, that divides every number ORed into `numbers`.
fn grain(numbers: u64) -> u32 {
    1 << numbers.trailing_zeros().min(5)
}

impl Geometry {
    pub fn of(operation: Operation, kernel: &Kernel) -> Self {
        let simplest = |side: Operation| {
            let (grid, is_dense) = (side.grid(), |addressing: Addressing, columns| {
                addressing == View::at(addressing.offset()).addressing(columns)
            });
            let has_gaps = !is_dense(side.input_addressing(), grid.shape.columns)
                || (kernel.writes_output()
                    && !is_dense(side.output_addressing(), grid.shape.columns))
                || (kernel.uses_scales() && !is_dense(side.scales_addressing(), grid.across()));
            match (grid.count(), grid.flattened().shape.rows) {
                _ if has_gaps || kernel.reads_rows => Arrangement::Strided,
                (..=1, _) if kernel.team().is_none() => Arrangement::Linear,
                (_, 1) => Arrangement::Runs,
                _ => Arrangement::Grid,
            }
        };
        let arrangement =
            kernel.sides(operation).map(simplest).max().unwrap_or(Arrangement::Strided);
        Self::arranged(operation, kernel, arrangement)
    }

    fn arranged(operation: Operation, kernel: &Kernel, arrangement: Arrangement) -> Self {
        let (mut block, mut rows) = (Block::new(1, 1), [0; 2]);
        for side in kernel.sides(operation) {
            let seen = if arrangement >= Arrangement::Grid {
                side.grid()
            } else {
                side.grid().flattened()
            };
            block =
                Block::new(block.rows.max(seen.block.rows), block.columns.max(seen.block.columns));
            let [input, output] = [side.layout.input, side.layout.output]
                .map(|view| view.offset | view.row_stride.unwrap_or(0));
            rows = [rows[0] | input, rows[1] | output];
        }
        // A transposed input is read an element at a time.
        rows[0] |= u64::from(kernel.orientation == Orientation::Transposed);
        Self { operation, kernel: *kernel, arrangement, block, grains_of_any_rows: rows.map(grain) }
    }

    /// The largest power of two that divides the rows and the blocks, for this many rows or fewer,
    /// and the most neighbouring elements in a block.
    pub fn grain_and_width(&self) -> (u32, u64) {
        if self.arrangement == Arrangement::Linear {
            return (grain(0), u64::MAX);
        }
        let edges = |side: Operation| {
            // A single row under one scale may be cut to any length.
            let is_a_vector = side.shape.rows == 1
                && side.scheme().is_some_and(|scheme| scheme.block == Block::TENSOR);
            side.shape.columns
                | side.grid().block.columns
                | u64::from(is_a_vector && self.kernel.team().is_some())
        };
        (
            grain(self.kernel.sides(self.operation).map(edges).fold(0, |all, more| all | more)),
            self.block.columns,
        )
    }

    pub fn units_per_block(&self, unit: u32) -> u64 {
        self.block.rows.saturating_mul(self.block.columns.div_ceil(unit.into()))
    }

    /// Whether `kernel`, which was chosen for another operation, is right for this one.
    #[cfg(feature = "_gpu")]
    pub fn suits(&self, kernel: &Kernel) -> bool {
        let seen = Self::arranged(self.operation, kernel, kernel.arrangement);
        let edges = |side: Operation| match kernel.arrangement {
            Arrangement::Linear => 0,
            Arrangement::Runs => side.elements() | side.grid().flattened().block.columns,
            Arrangement::Grid | Arrangement::Strided => {
                side.shape.columns | side.grid().block.columns
            }
        };
        let is_aligned = |side: Operation| {
            let strides = |view: View| {
                view.row_stride.filter(|_| kernel.arrangement == Arrangement::Strided).unwrap_or(0)
            };
            let grain_of = |view: View| grain(edges(side) | view.offset | strides(view));
            (kernel.ragged || kernel.unit <= grain(edges(side)))
                && kernel.input_grain <= grain_of(side.layout.input)
                && (!kernel.writes_output() || kernel.output_grain <= grain_of(side.layout.output))
        };
        let holds_block = |members: u32| {
            seen.units_per_block(kernel.unit) <= u64::from(members * kernel.held_units)
        };
        self.arrangement <= kernel.arrangement
            && kernel.sides(self.operation).all(is_aligned)
            && kernel.team().is_none_or(|team| team.rereads || holds_block(team.members))
            && (!kernel.pairs_random_bits
                || self.operation.first_index().is_multiple_of(kernel.unit.into()))
    }
}

/// A tensor's units, numbered row by row. Each row of a block starts a new unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Units {
    /// The rows and blocks as the kernel sees them. The last row may be short.
    pub grid: BlockGrid,
    pub elements: u64,
    /// The elements in a whole unit.
    pub length: u64,
}

/// Where one unit lies.
pub(super) struct Place {
    pub row: u64,
    /// How many units come before it in its row.
    pub in_row: u64,
    pub columns: Range<u64>,
}

impl Units {
    pub fn of(side: &Operation, kernel: &Kernel) -> Result<Self> {
        let (blocks, tile) = (side.grid().blocks_shape(), Addressing::TILE);
        let one_for_each = |shape| BlockGrid::new(shape, Block::new(1, 1));
        let grid = match kernel.stage {
            Stage::Prologue | Stage::Epilogue => one_for_each(Shape::new(1, 1)),
            Stage::Clear | Stage::Scales => one_for_each(blocks),
            Stage::Pad => one_for_each(Shape::new(
                blocks.rows.next_multiple_of(tile.rows),
                blocks.columns.next_multiple_of(tile.columns),
            )),
            Stage::Convert | Stage::Apply | Stage::Fused(_) | Stage::Partials | Stage::Maxima => {
                side.grid()
            }
        };
        let (elements, length) = (grid.shape.elements(), u64::from(kernel.unit));
        let in_rows_of = |columns: u64, block_rows| {
            BlockGrid::new(
                Shape::new(elements.div_ceil(columns), columns),
                Block::new(block_rows, columns),
            )
        };
        let grid = match kernel.arrangement {
            Arrangement::Linear => {
                return Ok(Self { grid: in_rows_of(length, Block::ALL), elements, length });
            }
            Arrangement::Runs => in_rows_of(grid.block_elements(), 1),
            Arrangement::Grid | Arrangement::Strided => grid,
        };
        match grid.shape.columns.max(grid.block.rows) {
            extent if extent > MAX_EXTENT && elements > 0 => Err(Error::Unsupported(format!(
                "on a GPU, a tensor of several blocks has rows and blocks under 2^31 long, not {extent}"
            ))),
            _ => Ok(Self { grid, elements, length }),
        }
    }

    pub fn per_block_row(self) -> u64 {
        self.grid.block.columns.div_ceil(self.length)
    }

    /// The units in the first `columns` of a row.
    fn within(self, columns: u64) -> u64 {
        let width = self.grid.block.columns;
        columns / width * self.per_block_row() + (columns % width).div_ceil(self.length)
    }

    pub fn per_row(self) -> u64 {
        self.within(self.grid.shape.columns)
    }

    pub fn count(self) -> u64 {
        let columns = self.grid.shape.columns.max(1);
        self.elements / columns * self.per_row() + self.within(self.elements % columns)
    }

    pub fn place(self, nth: u64) -> Place {
        let (row, in_row) = (nth / self.per_row(), nth % self.per_row());
        let (width, columns) = (self.grid.block.columns, self.grid.shape.columns);
        let block_start = in_row / self.per_block_row() * width;
        let start = block_start + in_row % self.per_block_row() * self.length;
        let row_end = columns.min(self.elements - row * columns);
        Place {
            row,
            in_row,
            columns: start..(start + self.length).min(block_start + width).min(row_end),
        }
    }
}
