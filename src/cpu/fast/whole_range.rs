//! float32 or bfloat16 to integers that use their whole range around a zero point, to nearest even.

use fearless_simd::{Simd, f32x16, i16x32, prelude::*, u16x32, u32x16};

use super::steps::{Flags, LaneOrder, TileScales, in_steps, steps, with_vectors};
use crate::cpu::losses::{NO_LOSSES, TileLosses};
use crate::cpu::memory::{Writer, prefetch};
use crate::cpu::simd::specialized;
use crate::cpu::tiles::Tile;

/// The bits of a divisor that hold its block's zero point, as an `i8`.
pub(in crate::cpu) const ZERO_POINT: u32 = 0xFF;

/// A divisor without its zero point, and that zero point.
#[inline(always)]
pub(in crate::cpu) fn split(divisor: f32) -> (f32, i32) {
    (f32::from_bits(divisor.to_bits() & !ZERO_POINT), (divisor.to_bits() as i8).into())
}

/// Divides values of `IN` bytes and writes codes of `bits`, unless a quotient is NaN.
pub(in crate::cpu) fn quantize<const IN: usize>(
    bits: u32,
    tile: Tile<'_>,
    by: TileScales<'_>,
) -> Option<TileLosses> {
    specialized!(PER: usize = by.per, [1, 16] => {
        in_steps::<IN, 1>(tile, by, |input, output, streams, _, by| {
            with_vectors!(simd => run::<_, IN, PER>(simd, bits, input, Writer::new(output, streams), by))
        })
    })
}

#[inline(always)]
fn run<S: Simd, const IN: usize, const PER: usize>(
    simd: S,
    bits: u32,
    input: &[u8],
    mut output: Writer<'_>,
    divisors: &[f32],
) -> Option<TileLosses> {
    let (flags, zero, largest) =
        (Flags::new(simd), u16x32::splat(simd, 0), (1i16 << (bits - 1)) - 1);
    let (mut top, mut zeros, mut clamps) = (zero, zero, zero);
    for (at, values) in steps::<IN>(input, output.streams()) {
        prefetch(values);
        let ([a, b], low, high) = LaneOrder::<IN>::read(simd, values);
        let [by_a, by_b] = LaneOrder::<IN>::scales::<S, PER>(simd, divisors, at);
        let by: [u32x16<S>; 2] = [by_a.bitcast(), by_b.bitcast()];
        let (size, exponents) = LaneOrder::<IN>::halves([rounded(a, by[0]), rounded(b, by[1])]);
        let zero_point = (LaneOrder::<IN>::halves(by).0 << 8).bitcast::<i16x32<S>>() >> 8;
        let minus = high.bitcast::<i16x32<S>>() >> 15;
        let wanted = (size.bitcast::<i16x32<S>>() ^ minus) - minus + zero_point;
        let held = wanted.min(largest).max(!largest);
        top = top.max(exponents);
        zeros += flags.became_zero(high & 0x7FFF | low, size);
        clamps += flags.above((wanted ^ held).bitcast(), 0);
        let codes: u16x32<S> = (held & (2 * largest + 1)).bitcast();
        output.write(codes.narrow(codes).split().0.as_slice());
    }
    let (overflowed, became_zero) = (clamps.reduce_sum(), zeros.reduce_sum());
    (top.reduce_max() < 0x7F80).then_some(TileLosses { overflowed, became_zero, ..NO_LOSSES })
}

/// Adding 2^23 leaves the rounded quotient in the low half. The bound on it lets NaN through.
#[inline(always)]
fn rounded<S: Simd>(magnitude: u32x16<S>, divisor: u32x16<S>) -> u32x16<S> {
    let quotient =
        magnitude.bitcast::<f32x16<S>>() / (divisor & !ZERO_POINT).bitcast::<f32x16<S>>();
    (quotient.simd_gt(256.0).select(f32x16::splat(quotient.simd, 256.0), quotient) + 8_388_608.0)
        .bitcast()
}
