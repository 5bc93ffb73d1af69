//! Exact numbers, and their arithmetic.

use std::{cmp::Ordering, ops};

use num_bigint::{BigInt, BigUint, Sign};

use crate::reference::Exact;
use crate::spec::{Element, Error, Result};

/// A number with no rounding in it: a ratio of integers, ±0, ±infinity or NaN.
///
/// It parses from a decimal (`-6.25`, `1e-8`), a power of two (`2^-24`), a ratio of two of those
/// (`1/3`), `inf` or `nan`. The text has at most 10,000 bytes, and an exponent lies within ±10,000.
///
/// `{}` prints every digit, or a ratio if the digits never end, and `{:.3e}` rounds. Numbers
/// compare as floats do: -0 equals 0, and NaN equals nothing. `-` and `/` are exact.
///
/// ```
/// use narrowcast::{Cast, Format, Number};
///
/// let tenth: Number = "0.1".parse()?;
/// let (code, _) = Cast::to(Format::BFLOAT16).encode(tenth.clone())?;
/// assert_eq!(code.value().to_string(), "0.10009765625");
/// assert_eq!(&code.value() - &tenth, Number::ratio(1, 10240)?);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone)]
pub struct Number {
    pub(super) negative: bool,
    /// The ratio is not reduced. Infinity is n/0 and NaN is 0/0, which spares most special cases.
    pub(super) numerator: BigUint,
    pub(super) denominator: BigUint,
}

/// The bits kept when a ratio is cut short for rounding: far more than any code and its random bits.
const KEPT_BITS: i64 = 100;

impl Number {
    /// `numerator / denominator`. Fails if the denominator is zero.
    pub fn ratio(numerator: i128, denominator: i128) -> Result<Self> {
        match denominator {
            0 => Err(Error::InvalidNumber(format!("{numerator}/0 divides by zero"))),
            _ => Ok(&Self::from(numerator) / &Self::from(denominator)),
        }
    }

    /// The nearest float64.
    pub fn to_f64(&self) -> f64 {
        self.cut_short(false).to_f64()
    }

    /// Whether it is neither infinite nor NaN.
    pub fn is_finite(&self) -> bool {
        self.denominator != BigUint::ZERO
    }

    /// The same number without its sign.
    pub fn abs(&self) -> Self {
        Self { negative: false, ..self.clone() }
    }

    pub(super) fn is_nan(&self) -> bool {
        !self.is_finite() && self.numerator == BigUint::ZERO
    }

    pub(super) fn of(value: Exact) -> Self {
        let (negative, numerator, denominator, exponent) = match value {
            Exact::Nan { negative } => (negative, 0, 0u8, 0),
            Exact::Infinite { negative } => (negative, 1, 0, 0),
            Exact::Finite { negative, significand, exponent } => {
                (negative, significand, 1, exponent)
            }
        };
        Self {
            negative,
            numerator: BigUint::from(numerator) << exponent.max(0),
            denominator: BigUint::from(denominator) << (-exponent).max(0),
        }
    }

    /// A short value that rounds as this one does: its leading bits, then one bit for all the rest.
    pub(super) fn cut_short(&self, to_integer: bool) -> Exact {
        let Self { negative, mut numerator, denominator } = self.clone();
        if !self.is_finite() {
            return if self.is_nan() {
                Exact::Nan { negative }
            } else {
                Exact::Infinite { negative }
            };
        }
        // Wrapping needs the low bits of a huge number, and then only that it is too large.
        let too_large = &denominator << 65;
        if to_integer && numerator > too_large {
            numerator = numerator % &too_large + too_large;
        }
        let exponent = numerator.bits() as i64 - denominator.bits() as i64 - KEPT_BITS;
        let (numerator, denominator) =
            (numerator << (-exponent).max(0), denominator << exponent.max(0));
        let quotient = &numerator / &denominator;
        let inexact = &quotient * denominator != numerator;
        let leading =
            u128::try_from(quotient).expect("the quotient has at most KEPT_BITS + 1 bits");
        // Every format overflows or underflows long before these bounds.
        let exponent = exponent.clamp(-1 << 20, 1 << 20) as i32;
        Exact::Finite { negative, significand: leading | u128::from(inexact), exponent }
    }

    /// The numerator over the product of both denominators.
    fn over(&self, other: &Self) -> BigInt {
        let sign = if self.negative { Sign::Minus } else { Sign::Plus };
        BigInt::from_biguint(sign, &self.numerator * &other.denominator)
    }
}

macro_rules! from_primitives {
    ($($integer:ty),*; $($float:ty),*) => {
        $(impl From<$integer> for Number {
            fn from(value: $integer) -> Self {
                Self::of(Exact::integer(value.into()))
            }
        })*
        $(impl From<$float> for Number {
            fn from(value: $float) -> Self {
                Self::of(Exact::decode(<$float>::FORMAT, value.to_bits().into()))
            }
        })*
    };
}

from_primitives!(i8, i16, i32, i64, i128, u8, u16, u32, u64; f64, f32, half::f16, half::bf16);

impl ops::Sub for &Number {
    type Output = Number;

    fn sub(self, other: Self) -> Number {
        if !self.is_finite() || !other.is_finite() {
            // Beside infinity or NaN, the size of a finite number does not matter.
            let special = |x: &Number| if x.is_finite() { 0.0 } else { x.to_f64() };
            let difference = special(self) - special(other);
            return if difference.is_nan() { f64::NAN } else { difference }.into();
        }
        let (sign, numerator) = (self.over(other) - other.over(self)).into_parts();
        let denominator = &self.denominator * &other.denominator;
        Number { negative: sign == Sign::Minus, numerator, denominator }
    }
}

impl ops::Div for &Number {
    type Output = Number;

    fn div(self, other: Self) -> Number {
        Number {
            negative: self.negative != other.negative,
            numerator: &self.numerator * &other.denominator,
            denominator: &self.denominator * &other.numerator,
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self.is_nan() || other.is_nan() || !(self.is_finite() || other.is_finite()) {
            return self.to_f64().partial_cmp(&other.to_f64());
        }
        Some(self.over(other).cmp(&other.over(self)))
    }
}
