//! float16 by x86's own instructions. Elsewhere these functions decline, and the general ones run.

#[cfg(not(target_arch = "x86_64"))]
pub(in crate::cpu) use absent::{is_there, narrow, widen};
#[cfg(target_arch = "x86_64")]
pub(in crate::cpu) use f16c::{is_there, narrow, widen};

#[cfg(not(target_arch = "x86_64"))]
mod absent {
    use crate::{cpu::tiles::Tile, spec::Losses};

    pub fn is_there() -> bool {
        false
    }

    pub fn narrow(_: Tile<'_>) -> Option<Losses> {
        None
    }

    pub fn widen(_: Tile<'_>) -> bool {
        false
    }
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::kernel;

    use crate::cpu::fast::steps::{STEP, TileScales, in_steps};
    use crate::cpu::{rounding::NO_LOSSES, simd::LEVEL, tiles::Tile};
    use crate::spec::Losses;

    const INFINITY: u16 = 0x7C00;

    kernel!(
        fn narrow_all(avx2: Avx2, input: &[u8], output: &mut [u8]) -> Option<Losses> {
            let zero = _mm256_setzero_si256();
            let (mut top, mut zeros, mut were_zero) = (zero, zero, zero);
            for (output, &values) in
                output.as_chunks_mut::<32>().0.iter_mut().zip(whole_steps::<64, 4>(input))
            {
                let [low, high]: [__m256; 2] = cast(values);
                let codes = _mm256_set_m128i(
                    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high),
                    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low),
                );
                *output = cast(codes);
                let sizes = _mm256_and_si256(codes, _mm256_set1_epi16(0x7FFF));
                top = _mm256_max_epu16(top, sizes);
                zeros = _mm256_sub_epi16(zeros, _mm256_cmpeq_epi16(sizes, zero));
                for half in [low, high] {
                    let is_zero = _mm256_cmp_ps::<_CMP_EQ_OQ>(half, _mm256_setzero_ps());
                    were_zero = _mm256_sub_epi32(were_zero, _mm256_castps_si256(is_zero));
                }
            }
            let lost = cast::<_, [u16; 16]>(_mm256_sub_epi16(zeros, were_zero));
            let became_zero = lost.into_iter().fold(0, u16::wrapping_add).into();
            all_finite(top).then_some(Losses { became_zero, ..NO_LOSSES })
        }
    );

    kernel!(
        fn widen_all(avx2: Avx2, input: &[u8], output: &mut [u8]) -> Option<Losses> {
            let mut top = _mm256_setzero_si256();
            for (output, &codes) in
                output.as_chunks_mut::<64>().0.iter_mut().zip(whole_steps::<32, 2>(input))
            {
                let sizes = _mm256_and_si256(cast(codes), _mm256_set1_epi16(0x7FFF));
                top = _mm256_max_epu16(top, sizes);
                let [low, high]: [__m128i; 2] = cast(codes);
                *output = cast([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]);
            }
            all_finite(top).then_some(NO_LOSSES)
        }
    );

    /// The whole steps of an input of `IN` bytes an element, in parts of `PART` bytes.
    #[inline(always)]
    fn whole_steps<const PART: usize, const IN: usize>(input: &[u8]) -> &[[u8; PART]] {
        input[..input.len() - input.len() % (STEP * IN)].as_chunks().0
    }

    #[inline(always)]
    fn all_finite(sizes: __m256i) -> bool {
        cast::<_, [u16; 16]>(sizes).into_iter().fold(0, u16::max) < INFINITY
    }

    #[inline]
    pub fn is_there() -> bool {
        LEVEL.as_avx2().is_some()
    }

    /// Rounds float32 to float16, to nearest even, if all codes are finite.
    #[inline]
    pub fn narrow(tile: Tile<'_>) -> Option<Losses> {
        let avx2 = LEVEL.as_avx2()?;
        in_steps::<4, 2>(tile, TileScales::NONE, |input, output, _, _| {
            narrow_all(avx2, input, output)
        })
    }

    /// Widens to float32, and says whether it was done and all codes were finite.
    #[inline]
    pub fn widen(tile: Tile<'_>) -> bool {
        let kernel =
            |input: &_, output: &mut _, _: &_, _: &_| widen_all(LEVEL.as_avx2()?, input, output);
        in_steps::<2, 4>(tile, TileScales::NONE, kernel).is_some()
    }
}
