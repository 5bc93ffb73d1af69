//! Where a tensor's blocks lie in memory.

use std::ops::Range;

use super::kernel::Arrangement;
use super::plan::Parameters;
use crate::spec::{Block, Error, Result, Shape};

/// A tensor's blocks, in the simplest terms that describe them. Blocks that are each one stretch
/// of memory count as lying side by side in a single row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks {
    shape: Shape,
    block: Block,
}

/// Kernels count within a row, and within a block's rows, in 31 bits.
const MAX_EXTENT: u64 = (1 << 31) - 1;

impl Blocks {
    pub fn new(shape: Shape, block: Block) -> Self {
        let rows = block.rows.min(shape.rows).max(1);
        let columns = block.columns.min(shape.columns).max(1);
        let flat =
            |run: u64| Self { shape: Shape::new(1, shape.elements()), block: Block::new(1, run) };
        if columns >= shape.columns {
            flat(rows.saturating_mul(columns))
        } else if rows == 1 && shape.columns.is_multiple_of(columns) {
            flat(columns)
        } else {
            Self { shape, block: Block::new(rows, columns) }
        }
    }

    /// The same tensor as one block.
    pub(super) fn whole_tensor(self) -> Self {
        Self::new(self.shape, Block::TENSOR)
    }

    /// Blocks that suit the same kernels as these, in a tensor of about `elements`, or of a few
    /// blocks if that is more. Large blocks shrink too, unless `keep_block`.
    ///
    /// Every extent keeps its remainder by the largest unit, so units lie in blocks as they did.
    #[cfg(feature = "gpu")]
    pub(super) fn resized(self, elements: u64, keep_block: bool) -> (Self, Shape, Block) {
        const LARGEST_UNIT: u64 = 32;
        const WIDE_BLOCK: u64 = 256;
        let at_least =
            |least: u64, like: u64, period: u64| least.next_multiple_of(period) + like % period;
        let Self { shape, mut block } = self;
        if !keep_block {
            let columns = at_least(WIDE_BLOCK, block.columns, LARGEST_UNIT);
            block = Block::new(block.rows.min(3), block.columns.min(columns));
        }
        let shape = if shape.rows == 1 {
            let least = elements.max(block.columns * 5 / 2);
            Shape::new(1, at_least(least, shape.columns, LARGEST_UNIT))
        } else {
            let columns = at_least(block.columns + 1, shape.columns, LARGEST_UNIT);
            let period = LARGEST_UNIT.unbounded_shr(columns.trailing_zeros()).max(1);
            let least = (elements / columns).max(block.rows + 1);
            Shape::new(at_least(least, shape.rows, period), columns)
        };
        if !keep_block && self.arrangement() == Arrangement::OneBlock {
            block.columns = shape.columns;
        }
        (Self { shape, block }, shape, block)
    }

    pub(super) fn check(self) -> Result<()> {
        let extent = match self.arrangement() {
            Arrangement::OneBlock => 0,
            Arrangement::Runs => self.block.columns,
            Arrangement::Grid => self.shape.columns.max(self.block.rows),
        };
        if extent <= MAX_EXTENT {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "on a GPU, a tensor of several blocks has rows and blocks under 2^31 long, not {extent}"
        )))
    }

    pub(super) fn arrangement(self) -> Arrangement {
        match (self.count(), self.shape.rows) {
            (..=1, _) => Arrangement::OneBlock,
            (_, 1) => Arrangement::Runs,
            _ => Arrangement::Grid,
        }
    }

    pub fn count(self) -> u64 {
        self.across() * self.shape.rows.div_ceil(self.block.rows)
    }

    fn across(self) -> u64 {
        self.shape.columns.div_ceil(self.block.columns)
    }

    /// The elements in a full block.
    pub fn size(self) -> u64 {
        self.block.rows * self.block.columns
    }

    /// The longest stretch of memory in one block.
    pub(super) fn width(self) -> u64 {
        self.block.columns
    }

    /// The shortest stretch of memory that holds only whole blocks: its elements and its blocks.
    pub fn band(self) -> (u64, u64) {
        match self.shape.rows {
            1 => (self.block.columns, 1),
            _ => (self.block.rows * self.shape.columns, self.across()),
        }
    }

    /// The largest power of two such that units of that many elements each lie in one block.
    pub(super) fn grain(self) -> u64 {
        let edges = match self.arrangement() {
            Arrangement::OneBlock => 0,
            Arrangement::Runs => self.block.columns,
            Arrangement::Grid => self.block.columns | self.shape.columns,
        };
        1 << edges.trailing_zeros().min(32)
    }

    fn block_of(self, element: u64) -> u64 {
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

    /// Tells `locate` where a window starts, if the binding of scales starts at block `first_bound`.
    pub(super) fn describe(self, start: u64, first_bound: u64, parameters: &mut Parameters) {
        let (first_column, origin) = match self.shape.rows {
            1 => (start % self.block.columns, self.block_of(start)),
            _ => (start % self.shape.columns, self.block_of(start) / self.across() * self.across()),
        };
        *parameters = Parameters {
            // This may wrap, and then wraps back when the block's place in its row is added.
            block_base: origin.wrapping_sub(first_bound) as u32,
            first_row: (start / self.shape.columns % self.block.rows) as u32,
            first_column: first_column as u32,
            columns: self.shape.columns as u32,
            block_rows: self.block.rows as u32,
            block_columns: self.block.columns as u32,
            blocks_across: self.across() as u32,
            ..*parameters
        };
    }
}
