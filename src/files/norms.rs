//! The relative error of converted values.

use std::{iter::Sum, ops::AddAssign};

use super::compare::Difference;
use super::stream::worker::widen;
use crate::spec::{Cast, Format, Overflow, Result, Values};

/// The size of some values' error, and of the originals. Those of several tensors add up.
///
/// It leaves out each value that is NaN or infinite before or after, as [`Difference`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Norms {
    /// These are the roots of the sums of squares, as the sums can leave float64's range.
    pub(super) error: f64,
    pub(super) original: f64,
}

// Neither root is ever NaN.
impl Eq for Norms {}

impl Norms {
    /// The RMS error over the RMS of the originals.
    pub fn relative_rms(&self) -> f64 {
        if self.error == 0.0 { 0.0 } else { self.error / self.original }
    }

    /// Measures `others` against as many `originals`. Both are real, or both complex.
    pub(super) fn between(originals: Values<'_>, others: Values<'_>) -> Result<Self> {
        // A piece stays in the first cache, and ends on a byte in any format.
        const PIECE: u64 = 4096;
        let (mut total, mut narrow, mut wide) = Default::default();
        for start in (0..originals.len).step_by(PIECE as usize) {
            let len = PIECE.min(originals.len - start);
            let [a, b] = [originals, others].map(|Values { format, bytes, .. }| {
                let bytes = &bytes[format.bytes_for(start) as usize..];
                Values { format, bytes: &bytes[..format.bytes_for(len) as usize], len }
            });
            let piece = match Self::of_finite(a, b, &mut narrow)? {
                Some(norms) => norms,
                None => Self::of_any(a, b, &mut wide)?,
            };
            Self::add_assign(&mut total, piece);
        }
        Ok(total)
    }

    /// The fast way, which needs finite values that float32 holds.
    fn of_finite(a: Values<'_>, b: Values<'_>, room: &mut [Vec<f32>; 2]) -> Result<Option<Self>> {
        let [left, right] = room;
        let Some((a, b)) = summable(a, left)?.zip(summable(b, right)?) else { return Ok(None) };
        let [error, original] = crate::cpu::sums_of_squares(a, b).map(f64::sqrt);
        Ok(error.is_finite().then_some(Self { error, original }))
    }

    fn of_any(a: Values<'_>, b: Values<'_>, [left, right]: &mut [Vec<f64>; 2]) -> Result<Self> {
        widen(a, left)?;
        widen(b, right)?;
        Ok(Difference::between(left, right).norms)
    }
}

/// The values as bfloat16 or float32, if their format is known to fit.
fn summable<'a>(values: Values<'a>, room: &'a mut Vec<f32>) -> Result<Option<Values<'a>>> {
    match values.format {
        Format::BFLOAT16 | Format::FLOAT32 => Ok(Some(values)),
        Format::FLOAT16 | Format::FLOAT8_E4M3FN | Format::FLOAT8_E5M2 => {
            room.resize(values.len as usize, 0.0);
            let cast = Cast::to(Format::FLOAT32).overflow(Overflow::Ieee);
            crate::run::convert(cast, values, &mut *room)?;
            Ok(Some(room[..].into()))
        }
        _ => Ok(None),
    }
}

impl AddAssign for Norms {
    fn add_assign(&mut self, other: Self) {
        self.error = self.error.hypot(other.error);
        self.original = self.original.hypot(other.original);
    }
}

impl Sum for Norms {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut total = Self::default();
        all.for_each(|norms| total += norms);
        total
    }
}
