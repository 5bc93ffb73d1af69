//! Counts of what a conversion lost.

use std::{iter::Sum, ops::Add, ops::AddAssign};

/// How many values an operation could not keep. The parts of a complex number count separately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Values beyond the target's range, whatever the policy made of them, and lost infinities.
    pub overflowed: u64,
    /// Values that were not zero and now are.
    pub became_zero: u64,
    /// Values that were NaN, or whose scale is.
    pub nan: u64,
    /// Values with no result. A host call fails on the first; a recorded operation writes code 0.
    pub undefined: u64,
}

impl Add for Losses {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            overflowed: self.overflowed + other.overflowed,
            became_zero: self.became_zero + other.became_zero,
            nan: self.nan + other.nan,
            undefined: self.undefined + other.undefined,
        }
    }
}

impl AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Losses {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}
