//! NVFP4's scale search. Each lane of a vector takes one block, so no sum crosses lanes.
//!
//! `docs/schemes.md` defines the error, which is a sum of squares of small integers.

use fearless_simd::{Simd, f32x16, i32x16, prelude::*, u32x16};

use super::runs::{BlockRun, BlockWalk};
use super::scales::{E4M3_NAN, e4m3_code};
use crate::cpu::element::{Decoder, SIGN};
use crate::cpu::fast::steps::with_vectors;
use crate::cpu::simd::load;
use crate::cpu::tiles::Span;
use crate::spec::{FloatFormat, Format, packing};

const BLOCK: usize = 16;
const LANES: usize = 16;
/// The codes that are tried, from the plain one.
pub(super) const CANDIDATES: std::ops::RangeInclusive<i32> = -2..=6;
pub(super) const LARGEST_CODE: i32 = E4M3_NAN as i32 - 1;

/// For each place in a block, the element of each lane's block.
type Columns = [[u32; LANES]; BLOCK];

/// Replaces the largest magnitude of each block of `span` by the code of its best scale.
pub(super) fn best_codes(
    walk: &BlockWalk,
    format: FloatFormat,
    span: &Span<'_>,
    tensor_scale: f32,
    blocks: &mut [u32],
) {
    let (first, input) = (walk.blocks(span.range()).start, span.source());
    let (decoder, bits) = (Decoder::new(format), Format::from(format).storage_bits());
    with_vectors!(simd => {
        for block in &mut *blocks {
            *block = e4m3_code(*block, 6.0, tensor_scale);
        }
        walk.for_each_run(span.range(), #[inline(always)] |BlockRun { offset, block, len, count }| {
            let groups = blocks[block - first..][..count].chunks_mut(LANES);
            for (codes, start) in groups.zip((offset..).step_by(LANES * len)) {
                let mut columns = match (bits, len * codes.len() == LANES * BLOCK) {
                    (16, true) => whole_blocks::<2>(&input[2 * start..]),
                    (32, true) => whole_blocks::<4>(&input[4 * start..]),
                    _ => any_blocks(input, format, start, len, codes.len()),
                };
                for code in columns.as_flattened_mut() {
                    *code = decoder.decode(*code) & !SIGN;
                }
                if len < BLOCK {
                    columns[len..].fill([0; LANES]);
                }
                let mut plain = [1; LANES];
                plain[..codes.len()].copy_from_slice(codes);
                let best = best_of(simd, &columns, u32x16::from_slice(simd, &plain).bitcast(), tensor_scale);
                codes.copy_from_slice(&best.as_slice()[..codes.len()]);
            }
        })
    })
}

#[inline(always)]
fn whole_blocks<const BYTES: usize>(input: &[u8]) -> Columns {
    let codes = &input.as_chunks::<BYTES>().0[..LANES * BLOCK];
    let mut columns = [[0; LANES]; BLOCK];
    for (at, column) in columns.iter_mut().enumerate() {
        for (lane, code) in column.iter_mut().enumerate() {
            *code = load(codes[lane * BLOCK + at]);
        }
    }
    columns
}

fn any_blocks(
    input: &[u8],
    format: FloatFormat,
    start: usize,
    len: usize,
    count: usize,
) -> Columns {
    let mut columns = [[0; LANES]; BLOCK];
    for at in 0..len * count {
        columns[at % len][at / len] =
            packing::read(input, Format::from(format).storage_bits(), (start + at) as u64) as u32;
    }
    columns
}

#[inline(always)]
fn best_of<S: Simd>(
    simd: S,
    magnitudes: &Columns,
    plain: i32x16<S>,
    tensor_scale: f32,
) -> u32x16<S> {
    let field = ((plain + *CANDIDATES.start()) >> 3).max(1);
    let to_grid: f32x16<S> = ((i32x16::splat(simd, 127 + 17) - field) << 23).bitcast();
    let mut positions = [plain; BLOCK];
    for (position, column) in positions.iter_mut().zip(magnitudes) {
        let quotient = u32x16::from_slice(simd, column).bitcast::<f32x16<S>>() / tensor_scale;
        *position = (quotient * to_grid).min(16383.0).to_int();
    }
    let (mut best, mut least) = (plain, i32x16::splat(simd, i32::MAX));
    for change in CANDIDATES {
        let code = (plain + change).max(1).min(LARGEST_CODE);
        // Above the least candidate's binade, each code is worth two of its last places.
        let places = code - ((field - 1) << 3);
        let half = (places + (places - 16).max(0)) << 6;
        let mut error = i32x16::splat(simd, 0);
        for &position in &positions {
            let distance = distance_to_level(position, half);
            error += distance * distance;
        }
        // The plain code wins a tie.
        let rank = (error << 1) + i32::from(change != 0);
        let is_better = rank.simd_lt(least);
        (best, least) = (is_better.select(code, best), rank.min(least));
    }
    plain.simd_gt(LARGEST_CODE).select(plain, best).bitcast()
}

/// The distance to the nearest of 0, 1, 2, 3, 4, 6, 8 and 12 times `half`. Folding the line about a
/// point halves the levels that are left to try.
#[inline(always)]
fn distance_to_level<S: Simd>(position: i32x16<S>, half: i32x16<S>) -> i32x16<S> {
    let to_1_or_3 = ((position - (half << 1)).abs() - half).abs();
    let to_0_2_or_4 = (to_1_or_3 - half).abs();
    let to_6_or_8 = ((position - half * 7).abs() - half).abs();
    to_1_or_3.min(to_0_2_or_4).min(to_6_or_8.min((position - half * 12).abs()))
}
