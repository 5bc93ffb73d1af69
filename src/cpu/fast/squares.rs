//! The sums of squares that an error is measured by.

use fearless_simd::{Simd, f32x16, f64x8, prelude::*, u8x64};

use super::steps::{LaneOrder, Pair, STEP, with_vectors};
use crate::cpu::simd::specialized;
use crate::spec::{Format, Values};

/// The sum of the squared differences, and that of the squared originals.
///
/// Both sides must be bfloat16 or float32, whose squares are all within float64's range.
pub(crate) fn sums_of_squares(originals: Values<'_>, others: Values<'_>) -> [f64; 2] {
    let width = |side: Values<'_>| if side.format == Format::BFLOAT16 { 2 } else { 4 };
    specialized!(A: usize = width(originals), [2, 4] => {
        specialized!(B: usize = width(others), [2, 4] => {
            with_vectors!(simd => run::<_, A, B>(simd, originals.bytes, others.bytes))
        })
    })
}

/// Every instruction set adds in the same lanes and fuses nothing, and so gives the same bits.
#[inline(always)]
fn run<S: Simd, const A: usize, const B: usize>(simd: S, left: &[u8], right: &[u8]) -> [f64; 2] {
    let mut sums = [f64x8::splat(simd, 0.0); 2];
    let whole = left.len() / (A * STEP);
    for at in 0..whole {
        let originals = read::<S, A>(simd, &left[at * A * STEP..]);
        sums = add(sums, originals, read::<S, B>(simd, &right[at * B * STEP..]));
    }
    let originals = read::<S, A>(simd, &padded(&left[whole * A * STEP..]));
    sums = add(sums, originals, read::<S, B>(simd, &padded(&right[whole * B * STEP..])));
    [sums[0].as_slice().iter().sum(), sums[1].as_slice().iter().sum()]
}

#[inline(always)]
fn read<S: Simd, const BYTES: usize>(simd: S, bytes: &[u8]) -> Pair<S> {
    let first = u8x64::from_slice(simd, &bytes[..64]);
    match BYTES {
        2 => LaneOrder::<4>::lift(first.bitcast()),
        _ => [first.bitcast(), u8x64::from_slice(simd, &bytes[64..128]).bitcast()],
    }
}

#[inline(always)]
fn add<S: Simd>(sums: [f64x8<S>; 2], originals: Pair<S>, others: Pair<S>) -> [f64x8<S>; 2] {
    let first = squares(originals[0].bitcast(), others[0].bitcast());
    let second = squares(originals[1].bitcast(), others[1].bitcast());
    [sums[0] + (first[0] + second[0]), sums[1] + (first[1] + second[1])]
}

#[inline(always)]
fn squares<S: Simd>(originals: f32x16<S>, others: f32x16<S>) -> [f64x8<S>; 2] {
    let ((low, high), (other_low, other_high)) = (originals.widen(), others.widen());
    let (low_gap, high_gap) = (low - other_low, high - other_high);
    [low_gap * low_gap + high_gap * high_gap, low * low + high * high]
}

/// The last part of a step, with zeros after it.
fn padded(bytes: &[u8]) -> [u8; 4 * STEP] {
    let mut step = [0; 4 * STEP];
    step[..bytes.len()].copy_from_slice(bytes);
    step
}
