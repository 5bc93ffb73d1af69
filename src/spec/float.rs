//! Floating-point formats as data.

/// Which codes of a float format are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// The top exponent holds infinity and NaN.
    Ieee,
    /// No infinity; only the all-ones magnitude is NaN.
    Fn,
    /// No infinity and no -0, whose code is the one NaN.
    Fnuz,
    /// Every code is a number.
    None,
    /// No sign, no zero and no infinity; all-ones is NaN. Only `float8_e8m0fnu` is like this.
    Fnu,
}

/// The layout of a binary floating-point number: a sign, an exponent and a mantissa.
///
/// ```
/// use narrowcast::{FloatFormat, Format, Specials};
///
/// let e6m5 = Format::from(FloatFormat::new(6, 5, Specials::Ieee, None)?);
/// assert_eq!(e6m5, "custom:e6m5".parse()?);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    exponent_bits: u8,
    mantissa_bits: u8,
    specials: Specials,
    bias: i16,
    /// The codes written for +NaN and -NaN.
    nan: [u64; 2],
}

impl FloatFormat {
    /// A format with the default bias and NaN codes.
    pub(super) const fn standard(exponent_bits: u8, mantissa_bits: u8, specials: Specials) -> Self {
        let bias = (1 << (exponent_bits - 1)) - !matches!(specials, Specials::Fnuz) as i16;
        let format = Self { exponent_bits, mantissa_bits, specials, bias, nan: [0; 2] };
        let nan = match specials {
            Specials::Ieee => (format.largest_code() + 1) | 1 << (mantissa_bits - 1),
            Specials::Fn | Specials::Fnu => format.magnitude_mask(),
            Specials::Fnuz => format.sign_bit(),
            Specials::None => return format,
        };
        format.writing_nan(nan, nan | format.sign_bit())
    }

    pub(super) const fn writing_nan(self, positive: u64, negative: u64) -> Self {
        Self { nan: [positive, negative], ..self }
    }

    pub(super) const fn biased_by(self, bias: i16) -> Self {
        Self { bias, ..self }
    }

    /// The width of the exponent field.
    #[inline]
    pub const fn exponent_bits(self) -> u32 {
        self.exponent_bits as u32
    }

    /// The width of the mantissa field, which leaves out the leading bit.
    #[inline]
    pub const fn mantissa_bits(self) -> u32 {
        self.mantissa_bits as u32
    }

    /// What the exponent field holds for 2^0.
    #[inline]
    pub const fn bias(self) -> i32 {
        self.bias as i32
    }

    /// Which codes are not ordinary numbers.
    #[inline]
    pub const fn specials(self) -> Specials {
        self.specials
    }

    /// Whether there is a sign bit.
    #[inline]
    pub const fn is_signed(self) -> bool {
        !matches!(self.specials, Specials::Fnu)
    }

    /// The width of a code.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.is_signed() as u32 + self.exponent_bits() + self.mantissa_bits()
    }

    /// The exponent of the smallest normal value.
    #[inline]
    pub const fn emin(self) -> i32 {
        self.is_signed() as i32 - self.bias()
    }

    /// The exponent of the largest value.
    #[inline]
    pub const fn emax(self) -> i32 {
        (self.largest_code() >> self.mantissa_bits) as i32 - self.bias()
    }

    /// The code of the largest finite value.
    #[inline]
    pub const fn largest_code(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
            Specials::Fn | Specials::Fnu => self.magnitude_mask() - 1,
            Specials::Fnuz | Specials::None => self.magnitude_mask(),
        }
    }

    /// The largest finite value, to the nearest float32.
    pub(crate) fn largest_value(self) -> f32 {
        let code = self.largest_code();
        let is_normal = code >> self.mantissa_bits != 0;
        let significand =
            code & ((1 << self.mantissa_bits) - 1) | u64::from(is_normal) << self.mantissa_bits;
        let exponent = self.emax().max(self.emin());
        (significand as f64 * 0.5f64.powi(self.mantissa_bits.into()) * 2f64.powi(exponent)) as f32
    }

    /// The code of +infinity, if there is one.
    #[inline]
    pub const fn infinity_code(self) -> Option<u64> {
        match self.specials {
            Specials::Ieee => Some(self.largest_code() + 1),
            _ => None,
        }
    }

    /// The code written for a NaN of this sign, if there is one.
    #[inline]
    pub const fn nan_code(self, negative: bool) -> Option<u64> {
        match self.specials {
            Specials::None => None,
            _ => Some(self.nan[negative as usize]),
        }
    }

    /// Whether `code` is a NaN.
    #[inline]
    pub const fn is_nan(self, code: u64) -> bool {
        let magnitude = code & self.magnitude_mask();
        match self.specials {
            Specials::Ieee => magnitude > self.largest_code() + 1,
            Specials::Fnuz => code & self.all_ones() == self.sign_bit(),
            _ => magnitude > self.largest_code(),
        }
    }

    /// The exponent of the smallest value above zero.
    #[inline]
    pub(crate) const fn least_exponent(self) -> i32 {
        self.emin() - self.mantissa_bits() as i32
    }

    /// The sign bit in place, or 0 where there is none.
    #[inline]
    pub(crate) const fn sign_bit(self) -> u64 {
        self.all_ones() ^ self.magnitude_mask()
    }

    #[inline]
    pub(crate) const fn magnitude_mask(self) -> u64 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    #[inline]
    pub(crate) const fn all_ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// Whether the 32-bit kernels take this format: float32 holds its values, and its subnormals
    /// are either normal in float32 or lie where float32's do. All others take the wide path.
    #[inline]
    pub(crate) const fn is_narrow(self) -> bool {
        let low_end_fits = self.emin() == -126 || self.least_exponent() >= -126;
        !self.is_signed()
            || (self.bits() <= 32 && self.mantissa_bits <= 23 && self.emax() <= 127 && low_end_fits)
    }
}
