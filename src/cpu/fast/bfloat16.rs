//! Between float32 and bfloat16. A code is the float32's high half, plus one if the low half is
//! above the rounding mode's threshold.

use fearless_simd::{Simd, i16x32, prelude::*, u16x32};

use super::steps::{Flags, LaneOrder, STEP, TileScales, in_steps, steps, with_vectors, write_pair};
use crate::cpu::losses::{NO_LOSSES, TileLosses};
use crate::cpu::memory::Writer;
use crate::cpu::rounding::{AT_RANDOM, BY_THRESHOLD, Method, TO_EVEN, increment, method};
use crate::cpu::simd::specialized;
use crate::cpu::tiles::Tile;
use crate::spec::Rounding;

/// The code of the largest value.
const LARGEST: u16 = 0x7F7F;

/// Rounds to nearest even: an odd code's parity lifts a tie above the threshold.
#[inline(always)]
pub(in crate::cpu) fn nearest<S: Simd>(
    flags: Flags<S>,
    low: u16x32<S>,
    high: u16x32<S>,
) -> u16x32<S> {
    high + flags.above(low | high & 1, 0x8000)
}

/// Writes codes of `OUT` bytes: 2, or 4 for the round trip. It gives up near the end of the range.
#[inline(always)]
pub(in crate::cpu) fn narrow<const OUT: usize>(
    rounding: Rounding,
    tile: Tile<'_>,
) -> Option<TileLosses> {
    specialized!(METHOD: Method = method(rounding), [TO_EVEN, AT_RANDOM, BY_THRESHOLD] => {
        in_steps::<4, OUT>(tile, TileScales::NONE, |input, output, streams, random, _| {
            with_vectors!(simd => run::<_, OUT, METHOD>(simd, rounding, input, Writer::new(output, streams), random))
        })
    })
}

#[inline(always)]
fn run<S: Simd, const OUT: usize, const METHOD: Method>(
    simd: S,
    rounding: Rounding,
    input: &[u8],
    mut output: Writer<'_>,
    random: &[u16],
) -> Option<TileLosses> {
    let [plus, minus] = [false, true].map(|negative| !(increment(rounding, negative) >> 48) as u16);
    let flags = Flags::new(simd);
    let (mut top, mut zeros) = (u16x32::splat(simd, 0), u16x32::splat(simd, 0));
    for (at, input) in steps::<4>(input, output.streams()) {
        let (_, low, high) = LaneOrder::<4>::read(simd, input);
        let negative: u16x32<S> = (high.bitcast::<i16x32<S>>() >> 15).bitcast();
        let codes = match METHOD {
            TO_EVEN => nearest(flags, low, high),
            AT_RANDOM => {
                high + flags.above(low, !u16x32::from_slice(simd, &random[at * STEP..][..STEP]))
            }
            _ => high + flags.above(low, negative & (plus ^ minus) ^ plus),
        };
        top = top.max(high & 0x7FFF);
        zeros += flags.became_zero(high & 0x7FFF | low, codes & 0x7FFF);
        match OUT {
            2 => output.write(codes.to_bytes().as_slice()),
            _ => write_pair(LaneOrder::<4>::lift(codes), &mut output),
        }
    }
    let losses = TileLosses { became_zero: zeros.reduce_sum(), ..NO_LOSSES };
    (top.reduce_max() < LARGEST).then_some(losses)
}

/// Widens to float32, and says whether it was done and all codes were finite.
pub(in crate::cpu) fn widen(tile: Tile<'_>) -> bool {
    #[inline(always)]
    fn run<S: Simd>(simd: S, input: &[u8], mut output: Writer<'_>) -> Option<TileLosses> {
        let mut top = u16x32::splat(simd, 0);
        for (_, input) in steps::<2>(input, output.streams()) {
            let (_, _, codes) = LaneOrder::<2>::read(simd, input);
            top = top.max(codes & 0x7FFF);
            write_pair(LaneOrder::<4>::lift(codes), &mut output);
        }
        (top.reduce_max() <= LARGEST).then_some(NO_LOSSES)
    }
    let kernel = |input: &_, output: &mut _, streams, _: &_, _: &_| with_vectors!(simd => run(simd, input, Writer::new(output, streams)));
    in_steps::<2, 4>(tile, TileScales::NONE, kernel).is_some()
}
