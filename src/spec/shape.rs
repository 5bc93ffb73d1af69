//! The rows and columns of a tensor, and of the blocks that share a scale.

use std::{fmt, str::FromStr};

use super::error::{Error, Result};
use super::names::clip;

/// A tensor as rows by columns. Its last axis is the columns, and all the others are the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The number of rows.
    pub rows: u64,
    /// The elements in a row.
    pub columns: u64,
}

impl Shape {
    /// A shape of `rows` by `columns`.
    pub const fn new(rows: u64, columns: u64) -> Self {
        Self { rows, columns }
    }

    /// The shape of a tensor with these axes. With no axis it holds one element.
    pub fn of(axes: &[u64]) -> Self {
        let (&columns, outer) = axes.split_last().unwrap_or((&1, &[]));
        Self::new(outer.iter().fold(1, |rows, &axis| axis.saturating_mul(rows)), columns)
    }

    pub(crate) const fn transposed(self) -> Self {
        Self::new(self.columns, self.rows)
    }

    /// The number of elements, or `u64::MAX` if that is more.
    pub const fn elements(self) -> u64 {
        self.rows.saturating_mul(self.columns)
    }
}

/// The shape of a tensor with these axes, as in [`Shape::of`].
impl From<&[usize]> for Shape {
    fn from(axes: &[usize]) -> Self {
        Self::of(&axes.iter().map(|&axis| axis as u64).collect::<Vec<_>>())
    }
}

/// The shape of a tensor with these axes, as in [`Shape::of`].
impl<const N: usize> From<[usize; N]> for Shape {
    fn from(axes: [usize; N]) -> Self {
        Self::of(&axes.map(|axis| axis as u64))
    }
}

impl From<(usize, usize)> for Shape {
    fn from((rows, columns): (usize, usize)) -> Self {
        Self::new(rows as u64, columns as u64)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("[{}, {}]", self.rows, self.columns))
    }
}

/// The part of a tensor that shares one scale. Blocks at the edges may be short.
///
/// It prints and parses as `ROWSxCOLUMNS`, where `all` spans an axis: `128x128`, `1xall`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    /// The rows in a block, or [`Self::ALL`].
    pub rows: u64,
    /// The columns in a block, or [`Self::ALL`].
    pub columns: u64,
}

impl Block {
    /// An extent that spans its whole axis.
    pub const ALL: u64 = u64::MAX;
    /// One scale for the tensor.
    pub const TENSOR: Self = Self::new(Self::ALL, Self::ALL);
    /// One scale for each row.
    pub const ROW: Self = Self::new(1, Self::ALL);

    /// A block of `rows` by `columns`.
    pub const fn new(rows: u64, columns: u64) -> Self {
        Self { rows, columns }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extent = |n: u64| if n == Self::ALL { "all".to_owned() } else { n.to_string() };
        f.pad(&format!("{}x{}", extent(self.rows), extent(self.columns)))
    }
}

impl FromStr for Block {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let extent = |extent: &str| match extent.trim() {
            "all" => Some(Self::ALL),
            number => number.parse().ok().filter(|&n| n > 0),
        };
        let block = match text.trim().to_ascii_lowercase().as_str() {
            "all" => Some(Self::TENSOR),
            both => both
                .split_once(['x', '×'])
                .and_then(|(rows, columns)| Some(Self::new(extent(rows)?, extent(columns)?))),
        };
        block.ok_or_else(|| {
            let text = clip(text);
            Error::InvalidScheme(format!(
                "{text:?} is not a block; write ROWSxCOLUMNS, as in 1x32, 128x128 or 1xall"
            ))
        })
    }
}
