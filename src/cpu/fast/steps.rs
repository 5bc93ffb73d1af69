//! What the fast loops share.
//!
//! They take 32 elements a step. Only the arithmetic runs on 32-bit lanes; signs, limits and counts
//! run on the values' 16-bit halves, twice as many at a time. No compiler finds that by itself.

use fearless_simd::{Simd, f32x16, prelude::*, u8x64, u16x32, u32x16, u64x8};

use crate::cpu::losses::TileLosses;
use crate::cpu::memory::{Writer, prefetch};
use crate::cpu::scratch::{Spare, take};
use crate::cpu::tiles::Tile;

pub(in crate::cpu) const STEP: usize = 32;

/// One step's 32-bit values, in the order of some [`LaneOrder`].
pub(in crate::cpu) type Pair<S> = [u32x16<S>; 2];

/// A format of `BYTES`, float32 or bfloat16, and the order of lanes that is cheapest for it:
/// float32 keeps its own, and bfloat16 has the even elements and then the odd.
pub(in crate::cpu) struct LaneOrder<const BYTES: usize>;

impl<const BYTES: usize> LaneOrder<BYTES> {
    /// The values' low halves and high halves, in the elements' order.
    #[inline(always)]
    pub fn halves<S: Simd>([a, b]: Pair<S>) -> (u16x32<S>, u16x32<S>) {
        match BYTES {
            2 => ((a & 0xFFFF | b << 16).bitcast(), (a >> 16 | b & 0xFFFF_0000).bitcast()),
            _ => a.bitcast::<u16x32<S>>().deinterleave(b.bitcast::<u16x32<S>>()),
        }
    }

    /// The values with these high halves, and nothing below.
    #[inline(always)]
    pub fn lift<S: Simd>(high: u16x32<S>) -> Pair<S> {
        if BYTES == 2 {
            let both: u32x16<S> = high.bitcast();
            return [both << 16, both & 0xFFFF_0000];
        }
        let (first, second) = u16x32::splat(high.simd, 0).interleave(high);
        [first.bitcast(), second.bitcast()]
    }

    /// A step's magnitudes, and the low and high halves of its values.
    #[inline(always)]
    pub fn read<S: Simd>(simd: S, bytes: &[u8]) -> (Pair<S>, u16x32<S>, u16x32<S>) {
        let first = u8x64::from_slice(simd, &bytes[..64]);
        if BYTES == 2 {
            let high: u16x32<S> = first.bitcast();
            return (Self::lift(high & 0x7FFF), u16x32::splat(simd, 0), high);
        }
        let values: Pair<S> = [first.bitcast(), u8x64::from_slice(simd, &bytes[64..128]).bitcast()];
        let (low, high) = Self::halves(values);
        ([values[0] & 0x7FFF_FFFF, values[1] & 0x7FFF_FFFF], low, high)
    }

    /// The scales of step `at`, from one for every `PER` elements.
    #[inline(always)]
    pub fn scales<S: Simd, const PER: usize>(simd: S, scales: &[f32], at: usize) -> [f32x16<S>; 2] {
        let scales = &scales[at * (STEP / PER)..][..STEP / PER];
        if PER == 1 {
            let a = f32x16::from_slice(simd, &scales[..16]);
            let b = f32x16::from_slice(simd, &scales[16..]);
            return if BYTES == 2 { a.deinterleave(b).into() } else { [a, b] };
        }
        match BYTES {
            2 => {
                let both =
                    u64x8::splat(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(scales)));
                let places = u8x64::from_fn(simd, |at| (at / 32 * 4 + at % 4) as u8);
                [both.swizzle_dyn_within_blocks(places).bitcast(); 2]
            }
            _ => [f32x16::splat(simd, scales[0]), f32x16::splat(simd, scales[1])],
        }
    }
}

/// Writes a step's 32-bit values.
#[inline(always)]
pub(in crate::cpu) fn write_pair<S: Simd>([a, b]: Pair<S>, output: &mut Writer<'_>) {
    output.write(a.to_bytes().as_slice());
    output.write(b.to_bytes().as_slice());
}

/// Comparisons that give 0 or 1 by arithmetic alone, which is quicker than through a mask.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Flags<S: Simd>(u16x32<S>);

impl<S: Simd> Flags<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        // A compiler that sees the 1 goes back to masks.
        Self(u16x32::splat(simd, std::hint::black_box(1)))
    }

    #[inline(always)]
    pub fn above(self, value: u16x32<S>, threshold: impl SimdInto<u16x32<S>, S>) -> u16x32<S> {
        value.saturating_sub(threshold).min(self.0)
    }

    #[inline(always)]
    pub fn became_zero(self, before: u16x32<S>, after: u16x32<S>) -> u16x32<S> {
        before.min(self.0).saturating_sub(after)
    }
}

/// A tile's scales.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct TileScales<'a> {
    pub values: &'a [f32],
    /// The elements that share each: 1 or [`Self::SHARED`].
    pub per: usize,
}

impl<'a> TileScales<'a> {
    pub const NONE: Self = Self { values: &[], per: 1 };
    /// Blocks of real schemes are multiples of this.
    pub const SHARED: usize = 16;

    /// The scales from element `at` on. If `at` is within a group, they serve only that element.
    pub fn from(self, at: usize) -> Self {
        Self { values: &self.values[if self.per == 1 { at } else { at / Self::SHARED }..], ..self }
    }

    /// Gives a scale to each of `len` elements.
    pub fn by_element(self, len: usize, spare: Spare<'a>) -> (&'a [f32], Spare<'a>) {
        if self.per == 1 {
            return (&self.values[..len], spare);
        }
        let (groups, spare) = take::<[f32; TileScales::SHARED]>(spare, len.div_ceil(Self::SHARED));
        for (group, &scale) in groups.iter_mut().zip(self.values) {
            *group = [scale; TileScales::SHARED];
        }
        (&groups.as_flattened()[..len], spare)
    }
}

/// Runs `kernel`, which takes only whole steps, on the tile and then on its end padded with zeros.
/// Its arguments are the input, the output, whether to stream that, the random bits and the scales.
#[inline(always)]
pub(in crate::cpu) fn in_steps<const IN: usize, const OUT: usize>(
    Tile { len, input, output, random, streams, .. }: Tile<'_>,
    scales: TileScales<'_>,
    kernel: impl Fn(&[u8], &mut [u8], bool, &[u16], &[f32]) -> Option<TileLosses>,
) -> Option<TileLosses> {
    let losses = kernel(input, output, streams, random, scales.values)?;
    let (whole, rest) = (len - len % STEP, len % STEP);
    if rest == 0 {
        return Some(losses);
    }
    fn padded<T: Copy, const N: usize>(rest: &[T], filler: T) -> [T; N] {
        let mut all = [filler; N];
        all[..rest.len()].copy_from_slice(rest);
        all
    }
    let scales = scales.values.get(whole / scales.per..len.div_ceil(scales.per));
    let scales: [f32; STEP] = padded(scales.unwrap_or_default(), 1.0);
    let random: [u16; STEP] = padded(random.get(whole..).unwrap_or_default(), 0);
    let (input, mut last): ([u8; 4 * STEP], _) = (padded(&input[whole * IN..], 0), [0; 4 * STEP]);
    let more = kernel(&input[..STEP * IN], &mut last, false, &random, &scales)?;
    output[whole * OUT..].copy_from_slice(&last[..rest * OUT]);
    Some(losses + more)
}

/// The number and the input of each whole step. A job that streams its output also reads ahead.
#[inline(always)]
pub(in crate::cpu) fn steps<const IN: usize>(
    input: &[u8],
    streams: bool,
) -> impl Iterator<Item = (usize, &[u8])> {
    let read_ahead = move |step: &&[u8]| {
        if streams {
            prefetch(step);
        }
    };
    input.chunks_exact(STEP * IN).inspect(read_ahead).enumerate()
}

/// Compiles its body, which names the instruction set, for each of them.
macro_rules! with_vectors {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!(*$crate::cpu::simd::LEVEL, $simd => $body)
    };
}
pub(in crate::cpu) use with_vectors;
