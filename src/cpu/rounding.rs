//! What the loops share about rounding, and what a float format writes for the values that
//! rounding does not settle.

use crate::spec::{FloatFormat, Overflow, Rounding};

/// Which loop a rounding mode takes. It is a number because a const parameter cannot be an enum.
pub(super) type Method = u8;
pub(super) const TO_EVEN: Method = 0;
pub(super) const AT_RANDOM: Method = 1;
/// The fraction from which a magnitude goes up depends on nothing but its sign.
pub(super) const BY_THRESHOLD: Method = 2;

#[inline(always)]
pub(super) const fn method(rounding: Rounding) -> Method {
    match rounding {
        Rounding::NearestEven => TO_EVEN,
        Rounding::Stochastic => AT_RANDOM,
        _ => BY_THRESHOLD,
    }
}

/// Whether a directed mode takes a value of this sign away from zero. Other modes give `None`.
#[inline(always)]
pub(super) const fn is_outward(rounding: Rounding, negative: bool) -> Option<bool> {
    match rounding {
        Rounding::TowardZero => Some(false),
        Rounding::TowardPositive => Some(!negative),
        Rounding::TowardNegative => Some(negative),
        _ => None,
    }
}

/// What to add to a fraction of 64 bits so that it carries just when the magnitude rounds up. To
/// this, nearest even adds the code's parity, and stochastic rounding its bits at the top.
#[inline(always)]
pub(super) const fn increment(rounding: Rounding, negative: bool) -> u64 {
    match (rounding, is_outward(rounding, negative)) {
        (_, Some(true)) => u64::MAX,
        (Rounding::NearestEven, _) => u64::MAX >> 1,
        (Rounding::NearestAway, _) => 1 << 63,
        _ => 0,
    }
}

/// The codes for the special inputs of one sign.
#[derive(Clone, Copy)]
pub(super) struct SpecialCodes {
    /// This stands for a finite value that rounds past the largest.
    pub overflow: u64,
    pub infinity: u64,
    /// This is 0 in a format with no NaN.
    pub nan: u64,
}

impl SpecialCodes {
    #[inline(always)]
    pub const fn new(
        format: FloatFormat,
        rounding: Rounding,
        policy: Overflow,
        negative: bool,
    ) -> Self {
        let sign = if negative { format.sign_bit() } else { 0 };
        let largest = format.largest_code() | sign;
        let (nan, nan_or_largest) = match format.nan_code(negative) {
            Some(nan) => (nan, nan),
            None => (0, largest),
        };
        let unsignable = negative && !format.is_signed();
        let overflow = match (policy, is_outward(rounding, negative)) {
            (Overflow::Error, _) => 0,
            _ if unsignable => nan,
            (Overflow::Saturate | Overflow::Clamp, _) | (_, Some(false)) => largest,
            (Overflow::Nan, _) => nan_or_largest,
            _ if format.has_infinity() => largest + 1,
            (_, Some(true)) => nan_or_largest,
            _ => largest,
        };
        let infinity = match policy {
            _ if keeps_infinity(format, policy) => largest + 1,
            Overflow::Error => 0,
            Overflow::Saturate | Overflow::Clamp if !unsignable => largest,
            _ => nan_or_largest,
        };
        Self { overflow, infinity, nan }
    }
}

/// Whether an infinite input stays infinite, and so is no loss.
#[inline(always)]
pub(super) const fn keeps_infinity(format: FloatFormat, policy: Overflow) -> bool {
    format.has_infinity() && !matches!(policy, Overflow::Clamp)
}
