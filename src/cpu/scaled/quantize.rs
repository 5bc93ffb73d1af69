//! Choosing the loop that divides a tile by its scales and rounds it to a scheme's codes.

use crate::cpu::choose::widen_to_float32;
use crate::cpu::element::Encoder;
use crate::cpu::fast::{narrow::Narrower, steps::TileScales};
use crate::cpu::general::{encode_any, encode_in_range};
use crate::cpu::losses::TileLosses;
use crate::cpu::simd::specialized;
use crate::cpu::tiles::Tile;
use crate::spec::{FloatFormat, Format, Overflow, Rounding, Scaling, Scheme};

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
            && let Some(narrower) = &self.narrower
            && let Some(losses) = narrower.quantize::<2>(tile.reborrow(), divisors)
        {
            return losses;
        }
        tile.through(
            4,
            |tile| widen_to_float32(self.from, tile),
            |_, tile| self.run_float32(tile, divisors),
        )
    }

    fn run_float32(&self, mut tile: Tile<'_>, divisors: TileScales<'_>) -> TileLosses {
        if let Some(narrower) = &self.narrower
            && let Some(losses) = narrower.quantize::<4>(tile.reborrow(), divisors)
        {
            return losses;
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
