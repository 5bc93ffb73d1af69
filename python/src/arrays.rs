//! Operations on arrays.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use narrowcast::{
    Cast, Check, Device, Format, Job, Losses, Operation, Scale, Scales, Shape, Target, Values,
    ValuesMut, Verb,
};
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::{contained, raised, refuse_gpu_after_fork};

/// A cast looks for Ctrl-C after this many elements.
const PIECE: u64 = 1 << 25;

/// A verb with its formats and settings, parsed once for many arrays.
#[pyclass(frozen)]
pub struct Conversion {
    verb: fn(Target, Format, Shape) -> Operation,
    target: Target,
    values: Format,
    /// The result's format.
    #[pyo3(get)]
    output: String,
}

/// The counts of a [`Losses`].
type Counts = (u64, u64, u64, u64);

/// A scheme's name, its element and its scales' format, whether it has zero points, the rows and
/// columns of its scales, and the bytes of its packed codes.
type Layout = (String, String, String, bool, (u64, u64), u64);

#[pymethods]
impl Conversion {
    #[new]
    fn new(
        verb: &str,
        target: &str,
        values: &str,
        rounding: &str,
        overflow: Option<&str>,
        search: bool,
    ) -> PyResult<Self> {
        let parse = || -> narrowcast::Result<(Target, Format)> {
            let target = match target.parse()? {
                Target::Scheme(scheme) => {
                    let scheme = scheme.rounding(rounding.parse()?).search(search);
                    scheme.check().map(|()| Target::Scheme(scheme))?
                }
                Target::Cast(cast) => {
                    let mut cast: Cast = cast.rounding(rounding.parse()?);
                    cast.overflow = overflow.map(str::parse).transpose()?;
                    Target::Cast(cast)
                }
            };
            Ok((target, values.parse()?))
        };
        let (target, values) = parse().map_err(raised)?;
        let verb = match (verb, target) {
            ("convert", Target::Cast(_)) | ("quantize", Target::Scheme(_)) => Target::encode,
            ("round_trip", Target::Cast(_)) | ("fake_quantize", Target::Scheme(_)) => {
                Target::round_trip
            }
            ("dequantize", Target::Scheme(_)) => Target::decode,
            (_, Target::Cast(_)) => {
                return Err(PyValueError::new_err(format!(
                    "{target} is a format with no scales; use convert or round_trip"
                )));
            }
            (_, Target::Scheme(_)) => {
                return Err(PyValueError::new_err(format!(
                    "{target} is a scaled scheme; use quantize or fake_quantize"
                )));
            }
        };
        let output = verb(target, values, Shape::new(0, 0)).output_format().to_string();
        Ok(Self { verb, target, values, output })
    }

    /// How a matrix is stored under the scheme, if there is one.
    fn layout(&self, rows: u64, columns: u64) -> Option<Layout> {
        let Target::Scheme(scheme) = self.target else { return None };
        let scales = match scheme.scale {
            Scale::Bfloat16WithZeroPoint => Format::BFLOAT16,
            Scale::Float16WithZeroPoint => Format::FLOAT16,
            scale => scale.format(),
        };
        let shape = Shape::new(rows, columns);
        let (blocks, packed) =
            (scheme.scales_shape(shape), scheme.element.bytes_for(shape.elements()));
        let (element, has_zero_points) = (scheme.element.to_string(), scheme.has_zero_points());
        Some((
            scheme.name(),
            element,
            scales.to_string(),
            has_zero_points,
            (blocks.rows, blocks.columns),
            packed,
        ))
    }

    /// Casts flat arrays.
    fn cast(
        &self,
        py: Python<'_>,
        input: PyReadonlyArray1<'_, u8>,
        mut output: PyReadwriteArray1<'_, u8>,
        seed: u64,
        device: &str,
    ) -> PyResult<Counts> {
        let Target::Cast(cast) = self.target else {
            return Err(PyValueError::new_err("this is no cast"));
        };
        let (mut input, mut output) = (input.as_slice()?, output.as_slice_mut()?);
        let (len, mut losses) = (input.len() as u64 / width(self.values), Losses::default());
        // An empty array is one piece too, so that its formats are checked.
        for start in (0..len.max(1)).step_by(PIECE as usize) {
            if start > 0 {
                py.check_signals()?;
            }
            let shape = Shape::new(1, PIECE.min(len - start));
            let operation =
                (self.verb)(Target::Cast(cast.seed(seed).first_index(start)), self.values, shape);
            let [from, to] = [self.values, operation.output_format()]
                .map(|format| (shape.columns * width(format)) as usize);
            let (from, to) = (
                input.split_off(..from).unwrap_or_default(),
                output.split_off_mut(..to).unwrap_or_default(),
            );
            losses += py.detach(|| run(operation, from, to, Scales::None, false, device))?;
        }
        Ok(counts(losses))
    }

    /// Quantizes, or fake quantizes if there are no scales. It also gives the tensor's scale.
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn quantize(
        &self,
        py: Python<'_>,
        input: PyReadonlyArray1<'_, u8>,
        mut output: PyReadwriteArray1<'_, u8>,
        mut scales: Option<PyReadwriteArray1<'_, u8>>,
        matrix: (u64, u64),
        is_packed: bool,
        seed: u64,
        device: &str,
    ) -> PyResult<(Counts, f32)> {
        let Target::Scheme(scheme) = self.target else {
            return Err(PyValueError::new_err("this is no scheme"));
        };
        let operation = (self.verb)(
            Target::Scheme(scheme.seed(seed)),
            self.values,
            Shape::new(matrix.0, matrix.1),
        );
        let (input, output, mut tensor_scale) = (input.as_slice()?, output.as_slice_mut()?, 1.0);
        let scales = match &mut scales {
            Some(scales) => Scales::Write(scales.as_slice_mut()?, &mut tensor_scale),
            None => Scales::None,
        };
        let losses = py.detach(|| run(operation, input, output, scales, is_packed, device))?;
        Ok((counts(losses), tensor_scale))
    }

    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn dequantize(
        &self,
        py: Python<'_>,
        codes: PyReadonlyArray1<'_, u8>,
        mut output: PyReadwriteArray1<'_, u8>,
        scales: (PyReadonlyArray1<'_, u8>, f32),
        matrix: (u64, u64),
        is_packed: bool,
        device: &str,
    ) -> PyResult<Counts> {
        let operation = (self.verb)(self.target, self.values, Shape::new(matrix.0, matrix.1));
        let (codes, output) = (codes.as_slice()?, output.as_slice_mut()?);
        let scales = Scales::Read(scales.0.as_slice()?, scales.1);
        py.detach(|| run(operation, codes, output, scales, is_packed, device)).map(counts)
    }
}

/// The bytes that an element takes in an array.
fn width(format: Format) -> u64 {
    format.storage_bits().div_ceil(8).into()
}

fn counts(losses: Losses) -> Counts {
    (losses.overflowed, losses.became_zero, losses.nan, losses.undefined)
}

/// Runs an operation on arrays with whole bytes for each element, except for a scheme's codes if `is_packed`.
fn run(
    operation: Operation,
    input: &[u8],
    output: &mut [u8],
    scales: Scales<'_>,
    is_packed: bool,
    device: &str,
) -> PyResult<Losses> {
    contained(|| {
        let gpu = if device == "cpu" { None } else { Some(open(device)?) };
        let (from, to, len) =
            (operation.input_format(), operation.output_format(), operation.elements());
        let packs =
            from.bits() < 8 && !(is_packed && matches!(operation.verb(), Verb::Dequantize(_)));
        let unpacks =
            to.bits() < 8 && !(is_packed && matches!(operation.verb(), Verb::Quantize(_)));
        let room = |is_needed: bool, format: Format| {
            vec![0; if is_needed { format.bytes_for(len) as usize } else { 0 }]
        };
        let (mut packed_input, mut packed_output) = (room(packs, from), room(unpacks, to));
        let work = || {
            if packs {
                narrowcast::pack(input, ValuesMut::new(from, &mut packed_input, len)?)?;
            }
            let input = if packs { &packed_input[..] } else { input };
            let job = Job::from_bytes(
                operation,
                Some(input),
                if unpacks { &mut packed_output } else { &mut *output },
                scales,
            )?;
            let losses = gpu.as_deref().unwrap_or(&Device::cpu()).run(job)?;
            if unpacks {
                narrowcast::unpack(Values::new(to, &packed_output, len)?, output)?;
            }
            Ok(losses)
        };
        work().map_err(raised)
    })
}

/// Each device is opened once, as it keeps its compiled kernels.
fn open(name: &str) -> PyResult<Arc<Device>> {
    static OPEN: Mutex<BTreeMap<String, Arc<Device>>> = Mutex::new(BTreeMap::new());
    refuse_gpu_after_fork(name)?;
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if !open.contains_key(name) {
        open.insert(name.to_owned(), Arc::new(Device::open(name, Check::Full).map_err(raised)?));
    }
    Ok(open[name].clone())
}
