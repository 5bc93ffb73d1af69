//! Tiles of narrow codes to float32 or bfloat16, multiplying by scales on the way if asked.

use super::convert::convert;
use super::encode::{NOTHING, Parity, Rounder, TopHalf, Unchanged};
use super::lane::{Decoder, NAN, largest, power_of_two};
use super::machine::all_finite;
use super::simd::{load, specialized, store, vectorized, words, words_mut};
use super::tiles::{Tile, width};
use super::wide::{self, Number};
use super::{encode, float16};
use crate::{Cast, FloatFormat, Format, Losses, Overflow, Rounding};

/// A way to read codes as f32 bits.
trait Reader: Copy {
    fn read(self, code: u32) -> u32;
}

#[derive(Clone, Copy)]
struct Finite(Decoder);

impl Reader for Finite {
    #[inline(always)]
    fn read(self, code: u32) -> u32 {
        self.0.finite(code)
    }
}

impl Reader for Decoder {
    #[inline(always)]
    fn read(self, code: u32) -> u32 {
        self.decode(code)
    }
}

/// Two's complement, with this sign bit.
#[derive(Clone, Copy)]
struct Signed(u32);

impl Reader for Signed {
    #[inline(always)]
    fn read(self, code: u32) -> u32 {
        ((code ^ self.0).wrapping_sub(self.0) as i32 as f32).to_bits()
    }
}

/// The one loop, from `IN` bytes to `OUT`. No result may overflow or become zero.
#[inline]
fn each<const IN: usize, const OUT: usize, const SCALED: bool>(
    reader: impl Reader,
    rounder: impl Rounder,
    Tile { len, input, output, .. }: Tile<'_>,
    scales: &[f32],
) {
    vectorized! {
        let (input, output) = (words::<IN>(input, len), &mut words_mut::<OUT>(output)[..len]);
        let scales = if SCALED { &scales[..len] } else { scales };
        for at in 0..len {
            let bits = reader.read(load(input[at]));
            output[at] = store(match SCALED {
                true => rounder.round::<false>((f32::from_bits(bits) * scales[at]).to_bits(), 0).code,
                false => bits >> (32 - 8 * OUT),
            });
        }
    }
}

/// Decodes to float32, and says whether all values are finite. A NaN loses its payload.
pub(super) fn widen(from: FloatFormat, mut tile: Tile<'_>) -> bool {
    let format = Format::from(from);
    let done = match format {
        Format::FLOAT16 => float16::widen(tile.again()),
        Format::BFLOAT16 => {
            let float32 = const { Format::FLOAT32.as_narrow().unwrap() };
            encode::from_bfloat16(float32, Rounding::NearestEven, tile.again()).is_some()
        }
        _ => false,
    };
    let finite = done || all_finite(from, tile.input);
    if !done {
        let decoder = Decoder::new(from);
        specialized!(IN: usize = width(format), [1, 2, 4] => match finite && from.is_signed() {
            true => each::<IN, 4, false>(Finite(decoder), Unchanged, tile, &[]),
            false => each::<IN, 4, false>(decoder, Unchanged, tile, &[]),
        });
    }
    finite
}

/// Decodes a byte's worth of float to bfloat16, which holds them all, unless one is not finite.
pub(super) fn to_bfloat16(from: FloatFormat, tile: Tile<'_>) -> Option<Losses> {
    (from.bits() <= 8 && from.is_signed() && all_finite(from, tile.input)).then(|| {
        each::<1, 2, false>(Finite(Decoder::new(from)), Unchanged, tile, &[]);
        NOTHING
    })
}

/// The least and the greatest of some scales' bits.
#[derive(Clone, Copy)]
pub(super) struct Span(u32, u32);

impl Span {
    pub fn of(scales: &[f32]) -> Self {
        vectorized! {
            let mut span = Self(u32::MAX, 0);
            for scale in scales {
                span = Self(span.0.min(scale.to_bits()), span.1.max(scale.to_bits()));
            }
            span
        }
    }
}

/// Takes a scheme's codes to values.
pub(super) struct Dequantizer {
    element: Format,
    cast: Cast,
    /// Bounds on the magnitudes of the element's values, zero aside.
    least: f32,
    largest: f32,
}

impl Dequantizer {
    pub fn new(element: Format, to: Format) -> Self {
        let bounds = element.as_float().map(|f| [power_of_two(f.least_exponent()), largest(f)]);
        let [least, largest] = bounds.map_or([1.0, 128.0], |bounds| bounds.map(f32::from_bits));
        Self { element, cast: Cast::to(to).overflow(Overflow::Saturate), least, largest }
    }

    /// Whether scales in this span keep every product from `least` up, and well under overflow.
    fn keeps(&self, Span(low, high): Span, least: f32) -> bool {
        let top = f32::from_bits(high) * self.largest;
        f32::from_bits(low) * self.least >= least && top > 0.0 && top < 3e38
    }

    /// `span` covers the tile's scales, and perhaps others.
    pub fn run(&self, tile: Tile<'_>, scales: &[f32], mut span: Span) -> Losses {
        if !self.keeps(span, f32::MIN_POSITIVE) {
            span = Span::of(&scales[..tile.len]);
        }
        match self.element.as_float() {
            Some(float) if all_finite(float, tile.input) => {
                self.multiply(Finite(Decoder::new(float)), tile, scales, span)
            }
            Some(float) => self.one_by_one(Decoder::new(float), tile, scales),
            None => self.multiply(Signed(1 << (self.element.bits() - 1)), tile, scales, span),
        }
    }

    fn multiply(&self, reader: impl Reader, tile: Tile<'_>, scales: &[f32], span: Span) -> Losses {
        let products = |tile: Tile<'_>| each::<1, 4, true>(reader, Unchanged, tile, scales);
        match self.cast.format {
            _ if !self.keeps(span, f32::from_bits(1)) => self.one_by_one(reader, tile, scales),
            Format::FLOAT32 => {
                products(tile);
                NOTHING
            }
            Format::BFLOAT16 if self.keeps(span, f32::MIN_POSITIVE) => {
                each::<1, 2, true>(reader, TopHalf(Parity), tile, scales);
                NOTHING
            }
            _ => tile.through(4, products, |(), tile| convert(Format::FLOAT32, &self.cast, tile)),
        }
    }

    /// For tiles where a product may be NaN, infinite or lost.
    fn one_by_one(&self, reader: impl Reader, tile: Tile<'_>, scales: &[f32]) -> Losses {
        let mut vanished = 0;
        let product = |at: usize, code: u64| {
            let (element, scale) = (f32::from_bits(reader.read(code as u32)), scales[at]);
            let product = element * scale;
            vanished += u64::from(element != 0.0 && product == 0.0);
            if product.is_infinite() && element.is_finite() && scale.is_finite() {
                return Number::beyond_any_range(product < 0.0);
            }
            let bits = if product.is_nan() { NAN } else { product.to_bits() };
            Number::of_float(const { Format::FLOAT32.as_float().unwrap() }, bits.into())
        };
        let losses = wide::encode_each(&self.cast, tile, product);
        Losses { became_zero: losses.became_zero + vanished, ..losses }
    }
}
