//! From elements to a value per block, and back.

use std::ops::Range;

use super::grid::{Grid, Run};
use crate::cpu::decode::widen;
use crate::cpu::lane::{Decoder, SIGN};
use crate::cpu::scratch::{Spare, TILE, take};
use crate::cpu::simd::{specialized, vectorized};
use crate::cpu::tiles::{Tile, staged};
use crate::{FloatFormat, Format, Specials};

/// Raises each block's entry to the f32 bits of its largest magnitude among `elements`, whose
/// codes are `input`. NaN ranks above infinity. `maxima` starts out zero, at block `first`.
pub(super) fn find_maxima(
    grid: &Grid,
    format: FloatFormat,
    input: &[u8],
    elements: Range<usize>,
    (first, maxima): (usize, &mut [u32]),
    spare: Spare<'_>,
) {
    let bits = Format::from(format).storage_bits() as usize;
    if Format::from(format) == Format::FLOAT32 {
        return raise_32(grid, input, elements, !SIGN, first, maxima);
    }
    if bits == 16 && format.specials() != Specials::Fnuz {
        // Magnitudes rank as their codes do, so only each block's largest is decoded.
        raise_16(grid, input, elements, format.magnitude_mask() as u16, first, maxima);
        let decoder = Decoder::new(format);
        return vectorized! {
            for amax in maxima {
                *amax = decoder.decode(*amax);
            }
        };
    }
    for (packed, start) in input.chunks(TILE / 8 * bits).zip(elements.clone().step_by(TILE)) {
        let len = TILE.min(elements.end - start);
        let (input, spare) = staged(bits, packed, len, spare);
        let (output, spare) = take(spare, 4 * len);
        widen(format, Tile { len, input, output, random: &[], spare });
        raise_32(grid, output, start..start + len, !SIGN, first, maxima);
    }
}

/// Defines the search for each block's greatest `code & mask`, for one width of code.
macro_rules! raise {
    ($name:ident, $code:ty) => {
        fn $name(
            grid: &Grid,
            input: &[u8],
            elements: Range<usize>,
            mask: $code,
            first: usize,
            maxima: &mut [u32],
        ) {
            #[inline(always)]
            fn raise(amax: &mut u32, codes: &[[u8; size_of::<$code>()]], mask: $code) {
                let mut top = 0;
                for code in codes {
                    top = top.max(<$code>::from_le_bytes(*code) & mask);
                }
                *amax = (*amax).max(top.into());
            }
            vectorized! {
                grid.for_each_run(elements, #[inline(always)] |Run { offset, block, len, count }| {
                    let codes = &input.as_chunks().0[offset..][..len * count];
                    let maxima = &mut maxima[block - first..][..count];
                    if !len.is_power_of_two() || len > 32 {
                        for (amax, codes) in maxima.iter_mut().zip(codes.chunks(len)) {
                            raise(amax, codes, mask);
                        }
                        return;
                    }
                    specialized!(LEN: usize = len, [1, 2, 4, 8, 16, 32] => {
                        for (amax, codes) in maxima.iter_mut().zip(codes.as_chunks::<LEN>().0) {
                            raise(amax, codes, mask);
                        }
                    })
                })
            }
        }
    };
}

raise!(raise_16, u16);
raise!(raise_32, u32);

/// Each element's divisor, for one tile at a time.
pub(super) struct Spread<'a> {
    divisors: &'a mut [f32],
    /// The block that all of them are for, if there is one. Long blocks are spread only once.
    only: Option<usize>,
}

impl<'a> Spread<'a> {
    /// Short blocks are written a whole vector at a time, over the start of the next.
    const VECTOR: usize = 16;

    pub fn new(len: usize, spare: Spare<'a>) -> (Self, Spare<'a>) {
        let (divisors, spare) = take(spare, len.min(TILE) + Self::VECTOR);
        (Self { divisors, only: None }, spare)
    }

    /// The divisors of `elements`, from those of the blocks from `first` on.
    pub fn of(
        &mut self,
        grid: &Grid,
        elements: Range<usize>,
        first: usize,
        by_block: &[f32],
    ) -> &[f32] {
        const VECTOR: usize = Spread::VECTOR;
        let (total, Self { divisors, only }) = (elements.len(), &mut *self);
        let divisors = &mut **divisors;
        vectorized! {
            grid.for_each_run(elements, #[inline(always)] |Run { offset, block, len, count }| {
                let fills_all = count == 1 && len + VECTOR == divisors.len();
                if len == total && *only == Some(block) {
                    return;
                }
                *only = fills_all.then_some(block);
                let (room, by_block) = (&mut divisors[offset..], &by_block[block - first..][..count]);
                if len == 1 {
                    return room[..count].copy_from_slice(by_block);
                }
                let mut spread = |vectors: usize| {
                    for (at, &divisor) in by_block.iter().enumerate() {
                        for vector in room[at * len..][..vectors * VECTOR].as_chunks_mut().0 {
                            *vector = [divisor; VECTOR];
                        }
                    }
                };
                match len.div_ceil(VECTOR) {
                    1 => spread(1),
                    2 => spread(2),
                    vectors => spread(vectors),
                }
            })
        };
        &self.divisors[..total]
    }
}
