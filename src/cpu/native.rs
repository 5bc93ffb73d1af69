//! The native loops, over the processor's own number types: the integers, `f32` and `f64`.
//!
//! A loop that returns `None` met a value that it cannot convert, and leaves the output unspecified.

// One body serves every type, so some of its casts change nothing.
#![allow(clippy::unnecessary_cast)]

use super::element::{INFINITY, NAN, SIGN, max, pick};
use super::losses::{NO_LOSSES, TileLosses};
use super::memory::{Writer, prefetch};
use super::rounding::{AT_RANDOM, BY_THRESHOLD, Method, TO_EVEN, increment, is_outward, method};
use super::simd::{specialized, vectorized, words, words_mut};
use super::tiles::{Tile, width};
use crate::spec::{Cast, Element, FloatFormat, IntegerFormat, Overflow, Rounding, Specials};

/// Compiles `$body` for each listed case of `$value`, with the types that go with it.
macro_rules! typed {
    ($names:tt = $value:expr, {$($case:pat => $types:ty),*} => $body:expr) => {
        match $value {
            $($case => {
                type $names = $types;
                $body
            })*
        }
    };
}

/// `$name` is the unsigned type of `$width` bytes.
macro_rules! unsigned {
    ($name:ident = $width:expr => $body:expr) => {
        typed!($name = $width, {1 => u8, 2 => u16, 4 => u32, _ => u64} => $body)
    };
}

/// `$name` is the type of `$format`, an integer of whole bytes.
macro_rules! integer {
    ($name:ident = $format:expr => $body:expr) => {
        typed!($name = ($format.is_signed(), $format.bits()), {
            (true, 8) => i8, (true, 16) => i16, (true, 32) => i32, (true, _) => i64,
            (_, 8) => u8, (_, 16) => u16, (_, 32) => u32, _ => u64
        } => $body)
    };
}

/// The input bytes that are converted in the cache and then streamed out. More let memory idle.
const BURST: usize = 1024;

/// Writes `$body` of each `$value` of the tile.
macro_rules! map {
    ($tile:expr, |$value:ident: $from:ty| -> $to:ty $body:block) => {{
        // For narrower sources, the extra copy costs more than streaming saves.
        let mut writer = Writer::new($tile.output, $tile.streams && size_of::<$from>() >= 4);
        for input in $tile.input.chunks(if writer.streams() { BURST } else { usize::MAX }) {
            let (bytes, streams) =
                (input.len() / size_of::<$from>() * size_of::<$to>(), writer.streams());
            let room = if streams {
                prefetch(input);
                &mut $tile.spare[..bytes]
            } else {
                writer.take(bytes)
            };
            for (output, input) in room.as_chunks_mut().0.iter_mut().zip(input.as_chunks().0) {
                let $value = <$from>::from_le_bytes(*input);
                *output = <$to>::to_le_bytes($body);
            }
            if streams {
                writer.write(room);
            }
        }
    }};
}

/// The greatest `(code ^ flip) & mask` among codes of `width` bytes.
pub(super) fn greatest(width: usize, codes: &[u8], flip: u64, mask: u64) -> u64 {
    unsigned!(U = width => vectorized! {
        let mut top = 0;
        for code in codes.as_chunks().0 {
            top = top.max((U::from_le_bytes(*code) ^ flip as U) & mask as U);
        }
        top as u64
    })
}

/// Whether no code is NaN or infinite.
pub(super) fn all_finite(format: FloatFormat, codes: &[u8]) -> bool {
    let (width, magnitudes) = (width(format.into()), format.magnitude_mask());
    match format.specials() {
        Specials::None => true,
        Specials::Fnuz => greatest(width, codes, magnitudes, format.all_ones()) < format.all_ones(),
        _ => greatest(width, codes, 0, magnitudes) <= format.largest_code(),
    }
}

/// Writes whether each code has any bit of `mask`, and returns the greatest `code & mask`.
pub(super) fn to_bool(width: usize, mask: u64, tile: Tile<'_>) -> u64 {
    unsigned!(U = width => vectorized! {
        let mut top = 0;
        map!(tile, |code: U| -> u8 {
            top = top.max(code & mask as U);
            (code & mask as U != 0).into()
        });
        top as u64
    })
}

/// Follows each real part with an imaginary +0, and says whether all are finite.
pub(super) fn add_imaginary(part: FloatFormat, tile: Tile<'_>) -> bool {
    let magnitudes = part.magnitude_mask();
    macro_rules! doubled {
        ($part:ty, $whole:ty) => {
            vectorized! {
                let mut top = 0;
                map!(tile, |code: $part| -> $whole {
                    top = top.max(code & magnitudes as $part);
                    code.into()
                });
                top as u64 <= part.largest_code()
            }
        };
    }
    match part.bits() {
        16 => doubled!(u16, u32),
        32 => doubled!(u32, u64),
        _ => doubled!(u64, u128),
    }
}

pub(super) fn int4_to_int8(tile: Tile<'_>) -> TileLosses {
    vectorized! {
        map!(tile, |code: u8| -> u8 { (code ^ 8).wrapping_sub(8) });
    };
    NO_LOSSES
}

/// Converts between integers. The source has whole bytes.
pub(super) fn integer_to_integer(
    from: IntegerFormat,
    to: IntegerFormat,
    policy: Overflow,
    mut tile: Tile<'_>,
) -> Option<TileLosses> {
    let (low, high) = (from.min().max(to.min()), from.max().min(to.max()));
    let wrap = |tile: Tile<'_>| {
        integer!(I = from => unsigned!(U = to.bits().div_ceil(8) => vectorized! {
            let (low, high) = (low as I, high as I);
            // The narrower count lets narrow sources fill their vectors.
            let (mut few, mut many) = (0u16, 0 as I);
            map!(tile, |value: I| -> U {
                let outside = (value.wrapping_sub(low) ^ I::MIN) > (high.wrapping_sub(low) ^ I::MIN);
                if size_of::<I>() <= 2 { few += u16::from(outside) } else { many += I::from(outside) }
                value as U
            });
            few + many as u16
        }))
    };
    let clamp = |tile: Tile<'_>| {
        integer!(I = from => vectorized! {
            map!(tile, |value: I| -> I { value.max(low as I).min(high as I) });
        })
    };
    let overflowed = wrap(tile.reborrow());
    match policy {
        Overflow::Error if overflowed > 0 => return None,
        Overflow::Saturate | Overflow::Clamp if overflowed > 0 => {
            tile.reborrow().through(from.bits() as usize / 8, clamp, |(), tile| wrap(tile));
        }
        _ => {}
    }
    if to.bits() == 4 {
        tile.output.iter_mut().for_each(|code| *code &= 0xF);
    }
    Some(TileLosses { overflowed, ..NO_LOSSES })
}

/// Rounds an integer of whole bytes to the nearest float of `width` bytes, 4 or 8.
pub(super) fn integer_to_float(from: IntegerFormat, width: usize, tile: Tile<'_>) -> TileLosses {
    integer!(I = from => typed!(F = width, {4 => f32, _ => f64} => vectorized! {
        map!(tile, |value: I| -> F { value as F });
    }));
    NO_LOSSES
}

/// Whether every integer is small enough to be a float32.
pub(super) fn fits_float32(format: IntegerFormat, codes: &[u8]) -> bool {
    let offset = u32::from(format.is_signed()) << 23;
    format.bits() <= 16
        || typed!(U = format.bits(), {32 => u32, _ => u64} => vectorized! {
            let mut any = 0;
            for code in codes.as_chunks().0 {
                any |= U::from_le_bytes(*code).wrapping_add(offset as U);
            }
            any >> 24 == 0
        })
}

/// Clears the `low` bits, and sets the next one if any of them was set. A value so rounded "to odd"
/// rounds to a format with two bits fewer just as it would have.
#[inline(always)]
fn to_odd(bits: u64, low: u64) -> u64 {
    (bits | ((bits & low) + low)) & !low
}

/// Converts a 64-bit integer to float64: exactly, or rounded to odd with at least 42 bits.
pub(super) fn integer_to_odd(from: IntegerFormat, tile: Tile<'_>) -> TileLosses {
    typed!(I = from.is_signed(), {true => i64, false => u64} => vectorized! {
        map!(tile, |value: I| -> f64 {
            let low = if value.abs_diff(0) >> 53 == 0 { 0 } else { 0x7FF };
            to_odd(value as u64, low) as I as f64
        });
    });
    NO_LOSSES
}

/// Rounds float64 to float32, to odd, unless a finite value is neither zero nor normal there.
pub(super) fn float64_to_odd(mut tile: Tile<'_>) -> Option<TileLosses> {
    let quick = tile.reborrow();
    let (top, lost) = vectorized! {
        let (mut top, mut lost) = (0, 0);
        map!(quick, |bits: u64| -> u32 {
            let odd = (f64::from_bits(to_odd(bits, (1 << 29) - 1)) as f32).to_bits();
            top = max(top, odd & !SIGN);
            lost |= u32::from((odd & !SIGN <= 1 << 23) & (bits << 1 != 0));
            odd
        });
        (top, lost)
    };
    // The step that follows counts the NaNs.
    (lost == 0 && (top < INFINITY || mend_float32(tile).is_some())).then_some(NO_LOSSES)
}

/// Rounds to nearest even, unless a finite value overflows.
pub(super) fn float64_to_float32(policy: Overflow, mut tile: Tile<'_>) -> Option<TileLosses> {
    let quick = tile.reborrow();
    let (top, zeros) = vectorized! {
        let (mut top, mut zeros) = (0, 0u32);
        map!(quick, |value: f64| -> u32 {
            let bits = (value as f32).to_bits();
            top = max(top, bits & !SIGN);
            zeros += u32::from((bits & !SIGN == 0) & (value != 0.0));
            bits
        });
        (top, zeros)
    };
    let nan = if top < INFINITY {
        0
    } else {
        (policy != Overflow::Clamp).then(|| mend_float32(tile))??
    };
    Some(TileLosses { became_zero: zeros as u16, nan, ..NO_LOSSES })
}

/// Rewrites and counts the NaNs among float32s made from float64s, unless a finite one overflowed.
fn mend_float32(Tile { input, output, .. }: Tile<'_>) -> Option<u16> {
    vectorized! {
        let (mut nans, mut overflows) = (0u32, 0);
        for (code, source) in output.as_chunks_mut().0.iter_mut().zip(input.as_chunks().0) {
            let (bits, source) = (u32::from_le_bytes(*code), f64::from_le_bytes(*source));
            let nan = (source.to_bits() >> 32) as u32 & SIGN | NAN;
            *code = pick(source.is_nan(), nan, bits).to_le_bytes();
            nans += u32::from(source.is_nan());
            overflows |= u32::from((bits & !SIGN == INFINITY) & source.is_finite());
        }
        (overflows == 0).then_some(nans as u16)
    }
}

/// Writes float32s rounded to `mantissa_bits`, in any mode but nearest even. Every value must be
/// zero, or normal in float32 and short of its last binade.
pub(super) fn float64_rounded(
    mantissa_bits: u32,
    rounding: Rounding,
    tile: Tile<'_>,
) -> Option<TileLosses> {
    let cut = 52 - mantissa_bits;
    let [plus, minus] = [false, true].map(|negative| increment(rounding, negative) >> (64 - cut));
    specialized!(RANDOM: bool = rounding == Rounding::Stochastic, [false, true] => vectorized! {
        let (input, mut misfits) = (words::<8>(tile.input, tile.len), 0);
        let output = &mut words_mut::<4>(tile.output)[..tile.len];
        let random = if RANDOM { &tile.random[..tile.len] } else { &[] };
        for at in 0..tile.len {
            let bits = u64::from_le_bytes(input[at]);
            let by_sign = if bits >> 63 == 0 { plus } else { minus };
            let increment = if RANDOM { u64::from(random[at]) << (cut - 16) } else { by_sign };
            output[at] = (f64::from_bits(bits.wrapping_add(increment) >> cut << cut) as f32).to_le_bytes();
            let binade = (bits << 1 >> 53).wrapping_sub(1023 - 126);
            misfits |= u64::from((binade >= 253) & (bits << 1 != 0));
        }
        (misfits == 0).then_some(NO_LOSSES)
    })
}

/// Widens, unless the policy would change an infinity that is there.
pub(super) fn float32_to_float64(policy: Overflow, mut tile: Tile<'_>) -> Option<TileLosses> {
    let quick = tile.reborrow();
    let top = vectorized! {
        let mut top = 0;
        map!(quick, |value: f32| -> f64 {
            top = max(top, value.to_bits() & !SIGN);
            value.into()
        });
        top
    };
    if top < INFINITY {
        return Some(NO_LOSSES);
    }
    (policy != Overflow::Clamp).then(|| {
        vectorized! {
            let mut nans = 0u32;
            map!(tile, |value: f32| -> u64 {
                let nan = u64::from(value.to_bits() & SIGN) << 32 | 0x7FF8 << 48;
                nans += u32::from(value.is_nan());
                if value.is_nan() { nan } else { f64::from(value).to_bits() }
            });
            TileLosses { nan: nans as u16, ..NO_LOSSES }
        }
    })
}

/// Defines the conversion of a float to any integer, by way of the signed one of its own width.
macro_rules! float_to_integer {
    ($name:ident, $float:ty, $integer:ty) => {
        pub(super) fn $name(to: IntegerFormat, cast: &Cast, mut tile: Tile<'_>) -> Option<TileLosses> {
            const WIDTH: usize = size_of::<$float>();
            let from = <$integer>::FORMAT.as_integer()?;

            // This cuts toward zero to signed integers of `bits`, if they hold every magnitude.
            let cut = |bits: u32, tile: Tile<'_>| {
                let (width, limit) = (bits / 8, (1u64 << (bits - 1)) as $float);
                let (top, zeros) = unsigned!(U = width => vectorized! {
                    let (mut top, mut zeros, last): ($integer, $integer, _) = (0, 0, limit.next_down());
                    map!(tile, |value: $float| -> U {
                        let size = value.abs().to_bits() as $integer;
                        let held = <$float>::from_bits(size.min(last.to_bits() as $integer) as _);
                        top = top.max(size);
                        zeros += <$integer>::from((value.abs() < 1.0) & (size != 0));
                        // SAFETY: the operand is finite, and under a limit that the integer holds.
                        // `as` would saturate, which keeps the loop from being vectorized.
                        unsafe {
                            match size_of::<U>() {
                                ..=4 => held.copysign(value).to_int_unchecked::<i32>() as U,
                                _ => held.copysign(value).to_int_unchecked::<i64>() as U,
                            }
                        }
                    });
                    (top, zeros)
                });
                let losses = TileLosses { became_zero: zeros as u16, ..NO_LOSSES };
                (top < limit.to_bits() as $integer).then_some(losses)
            };
            let finish = |mut tile: Tile<'_>| {
                let is_plain = to.is_signed() && to.bits() >= 8;
                let at_once = is_plain.then(|| cut(to.bits(), tile.reborrow()));
                at_once.flatten().or_else(|| {
                    let onward = |first: Option<_>, tile: Tile<'_>| {
                        Some(first? + integer_to_integer(from, to, cast.policy(), tile)?)
                    };
                    tile.through(WIDTH, |tile| cut(from.bits(), tile), onward)
                })
            };

            if cast.rounding == Rounding::TowardZero {
                return finish(tile.reborrow());
            }
            // A magnitude of each sign goes up from this fraction on.
            let [plus, minus] = [false, true].map(|minus| match is_outward(cast.rounding, minus) {
                Some(true) => <$float>::from_bits(1),
                Some(false) => 1.0,
                None => 0.5,
            });
            let (least, most) = (to.min() as $float, to.max() as $float);
            let method = method(cast.rounding);
            // What goes down keeps its fraction, so that the cut counts what becomes zero.
            let raise = |tile: Tile<'_>| {
                specialized!(METHOD: Method = method, [TO_EVEN, AT_RANDOM, BY_THRESHOLD] => vectorized! {
                    let mut random = tile.random.iter();
                    map!(tile, |value: $float| -> $float {
                        let size = value.abs();
                        let from = match METHOD {
                            AT_RANDOM => {
                                1.0 - random.next().map_or(0.0, |&r| <$float>::from(r)) / 65536.0
                            }
                            _ if value < 0.0 => minus,
                            _ => plus,
                        };
                        let up = if size.fract() >= from { size.ceil() } else { size };
                        let is_outside = METHOD == AT_RANDOM && (value < least || value > most);
                        let to_even = METHOD == TO_EVEN || is_outside;
                        let up = if to_even { size.round_ties_even() } else { up };
                        if up > size { up.copysign(value) } else { value }
                    });
                })
            };
            tile.through(WIDTH, raise, |(), tile| finish(tile))
        }
    };
}

float_to_integer!(float32_to_integer, f32, i32);
float_to_integer!(float64_to_integer, f64, i64);
