//! Choosing the loop that divides a tile by its scales and rounds it to a scheme's codes.

use crate::cpu::choose::widen_to_float32;
use crate::cpu::element::Encoder;
use crate::cpu::fast::{narrow::Narrower, steps::TileScales, whole_range};
use crate::cpu::general::{encode_any, encode_in_range};
use crate::cpu::losses::TileLosses;
use crate::cpu::scratch::take;
use crate::cpu::simd::{specialized, vectorized};
use crate::cpu::tiles::Tile;
use crate::spec::{CodeRange, FloatFormat, Format, Overflow, Rounding, Scaling, Scheme};

/// Takes values to a scheme's codes.
pub(super) struct Quantizer<'a> {
    scheme: &'a Scheme,
    from: FloatFormat,
    narrower: Option<Narrower>,
}

impl<'a> Quantizer<'a> {
    pub fn new(scheme: &'a Scheme, from: FloatFormat) -> Self {
        Self { scheme, from, narrower: Narrower::new(&scheme.element, scheme.rounding) }
    }

    /// Each divisor is positive and finite, or NaN.
    pub fn run(&self, mut tile: Tile<'_>, divisors: TileScales<'_>) -> TileLosses {
        let from = Format::from(self.from);
        if from == Format::FLOAT32 {
            return self.run_float32(tile, divisors);
        }
        if from == Format::BFLOAT16
            && let Some(losses) = self.run_fast::<2>(tile.reborrow(), divisors)
        {
            return losses;
        }
        tile.through(
            4,
            |tile| widen_to_float32(self.from, tile),
            |_, tile| self.run_float32(tile, divisors),
        )
    }

    fn is_symmetric(&self) -> bool {
        self.scheme.recipe().range == CodeRange::Symmetric
    }

    fn run_fast<const IN: usize>(&self, tile: Tile<'_>, by: TileScales<'_>) -> Option<TileLosses> {
        match self.scheme.rounding {
            _ if self.is_symmetric() => self.narrower?.quantize::<IN>(tile, by),
            Rounding::NearestEven => {
                whole_range::quantize::<IN>(self.scheme.element.bits(), tile, by)
            }
            _ => None,
        }
    }

    /// Rounds to 16-bit integers, which are then moved by their zero points and clamped.
    fn run_whole_range(&self, tile: Tile<'_>, divisors: TileScales<'_>) -> TileLosses {
        let (divisors, spare) = divisors.by_element(tile.len, tile.spare);
        let (bare, spare) = take::<f32>(spare, tile.len);
        for (bare, &divisor) in bare.iter_mut().zip(divisors) {
            *bare = whole_range::split(divisor).0;
        }
        let (rounding, largest) = (self.scheme.rounding, self.scheme.largest() as i32);
        let round = |tile: Tile<'_>| {
            specialized!(RANDOM: bool = rounding == Rounding::Stochastic, [false, true] => {
                encode_any::<2, true, RANDOM>(Encoder::symmetric(16, rounding), tile, bare, true)
            })
        };
        Tile { spare, ..tile }.through(2, round, |losses, Tile { input, output, .. }| {
            let overflowed = vectorized! {
                let mut clamps = 0;
                for ((code, &steps), &divisor) in output.iter_mut().zip(input.as_chunks().0).zip(divisors) {
                    let wanted = i32::from(i16::from_le_bytes(steps)) + whole_range::split(divisor).1;
                    let held = wanted.min(largest).max(!largest);
                    *code = (held & (2 * largest + 1)) as u8;
                    clamps += u16::from(held != wanted);
                }
                clamps
            };
            TileLosses { overflowed, ..losses }
        })
    }

    fn run_float32(&self, mut tile: Tile<'_>, divisors: TileScales<'_>) -> TileLosses {
        if let Some(losses) = self.run_fast::<4>(tile.reborrow(), divisors) {
            return losses;
        } else if !self.is_symmetric() {
            return self.run_whole_range(tile, divisors);
        }
        let Scheme { element, rounding, scaling, .. } = *self.scheme;
        let encoder = match element.as_float() {
            Some(float) => Encoder::new(float, rounding, Overflow::Clamp),
            None => Encoder::symmetric(element.bits(), rounding),
        };
        let (divisors, spare) = divisors.by_element(tile.len, tile.spare);
        let (mut tile, blank) = (Tile { spare, ..tile }, scaling != Scaling::Supplied);
        specialized!(RANDOM: bool = rounding == Rounding::Stochastic, [false, true] => {
            encode_in_range::<1, true, RANDOM>(encoder, tile.reborrow(), divisors)
                .unwrap_or_else(|| encode_any::<1, true, RANDOM>(encoder, tile, divisors, blank))
        })
    }
}
