//! How one element is stored: the named formats, and what they have in common.

use super::float::{FloatFormat, Specials};

/// How one element of a tensor is stored.
///
/// Parse one from its name or an alias, in any case:
///
/// ```
/// use narrowcast::Format;
///
/// assert_eq!("BF16".parse::<Format>()?, Format::BFLOAT16);
/// assert_eq!("e4m3".parse::<Format>()?, Format::FLOAT8_E4M3FN);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Format(pub(crate) Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Float(FloatFormat),
    Integer(IntegerFormat),
    Bool,
    Complex(FloatFormat),
}

/// The layout of an integer. Signed ones are two's complement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntegerFormat {
    bits: u8,
    signed: bool,
}

impl IntegerFormat {
    /// The width of a code.
    pub const fn bits(self) -> u32 {
        self.bits as u32
    }

    /// Whether it holds negative numbers.
    pub const fn is_signed(self) -> bool {
        self.signed
    }

    /// The least value.
    pub const fn min(self) -> i128 {
        if self.signed { -self.max() - 1 } else { 0 }
    }

    /// The greatest value.
    pub const fn max(self) -> i128 {
        (1 << (self.bits - self.signed as u8)) - 1
    }
}

/// Declares each named format's constant, and the list of all with their names.
macro_rules! named_formats {
    ($($(#[$doc:meta])* $constant:ident $name:literal = $kind:expr;)*) => {
        impl Format {
            $($(#[$doc])* pub const $constant: Self = Self($kind);)*

            /// Every named format.
            pub const ALL: &[Self] = &[$(Self::$constant),*];
            pub(super) const NAMES: &[&str] = &[$($name),*];
        }
    };
}

const fn float(exponent_bits: u8, mantissa_bits: u8, specials: Specials) -> FloatFormat {
    FloatFormat::standard(exponent_bits, mantissa_bits, specials)
}

const fn integer(bits: u8, signed: bool) -> Kind {
    Kind::Integer(IntegerFormat { bits, signed })
}

named_formats! {
    /// IEEE double precision.
    FLOAT64 "float64" = Kind::Float(float(11, 52, Specials::Ieee));
    /// IEEE single precision.
    FLOAT32 "float32" = Kind::Float(float(8, 23, Specials::Ieee));
    /// IEEE half precision, up to 65504.
    FLOAT16 "float16" = Kind::Float(float(5, 10, Specials::Ieee));
    /// The top half of a float32.
    BFLOAT16 "bfloat16" = Kind::Float(float(8, 7, Specials::Ieee).writing_nan(0x7FC0, 0x7FC0));
    /// OCP's E5M2, up to 57344, with infinity.
    FLOAT8_E5M2 "float8_e5m2" = Kind::Float(float(5, 2, Specials::Ieee).writing_nan(0x7F, 0xFF));
    /// IEEE-style e4m3, up to 240. The usual fp8 is [`Self::FLOAT8_E4M3FN`].
    FLOAT8_E4M3 "float8_e4m3" = Kind::Float(float(4, 3, Specials::Ieee));
    /// IEEE-style e3m4, up to 15.5.
    FLOAT8_E3M4 "float8_e3m4" = Kind::Float(float(3, 4, Specials::Ieee));
    /// OCP's E4M3, up to 448, with no infinity.
    FLOAT8_E4M3FN "float8_e4m3fn" = Kind::Float(float(4, 3, Specials::Fn));
    /// e5m2 with no infinity and no -0, up to 57344.
    FLOAT8_E5M2FNUZ "float8_e5m2fnuz" = Kind::Float(float(5, 2, Specials::Fnuz));
    /// e4m3 with no infinity and no -0, up to 240.
    FLOAT8_E4M3FNUZ "float8_e4m3fnuz" = Kind::Float(float(4, 3, Specials::Fnuz));
    /// e4m3 with bias 11, no infinity and no -0, up to 30.
    FLOAT8_E4M3B11FNUZ "float8_e4m3b11fnuz" = Kind::Float(float(4, 3, Specials::Fnuz).biased_by(11));
    /// fp6 up to 7.5, with no NaN.
    FLOAT6_E2M3FN "float6_e2m3fn" = Kind::Float(float(2, 3, Specials::None));
    /// fp6 up to 28, with no NaN.
    FLOAT6_E3M2FN "float6_e3m2fn" = Kind::Float(float(3, 2, Specials::None));
    /// fp4 up to 6, with no NaN.
    FLOAT4_E2M1FN "float4_e2m1fn" = Kind::Float(float(2, 1, Specials::None));
    /// The MX scale 2^(code - 127), with no sign and no zero.
    FLOAT8_E8M0FNU "float8_e8m0fnu" = Kind::Float(float(8, 0, Specials::Fnu));
    /// A signed integer of 4 bits, two to a byte.
    INT4 "int4" = integer(4, true);
    /// `i8`.
    INT8 "int8" = integer(8, true);
    /// `i16`.
    INT16 "int16" = integer(16, true);
    /// `i32`.
    INT32 "int32" = integer(32, true);
    /// `i64`.
    INT64 "int64" = integer(64, true);
    /// `u8`.
    UINT8 "uint8" = integer(8, false);
    /// `u16`.
    UINT16 "uint16" = integer(16, false);
    /// `u32`.
    UINT32 "uint32" = integer(32, false);
    /// `u64`.
    UINT64 "uint64" = integer(64, false);
    /// One byte, 0 or 1.
    BOOL "bool" = Kind::Bool;
    /// A real then an imaginary float16.
    COMPLEX32 "complex32" = Kind::Complex(float(5, 10, Specials::Ieee));
    /// A real then an imaginary float32.
    COMPLEX64 "complex64" = Kind::Complex(float(8, 23, Specials::Ieee));
    /// A real then an imaginary float64.
    COMPLEX128 "complex128" = Kind::Complex(float(11, 52, Specials::Ieee));
}

impl Format {
    /// The float layout, if this is a real floating-point format.
    pub const fn as_float(self) -> Option<FloatFormat> {
        match self.0 {
            Kind::Float(float) => Some(float),
            _ => None,
        }
    }

    /// The integer layout, if this is an integer format.
    pub const fn as_integer(self) -> Option<IntegerFormat> {
        match self.0 {
            Kind::Integer(integer) => Some(integer),
            _ => None,
        }
    }

    /// Whether an element is a real and an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self.0, Kind::Complex(_))
    }

    /// The format of each part of a complex number. A real format is its own part.
    pub const fn part(self) -> Self {
        match self.0 {
            Kind::Complex(part) => Self(Kind::Float(part)),
            _ => self,
        }
    }

    /// The width of a code.
    pub const fn bits(self) -> u32 {
        match self.0 {
            Kind::Float(float) => float.bits(),
            Kind::Integer(integer) => integer.bits(),
            Kind::Bool => 8,
            Kind::Complex(part) => 2 * part.bits(),
        }
    }

    /// The bits that an element takes in memory. Codes under 8 bits pack densely, the first in the
    /// lowest bits. Wider ones fill the low bits of 1, 2, 4, 8 or 16 little-endian bytes.
    pub const fn storage_bits(self) -> u32 {
        match self.bits() {
            bits @ ..8 => bits,
            bits => bits.next_power_of_two(),
        }
    }

    /// The bytes that `len` elements take, or `u64::MAX` if that is more.
    pub const fn bytes_for(self, len: u64) -> u64 {
        let bytes = (len as u128 * self.storage_bits() as u128).div_ceil(8);
        if bytes > u64::MAX as u128 { u64::MAX } else { bytes as u64 }
    }

    /// A signed integer of any width, which has no name. Shaders use one for working values.
    pub(crate) const fn signed_integer(bits: u32) -> Self {
        Self(Kind::Integer(IntegerFormat { bits: bits as u8, signed: true }))
    }

    /// The float layout, if the 32-bit kernels take this format.
    pub(crate) const fn as_narrow(self) -> Option<FloatFormat> {
        match self.0 {
            Kind::Float(float) if float.is_narrow() => Some(float),
            _ => None,
        }
    }
}

impl From<FloatFormat> for Format {
    fn from(float: FloatFormat) -> Self {
        Self(Kind::Float(float))
    }
}
