//! Choosing the loop that multiplies a tile of a scheme's codes by their scales.

use crate::cpu::choose::convert;
use crate::cpu::element::{Decoder, NAN, largest, power_of_two};
use crate::cpu::fallback::{self, Unpacked};
use crate::cpu::fast::{steps::TileScales, widen::Widener};
use crate::cpu::losses::{NO_LOSSES, TileLosses};
use crate::cpu::native::all_finite;
use crate::cpu::simd::vectorized;
use crate::cpu::tiles::Tile;
use crate::spec::{Cast, Format, Overflow};

/// Takes a scheme's codes to values.
pub(super) struct Dequantizer {
    element: Format,
    widener: Option<Widener>,
    cast: Cast,
    /// These bound the magnitudes of the element's values, zero aside.
    least: f32,
    largest: f32,
}

impl Dequantizer {
    pub fn new(element: Format, to: Format) -> Self {
        let bounds = element.as_float().map(|f| [power_of_two(f.least_exponent()), largest(f)]);
        let [least, largest] = bounds.map_or([1.0, 128.0], |bounds| bounds.map(f32::from_bits));
        let cast = Cast::to(to).overflow(Overflow::Saturate);
        Self { element, widener: Widener::new(&element), cast, least, largest }
    }

    /// A bound under the products' magnitudes, zero aside. It is 0 unless every scale is positive,
    /// and keeps them well short of overflow.
    fn least_product(&self, scales: &[f32]) -> f32 {
        let (low, high) = vectorized! {
            let (mut low, mut high) = (u32::MAX, 0);
            for scale in scales {
                (low, high) = (low.min(scale.to_bits()), high.max(scale.to_bits()));
            }
            (low, high)
        };
        let top = f32::from_bits(high) * self.largest;
        if top > 0.0 && top < 3e38 { f32::from_bits(low) * self.least } else { 0.0 }
    }

    pub fn run(&self, tile: Tile<'_>, scales: TileScales<'_>) -> TileLosses {
        let least = self.least_product(&scales.values[..tile.len.div_ceil(scales.per)]);
        let finite = self.element.as_float().is_none_or(|float| all_finite(float, tile.input));
        let Some(widener) = self.widener.filter(|_| finite && least > 0.0) else {
            return self.one_by_one(tile, scales);
        };
        let products = |tile: Tile<'_>| widener.multiply::<4>(tile, scales);
        match self.cast.format {
            Format::FLOAT32 => products(tile),
            Format::BFLOAT16 if least >= f32::MIN_POSITIVE => widener.multiply::<2>(tile, scales),
            _ => {
                return tile
                    .through(4, products, |(), tile| convert(&Format::FLOAT32, &self.cast, tile));
            }
        }
        NO_LOSSES
    }

    /// Takes the fallback loop, for tiles where a product may be NaN, infinite or lost.
    fn one_by_one(&self, tile: Tile<'_>, scales: TileScales<'_>) -> TileLosses {
        let (decoder, unused) =
            (self.element.as_float().map(Decoder::new), 8 - self.element.bits());
        let mut vanished = 0;
        let product = |at: usize, code: u64| {
            let element = match decoder {
                Some(decoder) => f32::from_bits(decoder.decode(code as u32)),
                None => f32::from((code as i8) << unused >> unused),
            };
            let scale = scales.from(at).values[0];
            let product = element * scale;
            vanished += u16::from(element != 0.0 && product == 0.0);
            if product.is_infinite() && element.is_finite() && scale.is_finite() {
                return Unpacked::beyond_any_range(product < 0.0);
            }
            let bits = if product.is_nan() { NAN } else { product.to_bits() };
            Unpacked::of_float(const { Format::FLOAT32.as_float().unwrap() }, bits.into())
        };
        let losses = fallback::encode_each(&self.cast, tile, product);
        TileLosses { became_zero: losses.became_zero + vanished, ..losses }
    }
}
