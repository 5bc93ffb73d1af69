//! Memory that holds elements: typed slices, or bytes with a format chosen at run time.

use bytemuck::{NoUninit, Pod};

use super::error::{Error, Result};
use super::format::Format;
use super::operation::Operation;
use super::scheme::Scheme;
use super::shape::Shape;

/// A Rust type that is stored as one element of a format.
///
/// Implement it to pass slices of your own type. Code that uses one whose size is not its format's
/// [`storage_bits`](Format::storage_bits) does not compile:
///
/// ```compile_fail,E0080
/// use narrowcast::{Element, Format};
///
/// #[derive(Clone, Copy, bytemuck::NoUninit)]
/// #[repr(transparent)]
/// struct Fp4(u8);
///
/// impl Element for Fp4 {
///     const FORMAT: Format = Format::FLOAT4_E2M1FN;
/// }
///
/// let largest = narrowcast::amax(&[Fp4(7), Fp4(1)]);
/// ```
pub trait Element: NoUninit {
    /// The format that the type's bytes are in.
    const FORMAT: Format;
}

/// The format of `T`, which must be just as wide.
const fn format_of<T: Element>() -> Format {
    const {
        let fits = 8 * size_of::<T>() == T::FORMAT.storage_bits() as usize;
        assert!(fits, "an Element's size must be its format's storage_bits");
        T::FORMAT
    }
}

macro_rules! elements {
    ($($type:ty = $format:ident),*) => {
        $(impl Element for $type {
            const FORMAT: Format = Format::$format;
        })*
    };
}

elements!(f64 = FLOAT64, f32 = FLOAT32, half::f16 = FLOAT16, half::bf16 = BFLOAT16, bool = BOOL);
elements!(i8 = INT8, i16 = INT16, i32 = INT32, i64 = INT64);
elements!(u8 = UINT8, u16 = UINT16, u32 = UINT32, u64 = UINT64);

/// Elements to read. A slice, array or `Vec` of an [`Element`] type converts into this.
///
/// A `&[u8]` holds the numbers 0 to 255. To read bytes as codes, name their format:
///
/// ```
/// use narrowcast::{Cast, Format, Values};
///
/// let fp4 = Values::new(Format::FLOAT4_E2M1FN, &[0x72, 0x09], 3)?;
/// let mut floats = [0f32; 3];
/// narrowcast::convert(Cast::to(Format::FLOAT32), fp4, &mut floats)?;
/// assert_eq!(floats, [1.0, 6.0, -0.5]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    pub(crate) format: Format,
    pub(crate) bytes: &'a [u8],
    pub(crate) len: u64,
}

/// Elements to write. A mutable slice, array or `Vec` of an [`Element`] type converts into this.
///
/// Where the operation says what it writes, a slice of `u8`, or of unsigned integers as wide as
/// the codes, takes the codes as they are. That is also how to get `bool`s, as 0 and 1.
#[derive(Debug)]
pub struct ValuesMut<'a> {
    pub(crate) format: Format,
    pub(crate) bytes: &'a mut [u8],
    pub(crate) len: u64,
}

/// Fails unless `bytes` is just what `len` elements of `format` take.
pub(crate) fn check_size(
    which: &'static str,
    bytes: &[u8],
    format: Format,
    len: u64,
) -> Result<()> {
    let (has, needs) = (bytes.len() as u64, format.bytes_for(len));
    if has == needs {
        return Ok(());
    }
    let problem = format!("slice has {has} bytes, but {len} elements of {format} take {needs}");
    Err(Error::Memory { which, problem })
}

impl<'a> Values<'a> {
    /// `len` packed, little-endian codes, at any alignment. Fails unless they just fill `bytes`.
    pub fn new(format: Format, bytes: &'a [u8], len: u64) -> Result<Self> {
        check_size("input", bytes, format, len).map(|()| Self { format, bytes, len })
    }
}

impl<'a> ValuesMut<'a> {
    /// Room for `len` packed codes, at any alignment. Fails unless they just fill `bytes`.
    pub fn new(format: Format, bytes: &'a mut [u8], len: u64) -> Result<Self> {
        check_size("output", bytes, format, len).map(|()| Self { format, bytes, len })
    }
}

impl<'a, T: Element> From<&'a [T]> for Values<'a> {
    fn from(slice: &'a [T]) -> Self {
        Self {
            format: format_of::<T>(),
            len: slice.len() as u64,
            bytes: bytemuck::cast_slice(slice),
        }
    }
}

impl<'a, T: Element + Pod> From<&'a mut [T]> for ValuesMut<'a> {
    fn from(slice: &'a mut [T]) -> Self {
        Self {
            format: format_of::<T>(),
            len: slice.len() as u64,
            bytes: bytemuck::cast_slice_mut(slice),
        }
    }
}

/// Lets a container stand where its slice does.
macro_rules! like_slice {
    ($container:ty $(, $n:ident)?) => {
        impl<'a, T: Element $(, const $n: usize)?> From<&'a $container> for Values<'a> {
            fn from(values: &'a $container) -> Self {
                values[..].into()
            }
        }

        impl<'a, T: Element + Pod $(, const $n: usize)?> From<&'a mut $container> for ValuesMut<'a> {
            fn from(values: &'a mut $container) -> Self {
                (&mut values[..]).into()
            }
        }
    };
}

like_slice!(Vec<T>);
like_slice!([T; N], N);

/// A quantized tensor. `B` is whatever holds its bytes: a `Vec`, or slices of the caller's.
///
/// ```
/// use narrowcast::{Quantized, Scheme, Shape};
///
/// let values = [1.0f32, -2.0, 3.0, 6.0];
/// let mut quantized = Quantized::new(Scheme::MXFP4, Shape::new(1, 4))?;
/// narrowcast::quantize(&values, &mut quantized)?;
/// assert_eq!((quantized.codes.len(), quantized.scales.len()), (2, 1));
///
/// let mut back = [0f32; 4];
/// narrowcast::dequantize(&quantized, &mut back)?;
/// assert_eq!(back, values);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Quantized<B = Vec<u8>> {
    /// How it is quantized.
    pub scheme: Scheme,
    /// Its rows and columns.
    pub shape: Shape,
    /// The elements, packed across the whole tensor with no padding between rows.
    pub codes: B,
    /// One scale for each block, row by row, in the scheme's scale format.
    pub scales: B,
    /// NVFP4's outer scale. Other schemes leave it alone.
    pub tensor_scale: f32,
}

impl Quantized {
    /// Allocates room for a tensor of `shape`. Fails if the scheme is invalid or memory is short.
    pub fn new(scheme: Scheme, shape: Shape) -> Result<Self> {
        scheme.check()?;
        let operation = Operation::quantize(scheme, Format::FLOAT32, shape);
        let codes = zeroed("output", operation.output_bytes())?;
        let scales = zeroed("scales", operation.scales_bytes())?;
        Ok(Self { scheme, shape, codes, scales, tensor_scale: 1.0 })
    }
}

/// Enough zeroed elements to hold `bytes`.
pub(crate) fn zeroed<T: Pod>(which: &'static str, bytes: u64) -> Result<Vec<T>> {
    let len = usize::try_from(bytes.div_ceil(size_of::<T>() as u64));
    len.ok().and_then(|len| bytemuck::allocation::try_zeroed_vec(len).ok()).ok_or_else(|| {
        Error::Memory { which, problem: format!("would take {bytes} bytes, more than there are") }
    })
}
