//! From blocks' largest magnitudes to their stored scales, and from those to divisors.
//!
//! Magnitudes and divisors are f32 bits, and one buffer holds first the one and then the other.
//! A 16-bit scale leaves its divisor's low byte free, so its zero point travels there.

use crate::cpu::element::{
    Decoder, Encoder, INFINITY, NAN, largest, less, max, min, pick, power_of_two,
};
use crate::cpu::fast::whole_range::ZERO_POINT;
use crate::cpu::simd::{load, specialized, store, vectorized, words, words_mut};
use crate::spec::{
    FloatFormat, Format, MxRule, Overflow, Rounding, ScaleRecipe, ScaleRule, ScaleStorage, Scaling,
    Scheme,
};

const E4M3: FloatFormat = Format::FLOAT8_E4M3FN.as_narrow().unwrap();
const E8M0: FloatFormat = Format::FLOAT8_E8M0FNU.as_narrow().unwrap();
pub(super) const E4M3_NAN: u32 = 0x7F;
const ONE: u32 = power_of_two(0);
const MANTISSA: u32 = 0x7F_FFFF;

/// The bits of a largest magnitude that a caller gave. A negative one counts as NaN.
pub(super) fn given(amax: f32) -> u32 {
    if amax >= 0.0 { amax.abs().to_bits() } else { NAN }
}

/// The second level of scale, which gives the tensor's largest magnitude the largest block scale.
pub(super) fn tensor_scale(scheme: &Scheme, amax: u32) -> f32 {
    let storage = scheme.recipe().storage.format();
    let largest_scale = f32::from_bits(storage.as_float().map_or(NAN, largest));
    let quotient = f32::from_bits(amax) / (largest_scale * scheme.reach());
    f32::from_bits(match amax {
        0 => ONE,
        INFINITY.. => NAN,
        _ => quotient.to_bits().max(power_of_two(-117)),
    })
}

/// Replaces each largest magnitude by `rule`'s divisor, and stores its code of `N` bytes.
#[inline(always)]
fn apply<const N: usize>(blocks: &mut [u32], stored: &mut [u8], rule: impl Fn(u32) -> (u32, u32)) {
    for (block, stored) in blocks.iter_mut().zip(words_mut::<N>(stored)) {
        let (code, divisor) = rule(*block);
        (*stored, *block) = (store(code), divisor);
    }
}

/// Replaces each block's largest magnitude by its divisor, and writes its scale to `stored`.
pub(super) fn choose(scheme: &Scheme, tensor_scale: f32, blocks: &mut [u32], stored: &mut [u8]) {
    use {ScaleRule::*, ScaleStorage::*};
    let (reach, ScaleRecipe { storage, rule, .. }) = (scheme.reach(), scheme.recipe());
    match (storage, rule) {
        (Float32, Quotient) => as_float32(reach, 0, blocks, stored),
        (Float32, PowerOfTwo) => as_float32(reach, MANTISSA, blocks, stored),
        (E8m0, Exponent(rule)) => as_e8m0(scheme, rule, blocks, stored),
        (E4m3, Quotient | Search) => as_e4m3(reach, tensor_scale, blocks, stored),
        (Bfloat16 | Float16, Quotient) => {
            let (rule, codes) = (HalfScales::new(scheme), &mut *blocks);
            vectorized! {
                for block in codes {
                    *block = rule.code(*block);
                }
            };
            write(scheme, tensor_scale, blocks, Some(stored));
        }
        (Float32, Exponent(_) | Search)
        | (E8m0, Quotient | PowerOfTwo | Search)
        | (E4m3, PowerOfTwo | Exponent(_))
        | (Bfloat16 | Float16, PowerOfTwo | Exponent(_) | Search) => {
            unreachable!("no scale has this recipe")
        }
    }
}

/// The rule for scales of 16 bits.
#[derive(Clone, Copy)]
pub(super) struct HalfScales {
    encoder: Encoder,
    decoder: Decoder,
    least: u32,
    nan: u32,
    reach: f32,
}

impl HalfScales {
    pub fn new(scheme: &Scheme) -> Self {
        let format = stored_float(scheme);
        Self {
            encoder: Encoder::new(format, Rounding::NearestEven, Overflow::Clamp),
            decoder: Decoder::new(format),
            least: power_of_two(format.least_exponent().max(-126)),
            nan: format.nan_code(false).unwrap_or(0) as u32,
            reach: scheme.reach(),
        }
    }

    /// The scale of a block with this largest magnitude.
    #[inline(always)]
    pub fn code(self, amax: u32) -> u32 {
        let wanted = (f32::from_bits(amax) / self.reach).to_bits();
        let held = pick(amax == 0, ONE, min(max(wanted, self.least), self.encoder.largest));
        pick(less(amax, INFINITY), self.encoder.round::<false, false>(held, false, 0), self.nan)
    }

    /// The scale and the zero point of a block that reaches this far above zero and below it.
    #[inline(always)]
    pub fn code_with_zero_point(self, above: u32, below: u32) -> u32 {
        let [up, down] = [above, below].map(f32::from_bits);
        let is_finite = less(max(above, below), INFINITY);
        let half_width = ((f64::from(up) + f64::from(down)) / 2.0) as f32;
        let code = self.code(pick(is_finite, half_width.to_bits(), NAN));
        let steps = (down / f32::from_bits(self.decoder.finite(code))).min(2.0 * self.reach);
        // Adding 2^23 rounds to an integer, and leaves it in the low bits.
        let zero_point = (steps + 8_388_608.0).to_bits().wrapping_sub((self.reach + 0.5) as u32);
        code | pick(is_finite, zero_point << 16, 0)
    }
}

fn stored_float(scheme: &Scheme) -> FloatFormat {
    scheme.recipe().storage.format().as_narrow().expect("float32 holds every scale")
}

/// Rounds each quotient up until its `dropped` bits are zero.
fn as_float32(largest: f32, dropped: u32, blocks: &mut [u32], stored: &mut [u8]) {
    vectorized! {
        apply::<4>(blocks, stored, #[inline(always)] |amax| {
            let plain = max((f32::from_bits(amax) / largest).to_bits(), power_of_two(-126));
            let scale = pick(amax == 0, ONE, plain.wrapping_add(dropped) & !dropped);
            let scale = pick(less(amax, INFINITY), scale, NAN);
            (scale, scale)
        })
    }
}

fn as_e8m0(scheme: &Scheme, rule: MxRule, blocks: &mut [u32], stored: &mut [u8]) {
    let element = scheme.element.as_float().expect("a checked MX scheme has float elements");
    // Adding this to a magnitude carries into its exponent just when the rule rounds up.
    let step = match rule {
        MxRule::Floor => 0,
        MxRule::Ceil => MANTISSA,
        MxRule::Even => 1 << (22 - element.mantissa_bits()),
        MxRule::Rceil => MANTISSA - (largest(element) & MANTISSA),
    };
    let (emax, is_dynamic) = (element.emax() as u32, scheme.scaling == Scaling::Dynamic);
    vectorized! {
        apply::<1>(blocks, stored, #[inline(always)] |amax| {
            let exponent = max((min(amax, INFINITY) + step) >> 23, emax) - emax;
            let code = pick(less(amax, INFINITY), exponent, 0xFF);
            // Any divisor does for zeros, and some machines are slow on a subnormal one.
            (code, pick(is_dynamic & (amax == 0), ONE, const { Decoder::new(E8M0) }.decode(code)))
        })
    }
}

/// NVFP4's plain scale for a block with this largest magnitude.
#[inline(always)]
pub(super) fn e4m3_code(amax: u32, largest: f32, tensor_scale: f32) -> u32 {
    const ENCODER: Encoder = Encoder::new(E4M3, Rounding::NearestEven, Overflow::Clamp);
    let wanted = (f32::from_bits(amax) / (largest * tensor_scale)).to_bits();
    let held = pick(amax == 0, ONE, min(max(wanted, power_of_two(-9)), ENCODER.largest));
    let code = ENCODER.round::<false, false>(held, false, 0);
    pick(less(amax, INFINITY) & !tensor_scale.is_nan(), code, E4M3_NAN)
}

fn as_e4m3(largest: f32, tensor_scale: f32, blocks: &mut [u32], stored: &mut [u8]) {
    vectorized! {
        apply::<1>(blocks, stored, #[inline(always)] |amax| {
            let code = e4m3_code(amax, largest, tensor_scale);
            let divisor = f32::from_bits(const { Decoder::new(E4M3) }.finite(code)) * tensor_scale;
            (code, pick(code == E4M3_NAN, NAN, divisor.to_bits()))
        })
    }
}

/// Sets each block's divisor from its stored scale.
pub(super) fn read(scheme: &Scheme, tensor_scale: f32, stored: &[u8], blocks: &mut [u32]) {
    let codes = &mut *blocks;
    specialized!(N: usize = scheme.scale.format().bits() / 8, [1, 2, 4] => vectorized! {
        let stored = words::<N>(stored, codes.len());
        for (block, &code) in codes.iter_mut().zip(stored) {
            *block = load(code);
        }
    });
    to_divisors(scheme, tensor_scale, blocks);
}

/// Stores each block's scale, if there is a place for it, and replaces it by its divisor.
pub(super) fn write(
    scheme: &Scheme,
    tensor_scale: f32,
    blocks: &mut [u32],
    stored: Option<&mut [u8]>,
) {
    let (codes, stored) = (&*blocks, stored.unwrap_or_default());
    specialized!(N: usize = scheme.scale.format().bits() / 8, [1, 2, 4] => vectorized! {
        for (stored, &code) in words_mut::<N>(stored).iter_mut().zip(codes) {
            *stored = store(code);
        }
    });
    to_divisors(scheme, tensor_scale, blocks);
}

fn to_divisors(scheme: &Scheme, tensor_scale: f32, blocks: &mut [u32]) {
    let ScaleRecipe { storage, has_tensor_scale, .. } = scheme.recipe();
    if storage == ScaleStorage::Float32 {
        return;
    }
    let (decoder, unused) = (Decoder::new(stored_float(scheme)), 16 - scheme.element.bits());
    vectorized! {
        for block in blocks {
            let scale = decoder.decode(*block & 0xFFFF);
            let zero_point = ((*block << unused) as i32 >> (16 + unused)) as u32 & ZERO_POINT;
            *block = pick(has_tensor_scale, (f32::from_bits(scale) * tensor_scale).to_bits(), scale | zero_point);
        }
    }
}

/// Makes NaN of each divisor that is not positive and finite.
pub(super) fn discard_unusable(scheme: &Scheme, blocks: &mut [u32]) {
    let largest_zero = pick(scheme.has_zero_points(), ZERO_POINT, 0);
    vectorized! {
        for block in blocks {
            *block = pick(less(largest_zero, *block) & less(*block, INFINITY), *block, NAN);
        }
    }
}
