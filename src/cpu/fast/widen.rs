//! Finite codes of a byte or less to float32 or bfloat16, multiplying by scales if asked.

use fearless_simd::{Simd, f32x16, i32x16, prelude::*, u8x32, u16x32, u32x16};

use super::bfloat16;
use super::steps::{Flags, LaneOrder, TileScales, in_steps, steps, with_vectors, write_pair};
use super::whole_range::ZERO_POINT;
use crate::cpu::element::power_of_two;
use crate::cpu::losses::NO_LOSSES;
use crate::cpu::memory::Writer;
use crate::cpu::simd::specialized;
use crate::cpu::tiles::Tile;
use crate::spec::{Format, Kind};

#[derive(Clone, Copy)]
pub(in crate::cpu) struct Widener {
    bits: u32,
    is_integer: bool,
    /// These take a float's magnitude to bfloat16's bits, as if it were normal.
    shift: u32,
    rebias: u32,
    least_normal: f32,
}

impl Widener {
    /// Serves signed integers, and narrow floats with a sign and room under their least value.
    #[inline(always)]
    pub fn new(format: &Format) -> Option<Self> {
        let bits = Some(format.bits()).filter(|&bits| bits <= 8)?;
        match format.0 {
            Kind::Float(float) if float.is_signed() && float.bias().abs() < 100 => Some(Self {
                bits,
                is_integer: false,
                shift: 7 - float.mantissa_bits(),
                rebias: ((127 - float.bias()) << 7) as u32,
                least_normal: f32::from_bits(power_of_two(float.emin())),
            }),
            Kind::Integer(_) => {
                Some(Self { bits, is_integer: true, shift: 0, rebias: 0, least_normal: 0.0 })
            }
            _ => None,
        }
    }

    /// Writes a float's values in `OUT` bytes, which hold them exactly.
    pub fn widen<const OUT: usize>(&self, tile: Tile<'_>) {
        self.each::<OUT, 0, false, false>(tile, TileScales::NONE);
    }

    /// Writes products in `OUT` bytes. Scales are positive, and nothing overflows or becomes zero.
    pub fn multiply<const OUT: usize>(
        &self,
        tile: Tile<'_>,
        scales: TileScales<'_>,
        has_zero_points: bool,
    ) {
        specialized!(PER: usize = scales.per, [1, 16] => match (self.is_integer, has_zero_points) {
            (false, _) => self.each::<OUT, PER, false, false>(tile, scales),
            (true, false) => self.each::<OUT, PER, true, false>(tile, scales),
            (true, true) => self.each::<OUT, PER, true, true>(tile, scales),
        })
    }

    #[inline(always)]
    fn each<const OUT: usize, const PER: usize, const INTEGER: bool, const ZERO_POINTS: bool>(
        &self,
        tile: Tile<'_>,
        scales: TileScales<'_>,
    ) {
        in_steps::<1, OUT>(tile, scales, |input, output, streams, _, scales| {
            with_vectors!(simd => self.run::<_, OUT, PER, INTEGER, ZERO_POINTS>(simd, input, Writer::new(output, streams), scales));
            Some(NO_LOSSES)
        });
    }

    /// `PER` elements share each scale. With no scales, `PER` is 0.
    #[inline(always)]
    fn run<
        S: Simd,
        const OUT: usize,
        const PER: usize,
        const INTEGER: bool,
        const ZERO_POINTS: bool,
    >(
        self,
        simd: S,
        input: &[u8],
        mut output: Writer<'_>,
        scales: &[f32],
    ) {
        let flags = Flags::new(simd);
        for (at, input) in steps::<1>(input, output.streams()) {
            let (first, second) = u8x32::from_slice(simd, input).widen();
            let codes: u16x32<S> = first.combine(second);
            let at_top = codes << (16 - self.bits);
            let (signs, [a, b]) = if INTEGER {
                (u16x32::splat(simd, 0), LaneOrder::<OUT>::lift(at_top))
            } else {
                let magnitudes = codes & ((1 << (self.bits - 1)) - 1);
                let high = (magnitudes << self.shift) + self.rebias as u16;
                (at_top & 0x8000, LaneOrder::<OUT>::lift(high))
            };
            let mut values = [self.value::<S, INTEGER>(a), self.value::<S, INTEGER>(b)];
            if PER > 0 {
                let by = LaneOrder::<OUT>::scales::<S, PER>(simd, scales, at);
                values = match ZERO_POINTS {
                    true => {
                        [around_zero_point(values[0], by[0]), around_zero_point(values[1], by[1])]
                    }
                    false => [values[0] * by[0], values[1] * by[1]],
                };
            }
            let [a, b]: [u32x16<S>; 2] = [values[0].bitcast(), values[1].bitcast()];
            if OUT == 2 {
                let (low, high) = LaneOrder::<2>::halves([a, b]);
                let sizes = if PER > 0 { bfloat16::nearest(flags, low, high) } else { high };
                output.write((sizes | signs).to_bytes().as_slice());
            } else {
                let signs = LaneOrder::<4>::lift(signs);
                write_pair([a | signs[0], b | signs[1]], &mut output);
            }
        }
    }

    #[inline(always)]
    fn value<S: Simd, const INTEGER: bool>(self, lifted: u32x16<S>) -> f32x16<S> {
        if INTEGER {
            return (lifted.bitcast::<i32x16<S>>() >> (32 - self.bits)).to_float();
        }
        // A subnormal x was decoded as if it were normal, which gave v = (least_normal + x) / 2. So
        // x is 2v - least_normal. That is under v only for a subnormal, so the minimum chooses.
        let value: f32x16<S> = lifted.bitcast();
        value.min(value.mul_add(2.0, -self.least_normal))
    }
}

/// The product of a code's distance from the zero point that `divisor` carries, and the rest of it.
#[inline(always)]
fn around_zero_point<S: Simd>(code: f32x16<S>, divisor: f32x16<S>) -> f32x16<S> {
    let divisor: u32x16<S> = divisor.bitcast();
    let zero_point: f32x16<S> = ((divisor << 24).bitcast::<i32x16<S>>() >> 24).to_float();
    (code - zero_point) * (divisor & !ZERO_POINT).bitcast::<f32x16<S>>()
}
