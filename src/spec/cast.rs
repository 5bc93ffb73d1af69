//! A cast: a target format, a rounding mode and an overflow policy.

use super::error::{Error, Result};
use super::float::FloatFormat;
use super::format::{Format, Kind};
use super::names::named_enum;

/// Which neighbour a value between two codes takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// The nearer one; a tie goes to the even code.
    #[default]
    NearestEven,
    /// The nearer one; a tie goes away from zero.
    NearestAway,
    /// The one nearer to zero.
    TowardZero,
    /// The greater one.
    TowardPositive,
    /// The lesser one.
    TowardNegative,
    /// The one further from zero, with probability equal to the discarded fraction. The choice
    /// depends only on the seed and the element's index.
    Stochastic,
}

named_enum!(
    Rounding,
    "rounding mode",
    NearestEven = "nearest_even",
    NearestAway = "nearest_away",
    TowardZero = "toward_zero",
    TowardPositive = "toward_positive",
    TowardNegative = "toward_negative",
    Stochastic = "stochastic",
);

/// What a value beyond the target's range becomes.
///
/// A float that overflows while rounding toward zero becomes the largest value under every policy
/// but [`Error`](Self::Error), and so does anything too large for a format with no NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// Infinity where there is one. Otherwise the largest value, or NaN for an infinite input and
    /// for rounding directed outward. The default for floats.
    Ieee,
    /// NaN. An infinity that the target holds stays.
    Nan,
    /// The largest value. An infinity that the target holds stays.
    Saturate,
    /// The largest value, for infinity too.
    Clamp,
    /// The low bits. Only for integers, and their default in slices.
    Wrap,
    /// No result: a host call fails, naming the value.
    Error,
}

named_enum!(
    Overflow,
    "overflow policy",
    Ieee = "ieee",
    Nan = "nan",
    Saturate = "saturate",
    Clamp = "clamp",
    Wrap = "wrap",
    Error = "error",
);

impl Overflow {
    /// Whether a cast to `target` can take this policy.
    pub const fn applies_to(self, target: Format) -> bool {
        match target.0 {
            Kind::Integer(_) => !matches!(self, Self::Ieee | Self::Nan),
            Kind::Float(_) | Kind::Complex(_) => !matches!(self, Self::Wrap),
            Kind::Bool => true,
        }
    }
}

/// How to convert values to a format.
///
/// ```
/// use narrowcast::{Cast, Format, Overflow, Rounding};
///
/// let cast = Cast::to(Format::FLOAT8_E4M3FN).rounding(Rounding::TowardZero).overflow(Overflow::Clamp);
/// let mut codes = [0u8; 2];
/// narrowcast::convert(cast, &[1.1f32, f32::INFINITY], &mut codes)?;
/// assert_eq!(codes, [0x38, 0x7E]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Cast {
    /// The target.
    pub format: Format,
    /// The rounding mode.
    pub rounding: Rounding,
    /// The overflow policy, if one was chosen. See [`policy`](Self::policy).
    pub overflow: Option<Overflow>,
    /// The seed of stochastic rounding.
    pub seed: u64,
    /// The index, in the whole tensor, of the first element given.
    pub first_index: u64,
}

impl Cast {
    /// A cast to `format`, to nearest even, under the format's default overflow policy.
    pub const fn to(format: Format) -> Self {
        Self { format, rounding: Rounding::NearestEven, overflow: None, seed: 0, first_index: 0 }
    }

    /// Sets the rounding mode.
    pub const fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Sets the overflow policy.
    pub const fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow: Some(overflow), ..self }
    }

    /// Sets the seed of stochastic rounding.
    pub const fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Says where in a larger tensor the values start, so that a tensor converted in pieces rounds
    /// stochastically as it would whole, and errors name an index in the whole.
    ///
    /// Indices wrap at 2^64, or at 2^63 for complex values.
    pub const fn first_index(self, first_index: u64) -> Self {
        Self { first_index, ..self }
    }

    /// The overflow policy in force: the chosen one, or the target's default.
    pub const fn policy(self) -> Overflow {
        match (self.overflow, self.format.0) {
            (Some(chosen), _) => chosen,
            (None, Kind::Integer(_)) => Overflow::Wrap,
            (None, _) => Overflow::Ieee,
        }
    }

    /// The second half of a round trip from `source`.
    pub(crate) fn back_to(self, source: Format) -> Self {
        Self { overflow: self.overflow.filter(|p| p.applies_to(source)), ..Self::to(source) }
    }

    /// Whether a NaN from `source` keeps its payload.
    pub(crate) fn keeps_payload(self, source: Format) -> bool {
        let pair = (source.part(), self.format.part());
        pair.0 == pair.1 || pair == (Format::BFLOAT16, Format::FLOAT32)
    }

    /// Whether some element of `source` may have no result.
    pub(crate) fn can_fail(self, source: Format) -> bool {
        let has_nan = |format: Format| format.part().as_float().is_some_and(FloatFormat::has_nan);
        let loses_nan = has_nan(source) && !has_nan(self.format);
        loses_nan || source == Format::BOOL || self.policy() == Overflow::Error
    }

    #[inline(always)]
    pub(crate) fn check(&self, source: &Format) -> Result<()> {
        let keeps_parts = self.format.is_complex() || !source.is_complex();
        if keeps_parts && self.overflow.is_none_or(|policy| policy.applies_to(self.format)) {
            return Ok(());
        }
        Err(self.refusal(source, keeps_parts))
    }

    #[cold]
    fn refusal(&self, source: &Format, keeps_parts: bool) -> Error {
        let (target, policy) = (self.format, self.policy());
        if !keeps_parts {
            return Error::Unsupported(format!(
                "{source} does not convert to {target}: the imaginary part would be lost"
            ));
        }
        let fitting = Overflow::ALL.iter().filter(|policy| policy.applies_to(target));
        let fitting = fitting.map(Overflow::to_string).collect::<Vec<_>>().join(", ");
        Error::Unsupported(format!(
            "the overflow policy {policy} does not apply to {target}; choose from {fitting}"
        ))
    }
}
