//! One code of a format: its fields, its class, its neighbours, its value, and rounding to one.

use std::{fmt, num::FpCategory};

use super::value::Number;
use crate::reference::{self, Exact};
use crate::spec::{Cast, Error, FloatFormat, Format, Key, Losses, Overflow, Result};

/// The bits of one element of a real format. [`Cast::encode`](crate::Cast::encode) makes one from
/// a number. It prints in hexadecimal.
///
/// ```
/// use narrowcast::{Code, Fields, Format};
///
/// let code = Code::new(Format::FLOAT32, (-6.25f32).to_bits().into())?;
/// assert_eq!(code.fields(), Some(Fields { sign: 1, exponent: 129, mantissa: 0x48_0000 }));
/// assert_eq!(code.next_up().unwrap().value().to_string(), "-6.249999523162841796875");
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub(super) format: Format,
    pub(super) bits: u64,
}

/// The three fields of a float's code, as they are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fields {
    /// 1 for a negative number. Always 0 in a format with no sign.
    pub sign: u64,
    /// The exponent plus the bias.
    pub exponent: u64,
    /// The bits after the binary point.
    pub mantissa: u64,
}

fn check_width(what: &str, value: u64, width: u32, format: Format) -> Result<()> {
    let largest = u64::MAX.unbounded_shr(64 - width);
    if value <= largest {
        return Ok(());
    }
    Err(Error::InvalidNumber(format!(
        "{value:#X} is not {what} of {format}, whose largest is {largest:#X}"
    )))
}

impl Code {
    /// Fails if `bits` is not a code of the format, or the format is complex.
    pub fn new(format: Format, bits: u64) -> Result<Self> {
        if format.is_complex() {
            let part = format.part();
            return Err(Error::InvalidNumber(format!(
                "{format} is two codes of {part}; take each in turn"
            )));
        }
        let width = if format == Format::BOOL { 1 } else { format.bits() };
        check_width("a code", bits, width, format).map(|()| Self { format, bits })
    }

    /// Joins the fields of a float. Fails if one is out of range, or the format is not a float.
    pub fn from_fields(format: Format, fields: Fields) -> Result<Self> {
        let Some(float) = format.as_float() else {
            return Err(Error::InvalidNumber(format!("{format} has no exponent and mantissa")));
        };
        let Fields { sign, exponent, mantissa } = fields;
        check_width("a sign", sign, float.is_signed().into(), format)?;
        check_width("an exponent", exponent, float.exponent_bits(), format)?;
        check_width("a mantissa", mantissa, float.mantissa_bits(), format)?;
        let bits = (sign * float.sign_bit()) | exponent << float.mantissa_bits() | mantissa;
        Ok(Self { format, bits })
    }

    /// The format that it is in.
    pub const fn format(self) -> Format {
        self.format
    }

    /// The code itself. A negative integer is not sign-extended.
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// The sign, exponent and mantissa, if the format is a float.
    pub fn fields(self) -> Option<Fields> {
        let float = self.format.as_float()?;
        Some(Fields {
            sign: (self.bits & float.sign_bit() != 0).into(),
            exponent: (self.bits & float.magnitude_mask()) >> float.mantissa_bits(),
            mantissa: self.bits & ((1 << float.mantissa_bits()) - 1),
        })
    }

    /// What kind of value it is. An integer is zero or normal.
    pub fn classify(self) -> FpCategory {
        let below_normal =
            |float: FloatFormat, significand| significand >> float.mantissa_bits() == 0;
        match (self.exact(), self.format.as_float()) {
            (Exact::Nan { .. }, _) => FpCategory::Nan,
            (Exact::Infinite { .. }, _) => FpCategory::Infinite,
            (Exact::Finite { significand: 0, .. }, _) => FpCategory::Zero,
            (Exact::Finite { significand, .. }, Some(float))
                if below_normal(float, significand) =>
            {
                FpCategory::Subnormal
            }
            _ => FpCategory::Normal,
        }
    }

    /// The exact value.
    pub fn value(self) -> Number {
        Number::of(self.exact())
    }

    /// The least value above this one, which may be infinity. `None` at the top, and for NaN.
    pub fn next_up(self) -> Option<Self> {
        self.step(true)
    }

    /// The greatest value below this one. `None` at the bottom, and for NaN.
    pub fn next_down(self) -> Option<Self> {
        self.step(false)
    }

    fn exact(self) -> Exact {
        Exact::decode(self.format, self.bits)
    }

    fn step(self, up: bool) -> Option<Self> {
        let bits = match (self.format.as_float(), self.format.as_integer()) {
            (Some(float), _) => step_float(float, self.bits, up)?,
            (_, Some(integer)) => {
                let code = |value: i128| value.rem_euclid(1 << integer.bits()) as u64;
                let (end, step) = if up { (integer.max(), 1) } else { (integer.min(), -1) };
                (self.bits != code(end)).then(|| code(i128::from(self.bits) + step))?
            }
            _ => Some(u64::from(up)).filter(|&next| next != self.bits)?,
        };
        Some(Self { bits, ..self })
    }
}

fn step_float(float: FloatFormat, bits: u64, up: bool) -> Option<u64> {
    let (sign, magnitude) = (bits & float.sign_bit(), bits & float.magnitude_mask());
    let top = float.infinity_code().unwrap_or(float.largest_code());
    match magnitude {
        _ if float.is_nan(bits) => None,
        0 if up => Some(1),
        0 => float.is_signed().then(|| float.sign_bit() | 1),
        _ if up == (sign == 0) => (magnitude < top).then(|| bits + 1),
        1 if !float.has_negative_zero() => Some(0),
        _ => Some(bits - 1),
    }
}

impl Cast {
    /// Rounds one number to the cast's format, once, and says what was lost.
    ///
    /// It follows the rules for slices, with one exception: a number that does not fit an integer
    /// format is an error unless an overflow policy is chosen.
    ///
    /// ```
    /// use narrowcast::{Cast, Format, Number, Overflow};
    ///
    /// let (third, _) = Cast::to(Format::FLOAT16).encode(Number::ratio(1, 3)?)?;
    /// assert_eq!(third.bits(), 0x3555);
    ///
    /// let int8 = Cast::to(Format::INT8);
    /// assert!(int8.encode(300).is_err());
    /// assert_eq!(int8.overflow(Overflow::Wrap).encode(300)?.0.bits(), 44);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    pub fn encode(mut self, number: impl Into<Number>) -> Result<(Code, Losses)> {
        let (number, to_integer) = (number.into(), self.format.as_integer().is_some());
        self.check(&Format::FLOAT64)?;
        if to_integer {
            self.overflow.get_or_insert(Overflow::Error);
        }
        let random = Key::new(self.seed).bits(self.first_index);
        let outcome = reference::encode(self, number.cut_short(to_integer), random);
        if outcome.undefined {
            let value = number.to_string();
            let value = if value.len() > 40 { format!("{number:.16e}") } else { value };
            return Err(Error::NoResult {
                index: self.first_index,
                value,
                number: number.to_f64(),
                via: None,
                to: self.format,
            });
        }
        Ok((Code::new(self.format, outcome.code)?, outcome.losses()))
    }
}

impl From<Code> for Number {
    fn from(code: Code) -> Self {
        code.value()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.format.bits().div_ceil(4) as usize;
        f.pad(&format!("0x{:0digits$X}", self.bits))
    }
}
