//! From blocks' largest magnitudes to their stored scales, and from those to divisors.
//!
//! Magnitudes and divisors are f32 bits, and one buffer holds first the one and then the other.

use crate::cpu::element::{
    Decoder, Encoder, INFINITY, NAN, largest, less, max, min, pick, power_of_two,
};
use crate::cpu::simd::{load, store, vectorized, words_mut};
use crate::spec::{
    FloatFormat, Format, MxRule, Overflow, Rounding, ScaleRecipe, ScaleRule, ScaleStorage, Scaling,
    Scheme,
};

const E4M3: FloatFormat = Format::FLOAT8_E4M3FN.as_narrow().unwrap();
const E8M0: FloatFormat = Format::FLOAT8_E8M0FNU.as_narrow().unwrap();
const ONE: u32 = power_of_two(0);
const MANTISSA: u32 = 0x7F_FFFF;

/// The element's largest value.
fn largest_element(scheme: &Scheme) -> f32 {
    match scheme.element.as_float() {
        Some(float) => f32::from_bits(largest(float)),
        None => ((1 << (scheme.element.bits() - 1)) - 1) as f32,
    }
}

/// The bits of a largest magnitude that a caller gave. A negative one counts as NaN.
pub(super) fn given(amax: f32) -> u32 {
    if amax >= 0.0 { amax.abs().to_bits() } else { NAN }
}

/// The second level of scale, which gives the tensor's largest magnitude the largest block scale.
pub(super) fn tensor_scale(scheme: &Scheme, amax: u32) -> f32 {
    let storage = scheme.recipe().storage.format();
    let largest_scale = f32::from_bits(storage.as_float().map_or(NAN, largest));
    let quotient = f32::from_bits(amax) / (largest_scale * largest_element(scheme));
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
    let (largest, ScaleRecipe { storage, rule, .. }) = (largest_element(scheme), scheme.recipe());
    match (storage, rule) {
        (Float32, Quotient) => as_float32(largest, 0, blocks, stored),
        (Float32, PowerOfTwo) => as_float32(largest, MANTISSA, blocks, stored),
        (E8m0, Exponent(rule)) => as_e8m0(scheme, rule, blocks, stored),
        (E4m3, Quotient) => as_e4m3(largest, tensor_scale, blocks, stored),
        (Float32, Exponent(_))
        | (E8m0, Quotient | PowerOfTwo)
        | (E4m3, PowerOfTwo | Exponent(_)) => {
            unreachable!("no scale has this recipe")
        }
    }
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

fn as_e4m3(largest: f32, tensor_scale: f32, blocks: &mut [u32], stored: &mut [u8]) {
    const ENCODER: Encoder = Encoder::new(E4M3, Rounding::NearestEven, Overflow::Clamp);
    vectorized! {
        apply::<1>(blocks, stored, #[inline(always)] |amax| {
            let wanted = (f32::from_bits(amax) / (largest * tensor_scale)).to_bits();
            let held = pick(amax == 0, ONE, min(max(wanted, power_of_two(-9)), ENCODER.largest));
            let code = ENCODER.round::<false, false>(held, false, 0);
            let divisor = f32::from_bits(const { Decoder::new(E4M3) }.finite(code)) * tensor_scale;
            let usable = less(amax, INFINITY) & !tensor_scale.is_nan();
            (pick(usable, code, 0x7F), pick(usable, divisor.to_bits(), NAN))
        })
    }
}

/// Sets each block's divisor from its stored scale.
pub(super) fn read(scheme: &Scheme, tensor_scale: f32, stored: &[u8], blocks: &mut [u32]) {
    let ScaleRecipe { storage, has_tensor_scale, .. } = scheme.recipe();
    let decoder = match storage {
        ScaleStorage::Float32 => return bytemuck::cast_slice_mut(blocks).copy_from_slice(stored),
        ScaleStorage::E8m0 => const { Decoder::new(E8M0) },
        ScaleStorage::E4m3 => const { Decoder::new(E4M3) },
    };
    vectorized! {
        for (block, &code) in blocks.iter_mut().zip(stored) {
            let scale = decoder.decode(load([code]));
            *block = pick(has_tensor_scale, (f32::from_bits(scale) * tensor_scale).to_bits(), scale);
        }
    }
}

/// Makes NaN of each divisor that is not positive and finite.
pub(super) fn discard_unusable(blocks: &mut [u32]) {
    vectorized! {
        for block in blocks {
            *block = pick(less(0, *block) & less(*block, INFINITY), *block, NAN);
        }
    }
}
