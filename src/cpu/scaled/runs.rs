//! Walking through a tensor's elements in runs of neighbouring blocks.

use std::ops::Range;

use crate::spec::{Block, BlockGrid, Shape};

/// A flattened [`BlockGrid`] that is not empty, with the counts that take a division worked out.
#[derive(Clone, Copy)]
pub(super) struct BlockWalk {
    grid: BlockGrid,
    across: usize,
    /// The elements and the blocks of a [band](BlockGrid::band).
    pub band: (usize, usize),
}

/// `count` neighbouring blocks, with `len` consecutive elements of each.
#[derive(Clone, Copy)]
pub(super) struct BlockRun {
    /// The first element's place in the range that is visited.
    pub offset: usize,
    pub block: usize,
    pub len: usize,
    pub count: usize,
}

impl BlockWalk {
    pub fn new(grid: BlockGrid) -> Self {
        let grid = grid.flattened();
        let (elements, blocks) = grid.band();
        Self { grid, across: grid.across() as usize, band: (elements as usize, blocks as usize) }
    }

    /// The same blocks over groups of `len` elements, if no group would straddle two.
    pub fn in_groups(&self, len: usize) -> Option<Self> {
        let (BlockGrid { shape, block }, len) = (self.grid, len as u64);
        let rows_fit = shape.rows == 1 || shape.columns.is_multiple_of(len);
        let blocks_fit = self.across == 1 || block.columns.is_multiple_of(len);
        let shape = Shape::new(shape.rows, shape.columns.div_ceil(len));
        let block = Block::new(block.rows, block.columns.div_ceil(len));
        (rows_fit && blocks_fit).then(|| Self::new(BlockGrid { shape, block }))
    }

    /// The blocks of every band that `elements` touches.
    pub fn blocks(&self, elements: Range<usize>) -> Range<usize> {
        let (len, blocks) = self.band;
        elements.start / len * blocks..elements.end.div_ceil(len) * blocks
    }

    /// Visits `elements` in order.
    #[inline(always)]
    pub fn for_each_run(&self, elements: Range<usize>, mut visit: impl FnMut(BlockRun)) {
        let BlockGrid { shape, block } = self.grid;
        let [columns, block_rows, block_columns] =
            [shape.columns, block.rows, block.columns].map(|extent| extent as usize);
        let (row, mut column) = (elements.start / columns, elements.start % columns);
        let (mut first, mut row_in_band) = (row / block_rows * self.across, row % block_rows);
        let (mut block, mut used) = (first + column / block_columns, column % block_columns);
        let mut offset = 0;
        while offset < elements.len() {
            let left = (columns - column).min(elements.len() - offset);
            let (len, count) = match block_columns - used {
                rest if used > 0 || left < 2 * rest => (rest.min(left), 1),
                _ if left == columns => (block_columns, self.across - 1),
                _ => (block_columns, left / block_columns),
            };
            visit(BlockRun { offset, block, len, count });
            (offset, column) = (offset + len * count, column + len * count);
            (block, used) = (block + count, 0);
            if column == columns {
                row_in_band += 1;
                if row_in_band == block_rows {
                    (first, row_in_band) = (first + self.across, 0);
                }
                (block, column) = (first, 0);
            }
        }
    }
}
