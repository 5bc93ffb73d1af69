//! Cutting a tensor into slabs that are contiguous in it.

use std::ops::Range;

use crate::spec::{Block, BlockGrid, Scheme, Shape};

/// A slab may grow to this many elements to hold whole blocks, which saves a pass.
pub const LARGEST: u64 = 1 << 20;

/// Whole rows of a tensor, or a part of one row.
#[derive(Clone, Copy, Debug)]
pub struct Slab {
    pub row: u64,
    pub column: u64,
    pub shape: Shape,
    /// The tensor's shape.
    pub whole: Shape,
}

impl Slab {
    /// The index of its first element.
    pub fn start(self) -> u64 {
        self.row * self.whole.columns + self.column
    }

    pub fn len(self) -> u64 {
        self.shape.elements()
    }

    pub fn range(self) -> Range<u64> {
        self.start()..self.start() + self.len()
    }

    /// Which scales it uses. On each axis it must start with a block, or lie within one.
    pub fn scales(self, scheme: Scheme) -> Range<u64> {
        let first = BlockGrid::new(self.whole, scheme.block).block_of(self.start());
        first..first + BlockGrid::new(self.shape, scheme.block).count()
    }

    /// Whether it is the first of the slabs that use its scales.
    pub fn starts_block(self, block: Block) -> bool {
        self.row.is_multiple_of(block.rows) && self.column.is_multiple_of(block.columns)
    }

    /// Splits the slab in two if it starts inside a block, as [`scales`](Self::scales) needs.
    pub fn aligned(self, block: Block) -> impl Iterator<Item = Self> {
        let head = |start: u64, block: u64, len: u64| match start % block {
            0 => len,
            within => len.min(block - within),
        };
        let Shape { rows, columns } = self.shape;
        let first =
            Shape::new(head(self.row, block.rows, rows), head(self.column, block.columns, columns));
        let rest = match first.rows < rows {
            true => Self {
                row: self.row + first.rows,
                shape: Shape::new(rows - first.rows, columns),
                ..self
            },
            false => Self {
                column: self.column + first.columns,
                shape: Shape::new(rows, columns - first.columns),
                ..self
            },
        };
        [Self { shape: first, ..self }, rest].into_iter().filter(|part| part.len() > 0)
    }
}

/// A way to cut a tensor. On each axis, a slab holds whole blocks or lies within one.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    grid: BlockGrid,
    step: Shape,
}

impl Cut {
    /// Cuts `whole` into slabs of about `size` elements.
    pub fn new(whole: Shape, block: Block, size: u64) -> Self {
        let whole = if whole.elements() == 0 { Shape::new(0, 0) } else { whole };
        let grid @ BlockGrid { block, .. } = BlockGrid::new(whole, block);
        let largest = LARGEST.max(size);
        // A step is a number of lines of `line` elements. It takes blocks in eights where it can,
        // because eight blocks always end on a byte.
        let step = |block: u64, line: u64| match size / (block * line) {
            _ if block * line > largest => (size / line).max(1),
            blocks @ ..8 => blocks.max(1) * block,
            blocks => blocks / 8 * 8 * block,
        };
        let step = match whole.columns.max(1) {
            columns if columns <= largest => Shape::new(step(block.rows, columns), columns),
            _ => Shape::new(1, step(block.columns, 1)),
        };
        Self { grid, step }
    }

    /// Whether no block is split between slabs.
    pub fn keeps_blocks(self) -> bool {
        self.step.rows >= self.grid.block.rows && self.step.columns >= self.grid.block.columns
    }

    pub fn slabs(self) -> impl Iterator<Item = Slab> {
        let Self { grid: BlockGrid { shape: whole, block }, step } = self;
        spans(whole.rows, block.rows, step.rows).flat_map(move |(row, rows)| {
            spans(whole.columns, block.columns, step.columns).map(move |(column, columns)| Slab {
                row,
                column,
                shape: Shape::new(rows, columns),
                whole,
            })
        })
    }
}

/// The start and length of each step along an axis.
fn spans(extent: u64, block: u64, step: u64) -> impl Iterator<Item = (u64, u64)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        let len = if step < block { step.min(block - start % block) } else { step };
        next += len.min(extent - start);
        (start < extent).then_some((start, next - start))
    })
}
