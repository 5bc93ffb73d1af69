//! Which block each element of a tensor is in.

use std::ops::Range;

use crate::spec::{Block, Shape};

/// A tensor's blocks. Where they follow one another in memory, the tensor is seen as one row.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    columns: usize,
    block_rows: usize,
    block_columns: usize,
    /// The blocks in a row.
    across: usize,
    is_one_row: bool,
}

/// `count` neighbouring blocks, with `len` consecutive elements of each.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// Counted from the start of the range.
    pub offset: usize,
    pub block: usize,
    pub len: usize,
    pub count: usize,
}

impl Grid {
    /// The shape is not empty.
    pub fn new(shape: Shape, block: Block) -> Self {
        let (rows, mut columns) = (shape.rows as usize, shape.columns as usize);
        let mut block_rows = block.rows.min(shape.rows) as usize;
        let mut block_columns = block.columns.min(shape.columns) as usize;
        let is_one_row = block_columns == columns
            || (block_rows == 1 && (rows == 1 || columns.is_multiple_of(block_columns)));
        if is_one_row {
            (columns, block_columns, block_rows) = (rows * columns, block_rows * block_columns, 1);
        }
        let across = columns.div_ceil(block_columns);
        Self { columns, block_rows, block_columns, across, is_one_row }
    }

    /// The same blocks over groups of `len` elements, if no group would straddle two.
    pub fn in_groups(&self, len: usize) -> Option<Self> {
        let (columns, block_columns) =
            (self.columns.div_ceil(len), self.block_columns.div_ceil(len));
        let rows_fit = self.is_one_row || self.columns.is_multiple_of(len);
        let blocks_fit = self.across == 1 || self.block_columns.is_multiple_of(len);
        (rows_fit && blocks_fit).then_some(Self { columns, block_columns, ..*self })
    }

    /// The fewest consecutive elements that make whole blocks, and how many blocks they make.
    pub fn band(&self) -> (usize, usize) {
        match self.is_one_row {
            true => (self.block_columns, 1),
            false => (self.block_rows * self.columns, self.across),
        }
    }

    /// The blocks of every band that `elements` touches.
    pub fn blocks(&self, elements: Range<usize>) -> Range<usize> {
        let (len, blocks) = self.band();
        elements.start / len * blocks..elements.end.div_ceil(len) * blocks
    }

    /// Visits `elements` in order.
    #[inline(always)]
    pub fn for_each_run(&self, elements: Range<usize>, mut visit: impl FnMut(Run)) {
        let (row, mut column) = (elements.start / self.columns, elements.start % self.columns);
        let (mut first, mut row_in_band) =
            (row / self.block_rows * self.across, row % self.block_rows);
        let (mut block, mut used) =
            (first + column / self.block_columns, column % self.block_columns);
        let mut offset = 0;
        while offset < elements.len() {
            let left = (self.columns - column).min(elements.len() - offset);
            let (len, count) = match self.block_columns - used {
                rest if used > 0 || left < 2 * rest => (rest.min(left), 1),
                _ if left == self.columns => (self.block_columns, self.across - 1),
                _ => (self.block_columns, left / self.block_columns),
            };
            visit(Run { offset, block, len, count });
            (offset, column) = (offset + len * count, column + len * count);
            (block, used) = (block + count, 0);
            if column == self.columns {
                row_in_band += 1;
                if row_in_band == self.block_rows {
                    (first, row_in_band) = (first + self.across, 0);
                }
                (block, column) = (first, 0);
            }
        }
    }
}
