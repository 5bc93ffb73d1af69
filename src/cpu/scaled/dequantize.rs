//! Choosing the loop that multiplies a tile of a scheme's codes by their scales.

use crate::cpu::choose::convert;
use crate::cpu::element::{Decoder, NAN, largest, power_of_two};
use crate::cpu::fallback::{self, Unpacked};
use crate::cpu::fast::{steps::TileScales, whole_range, widen::Widener};
use crate::cpu::losses::{NO_LOSSES, TileLosses};
use crate::cpu::native::all_finite;
use crate::cpu::simd::vectorized;
use crate::cpu::tiles::Tile;
use crate::spec::{Cast, Format, Overflow, Scheme};

/// Takes a scheme's codes to values.
pub(super) struct Dequantizer {
    element: Format,
    has_zero_points: bool,
    widener: Option<Widener>,
    cast: Cast,
    /// These bound the magnitudes of the element's values, zero aside.
    least: f32,
    largest: f32,
}

impl Dequantizer {
    pub fn new(scheme: &Scheme, to: Format) -> Self {
        let (element, has_zero_points) = (scheme.element, scheme.has_zero_points());
        let bounds = element.as_float().map(|f| [power_of_two(f.least_exponent()), largest(f)]);
        let [least, largest] = bounds.map_or([1.0, 256.0], |bounds| bounds.map(f32::from_bits));
        let cast = Cast::to(to).overflow(Overflow::Saturate);
        Self { element, has_zero_points, widener: Widener::new(&element), cast, least, largest }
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
        let [low, high] = [low, high].map(|bits| self.split(f32::from_bits(bits)).0);
        let top = high * self.largest;
        if top > 0.0 && top < 3e38 { low * self.least } else { 0.0 }
    }

    /// A block's scale and its zero point.
    fn split(&self, divisor: f32) -> (f32, i32) {
        if self.has_zero_points { whole_range::split(divisor) } else { (divisor, 0) }
    }

    pub fn run(&self, tile: Tile<'_>, scales: TileScales<'_>) -> TileLosses {
        let least = self.least_product(&scales.values[..tile.len.div_ceil(scales.per)]);
        let finite = self.element.as_float().is_none_or(|float| all_finite(float, tile.input));
        let Some(widener) = self.widener.filter(|_| finite && least > 0.0) else {
            return self.one_by_one(tile, scales);
        };
        let products = |tile: Tile<'_>| widener.multiply::<4>(tile, scales, self.has_zero_points);
        match self.cast.format {
            Format::FLOAT32 => products(tile),
            Format::BFLOAT16 if least >= f32::MIN_POSITIVE => {
                widener.multiply::<2>(tile, scales, self.has_zero_points)
            }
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
            let (scale, zero_point) = self.split(scales.from(at).values[0]);
            let element = match decoder {
                Some(decoder) => f32::from_bits(decoder.decode(code as u32)),
                None => (i32::from((code as i8) << unused >> unused) - zero_point) as f32,
            };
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
