//! The scalar types of 8 bits and fewer, generated from the formats' data.

use std::{fmt, hash, ops, str::FromStr};

use super::byte::{encode, parse, round_to_odd, values};
use super::code::Code;
use crate::spec::{Element, Error, FloatFormat, Format, Result};

/// The operators, which promote both sides to f32.
macro_rules! operators {
    ($type:ident: $($trait:ident $method:ident $assign_trait:ident $assign:ident),*) => {$(
        operators!($trait $method: $type, $type);
        operators!($trait $method: $type, f32);
        operators!($trait $method: f32, $type);

        impl ops::$assign_trait<$type> for f32 {
            #[inline]
            fn $assign(&mut self, other: $type) {
                self.$assign(other.to_f32());
            }
        }
    )*};
    ($trait:ident $method:ident: $left:ty, $right:ty) => {
        impl ops::$trait<$right> for $left {
            type Output = f32;

            #[inline]
            fn $method(self, other: $right) -> f32 {
                f32::from(self).$method(f32::from(other))
            }
        }
    };
}

/// What only some formats have.
macro_rules! feature {
    ($type:ident, element) => {
        impl Element for $type {
            const FORMAT: Format = Self::FORMAT;
        }
    };
    ($type:ident, subnormals) => {
        impl $type {
            /// Positive zero, which is also the default.
            pub const ZERO: Self = Self(0);
            /// The smallest value above zero.
            pub const MIN_POSITIVE_SUBNORMAL: Self = Self(1);
        }
    };
    ($type:ident, infinity) => {
        impl $type {
            /// Positive infinity.
            pub const INFINITY: Self = Self::from_f32(f32::INFINITY);
            /// Negative infinity.
            pub const NEG_INFINITY: Self = Self::from_f32(f32::NEG_INFINITY);
        }
    };
    ($type:ident, nan) => {
        impl $type {
            /// The code that a positive NaN converts to.
            pub const NAN: Self = Self(Self::LAYOUT.nan_code(false).unwrap() as u8);
        }
    };
    ($type:ident, no_nan) => {
        impl $type {
            /// As [`from_f32`](Self::from_f32), but `None` for NaN, which this format does not hold.
            #[inline]
            pub const fn checked_from_f32(value: f32) -> Option<Self> {
                if value.is_nan() { None } else { Some(Self::from_f32(value)) }
            }
        }
    };
}

macro_rules! scalars {
    ($($(#[$doc:meta])* $type:ident = $format:ident: $($feature:ident),*;)*) => {$(
        $(#[$doc])*
        ///
        /// `==` and `Hash` go by the code, not the value: a NaN equals itself, and -0 is not 0.
        /// To compare values, use [`to_f32`](Self::to_f32). `+ - * /` work in f32 and return f32.
        #[derive(Clone, Copy, Default, Eq, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct $type(u8);

        impl $type {
            /// The format of the code.
            pub const FORMAT: Format = Format::$format;
            const LAYOUT: FloatFormat = Self::FORMAT.as_float().unwrap();
            const VALUES: &[f32; 256] = &values(Self::LAYOUT);

            /// The width of the exponent field.
            pub const EXPONENT_BITS: u32 = Self::LAYOUT.exponent_bits();
            /// The width of the mantissa field, which leaves out the leading bit.
            pub const MANTISSA_BITS: u32 = Self::LAYOUT.mantissa_bits();
            /// What the exponent field holds for 2^0.
            pub const BIAS: i32 = Self::LAYOUT.bias();
            /// The number 1.
            pub const ONE: Self = Self::from_f32(1.0);
            /// The largest finite value.
            pub const MAX: Self = Self(Self::LAYOUT.largest_code() as u8);
            /// The least finite value.
            pub const MIN: Self = match Self::LAYOUT.sign_bit() as u8 {
                0 => Self(0),
                sign => Self(Self::MAX.0 | sign),
            };
            /// The gap from 1 to the next value up.
            pub const EPSILON: Self = Self::from_f64(Self::LAYOUT.epsilon());
            /// The smallest normal value above zero.
            pub const MIN_POSITIVE: Self = Self::from_f64(Self::LAYOUT.smallest_normal());

            /// The value with this code. Bits above the format's width are ignored.
            #[inline]
            pub const fn from_bits(bits: u8) -> Self {
                Self(Self(bits).to_bits())
            }

            /// The code.
            #[inline]
            pub const fn to_bits(self) -> u8 {
                self.0 & const { Self::LAYOUT.all_ones() as u8 }
            }

            /// The nearest value, ties to even. Overflow gives infinity where there is one, and
            /// otherwise the largest value. Where there is no NaN, NaN gives zero, as with `as i32`.
            #[inline]
            pub const fn from_f32(value: f32) -> Self {
                Self(encode(Self::LAYOUT, value))
            }

            /// As [`from_f32`](Self::from_f32), in one rounding from an f64.
            #[inline]
            pub const fn from_f64(value: f64) -> Self {
                Self::from_f32(round_to_odd(value))
            }

            /// The exact value.
            #[inline]
            pub const fn to_f32(self) -> f32 {
                Self::VALUES[self.0 as usize]
            }

            /// Whether it is NaN.
            #[inline]
            pub const fn is_nan(self) -> bool {
                Self::LAYOUT.is_nan(self.0 as u64)
            }

            /// Whether it is positive or negative infinity.
            #[inline]
            pub const fn is_infinite(self) -> bool {
                !self.is_finite() && !self.is_nan()
            }

            /// Whether it is neither infinite nor NaN.
            #[inline]
            pub const fn is_finite(self) -> bool {
                self.0 & Self::LAYOUT.magnitude_mask() as u8 <= Self::MAX.0 && !self.is_nan()
            }

            /// Whether it is 0 or -0.
            #[inline]
            pub const fn is_zero(self) -> bool {
                let magnitude = self.0 & Self::LAYOUT.magnitude_mask() as u8;
                magnitude == 0 && Self::LAYOUT.is_signed() && !self.is_nan()
            }
        }

        $(feature!($type, $feature);)*
        operators!($type: Add add AddAssign add_assign, Sub sub SubAssign sub_assign);
        operators!($type: Mul mul MulAssign mul_assign, Div div DivAssign div_assign);

        impl ops::Neg for $type {
            type Output = f32;

            #[inline]
            fn neg(self) -> f32 {
                -self.to_f32()
            }
        }

        impl PartialEq for $type {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.to_bits() == other.to_bits()
            }
        }

        impl hash::Hash for $type {
            fn hash<H: hash::Hasher>(&self, state: &mut H) {
                self.to_bits().hash(state);
            }
        }

        impl From<$type> for f32 {
            #[inline]
            fn from(value: $type) -> Self {
                value.to_f32()
            }
        }

        impl From<$type> for f64 {
            #[inline]
            fn from(value: $type) -> Self {
                value.to_f32().into()
            }
        }

        impl From<$type> for Code {
            fn from(value: $type) -> Self {
                Self { format: $type::FORMAT, bits: value.to_bits().into() }
            }
        }

        /// Reads any text that [`Number`](crate::Number) does, and rounds once, as `from_f32` would.
        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                parse(Self::LAYOUT, text, |value| Self::from_f64(value).0).map(Self)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }
    )*};
}

scalars! {
    /// OCP's E4M3, `float8_e4m3fn`. It saturates at ±448, so only NaN gives NaN.
    ///
    /// ```
    /// use narrowcast::{Cast, F8E4M3};
    ///
    /// const PI: F8E4M3 = F8E4M3::from_f32(std::f32::consts::PI);
    /// assert_eq!((PI.to_bits(), PI.to_f32(), PI * PI), (0x45, 3.25, 10.5625));
    /// assert_eq!("1e9".parse::<F8E4M3>()?, F8E4M3::MAX);
    ///
    /// let mut codes = [F8E4M3::ZERO; 2];
    /// narrowcast::convert(Cast::to(F8E4M3::FORMAT), &[3.2f32, 1.0], &mut codes)?;
    /// assert_eq!(codes, [PI, F8E4M3::ONE]);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    F8E4M3 = FLOAT8_E4M3FN: element, subnormals, nan;
    /// OCP's E5M2, `float8_e5m2`, up to 57344. Overflow gives infinity.
    F8E5M2 = FLOAT8_E5M2: element, subnormals, nan, infinity;
    /// The IEEE-style `float8_e4m3`, up to 240. The usual fp8 is [`F8E4M3`].
    F8E4M3Ieee = FLOAT8_E4M3: element, subnormals, nan, infinity;
    /// `float8_e3m4`, up to 15.5. Overflow gives infinity.
    F8E3M4 = FLOAT8_E3M4: element, subnormals, nan, infinity;
    /// `float8_e4m3fnuz`, which has no -0 and saturates at ±240.
    F8E4M3Fnuz = FLOAT8_E4M3FNUZ: element, subnormals, nan;
    /// `float8_e5m2fnuz`, which has no -0 and saturates at ±57344.
    F8E5M2Fnuz = FLOAT8_E5M2FNUZ: element, subnormals, nan;
    /// `float8_e4m3b11fnuz`, which has no -0 and saturates at ±30.
    F8E4M3B11Fnuz = FLOAT8_E4M3B11FNUZ: element, subnormals, nan;
    /// The MX scale `float8_e8m0fnu`: a power of two. It has no zero, so 0 and the default are
    /// 2^-127. A negative number gives NaN, and a tie rounds up.
    F8E8M0 = FLOAT8_E8M0FNU: element, nan;
    /// `float6_e2m3fn`, which saturates at ±7.5. It takes a whole byte, where tensors are packed.
    F6E2M3 = FLOAT6_E2M3FN: subnormals, no_nan;
    /// `float6_e3m2fn`, which saturates at ±28. It takes a whole byte, where tensors are packed.
    F6E3M2 = FLOAT6_E3M2FN: subnormals, no_nan;
    /// `float4_e2m1fn`, which saturates at ±6. It takes a whole byte, where tensors are packed.
    F4E2M1 = FLOAT4_E2M1FN: subnormals, no_nan;
}
