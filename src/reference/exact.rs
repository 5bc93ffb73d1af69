//! Exact values, and what each code means.

use std::cmp::Ordering;

use crate::spec::{FloatFormat, Format, Kind};

/// A number with no rounding in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exact {
    Nan {
        negative: bool,
    },
    Infinite {
        negative: bool,
    },
    /// ±`significand` × 2^`exponent`. The significand stays under 2^110.
    Finite {
        negative: bool,
        significand: u128,
        exponent: i32,
    },
}

/// `self.0` × 2^`self.1`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Magnitude(pub u128, pub i32);

impl Magnitude {
    /// The value of a float's code, without its sign, as if the exponent had no upper limit. The
    /// next code up is always one more in the significand.
    pub fn of_code(format: FloatFormat, code: u64) -> Self {
        let mantissa_bits = format.mantissa_bits();
        let (field, mantissa) = (code >> mantissa_bits, code & ((1 << mantissa_bits) - 1));
        if field == 0 && format.is_signed() {
            return Self(mantissa.into(), format.least_exponent());
        }
        let exponent = field as i32 - format.bias() - mantissa_bits as i32;
        Self((mantissa | 1 << mantissa_bits).into(), exponent)
    }

    pub fn compare(self, other: Self) -> Ordering {
        // The leading bit's place, then the bits from it down.
        let key = |Self(significand, exponent): Self| {
            let top = significand.checked_ilog2()?;
            Some((exponent + top as i32, significand << (127 - top)))
        };
        key(self).cmp(&key(other))
    }
}

impl Exact {
    /// What `code` means in a real format. Bits above the format's width are ignored.
    pub fn decode(format: Format, code: u64) -> Self {
        match format.0 {
            Kind::Float(float) | Kind::Complex(float) => {
                let magnitude = code & float.magnitude_mask();
                // Where the code of -0 is the one NaN, that NaN has no sign.
                let signless_nan = float.is_nan(code) && magnitude == 0;
                let negative = code & float.sign_bit() != 0 && !signless_nan;
                if float.is_nan(code) {
                    Self::Nan { negative }
                } else if Some(magnitude) == float.infinity_code() {
                    Self::Infinite { negative }
                } else {
                    let Magnitude(significand, exponent) = Magnitude::of_code(float, magnitude);
                    Self::Finite { negative, significand, exponent }
                }
            }
            Kind::Integer(integer) => {
                let codes = 1i128 << integer.bits();
                let value = i128::from(code) % codes;
                Self::integer(if value > integer.max() { value - codes } else { value })
            }
            Kind::Bool => Self::integer(code.into()),
        }
    }

    pub fn integer(value: i128) -> Self {
        Self::Finite { negative: value < 0, significand: value.unsigned_abs(), exponent: 0 }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Finite { significand: 0, .. })
    }
}
