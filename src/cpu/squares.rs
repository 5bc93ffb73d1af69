//! The sums of squares that an error is measured by.

use super::simd::{load, specialized, vectorized, words};
use crate::spec::{Format, Values};

/// Separate sums don't wait for each other. Every instruction set has as many, and so the same bits.
const LANES: usize = 32;

/// The sum of the squared differences, and that of the squared originals.
///
/// Both sides must be bfloat16 or float32, whose squares are all within float64's range.
pub(crate) fn sums_of_squares(originals: Values<'_>, others: Values<'_>) -> [f64; 2] {
    let width = |side: Values<'_>| if side.format == Format::BFLOAT16 { 2 } else { 4 };
    let len = originals.len as usize;
    specialized!(A: usize = width(originals), [2, 4] => {
        specialized!(B: usize = width(others), [2, 4] => {
            sums(words::<A>(originals.bytes, len), words::<B>(others.bytes, len))
        })
    })
}

fn sums<const A: usize, const B: usize>(originals: &[[u8; A]], others: &[[u8; B]]) -> [f64; 2] {
    vectorized! {
        let mut sums = [[0.0; LANES]; 2];
        let (originals, last_originals) = originals.as_chunks::<LANES>();
        let (others, last_others) = others.as_chunks::<LANES>();
        for (originals, others) in originals.iter().zip(others) {
            add(&mut sums, originals, others);
        }
        add(&mut sums, &padded(last_originals), &padded(last_others));
        sums.map(|lanes| lanes.iter().sum())
    }
}

#[inline(always)]
fn add<const A: usize, const B: usize>(
    [errors, squares]: &mut [[f64; LANES]; 2],
    originals: &[[u8; A]; LANES],
    others: &[[u8; B]; LANES],
) {
    for lane in 0..LANES {
        let original = value(originals[lane]);
        let gap = original - value(others[lane]);
        errors[lane] += gap * gap;
        squares[lane] += original * original;
    }
}

/// A bfloat16 is the top half of a float32.
#[inline(always)]
fn value<const N: usize>(word: [u8; N]) -> f64 {
    f32::from_bits(load(word) << (32 - 8 * N)).into()
}

#[inline(always)]
fn padded<const N: usize>(words: &[[u8; N]]) -> [[u8; N]; LANES] {
    let mut all = [[0; N]; LANES];
    all[..words.len()].copy_from_slice(words);
    all
}
