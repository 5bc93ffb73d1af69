//! Counting what a tile lost.

use std::{iter::Sum, ops::Add};

use crate::spec::Losses;

/// The [`Losses`] of one tile. These fit a register, which spares a small call several stalls.
#[derive(Clone, Copy)]
pub(super) struct TileLosses {
    pub overflowed: u16,
    pub became_zero: u16,
    pub nan: u16,
    pub undefined: u16,
}

pub(super) const NO_LOSSES: TileLosses =
    TileLosses { overflowed: 0, became_zero: 0, nan: 0, undefined: 0 };

impl Add for TileLosses {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            overflowed: self.overflowed + other.overflowed,
            became_zero: self.became_zero + other.became_zero,
            nan: self.nan + other.nan,
            undefined: self.undefined + other.undefined,
        }
    }
}

impl Sum for TileLosses {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(NO_LOSSES, Add::add)
    }
}

impl TileLosses {
    #[inline(always)]
    pub fn widened(self) -> Losses {
        let [overflowed, became_zero, nan, undefined] =
            [self.overflowed, self.became_zero, self.nan, self.undefined].map(u64::from);
        Losses { overflowed, became_zero, nan, undefined }
    }
}

/// One element's code, and what was lost on the way.
#[derive(Clone, Copy, Default)]
pub(super) struct Encoded<Code> {
    pub code: Code,
    pub overflowed: bool,
    pub became_zero: bool,
    pub nan: bool,
    pub undefined: bool,
}

impl<Code> Encoded<Code> {
    #[inline(always)]
    pub fn losses(self) -> TileLosses {
        let [overflowed, became_zero, nan, undefined] =
            [self.overflowed, self.became_zero, self.nan, self.undefined].map(u16::from);
        TileLosses { overflowed, became_zero, nan, undefined }
    }
}
