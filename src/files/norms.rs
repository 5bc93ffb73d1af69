//! How far converted values are from their originals.

use std::{iter::Sum, ops::AddAssign};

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

/// Copies values to float64, a complex number as its two parts.
pub fn widen(values: Values<'_>, out: &mut Vec<f64>) -> crate::spec::Result<()> {
    let Values { format, bytes, len } = values;
    let len = len << u32::from(format.is_complex());
    out.resize(len as usize, 0.0);
    let cast = Cast::to(Format::FLOAT64).overflow(Overflow::Ieee);
    crate::run::convert(cast, Values::new(format.part(), bytes, len)?, out).map(drop)
}

/// How far some values are from the originals. A complex number's parts count separately.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// How many values were compared.
    pub values: u64,
    /// How many differ. NaN equals NaN, and -0 equals 0.
    pub differing: u64,
    /// How many of those are NaN or infinite on a side. The errors leave them out.
    pub non_finite: u64,
    /// The largest absolute error.
    pub largest: f64,
    pub(super) norms: Norms,
}

impl Difference {
    /// The root of the mean squared error.
    pub fn rms(&self) -> f64 {
        self.norms.error / (self.values.max(1) as f64).sqrt()
    }

    /// The RMS error over the RMS of the originals.
    pub fn relative_rms(&self) -> f64 {
        self.norms.relative_rms()
    }

    pub(super) fn between(originals: &[f64], others: &[f64]) -> Self {
        // Separate sums don't wait for each other, and the compiler turns them into vectors.
        const LANES: usize = 8;
        let (mut error, mut original, mut largest) = ([0.0; LANES], [0.0; LANES], [0.0; LANES]);
        let (mut differing, mut non_finite) = (0, 0);
        for (originals, others) in originals.chunks(LANES).zip(others.chunks(LANES)) {
            for (lane, (&a, &b)) in originals.iter().zip(others).enumerate() {
                let (finite, differs) =
                    (a.is_finite() & b.is_finite(), (a != b) & !(a.is_nan() & b.is_nan()));
                let (a, gap) = if finite { (a, (a - b).abs()) } else { (0.0, 0.0) };
                error[lane] += gap * gap;
                original[lane] += a * a;
                largest[lane] = if gap > largest[lane] { gap } else { largest[lane] };
                differing += u64::from(differs);
                non_finite += u64::from(differs & !finite);
            }
        }
        let largest = largest.into_iter().fold(0.0, f64::max);
        let finite = originals.iter().zip(others).filter(|(a, b)| a.is_finite() && b.is_finite());
        let gaps = finite.clone().map(|(a, b)| a - b);
        Self {
            values: originals.len() as u64,
            differing,
            non_finite,
            largest,
            norms: Norms {
                error: if largest == 0.0 { 0.0 } else { norm(error.iter().sum(), gaps) },
                original: norm(original.iter().sum(), finite.map(|(&a, _)| a)),
            },
        }
    }
}

/// The root of `squares`, their sum for `values`, which are gone through if it is out of range.
fn norm(squares: f64, values: impl Iterator<Item = f64>) -> f64 {
    match squares.is_normal() {
        true => squares.sqrt(),
        false => values.filter(|&value| value != 0.0).fold(0.0, f64::hypot),
    }
}

impl std::ops::AddAssign for Difference {
    fn add_assign(&mut self, other: Self) {
        self.values += other.values;
        self.differing += other.differing;
        self.non_finite += other.non_finite;
        self.largest = self.largest.max(other.largest);
        self.norms += other.norms;
    }
}
