//! Finding each block's largest magnitude, and giving each element its block's divisor.

use std::ops::Range;

use fearless_simd::{prelude::*, u8x32, u8x64, u16x16, u32x16};

use super::runs::{BlockRun, BlockWalk};
use crate::cpu::choose::widen_to_float32;
use crate::cpu::element::{Decoder, SIGN};
use crate::cpu::fast::steps::{TileScales, with_vectors};
use crate::cpu::scratch::{Spare, TILE, take};
use crate::cpu::simd::{specialized, vectorized};
use crate::cpu::tiles::{Tile, staged};
use crate::spec::{FloatFormat, Format, Specials};

/// The values that a search for maxima takes.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Both,
    Above,
    Below,
}

/// Raises each block's entry to the f32 bits of its largest magnitude among those of `elements` on
/// one `side` of zero, whose codes are `input`. NaN ranks above infinity. `maxima` starts out zero,
/// at block `first`.
pub(super) fn find_maxima(
    walk: &BlockWalk,
    (format, side): (FloatFormat, Side),
    input: &[u8],
    elements: Range<usize>,
    (first, maxima): (usize, &mut [u32]),
    spare: Spare<'_>,
) {
    let bits = Format::from(format).storage_bits() as usize;
    let are_16 = bits == 16 && format.specials() != Specials::Fnuz;
    let (sign, magnitude) = if are_16 {
        (format.sign_bit() as u32, format.magnitude_mask() as u32)
    } else {
        (SIGN, !SIGN)
    };
    // With the sign bit set on the wanted side, its values rank above all the others.
    let (flip, kept) = match side {
        Side::Both => (0, 0),
        Side::Above => (sign, sign),
        Side::Below => (0, sign),
    };
    let key = (flip, kept | magnitude);
    if are_16 {
        // Magnitudes rank as their codes do, so only each block's largest is decoded.
        raise_16(walk, input, elements, (key.0 as u16, key.1 as u16), first, maxima);
        let decoder = Decoder::new(format);
        return vectorized! {
            for amax in maxima {
                *amax = decoder.decode(amax.saturating_sub(kept));
            }
        };
    }
    raise_as_float32(walk, format, input, elements, key, (first, maxima), spare);
    if kept != 0 {
        maxima.iter_mut().for_each(|amax| *amax = amax.saturating_sub(kept));
    }
}

fn raise_as_float32(
    walk: &BlockWalk,
    format: FloatFormat,
    input: &[u8],
    elements: Range<usize>,
    key: (u32, u32),
    (first, maxima): (usize, &mut [u32]),
    spare: Spare<'_>,
) {
    if Format::from(format) == Format::FLOAT32 {
        return raise_32(walk, input, elements, key, first, maxima);
    }
    let bits = Format::from(format).storage_bits() as usize;
    for (packed, start) in input.chunks(TILE / 8 * bits).zip(elements.clone().step_by(TILE)) {
        let len = TILE.min(elements.end - start);
        let (input, spare) = staged(bits, packed, len, spare);
        let (output, spare) = take(spare, 4 * len);
        widen_to_float32(format, Tile { len, input, output, random: &[], spare, streams: false });
        raise_32(walk, output, start..start + len, key, first, maxima);
    }
}

/// Defines the search for each block's greatest `(code ^ flip) & mask`, for one width of code.
macro_rules! raise {
    ($name:ident, $code:ty, $sixteen:ident, $bytes:ident) => {
        fn $name(
            walk: &BlockWalk,
            input: &[u8],
            elements: Range<usize>,
            key: ($code, $code),
            first: usize,
            maxima: &mut [u32],
        ) {
            type Code = [u8; size_of::<$code>()];

            #[inline(always)]
            fn raise(amax: &mut u32, codes: &[Code], (flip, mask): ($code, $code)) {
                let mut top = 0;
                for code in codes {
                    top = top.max((<$code>::from_le_bytes(*code) ^ flip) & mask);
                }
                *amax = (*amax).max(top.into());
            }

            /// Takes a block of a few vectors, where the compiler would gather across the blocks.
            #[inline(always)]
            fn raise_few<S: Simd>(simd: S, amax: &mut u32, codes: &[Code], (flip, mask): ($code, $code)) {
                let mut top = $sixteen::splat(simd, 0);
                for codes in codes.as_chunks::<16>().0 {
                    let codes: $sixteen<S> = $bytes::from_slice(simd, codes.as_flattened()).bitcast();
                    top = top.max((codes ^ flip) & mask);
                }
                *amax = (*amax).max(top.reduce_max().into());
            }

            with_vectors!(simd => {
                walk.for_each_run(elements, #[inline(always)] |BlockRun { offset, block, len, count }| {
                    let codes = &input.as_chunks().0[offset..][..len * count];
                    let maxima = maxima[block - first..][..count].iter_mut();
                    if !matches!(len, 1 | 2 | 4 | 16 | 32 | 128) {
                        for (amax, codes) in maxima.zip(codes.chunks(len)) {
                            raise(amax, codes, key);
                        }
                        return;
                    }
                    specialized!(LEN: usize = len, [1, 2, 4, 16, 32, 128] => {
                        for (amax, codes) in maxima.zip(codes.as_chunks::<LEN>().0) {
                            match LEN {
                                ..16 => raise(amax, codes, key),
                                _ => raise_few(simd, amax, codes, key),
                            }
                        }
                    })
                })
            })
        }
    };
}

raise!(raise_16, u16, u16x16, u8x32);
raise!(raise_32, u32, u32x16, u8x64);

/// Lays out the blocks' divisors in the order of the elements, for one tile at a time.
pub(super) struct DivisorsByTile<'a> {
    /// This counts in groups of `per` elements.
    walk: BlockWalk,
    per: usize,
    room: &'a mut [f32],
}

impl<'a> DivisorsByTile<'a> {
    /// Blocks are written a whole vector at a time, over the start of the next.
    const VECTOR: usize = 8;

    pub fn new(walk: &BlockWalk, len: usize, spare: Spare<'a>) -> (Self, Spare<'a>) {
        let shared = walk.in_groups(TileScales::SHARED);
        let (walk, per) = shared.map_or((*walk, 1), |walk| (walk, TileScales::SHARED));
        let (room, spare) = take(spare, len.min(TILE).div_ceil(per) + Self::VECTOR);
        (Self { walk, per, room }, spare)
    }

    /// The divisors of `elements`, from those of the blocks from `first` on.
    pub fn of(&mut self, elements: Range<usize>, first: usize, by_block: &[f32]) -> TileScales<'_> {
        const VECTOR: usize = DivisorsByTile::VECTOR;
        let (walk, per, room) = (&self.walk, self.per, &mut *self.room);
        let groups = elements.start / per..elements.end.div_ceil(per);
        let total = groups.len();
        vectorized! {
            walk.for_each_run(groups, #[inline(always)] |BlockRun { offset, block, len, count }| {
                let (room, by_block) = (&mut room[offset..], &by_block[block - first..][..count]);
                match len {
                    1 => room[..count].copy_from_slice(by_block),
                    2 => {
                        for (pair, &divisor) in room.as_chunks_mut().0.iter_mut().zip(by_block) {
                            *pair = [divisor; 2];
                        }
                    }
                    ..=VECTOR => {
                        for (at, &divisor) in by_block.iter().enumerate() {
                            room[at * len..][..VECTOR].fill(divisor);
                        }
                    }
                    _ => {
                        for (at, &divisor) in by_block.iter().enumerate() {
                            let room = &mut room[at * len..][..len.next_multiple_of(VECTOR)];
                            room.as_chunks_mut().0.fill([divisor; VECTOR]);
                        }
                    }
                }
            })
        };
        TileScales { values: &self.room[..total], per }
    }
}
