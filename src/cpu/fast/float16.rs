//! Between float32 and float16 by x86's own instructions. Where those are missing, these loops
//! give up at once.

use fearless_simd::{Simd, f32x16, prelude::*, u8x32, u8x64, u16x16, u16x32, u32x16};

use super::steps::{TileScales, in_steps, steps, with_vectors};
use crate::cpu::losses::{NO_LOSSES, TileLosses};
use crate::cpu::memory::Writer;
use crate::cpu::tiles::Tile;

const INFINITY: u16 = 0x7C00;

/// Whether the processor has the instructions.
#[inline]
pub(in crate::cpu) fn is_there() -> bool {
    #[cfg(target_arch = "x86_64")]
    return crate::cpu::simd::LEVEL.as_avx2().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Rounds float32 to float16, to nearest even, if all codes are finite.
#[inline]
pub(in crate::cpu) fn narrow(tile: Tile<'_>) -> Option<TileLosses> {
    #[inline(always)]
    fn run<S: Simd>(simd: S, input: &[u8], mut output: Writer<'_>) -> Option<TileLosses> {
        let (mut top, mut zeros) = (u16x32::splat(simd, 0), u16x32::splat(simd, 0));
        let mut were_zero = u32x16::splat(simd, 0);
        for (_, input) in steps::<4>(input, output.streams()) {
            let a: f32x16<S> = u8x64::from_slice(simd, &input[..64]).bitcast();
            let b: f32x16<S> = u8x64::from_slice(simd, &input[64..]).bitcast();
            let codes = to_codes(a)?.combine(to_codes(b)?);
            output.write(codes.to_bytes().as_slice());
            top = top.max(codes & 0x7FFF);
            // A comparison gives -1 where it holds.
            zeros -= (codes & 0x7FFF).simd_eq(0).to_vector().bitcast::<u16x32<S>>();
            for values in [a, b] {
                were_zero -= values.simd_eq(0.0).to_vector().bitcast::<u32x16<S>>();
            }
        }
        // Only the sum over all lanes matters, and it is under 2^16.
        let became_zero = (zeros - were_zero.bitcast::<u16x32<S>>()).reduce_sum();
        (top.reduce_max() < INFINITY).then_some(TileLosses { became_zero, ..NO_LOSSES })
    }
    in_steps::<4, 2>(
        tile,
        TileScales::NONE,
        |input, output, streams, _, _| with_vectors!(simd => run(simd, input, Writer::new(output, streams))),
    )
}

/// Widens to float32, and says whether it was done and all codes were finite.
#[inline]
pub(in crate::cpu) fn widen(tile: Tile<'_>) -> bool {
    #[inline(always)]
    fn run<S: Simd>(simd: S, input: &[u8], mut output: Writer<'_>) -> Option<TileLosses> {
        let mut top = u16x16::splat(simd, 0);
        for (_, input) in steps::<2>(input, output.streams()) {
            for half in [&input[..32], &input[32..]] {
                let codes: u16x16<S> = u8x32::from_slice(simd, half).bitcast();
                top = top.max(codes & 0x7FFF);
                output.write(to_values(codes)?.to_bytes().as_slice());
            }
        }
        (top.reduce_max() < INFINITY).then_some(NO_LOSSES)
    }
    in_steps::<2, 4>(
        tile,
        TileScales::NONE,
        |input, output, streams, _, _| with_vectors!(simd => run(simd, input, Writer::new(output, streams))),
    )
    .is_some()
}

/// Defines a conversion of 16 lanes by one AVX-512 instruction, or by two of AVX2.
macro_rules! conversion {
    ($name:ident: $from:ident<$a:ty> => $to:ident<$b:ty>, $whole:expr, $half:expr) => {
        #[inline(always)]
        fn $name<S: Simd>(lanes: $from<S>) -> Option<$to<S>> {
            #[cfg(target_arch = "x86_64")]
            {
                use {bytemuck::cast, fearless_simd::kernel, std::arch::x86_64::*};
                kernel!(
                    #[inline(always)]
                    fn whole(avx512: Avx512, lanes: [$a; 16]) -> [$b; 16] {
                        *$to::simd_from(avx512, $whole($from::simd_from(avx512, lanes).into()))
                    }
                );
                kernel!(
                    #[inline(always)]
                    fn halves(avx2: Avx2, lanes: [$a; 16]) -> [$b; 16] {
                        let [low, high]: [[$a; 8]; 2] = cast(lanes);
                        cast([$half(cast(low)), $half(cast(high))])
                    }
                );
                let level = lanes.simd.level();
                if let Some(avx512) = level.as_avx512() {
                    return Some(whole(avx512, *lanes).simd_into(lanes.simd));
                }
                if let Some(avx2) = level.as_avx2() {
                    return Some(halves(avx2, *lanes).simd_into(lanes.simd));
                }
            }
            let _ = lanes;
            None
        }
    };
}

conversion!(
    to_codes: f32x16<f32> => u16x16<u16>,
    _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>,
    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>
);
conversion!(to_values: u16x16<u16> => f32x16<f32>, _mm512_cvtph_ps, _mm256_cvtph_ps);
