//! Where a tensor's blocks lie, for the CPU, the shaders and the file streams alike.

use std::ops::Range;

use super::shape::{Block, Shape};

/// A tensor's blocks, with no block larger than the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockGrid {
    pub shape: Shape,
    pub block: Block,
}

impl BlockGrid {
    pub fn new(shape: Shape, block: Block) -> Self {
        let block =
            Block::new(block.rows.min(shape.rows).max(1), block.columns.min(shape.columns).max(1));
        Self { shape, block }
    }

    /// The same blocks of a dense tensor, as one long row if each is one stretch of memory.
    pub fn flattened(self) -> Self {
        let Self { shape, block } = self;
        let spans_rows = block.columns >= shape.columns;
        if spans_rows || (block.rows == 1 && shape.columns.is_multiple_of(block.columns)) {
            return Self {
                shape: Shape::new(1, shape.elements()),
                block: Block::new(1, self.block_elements()),
            };
        }
        self
    }

    /// The blocks in a row of blocks.
    pub fn across(self) -> u64 {
        self.shape.columns.div_ceil(self.block.columns)
    }

    /// The rows and columns of blocks.
    pub fn blocks_shape(self) -> Shape {
        Shape::new(self.shape.rows.div_ceil(self.block.rows), self.across())
    }

    pub fn count(self) -> u64 {
        self.blocks_shape().elements()
    }

    /// The elements in a block that no edge cuts short.
    pub fn block_elements(self) -> u64 {
        self.block.rows.saturating_mul(self.block.columns)
    }

    /// A band is the shortest stretch of memory that holds only whole blocks. These are its
    /// elements and its blocks.
    pub fn band(self) -> (u64, u64) {
        match self.shape.rows {
            1 => (self.block.columns, 1),
            _ => (self.block.rows * self.shape.columns, self.across()),
        }
    }

    /// The grid of `len` elements that start a band.
    #[cfg(feature = "_gpu")]
    pub fn of_stretch(self, len: u64) -> Self {
        match self.shape.rows {
            1 => Self { shape: Shape::new(1, len), ..self },
            _ => Self { shape: Shape::new(len / self.shape.columns, self.shape.columns), ..self },
        }
    }

    /// The block that holds an element. Both are counted row by row.
    pub fn block_of(self, element: u64) -> u64 {
        let (row, column) = (element / self.shape.columns, element % self.shape.columns);
        row / self.block.rows * self.across() + column / self.block.columns
    }

    /// The blocks from the first to the last that `elements` touch.
    pub fn touched_by(self, elements: &Range<u64>) -> Range<u64> {
        let (first, last) = (elements.start, elements.end - 1);
        let (first_block, last_block) = (self.block_of(first), self.block_of(last));
        if self.block.rows == 1 || first / self.shape.columns == last / self.shape.columns {
            return first_block..last_block + 1;
        }
        let across = self.across();
        first_block / across * across..(last_block + 1).next_multiple_of(across)
    }
}
