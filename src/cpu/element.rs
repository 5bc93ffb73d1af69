//! One element between float32 and a narrow format, with no branch on its value.
//!
//! The general loops are plain loops over these functions, which the compiler turns into SIMD.

use super::losses::Encoded;
use super::rounding::{SpecialCodes, increment, keeps_infinity};
use crate::spec::{FloatFormat, Overflow, Rounding, Specials};

pub(super) const SIGN: u32 = 0x8000_0000;
pub(super) const INFINITY: u32 = 0x7F80_0000;
pub(super) const NAN: u32 = 0x7FC0_0000;

/// The code nearest to an f32, ties to even. NaN gives code 0 in a format with no NaN.
#[inline]
pub(crate) const fn encode_scalar(format: FloatFormat, overflow: Overflow, f32_bits: u32) -> u32 {
    Encoder::new(format, Rounding::NearestEven, overflow).encode::<false>(f32_bits, 0).code
}

/// The f32 bits of a code. A NaN keeps its sign, but not its payload.
#[inline]
pub(crate) const fn decode_scalar(format: FloatFormat, code: u32) -> u32 {
    Decoder::new(format).decode(code)
}

#[inline(always)]
pub(super) const fn pick(condition: bool, yes: u32, no: u32) -> u32 {
    if condition { yes } else { no }
}

/// The lesser of two numbers under 2^31. Before AVX-512, x86 compares only signed lanes well.
#[inline(always)]
pub(super) const fn min(a: u32, b: u32) -> u32 {
    pick(less(a, b), a, b)
}

#[inline(always)]
pub(super) const fn max(a: u32, b: u32) -> u32 {
    pick(less(a, b), b, a)
}

#[inline(always)]
pub(super) const fn less(a: u32, b: u32) -> bool {
    (a as i32) < b as i32
}

/// The f32 bits of 2^`exponent`, from 2^-149 up.
#[inline(always)]
pub(super) const fn power_of_two(exponent: i32) -> u32 {
    if exponent < -126 { 1 << (exponent + 149) } else { ((exponent + 127) as u32) << 23 }
}

/// Takes a narrow format's codes to f32 bits.
#[derive(Clone, Copy)]
pub(super) struct Decoder {
    pub magnitude_mask: u32,
    pub largest: u32,
    /// This shift takes the mantissa to where float32 has it.
    shift: u32,
    sign_shift: u32,
    sign_mask: u32,
    rebias: u32,
    /// Magnitudes below this are `magnitude * step`, and at least `least`.
    first_normal: u32,
    step: f32,
    least: u32,
    infinity: u32,
    /// The code of -0, where that is the NaN.
    signless_nan: u32,
}

impl Decoder {
    #[inline(always)]
    pub const fn new(format: FloatFormat) -> Self {
        let (signed, mantissa_bits) = (format.is_signed(), format.mantissa_bits());
        // With float32's own exponent range, subnormals need only the shift.
        let aligned = format.bias() == 127;
        Self {
            magnitude_mask: format.magnitude_mask() as u32,
            largest: format.largest_code() as u32,
            shift: 23 - mantissa_bits,
            sign_shift: 32 - format.bits(),
            sign_mask: pick(signed, SIGN, 0),
            rebias: ((127 - format.bias()) << 23) as u32,
            first_normal: pick(aligned, 0, 1 << mantissa_bits),
            step: if aligned { 1.0 } else { f32::from_bits(power_of_two(format.least_exponent())) },
            least: pick(signed, 0, power_of_two(-127)),
            infinity: match format.infinity_code() {
                Some(code) => code as u32,
                None => 0,
            },
            signless_nan: pick(matches!(format.specials(), Specials::Fnuz), SIGN, 1),
        }
    }

    /// The value of a finite code of a signed format.
    #[inline(always)]
    pub const fn finite(self, code: u32) -> u32 {
        self.size(code & self.magnitude_mask) | code << self.sign_shift & SIGN
    }

    #[inline(always)]
    const fn size(self, magnitude: u32) -> u32 {
        let subnormal = (magnitude as i32 as f32 * self.step).to_bits();
        let normal = (magnitude << self.shift).wrapping_add(self.rebias);
        pick(less(magnitude, self.first_normal), subnormal, normal)
    }

    #[inline(always)]
    pub const fn decode(self, code: u32) -> u32 {
        let (magnitude, at_top) = (code & self.magnitude_mask, code << self.sign_shift);
        let special = pick(magnitude == self.infinity, INFINITY, NAN);
        let size = max(self.size(magnitude), self.least);
        let size = pick(less(self.largest, magnitude), special, size);
        pick(at_top == self.signless_nan && magnitude == 0, NAN, size | at_top & self.sign_mask)
    }
}

/// The f32 bits of a narrow format's largest value.
#[inline(always)]
pub(super) const fn largest(format: FloatFormat) -> u32 {
    let decoder = Decoder::new(format);
    decoder.size(decoder.largest)
}

/// Takes f32 bits to a narrow format's codes, in any rounding mode.
#[derive(Clone, Copy)]
pub(super) struct Encoder {
    /// float32's exponent field at the format's smallest normal value.
    least_field: u32,
    /// The bits that a normal value loses.
    cut: u32,
    /// For each sign, what rounding adds to a fraction of 31 bits.
    increments: [u32; 2],
    /// This is 1 if the code's parity is added to that.
    parity: u32,
    unsigned: bool,
    pub largest_code: u32,
    pub largest: u32,
    /// A negative code is `(magnitude ^ flip) + sign`, from this magnitude up.
    signed_from: u32,
    flip: u32,
    sign: u32,
    special: [SpecialCodes; 2],
    keeps_infinity: bool,
    has_nan: bool,
    refuses_overflow: bool,
}

impl Encoder {
    #[inline(always)]
    pub const fn new(format: FloatFormat, rounding: Rounding, policy: Overflow) -> Self {
        let unsigned = !format.is_signed();
        let rounding = match rounding {
            Rounding::NearestEven if unsigned => Rounding::NearestAway,
            other => other,
        };
        Self {
            least_field: pick(unsigned, 1, (format.emin() + 127) as u32),
            cut: 23 - format.mantissa_bits(),
            increments: [
                (increment(rounding, false) >> 33) as u32,
                (increment(rounding, true) >> 33) as u32,
            ],
            parity: matches!(rounding, Rounding::NearestEven) as u32,
            unsigned,
            largest_code: format.largest_code() as u32,
            largest: largest(format),
            signed_from: matches!(format.specials(), Specials::Fnuz) as u32,
            flip: 0,
            sign: format.sign_bit() as u32,
            special: [
                SpecialCodes::new(format, rounding, policy, false),
                SpecialCodes::new(format, rounding, policy, true),
            ],
            keeps_infinity: keeps_infinity(format, policy),
            has_nan: format.has_nan(),
            refuses_overflow: matches!(policy, Overflow::Error),
        }
    }

    /// Encodes a quantized integer of `bits`, which rounds as a float whose values are all subnormal.
    pub const fn symmetric(bits: u32, rounding: Rounding) -> Self {
        let (top, flip) = ((1 << (bits - 1)) - 1, (1 << bits) - 1);
        const fn clamp_to(code: u32) -> SpecialCodes {
            SpecialCodes { overflow: code as u64, infinity: code as u64, nan: 0 }
        }
        let float32 = crate::spec::Format::FLOAT32.as_narrow().unwrap();
        Self {
            least_field: 127 + bits,
            cut: 23 - bits,
            largest_code: top,
            largest: (top as f32).to_bits(),
            signed_from: 1,
            flip,
            sign: 1,
            special: [clamp_to(top), clamp_to((top ^ flip) + 1)],
            has_nan: false,
            ..Self::new(float32, rounding, Overflow::Clamp)
        }
    }

    /// The code of a magnitude, as if the exponent had no upper limit. Unless `BEYOND`, it is
    /// at most the largest value.
    #[inline(always)]
    pub const fn round<const RANDOM: bool, const BEYOND: bool>(
        self,
        size: u32,
        negative: bool,
        random: u32,
    ) -> u32 {
        // Taking `field - 1` from the exponent rebiases a value in the format's normal range, so
        // that its bits are the code followed by the fraction to discard. Under that range, it
        // leaves the significand with its leading bit, and each binade down cuts one more bit.
        let field = min(max(size >> 23, 1), self.least_field);
        let mut value = size - ((field - 1) << 23);
        let wanted = self.cut + self.least_field - field;
        let cut = min(wanted, 31);
        let increment = if RANDOM {
            value >>= min(wanted - cut, 31);
            let nearest = 0x3FFF_FFFF + (self.largest_code & 1 | self.unsigned as u32);
            pick(BEYOND & less(self.largest, size), nearest, random << 15)
        } else {
            pick(negative, self.increments[1], self.increments[0]) + (value >> cut & self.parity)
        };
        (value + (increment >> (31 - cut))) >> cut
    }

    #[inline(always)]
    pub const fn with_sign(self, magnitude: u32, negative: bool) -> u32 {
        let signed = negative & !less(magnitude, self.signed_from);
        pick(signed, (magnitude ^ self.flip).wrapping_add(self.sign), magnitude)
    }

    /// Any value's code. `random` holds 16 bits, which are used if `RANDOM`.
    #[inline(always)]
    pub const fn encode<const RANDOM: bool>(self, bits: u32, random: u32) -> Encoded<u32> {
        let (size, negative) = (bits & !SIGN, less(bits, 0));
        // e8m0's code 0 lies among float32's subnormals, and its binade is stretched to fit.
        let stretched = max(min(size, 1 << 23) * 2, 1 << 23) - (1 << 23);
        let stretched = pick(self.unsigned & less(size, 1 << 23), stretched, size);
        let magnitude = self.round::<RANDOM, true>(stretched, negative, random);

        let (nan, infinite) = (less(INFINITY, size), size == INFINITY);
        let beyond = (magnitude > self.largest_code) | (self.unsigned & (bits > SIGN));
        let overflowed = if infinite { !self.keeps_infinity } else { beyond & !nan };
        let [plus, minus] = self.special;
        let mut code = self.with_sign(magnitude, negative);
        code = pick(beyond, pick(negative, minus.overflow as u32, plus.overflow as u32), code);
        code = pick(infinite, pick(negative, minus.infinity as u32, plus.infinity as u32), code);
        code = pick(nan, pick(negative, minus.nan as u32, plus.nan as u32), code);
        Encoded {
            code,
            overflowed,
            became_zero: (magnitude == 0) & (size != 0) & !self.unsigned,
            nan,
            undefined: (nan & !self.has_nan) | (overflowed & self.refuses_overflow),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference;
    use crate::spec::{Cast, Format};

    #[test]
    fn scalars_equal_the_reference() {
        let narrow = Format::ALL.iter().filter_map(|format| format.as_narrow());
        for float in narrow.filter(|float| float.bits() <= 8) {
            let format = Format::from(float);
            for code in 0..1 << float.bits() {
                let exact = reference::convert(Cast::to(Format::FLOAT32), format, code.into(), 0);
                assert_eq!(u64::from(decode_scalar(float, code)), exact.code, "{format} {code}");
            }
            let tops = (0..1u32 << 14).map(|top| top << 18);
            for bits in tops.flat_map(|on| [on.wrapping_sub(1), on, on + 1]) {
                for policy in [Overflow::Ieee, Overflow::Nan, Overflow::Saturate, Overflow::Clamp] {
                    let cast = Cast::to(format).overflow(policy);
                    let exact = reference::convert(cast, Format::FLOAT32, bits.into(), 0);
                    let code = encode_scalar(float, policy, bits);
                    assert_eq!(u64::from(code), exact.code, "{format} {policy} {bits:#X}");
                }
            }
        }
    }
}
