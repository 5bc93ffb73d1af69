//! An operation together with its host memory, checked and ready for any device.

use super::cast::Cast;
use super::error::{Error, Result};
use super::format::Format;
use super::operation::{Operation, Verb};
use super::scheme::{Scaling, Scheme};
use super::shape::Shape;
use super::values::{Quantized, Values, ValuesMut, check_size};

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

/// The memory of a job's scales: those of the blocks, and the tensor's.
#[derive(Debug)]
pub enum Scales<'a> {
    /// For a cast, and for fake quantization.
    None,
    /// For dequantizing, and for quantizing with [`Scaling::Supplied`].
    Read(&'a [u8], f32),
    /// For quantizing. It serves wherever `Read` does too.
    Write(&'a mut [u8], &'a mut f32),
}

impl<'a> Job<'a> {
    /// Any operation on packed, little-endian bytes, whose sizes must be the operation's own, or
    /// at least those if it has a view. With
    /// no `input`, the output starts out holding it.
    ///
    /// ```
    /// use narrowcast::{Device, Format, Job, Operation, Scales, Scheme, Shape};
    ///
    /// let operation = Operation::quantize(Scheme::MXFP4, Format::BFLOAT16, Shape::new(1, 2));
    /// let (input, mut codes, mut scale) = ([0x80, 0x3F, 0xC0, 0x40], [0], [0]);
    /// let mut unused = 1.0;
    /// let scales = Scales::Write(&mut scale, &mut unused);
    /// Device::cpu().run(Job::from_bytes(operation, Some(&input), &mut codes, scales)?)?;
    /// assert_eq!((codes, scale), ([0x72], [127]));
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    pub fn from_bytes(
        operation: Operation,
        input: Option<&'a [u8]>,
        output: &'a mut [u8],
        scales: Scales<'a>,
    ) -> Result<Self> {
        let (from, to, len) =
            (operation.input_format(), operation.output_format(), operation.elements());
        if input.is_none() && !matches!(operation.verb, Verb::RoundTrip(_) | Verb::FakeQuantize(_))
        {
            return Err(Error::Unsupported(
                "on the host, only a round trip runs in place".to_owned(),
            ));
        }
        let missing =
            |problem: &str| Err(Error::Memory { which: "scales", problem: problem.to_owned() });
        let scales = match (operation.verb, scales) {
            (Verb::Convert(_) | Verb::RoundTrip(_) | Verb::FakeQuantize(_), _) => Scales::None,
            (_, Scales::None) => return missing("are missing"),
            (Verb::Quantize(scheme), scales) if scheme.scaling != Scaling::Supplied => match scales
            {
                Scales::Read(..) => return missing("must be writable"),
                writable => writable,
            },
            (_, Scales::Write(bytes, tensor_scale)) => Scales::Read(bytes, *tensor_scale),
            (_, readable) => readable,
        };
        if !operation.is_plain() {
            return Self::in_views(operation, input, output, scales);
        }
        let input = input.map(|bytes| Values::new(from, bytes, len)).transpose()?;
        Self::new(operation, input.as_ref(), ValuesMut::new(to, output, len)?, scales)
    }

    /// See [`convert`](crate::convert).
    #[inline(always)]
    pub fn convert(
        cast: Cast,
        values: impl Into<Values<'a>>,
        output: impl Into<ValuesMut<'a>>,
    ) -> Result<Self> {
        let values = values.into();
        let operation = Operation::convert(cast, values.format, values.len);
        Self::new(operation, Some(&values), output.into(), Scales::None)
    }

    /// See [`round_trip`](crate::round_trip).
    pub fn round_trip(
        cast: Cast,
        values: impl Into<Values<'a>>,
        output: impl Into<ValuesMut<'a>>,
    ) -> Result<Self> {
        let values = values.into();
        let operation = Operation::round_trip(cast, values.format, values.len);
        Self::new(operation, Some(&values), output.into(), Scales::None)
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
        let (operation, scales) = (
            Operation::quantize(*scheme, values.format, *shape),
            Scales::Write(scales.as_mut(), tensor_scale),
        );
        check_length(values.len, *shape)?;
        Self::from_bytes(operation, Some(values.bytes), codes.as_mut(), scales)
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
        Self::new(operation, Some(&codes), output, Scales::Read(scales.as_ref(), *tensor_scale))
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
        Self::new(operation, Some(&values), output.into(), Scales::None)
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

    /// This is inlined so that the job is written once, in its place. Copies slow a small call.
    #[inline(always)]
    fn new(
        mut operation: Operation,
        input: Option<&Values<'a>>,
        output: ValuesMut<'a>,
        scales: Scales<'a>,
    ) -> Result<Self> {
        check(&operation, input.map_or(output.len, |input| input.len), &output, scales.get())?;
        let complex = operation.values.is_complex();
        if complex {
            split_into_parts(&mut operation);
        }
        Ok(Self {
            operation,
            input: input.map(|input| input.bytes),
            output: output.bytes,
            scales,
            complex,
        })
    }

    /// An array that is seen through a view may be longer than the view needs.
    fn in_views(
        operation: Operation,
        input: Option<&'a [u8]>,
        output: &'a mut [u8],
        scales: Scales<'a>,
    ) -> Result<Self> {
        operation.check()?;
        check_scaling(&operation.verb)?;
        if input.is_none() {
            operation.check_in_place()?;
        }
        let sizes = [
            ("input", input.map(<[u8]>::len), operation.input_bytes()),
            ("output", Some(output.len()), operation.output_bytes()),
            ("scales", scales.get().map(|(bytes, _)| bytes.len()), operation.scales_bytes()),
        ];
        for (which, has, needs) in sizes {
            if let Some(has) = has.filter(|&has| (has as u64) < needs) {
                return Err(Error::Memory {
                    which,
                    problem: format!("slice has {has} bytes, and the operation needs {needs}"),
                });
            }
        }
        Ok(Self { operation, input, output, scales, complex: false })
    }

    /// The input, wherever it lies.
    pub(crate) fn source(&self) -> &[u8] {
        self.input.unwrap_or(self.output)
    }

    /// The index in the caller's whole tensor of our element `at`.
    pub(crate) fn callers_index(&self, at: u64) -> u64 {
        self.operation.first_index().wrapping_add(at) >> u32::from(self.complex)
    }
}

impl Scales<'_> {
    /// The scales as they stand.
    #[inline]
    pub(crate) fn get(&self) -> Option<(&[u8], f32)> {
        match self {
            Self::None => None,
            Self::Read(bytes, outer) => Some((bytes, *outer)),
            Self::Write(bytes, outer) => Some((bytes, **outer)),
        }
    }
}

/// Checks an operation, and that the caller's `len` elements, output and scales fit it.
fn check(
    operation: &Operation,
    len: u64,
    output: &ValuesMut<'_>,
    scales: Option<(&[u8], f32)>,
) -> Result<()> {
    operation.check()?;
    check_scaling(&operation.verb)?;
    check_length(len, operation.shape)?;
    let format = operation.output_format();
    if !takes_codes(output.format, format) && output.format != format {
        return Err(wrong_output(output.format, format));
    }
    check_size("output", output.bytes, format, len)?;
    if let Some((bytes, _)) = scales
        && let Some(scheme) = operation.scheme()
    {
        let blocks = scheme.scales_shape(operation.shape).elements();
        check_size("scales", bytes, scheme.scale.format(), blocks)?;
    }
    Ok(())
}

#[cold]
fn split_into_parts(operation: &mut Operation) {
    *operation = operation.on_parts();
}

fn check_length(len: u64, shape: Shape) -> Result<()> {
    if len == shape.elements() {
        return Ok(());
    }
    Err(Error::Memory {
        which: "input",
        problem: format!("has {len} elements, but its shape is {shape}"),
    })
}

#[cold]
fn wrong_output(slice: Format, format: Format) -> Error {
    let problem = format!("holds {slice}, but the operation writes {format}");
    Error::Memory { which: "output", problem }
}

/// Whether a slice of `slice` elements may take raw codes of `format`.
fn takes_codes(slice: Format, format: Format) -> bool {
    let fits = |bits: u32| bits == 8 || bits == format.storage_bits();
    slice.as_integer().is_some_and(|integer| !integer.is_signed() && fits(integer.bits()))
}

fn check_scaling(verb: &Verb) -> Result<()> {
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
