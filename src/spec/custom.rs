//! Custom float formats: making them, and their names.

use super::error::{Error, Result};
use super::float::{FloatFormat, Specials};
use super::names::look_up;

impl FloatFormat {
    /// A custom format. The bias defaults to 2^(e-1) - 1, or 2^(e-1) for [`Specials::Fnuz`].
    ///
    /// Fails unless float64 holds every value of the format.
    pub fn new(
        exponent_bits: u32,
        mantissa_bits: u32,
        specials: Specials,
        bias: Option<i32>,
    ) -> Result<Self> {
        let refuse = |why: &str| Err(Error::InvalidFormat(why.to_owned()));
        if !(1..=11).contains(&exponent_bits) || mantissa_bits > 52 {
            return refuse("it needs 1 to 11 exponent bits and at most 52 mantissa bits");
        }
        if specials == Specials::Fnu {
            return refuse("only float8_e8m0fnu has no sign");
        }
        if specials == Specials::Ieee && (exponent_bits < 2 || mantissa_bits == 0) {
            return refuse("infinity and NaN need 2 exponent bits and 1 mantissa bit");
        }
        let mut format = Self::standard(exponent_bits as u8, mantissa_bits as u8, specials);
        if let Some(bias) = bias {
            format = format.biased_by(bias.clamp(i16::MIN.into(), i16::MAX.into()) as i16);
        }
        if format.largest_code() == 0 {
            return refuse("it holds no number but zero");
        }
        if format.emax() > 1023 || format.least_exponent() < -1074 {
            return refuse("float64 does not hold all of its values; try another bias");
        }
        Ok(format)
    }

    /// The same format, writing these codes for +NaN and -NaN. Fails unless both are NaN in it.
    pub fn with_nan_codes(self, positive: u64, negative: u64) -> Result<Self> {
        match [positive, negative].into_iter().find(|&c| c > self.all_ones() || !self.is_nan(c)) {
            Some(code) => Err(Error::InvalidFormat(format!("{code:#X} is not a NaN in it"))),
            None => Ok(self.writing_nan(positive, negative)),
        }
    }
}

const SPECIALS: &[(&str, Specials)] = &[
    ("ieee", Specials::Ieee),
    ("fn", Specials::Fn),
    ("fnuz", Specials::Fnuz),
    ("none", Specials::None),
];

/// Parses what follows `custom:`.
pub(super) fn parse_custom(text: &str) -> Result<FloatFormat> {
    let malformed = || {
        let form = "custom:e6m5[:ieee|fn|fnuz|none][:bias=N][:nan=0xPLUS[,0xMINUS]]";
        Error::InvalidFormat(format!("write it as {form}"))
    };
    let hex = |code: &str| u64::from_str_radix(code.trim().strip_prefix("0x")?, 16).ok();
    let mut fields = text.split(':');
    let widths = fields.next().and_then(|widths| {
        let (exponent, mantissa) = widths.strip_prefix('e')?.split_once('m')?;
        Some((exponent.parse().ok()?, mantissa.parse().ok()?))
    });
    let (exponent_bits, mantissa_bits) = widths.ok_or_else(malformed)?;
    let (mut specials, mut bias, mut nan) = (None, None, None);
    for field in fields {
        let repeated = match field.split_once('=') {
            None => specials.replace(look_up("kind of specials", field, SPECIALS)?).is_some(),
            Some(("bias", value)) => {
                bias.replace(value.parse().map_err(|_| malformed())?).is_some()
            }
            Some(("nan", codes)) => {
                let (plus, minus) = codes.split_once(',').unwrap_or((codes, codes));
                nan.replace(hex(plus).zip(hex(minus)).ok_or_else(malformed)?).is_some()
            }
            Some(_) => return Err(malformed()),
        };
        if repeated {
            return Err(malformed());
        }
    }
    let specials = specials.unwrap_or(Specials::Ieee);
    let format = FloatFormat::new(exponent_bits, mantissa_bits, specials, bias)?;
    nan.map_or(Ok(format), |(plus, minus)| format.with_nan_codes(plus, minus))
}

pub(super) fn custom_name(format: FloatFormat) -> String {
    let (exponent_bits, mantissa_bits) = (format.exponent_bits(), format.mantissa_bits());
    let standard =
        FloatFormat::standard(exponent_bits as u8, mantissa_bits as u8, format.specials());
    let specials = SPECIALS.iter().find(|(_, specials)| *specials == format.specials());
    let mut name = format!("custom:e{exponent_bits}m{mantissa_bits}:");
    name.extend(specials.map(|(name, _)| *name));
    if format.bias() != standard.bias() {
        name += &format!(":bias={}", format.bias());
    }
    let nan = |format: FloatFormat| format.nan_code(false).zip(format.nan_code(true));
    if let Some((plus, minus)) = nan(format).filter(|codes| Some(*codes) != nan(standard)) {
        name += &format!(":nan={plus:#X},{minus:#X}");
    }
    name
}
