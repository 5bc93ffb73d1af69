//! How a kernel divides a tensor into units. `shaders/access/units.wgsl` does the same on the GPU.

use std::ops::Range;

use super::kernel::Arrangement;
use crate::spec::{Block, BlockGrid, Error, Result, Shape};

/// Kernels count within a row, and within a block's rows, in 31 bits.
pub(super) const MAX_EXTENT: u64 = (1 << 31) - 1;

/// The simplest arrangement that describes a dense tensor's blocks.
pub(super) fn arrangement_of(grid: BlockGrid) -> Arrangement {
    let grid = grid.flattened();
    match (grid.count(), grid.shape.rows) {
        (..=1, _) => Arrangement::Linear,
        (_, 1) => Arrangement::Runs,
        _ => Arrangement::Grid,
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
    pub columns: Range<u64>,
}

impl Units {
    pub fn new(grid: BlockGrid, arrangement: Arrangement, length: u32) -> Result<Self> {
        let (elements, length) = (grid.shape.elements(), u64::from(length));
        let in_rows_of = |columns: u64, block_rows| {
            BlockGrid::new(
                Shape::new(elements.div_ceil(columns), columns),
                Block::new(block_rows, columns),
            )
        };
        let grid = match arrangement {
            Arrangement::Linear => {
                return Ok(Self { grid: in_rows_of(length, Block::ALL), elements, length });
            }
            Arrangement::Runs => in_rows_of(grid.block_elements(), 1),
            Arrangement::Grid => grid,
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
        Place { row, columns: start..(start + self.length).min(block_start + width).min(row_end) }
    }
}
