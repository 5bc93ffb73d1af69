//! Where an operation's elements and scales lie in memory, for the CPU and the shaders alike.

use super::shape::Shape;

/// Where a tensor's rows lie in a larger array. Both numbers count elements.
///
/// ```
/// use narrowcast::{Format, Operation, Scheme, Shape, View};
///
/// // K is the middle third of each row of a fused QKV buffer.
/// let keys = Operation::quantize(Scheme::MXFP8, Format::BFLOAT16, Shape::new(2, 512))
///     .input_view(View::at(512).row_stride(1536));
/// assert_eq!(keys.input_bytes(), 2 * (512 + 1536 + 512));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct View {
    /// The elements before the first row.
    pub offset: u64,
    /// The elements from the start of one row to that of the next. With none, rows have no gaps.
    pub row_stride: Option<u64>,
}

impl View {
    /// The whole array, with no gaps.
    pub const DENSE: Self = Self::at(0);

    /// Rows with no gaps, from element `offset` on.
    pub const fn at(offset: u64) -> Self {
        Self { offset, row_stride: None }
    }

    /// Sets the elements from the start of one row to that of the next.
    pub const fn row_stride(self, row_stride: u64) -> Self {
        Self { row_stride: Some(row_stride), ..self }
    }

    pub(crate) const fn addressing(self, columns: u64) -> Addressing {
        let row_stride = if let Some(given) = self.row_stride { given } else { columns };
        Addressing::Rows { offset: self.offset, row_stride }
    }

    /// The same rows, without the first `rows` of them.
    pub(super) const fn skipping(self, rows: u64, columns: u64) -> Self {
        let stride = self.addressing(columns).stride();
        Self::at(self.offset.saturating_add(rows.saturating_mul(stride))).row_stride(stride)
    }
}

/// How the blocks' scales are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleLayout {
    /// Row by row. The view counts scales.
    Rows(View),
    /// In tiles of 128 rows by 4 columns, padded with zeros, as cuBLAS and CUTLASS read them.
    Tiled,
}

/// Which way round the output is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Orientation {
    /// As the input is.
    Straight,
    /// Each column of the input becomes a row. Blocks and packing run along the new rows.
    Transposed,
    /// Straight, and then transposed, in the same buffers.
    Both,
}

/// Which rows one step takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rows {
    /// The first row to read.
    pub input: u64,
    /// The first row to write.
    pub output: u64,
    /// How many rows.
    pub count: u64,
}

/// Where an operation's input, output and scales lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layout {
    /// The part of the input that is read.
    pub input: View,
    /// The part of the output that is written.
    pub output: View,
    /// How the scales are arranged.
    pub scales: ScaleLayout,
    /// Which way round the output is.
    pub orientation: Orientation,
}

impl Layout {
    /// Whole, dense and straight, as a new operation is.
    pub const PLAIN: Self = Self {
        input: View::DENSE,
        output: View::DENSE,
        scales: ScaleLayout::Rows(View::DENSE),
        orientation: Orientation::Straight,
    };

    pub(crate) const fn is_plain(self) -> bool {
        matches!(self, Self::PLAIN)
    }
}

/// The place in an array of the item at each row and column of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    Rows {
        offset: u64,
        row_stride: u64,
    },
    /// The array holds the matrix's transpose.
    Columns {
        offset: u64,
        column_stride: u64,
    },
    /// Tiles follow each other along a row, and `stride` items make a whole row of tiles.
    Tiles {
        offset: u64,
        stride: u64,
    },
}

impl Addressing {
    pub const TILE: Shape = Shape::new(128, 4);

    pub const fn tiled(offset: u64, columns: u64) -> Self {
        let tiles = columns.div_ceil(Self::TILE.columns);
        Self::Tiles { offset, stride: tiles.saturating_mul(Self::TILE.elements()) }
    }

    pub const fn offset(self) -> u64 {
        let (Self::Rows { offset, .. } | Self::Columns { offset, .. } | Self::Tiles { offset, .. }) =
            self;
        offset
    }

    /// The step between the array's own rows, or its rows of tiles.
    pub const fn stride(self) -> u64 {
        let (Self::Rows { row_stride: stride, .. }
        | Self::Columns { column_stride: stride, .. }
        | Self::Tiles { stride, .. }) = self;
        stride
    }

    /// The place of one item, or `u64::MAX` if that is further.
    #[inline]
    pub const fn at(self, row: u64, column: u64) -> u64 {
        let (line, within) = match self {
            Self::Rows { .. } => (row, column),
            Self::Columns { .. } => (column, row),
            Self::Tiles { .. } => {
                let in_tile = row % 32 * 16 + row % 128 / 32 * 4 + column % 4;
                (row / 128, (column / 4).saturating_mul(512).saturating_add(in_tile))
            }
        };
        self.offset().saturating_add(line.saturating_mul(self.stride())).saturating_add(within)
    }

    /// The items that an array needs to hold a matrix of `shape`, with any padding.
    pub const fn end(self, shape: Shape) -> u64 {
        match self {
            _ if shape.elements() == 0 => 0,
            Self::Tiles { .. } => self.at(shape.rows.div_ceil(128).saturating_mul(128), 0),
            _ => self.at(shape.rows - 1, shape.columns - 1).saturating_add(1),
        }
    }
}
