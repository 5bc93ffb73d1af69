//! An operation together with its host memory, checked and ready for any device.

mod undefined;

use crate::operation::Verb;
use crate::values::check_size;
use crate::{
    Cast, Error, Format, Losses, Operation, Quantized, Result, Scaling, Scheme, Shape, Values,
    ValuesMut,
};

/// One call's work, for code that chooses the device at run time or awaits the GPU.
///
/// Making one checks the formats and the sizes, and touches no element.
///
/// ```
/// use narrowcast::{Cast, Device, Format, Job};
///
/// let mut codes = [0u16; 1];
/// Device::cpu().run(Job::convert(Cast::to(Format::BFLOAT16), &[0.1f32], &mut codes)?)?;
/// assert_eq!(codes, [0x3DCD]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Debug)]
pub struct Job<'a> {
    /// Never from a complex format: see [`Operation::on_parts`].
    pub(crate) operation: Operation,
    /// `None` in place, where `output` starts out holding the input.
    pub(crate) input: Option<&'a [u8]>,
    pub(crate) output: &'a mut [u8],
    pub(crate) scales: Scales<'a>,
    /// Whether the caller's elements are complex, so that their indices are half of ours.
    pub(crate) complex: bool,
}

/// The blocks' scales, and NVFP4's outer one.
#[derive(Debug)]
pub(crate) enum Scales<'a> {
    /// A cast has none, and fake quantization keeps none.
    None,
    Read(&'a [u8], f32),
    Write(&'a mut [u8], &'a mut f32),
}

impl<'a> Job<'a> {
    /// See [`convert`](crate::convert).
    pub fn convert(
        cast: Cast,
        values: impl Into<Values<'a>>,
        output: impl Into<ValuesMut<'a>>,
    ) -> Result<Self> {
        let values = values.into();
        let operation = Operation::convert(cast, values.format, values.len);
        Self::new(operation, Some(values), output.into(), Scales::None)
    }

    /// See [`round_trip`](crate::round_trip).
    pub fn round_trip(
        cast: Cast,
        values: impl Into<Values<'a>>,
        output: impl Into<ValuesMut<'a>>,
    ) -> Result<Self> {
        let values = values.into();
        let operation = Operation::round_trip(cast, values.format, values.len);
        Self::new(operation, Some(values), output.into(), Scales::None)
    }

    /// See [`round_trip_in_place`](crate::round_trip_in_place).
    pub fn round_trip_in_place(cast: Cast, values: impl Into<ValuesMut<'a>>) -> Result<Self> {
        let values = values.into();
        let operation = Operation::round_trip(cast, values.format, values.len);
        Self::new(operation, None, values, Scales::None)
    }

    /// See [`quantize`](crate::quantize).
    pub fn quantize(
        values: impl Into<Values<'a>>,
        quantized: &'a mut Quantized<impl AsMut<[u8]>>,
    ) -> Result<Self> {
        let (values, Quantized { scheme, shape, codes, scales, tensor_scale }) =
            (values.into(), quantized);
        let codes = ValuesMut::new(scheme.element, codes.as_mut(), shape.elements())?;
        let scales = match scheme.scaling {
            Scaling::Supplied => Scales::Read(scales.as_mut(), *tensor_scale),
            _ => Scales::Write(scales.as_mut(), tensor_scale),
        };
        Self::new(Operation::quantize(*scheme, values.format, *shape), Some(values), codes, scales)
    }

    /// See [`dequantize`](crate::dequantize).
    pub fn dequantize(
        quantized: &'a Quantized<impl AsRef<[u8]>>,
        output: impl Into<ValuesMut<'a>>,
    ) -> Result<Self> {
        let (output, Quantized { scheme, shape, codes, scales, tensor_scale }) =
            (output.into(), quantized);
        let codes = Values::new(scheme.element, codes.as_ref(), shape.elements())?;
        let operation = Operation::dequantize(*scheme, output.format, *shape);
        Self::new(operation, Some(codes), output, Scales::Read(scales.as_ref(), *tensor_scale))
    }

    /// See [`fake_quantize`](crate::fake_quantize).
    pub fn fake_quantize(
        scheme: Scheme,
        shape: Shape,
        values: impl Into<Values<'a>>,
        output: impl Into<ValuesMut<'a>>,
    ) -> Result<Self> {
        let values = values.into();
        let operation = Operation::fake_quantize(scheme, values.format, shape);
        Self::new(operation, Some(values), output.into(), Scales::None)
    }

    /// See [`fake_quantize_in_place`](crate::fake_quantize_in_place).
    pub fn fake_quantize_in_place(
        scheme: Scheme,
        shape: Shape,
        values: impl Into<ValuesMut<'a>>,
    ) -> Result<Self> {
        let values = values.into();
        Self::new(
            Operation::fake_quantize(scheme, values.format, shape),
            None,
            values,
            Scales::None,
        )
    }

    fn new(
        operation: Operation,
        input: Option<Values<'a>>,
        output: ValuesMut<'a>,
        scales: Scales<'a>,
    ) -> Result<Self> {
        operation.check()?;
        check_scaling(operation.verb)?;
        let (len, shape, format) = (
            input.map_or(output.len, |input| input.len),
            operation.shape,
            operation.output_format(),
        );
        if len != shape.elements() {
            let problem = format!("has {len} elements, but its shape is {shape}");
            return Err(Error::Memory { which: "input", problem });
        }
        if output.format != format && !takes_codes(output.format, format) {
            let problem = format!("holds {}, but the operation writes {format}", output.format);
            return Err(Error::Memory { which: "output", problem });
        }
        check_size("output", output.bytes, format, len)?;
        if let (Some(scheme), Some((bytes, _))) = (operation.scheme(), scales.get()) {
            let blocks = scheme.scales_shape(shape).elements();
            check_size("scales", bytes, scheme.scale.format(), blocks)?;
        }
        Ok(Self {
            operation: operation.on_parts(),
            input: input.map(|input| input.bytes),
            output: output.bytes,
            scales,
            complex: operation.values.is_complex(),
        })
    }

    /// The input, wherever it lies.
    pub(crate) fn source(&self) -> &[u8] {
        self.input.unwrap_or(self.output)
    }

    /// Runs `execute`, and fails if an element has no result.
    pub(crate) fn run(mut self, execute: impl FnOnce(&mut Self) -> Losses) -> Result<Losses> {
        self.guard_input()?;
        let losses = execute(&mut self);
        self.conclude(losses)
    }

    /// Fails now if the job would overwrite its input and then fail.
    pub(crate) fn guard_input(&self) -> Result<()> {
        if self.input.is_none() && self.operation.can_fail() {
            self.find_undefined()
        } else {
            Ok(())
        }
    }

    /// Turns a count of undefined elements into an error that names the first.
    pub(crate) fn conclude(&self, losses: Losses) -> Result<Losses> {
        if losses.undefined > 0 {
            self.find_undefined()?;
        }
        Ok(losses)
    }

    /// The index in the caller's whole tensor of our element `at`.
    pub(crate) fn callers_index(&self, at: u64) -> u64 {
        self.operation.first_index().wrapping_add(at) >> u32::from(self.complex)
    }
}

impl Scales<'_> {
    /// The scales as they stand.
    pub(crate) fn get(&self) -> Option<(&[u8], f32)> {
        match self {
            Self::None => None,
            Self::Read(bytes, outer) => Some((bytes, *outer)),
            Self::Write(bytes, outer) => Some((bytes, **outer)),
        }
    }
}

/// Whether a slice of `slice` elements may take raw codes of `format`.
fn takes_codes(slice: Format, format: Format) -> bool {
    let fits = |bits: u32| bits == 8 || bits == format.storage_bits();
    slice.as_integer().is_some_and(|integer| !integer.is_signed() && fits(integer.bits()))
}

fn check_scaling(verb: Verb) -> Result<()> {
    let why = match verb {
        Verb::Quantize(s) | Verb::FakeQuantize(s) if s.scaling == Scaling::Delayed => {
            "delayed scaling reads a GPU buffer; on the host, pass the value with Scaling::Amax"
        }
        Verb::FakeQuantize(s) if s.scaling == Scaling::Supplied => {
            "fake quantization on the host takes no scales; quantize and then dequantize"
        }
        _ => return Ok(()),
    };
    Err(Error::Unsupported(why.to_owned()))
}
