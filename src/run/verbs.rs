//! The verbs, written once for every place that runs a [`Job`].

use crate::cpu;
use crate::spec::{
    Cast, Element, Format, Job, Losses, Quantized, Result, Scheme, Shape, Values, ValuesMut,
    check_size, zeroed,
};

/// Defines each verb as a function, or as a method if given `self`, that hands its job to `$run`.
macro_rules! verbs {
    ($run:expr $(, $this:ident)?) => {
        /// Converts `values` to the cast's format, in one rounding.
        ///
        /// Fails if an element has no result, naming the first. The output is then unspecified.
        pub fn convert<'a>(
            $(&$this,)?
            cast: Cast,
            values: impl Into<Values<'a>>,
            output: impl Into<ValuesMut<'a>>,
        ) -> Result<Losses> {
            $run($($this,)? Job::convert(cast, values, output)?)
        }

        /// Converts `values` into a new vector: of the target's own type, or of raw codes.
        pub fn convert_to_vec<'a, T: Element + bytemuck::Pod>(
            $(&$this,)?
            cast: Cast,
            values: impl Into<Values<'a>>,
        ) -> Result<(Vec<T>, Losses)> {
            let values = values.into();
            let mut output = zeroed("output", cast.format.bytes_for(values.len))?;
            let losses = $run($($this,)? Job::convert(cast, values, &mut output)?)?;
            Ok((output, losses))
        }

        /// Rounds `values` to the cast's format, and writes them in their own.
        ///
        /// The way back rounds to nearest even, under the cast's overflow policy if that applies.
        pub fn round_trip<'a>(
            $(&$this,)?
            cast: Cast,
            values: impl Into<Values<'a>>,
            output: impl Into<ValuesMut<'a>>,
        ) -> Result<Losses> {
            $run($($this,)? Job::round_trip(cast, values, output)?)
        }

        /// Rounds `values` to the cast's format where they lie. If one has no result, none changes.
        pub fn round_trip_in_place<'a>(
            $(&$this,)?
            cast: Cast,
            values: impl Into<ValuesMut<'a>>,
        ) -> Result<Losses> {
            $run($($this,)? Job::round_trip_in_place(cast, values)?)
        }

        /// Fills the codes and scales of `quantized` from `values`, by its scheme and shape.
        ///
        /// Where scales come from the values, a block that holds NaN or infinity gets a NaN scale,
        /// and all its values count as NaN. Under NVFP4, so does every other block.
        pub fn quantize<'a>(
            $(&$this,)?
            values: impl Into<Values<'a>>,
            quantized: &'a mut Quantized<impl AsMut<[u8]>>,
        ) -> Result<Losses> {
            $run($($this,)? Job::quantize(values, quantized)?)
        }

        /// Multiplies each code by its scale, into any float format.
        ///
        /// A finite product that is too large becomes the output's largest value. Fails on a NaN
        /// if the output's format has none.
        pub fn dequantize<'a>(
            $(&$this,)?
            quantized: &'a Quantized<impl AsRef<[u8]>>,
            output: impl Into<ValuesMut<'a>>,
        ) -> Result<Losses> {
            $run($($this,)? Job::dequantize(quantized, output)?)
        }

        /// Writes what `values` become after quantizing and dequantizing, in their own format.
        pub fn fake_quantize<'a>(
            $(&$this,)?
            scheme: Scheme,
            shape: Shape,
            values: impl Into<Values<'a>>,
            output: impl Into<ValuesMut<'a>>,
        ) -> Result<Losses> {
            $run($($this,)? Job::fake_quantize(scheme, shape, values, output)?)
        }

        /// Quantizes and dequantizes `values` where they lie.
        pub fn fake_quantize_in_place<'a>(
            $(&$this,)?
            scheme: Scheme,
            shape: Shape,
            values: impl Into<ValuesMut<'a>>,
        ) -> Result<Losses> {
            $run($($this,)? Job::fake_quantize_in_place(scheme, shape, values)?)
        }
    };
}

verbs!(cpu::run);

#[cfg(all(feature = "_gpu", not(target_family = "wasm")))]
impl crate::gpu::Gpu {
    verbs!(Self::run, self);
}

impl<B: AsRef<[u8]>> Quantized<B> {
    /// Each block's scale, row by row and exactly, whatever format it is stored in. NVFP4's are
    /// still to be multiplied by [`tensor_scale`](Self::tensor_scale).
    pub fn scales_to_f32(&self) -> Result<Vec<f32>> {
        let (format, mut bytes) = (self.scheme.recipe().storage.format(), self.checked_scales()?);
        let without_zero_points: Vec<u8>;
        if self.scheme.has_zero_points() {
            without_zero_points = bytes.chunks(4).flat_map(|word| [word[0], word[1]]).collect();
            bytes = &without_zero_points;
        }
        let len = self.scheme.scales_shape(self.shape).elements();
        Ok(convert_to_vec(Cast::to(Format::FLOAT32), Values { format, bytes, len })?.0)
    }

    /// Each block's zero point, row by row. A scheme that has none gives zeros.
    pub fn zero_points(&self) -> Result<Vec<i8>> {
        let (unused, width) =
            (8 - self.scheme.element.bits().min(8), self.scheme.scale.format().bits() as usize / 8);
        let of = |word: &[u8]| {
            if self.scheme.has_zero_points() { (word[2] as i8) << unused >> unused } else { 0 }
        };
        Ok(self.checked_scales()?.chunks(width).map(of).collect())
    }

    fn checked_scales(&self) -> Result<&[u8]> {
        self.scheme.check()?;
        let (bytes, len) = (self.scales.as_ref(), self.scheme.scales_shape(self.shape).elements());
        check_size("scales", bytes, self.scheme.scale.format(), len).map(|()| bytes)
    }
}
