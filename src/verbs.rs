//! The verbs, written once for every place that runs a [`Job`](crate::Job).

/// Defines each verb as a function, or as a method if given `self`, that hands its job to `$run`.
macro_rules! verbs {
    ($run:expr $(, $this:ident)?) => {
        /// Converts `values` to the cast's format, in one rounding.
        ///
        /// Fails if an element has no result, naming the first. The output is then unspecified.
        pub fn convert<'a>(
            $(&$this,)?
            cast: $crate::Cast,
            values: impl Into<$crate::Values<'a>>,
            output: impl Into<$crate::ValuesMut<'a>>,
        ) -> $crate::Result<$crate::Losses> {
            $run($($this,)? $crate::Job::convert(cast, values, output)?)
        }

        /// Converts `values` into a new vector: of the target's own type, or of raw codes.
        pub fn convert_to_vec<'a, T: $crate::Element + bytemuck::Pod>(
            $(&$this,)?
            cast: $crate::Cast,
            values: impl Into<$crate::Values<'a>>,
        ) -> $crate::Result<(Vec<T>, $crate::Losses)> {
            let values = values.into();
            let mut output = $crate::values::zeroed("output", cast.format.bytes_for(values.len))?;
            let losses = $run($($this,)? $crate::Job::convert(cast, values, &mut output)?)?;
            Ok((output, losses))
        }

        /// Rounds `values` to the cast's format, and writes them in their own.
        ///
        /// The way back rounds to nearest even, under the cast's overflow policy if that applies.
        pub fn round_trip<'a>(
            $(&$this,)?
            cast: $crate::Cast,
            values: impl Into<$crate::Values<'a>>,
            output: impl Into<$crate::ValuesMut<'a>>,
        ) -> $crate::Result<$crate::Losses> {
            $run($($this,)? $crate::Job::round_trip(cast, values, output)?)
        }

        /// Rounds `values` to the cast's format where they lie. If one has no result, none changes.
        pub fn round_trip_in_place<'a>(
            $(&$this,)?
            cast: $crate::Cast,
            values: impl Into<$crate::ValuesMut<'a>>,
        ) -> $crate::Result<$crate::Losses> {
            $run($($this,)? $crate::Job::round_trip_in_place(cast, values)?)
        }

        /// Fills the codes and scales of `quantized` from `values`, by its scheme and shape.
        ///
        /// Where scales come from the values, a block that holds NaN or infinity gets a NaN scale,
        /// and all its values count as NaN. Under NVFP4, so does every other block.
        pub fn quantize<'a>(
            $(&$this,)?
            values: impl Into<$crate::Values<'a>>,
            quantized: &'a mut $crate::Quantized<impl AsMut<[u8]>>,
        ) -> $crate::Result<$crate::Losses> {
            $run($($this,)? $crate::Job::quantize(values, quantized)?)
        }

        /// Multiplies each code by its scale, into any float format.
        ///
        /// A finite product that is too large becomes the output's largest value. Fails on a NaN
        /// if the output's format has none.
        pub fn dequantize<'a>(
            $(&$this,)?
            quantized: &'a $crate::Quantized<impl AsRef<[u8]>>,
            output: impl Into<$crate::ValuesMut<'a>>,
        ) -> $crate::Result<$crate::Losses> {
            $run($($this,)? $crate::Job::dequantize(quantized, output)?)
        }

        /// Writes what `values` become after quantizing and dequantizing, in their own format.
        pub fn fake_quantize<'a>(
            $(&$this,)?
            scheme: $crate::Scheme,
            shape: $crate::Shape,
            values: impl Into<$crate::Values<'a>>,
            output: impl Into<$crate::ValuesMut<'a>>,
        ) -> $crate::Result<$crate::Losses> {
            $run($($this,)? $crate::Job::fake_quantize(scheme, shape, values, output)?)
        }

        /// Quantizes and dequantizes `values` where they lie.
        pub fn fake_quantize_in_place<'a>(
            $(&$this,)?
            scheme: $crate::Scheme,
            shape: $crate::Shape,
            values: impl Into<$crate::ValuesMut<'a>>,
        ) -> $crate::Result<$crate::Losses> {
            $run($($this,)? $crate::Job::fake_quantize_in_place(scheme, shape, values)?)
        }
    };
}
pub(crate) use verbs;
