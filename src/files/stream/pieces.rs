//! Cutting a tensor into pieces that are contiguous in it.

use std::ops::Range;

use crate::spec::{Block, Scheme, Shape};

/// A piece may grow to this many elements to hold whole blocks, which saves a pass.
const LARGEST: u64 = 1 << 20;

/// Whole rows of a tensor, or a part of one row.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub row: u64,
    pub column: u64,
    pub shape: Shape,
    /// The tensor's shape.
    pub whole: Shape,
}

impl Piece {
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
        let (row, column) = (self.row / scheme.block.rows, self.column / scheme.block.columns);
        let first = row * scheme.scales_shape(self.whole).columns + column;
        first..first + scheme.scales_shape(self.shape).elements()
    }

    /// Whether it is the first of the pieces that use its scales.
    pub fn starts_block(self, block: Block) -> bool {
        self.row.is_multiple_of(block.rows) && self.column.is_multiple_of(block.columns)
    }

    /// The piece in one or two parts, of which [`scales`](Self::scales) can be asked.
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

/// A way to cut a tensor. On each axis, a piece holds whole blocks or lies within one.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    whole: Shape,
    block: Shape,
    step: Shape,
}

impl Cut {
    /// Cuts `whole` into pieces of about `size` elements.
    pub fn new(whole: Shape, block: Block, size: u64) -> Self {
        let whole = if whole.elements() == 0 { Shape::new(0, 0) } else { whole };
        let block =
            Shape::new(block.rows.min(whole.rows).max(1), block.columns.min(whole.columns).max(1));
        let largest = LARGEST.max(size);
        // How many lines of `line` elements to take. Eight blocks always end on a byte.
        let step = |block: u64, line: u64| match size / (block * line) {
            _ if block * line > largest => (size / line).max(1),
            blocks @ ..8 => blocks.max(1) * block,
            blocks => blocks / 8 * 8 * block,
        };
        let step = match whole.columns.max(1) {
            columns if columns <= largest => Shape::new(step(block.rows, columns), columns),
            _ => Shape::new(1, step(block.columns, 1)),
        };
        Self { whole, block, step }
    }

    /// Whether no block is split between pieces.
    pub fn keeps_blocks(self) -> bool {
        self.step.rows >= self.block.rows && self.step.columns >= self.block.columns
    }

    pub fn pieces(self) -> impl Iterator<Item = Piece> {
        let Self { whole, block, step } = self;
        spans(whole.rows, block.rows, step.rows).flat_map(move |(row, rows)| {
            spans(whole.columns, block.columns, step.columns).map(move |(column, columns)| Piece {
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
