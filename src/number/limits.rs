//! The limits and the spacing of a float format, as exact float64 values.

use crate::spec::{Error, FloatFormat, Result, Specials};

/// 2^`exponent`, from 2^-1074 to 2^1023.
#[inline]
const fn power_of_two(exponent: i32) -> f64 {
    let bits = if exponent < -1022 {
        1 << (exponent + 1074)
    } else {
        (exponent as u64).wrapping_add(1023) << 52
    };
    f64::from_bits(bits)
}

/// The power of two at or below a normal magnitude; 0 for a subnormal one.
#[inline]
const fn leading_bit(x: f64) -> f64 {
    f64::from_bits(x.to_bits() & f64::INFINITY.to_bits())
}

impl FloatFormat {
    /// The significant bits of a normal value, with the leading one.
    pub const fn precision(self) -> u32 {
        self.mantissa_bits() + 1
    }

    /// 2^(1 - precision): the gap between normal values, relative to the power of two below them.
    #[inline]
    pub const fn epsilon(self) -> f64 {
        power_of_two(-(self.mantissa_bits() as i32))
    }

    /// The largest finite value.
    #[inline(always)]
    pub const fn largest(self) -> f64 {
        let mantissa = self.largest_code() & ((1 << self.mantissa_bits()) - 1);
        (1.0 + mantissa as f64 * self.epsilon()) * power_of_two(self.emax())
    }

    /// The smallest value above zero that has the full precision.
    #[inline]
    pub const fn smallest_normal(self) -> f64 {
        power_of_two(self.emin())
    }

    /// The smallest value above zero. It is subnormal if there is a mantissa.
    pub const fn smallest_positive(self) -> f64 {
        power_of_two(self.least_exponent())
    }

    /// Whether it holds ±infinity.
    #[inline]
    pub const fn has_infinity(self) -> bool {
        self.infinity_code().is_some()
    }

    /// Whether it holds NaN.
    #[inline]
    pub const fn has_nan(self) -> bool {
        self.nan_code(false).is_some()
    }

    /// Whether -0 has a code of its own.
    #[inline]
    pub const fn has_negative_zero(self) -> bool {
        !matches!(self.specials(), Specials::Fnuz | Specials::Fnu)
    }

    /// The gap between this format's values around `x`: 2^(max(⌊log2 |x|⌋, emin) - precision + 1).
    ///
    /// It is the smallest positive value at 0, and NaN for infinity and NaN. Past the largest
    /// value, it grows as if the exponent had no limit.
    ///
    /// ```
    /// let fp16 = narrowcast::Format::FLOAT16.as_float().unwrap();
    /// assert_eq!(fp16.ulp(2047.9), 1.0);
    /// assert_eq!(fp16.ulp(2048.0), 2.0);
    /// ```
    #[inline]
    pub const fn ulp(self, x: f64) -> f64 {
        let mut binade = leading_bit(x);
        // A custom format's normal values may reach down among float64's subnormals.
        if self.emin() < -1022 && binade == 0.0 {
            binade = leading_bit(x / f64::EPSILON) * f64::EPSILON;
        }
        let least = self.smallest_normal();
        let gap = if binade > least { binade } else { least } * self.epsilon();
        if binade == f64::INFINITY { f64::NAN } else { gap }
    }

    /// Writes the [`ulp`](Self::ulp) of each value. Fails unless the slices are equally long.
    pub fn ulps<T: Copy + Into<f64>>(self, values: &[T], output: &mut [f64]) -> Result<()> {
        if values.len() != output.len() {
            let problem =
                format!("has {} elements, but the input has {}", output.len(), values.len());
            return Err(Error::Memory { which: "output", problem });
        }
        for (gap, &value) in output.iter_mut().zip(values) {
            *gap = self.ulp(value.into());
        }
        Ok(())
    }
}
