//! float16 by x86's own instructions. Elsewhere these functions decline, and the general ones run.

#[cfg(not(target_arch = "x86_64"))]
pub(super) use absent::{narrow, widen};
#[cfg(target_arch = "x86_64")]
pub(super) use f16c::{narrow, widen};

#[cfg(not(target_arch = "x86_64"))]
mod absent {
    use crate::{Losses, cpu::tiles::Tile};

    pub fn narrow(_: Tile<'_>) -> Option<Option<Losses>> {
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

    use crate::Losses;
    use crate::cpu::{encode::NOTHING, simd::LEVEL, tiles::Tile};

    /// Does `step` on each `IN` bytes, the last of them padded with zeros.
    #[inline(always)]
    fn in_steps<const IN: usize, const OUT: usize>(
        input: &[u8],
        output: &mut [u8],
        mut step: impl FnMut([u8; IN]) -> [u8; OUT],
    ) {
        let ((input, input_rest), (output, output_rest)) =
            (input.as_chunks(), output.as_chunks_mut());
        for (output, input) in output.iter_mut().zip(input) {
            *output = step(*input);
        }
        if !input_rest.is_empty() {
            let mut padded = [0; IN];
            padded[..input_rest.len()].copy_from_slice(input_rest);
            output_rest.copy_from_slice(&step(padded)[..output_rest.len()]);
        }
    }

    kernel!(
        /// Returns the largest magnitude among the codes, and how many values became zero.
        fn narrow_all(avx2: Avx2, input: &[u8], output: &mut [u8]) -> (u16, u16) {
            let zero = _mm256_setzero_si256();
            let (mut top, mut zeros, mut were_zero) = (zero, zero, zero);
            in_steps(input, output, |values: [u8; 64]| -> [u8; 32] {
                let [low, high]: [__m256; 2] = cast(values);
                let codes = _mm256_set_m128i(
                    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high),
                    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low),
                );
                let sizes = _mm256_and_si256(codes, _mm256_set1_epi16(0x7FFF));
                top = _mm256_max_epu16(top, sizes);
                zeros = _mm256_sub_epi16(zeros, _mm256_cmpeq_epi16(sizes, zero));
                for half in [low, high] {
                    let is_zero = _mm256_cmp_ps::<_CMP_EQ_OQ>(half, _mm256_setzero_ps());
                    were_zero = _mm256_sub_epi32(were_zero, _mm256_castps_si256(is_zero));
                }
                cast(codes)
            });
            let lost = cast::<_, [u16; 16]>(_mm256_sub_epi16(zeros, were_zero));
            let top = cast::<_, [u16; 16]>(top).into_iter().fold(0, u16::max);
            (top, lost.into_iter().fold(0, u16::wrapping_add))
        }
    );

    kernel!(
        /// Returns the largest magnitude among the codes.
        fn widen_all(avx2: Avx2, input: &[u8], output: &mut [u8]) -> u16 {
            let mut top = _mm256_setzero_si256();
            in_steps(input, output, |codes: [u8; 32]| -> [u8; 64] {
                top =
                    _mm256_max_epu16(top, _mm256_and_si256(cast(codes), _mm256_set1_epi16(0x7FFF)));
                let [low, high]: [__m128i; 2] = cast(codes);
                cast([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
            });
            cast::<_, [u16; 16]>(top).into_iter().fold(0, u16::max)
        }
    );

    const INFINITY: u16 = 0x7C00;

    /// float32 to float16, to nearest even. The inner result is `None` unless all codes are finite.
    pub fn narrow(tile: Tile<'_>) -> Option<Option<Losses>> {
        let (top, zeros) = narrow_all(LEVEL.as_avx2()?, tile.input, tile.output);
        Some((top < INFINITY).then_some(Losses { became_zero: zeros.into(), ..NOTHING }))
    }

    /// float16 to float32. Says whether it was done, and all codes were finite.
    pub fn widen(tile: Tile<'_>) -> bool {
        LEVEL.as_avx2().is_some_and(|avx2| widen_all(avx2, tile.input, tile.output) < INFINITY)
    }
}
