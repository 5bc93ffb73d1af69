//! One thread's work on a slab: reading its values, and casting or quantizing them.

use std::ops::Range;
use std::sync::LazyLock;

use super::slabs::Slab;
use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Error, Result};
use crate::files::input::reader::{Reader, transpose};
use crate::files::layouts::comfy;
use crate::files::norms::{Norms, widen};
use crate::files::tensor::{ScaledCodes, Tensor};
use crate::run::Device;
use crate::spec::{
    Block, Cast, Format, Job, Losses, Quantized, Scale, Scaling, Scheme, Shape, Values, ValuesMut,
};

/// What a first pass found, for scales that depend on more than one slab.
#[derive(Clone, Debug, Default)]
pub struct Maxima {
    /// The tensor's amax, if the scheme has a scale for the tensor.
    pub tensor: f32,
    /// Each block's amax. There are none if slabs hold whole blocks.
    pub blocks: Vec<f32>,
}

/// A buffer of elements, reused from slab to slab.
pub struct ValueBuffer {
    pub format: Format,
    pub len: u64,
    pub bytes: Vec<u8>,
}

impl ValueBuffer {
    fn new() -> Self {
        Self { format: Format::FLOAT32, len: 0, bytes: Vec::new() }
    }

    pub fn values(&self) -> Values<'_> {
        Values { format: self.format, bytes: &self.bytes, len: self.len }
    }

    fn room(&mut self, format: Format, len: u64) -> ValuesMut<'_> {
        self.bytes.resize(format.bytes_for(len) as usize, 0);
        (self.format, self.len) = (format, len);
        ValuesMut { format, bytes: &mut self.bytes, len }
    }

    /// The elements, which must be float32.
    pub fn floats(&self) -> impl Iterator<Item = f32> {
        self.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
    }
}

/// Each call works on `values`, and leaves its result there or in `quantized`.
pub struct Worker<'a> {
    pub reader: Reader<'a>,
    pub(super) device: &'a Device,
    pub values: ValueBuffer,
    pub quantized: Quantized,
    spare: ValueBuffer,
    /// The values that [`error`](Self::error) measures against.
    originals: ValueBuffer,
    /// The codes and scales being dequantized.
    pub(super) codes: Vec<u8>,
    stored_scales: Vec<u8>,
    pub(super) scales: Vec<f32>,
}

impl<'a> Worker<'a> {
    pub fn new(input: &'a Checkpoint, device: &'a Device) -> Self {
        let (scheme, shape, codes, scales) = (Scheme::FP8_ROW, Shape::new(0, 0), vec![], vec![]);
        Self {
            reader: Reader::new(&input.shards),
            device,
            values: ValueBuffer::new(),
            quantized: Quantized { scheme, shape, codes, scales, tensor_scale: 1.0 },
            spare: ValueBuffer::new(),
            originals: ValueBuffer::new(),
            codes: Vec::new(),
            stored_scales: Vec::new(),
            scales: Vec::new(),
        }
    }

    /// Reads a slab's values: as they are stored, or times their scales in float32.
    pub fn load(&mut self, tensor: &Tensor, slab: Slab) -> Result<Losses> {
        let Some(scaled) = &tensor.scaled else {
            (self.values.format, self.values.len) = (tensor.data.format, slab.len());
            self.reader.elements(&tensor.data, slab.range(), &mut self.values.bytes)?;
            return Ok(Losses::default());
        };
        self.values.room(Format::FLOAT32, slab.len());
        if scaled.transposed {
            return self.load_transposed(tensor, scaled, slab);
        }
        let mut losses = Losses::default();
        for part in slab.aligned(scaled.scheme.block) {
            let bits = scaled.scheme.element.bits();
            let row = (part.whole.columns, scaled.padding);
            self.reader.cropped(&tensor.data, bits, row, part.range(), &mut self.codes)?;
            if scaled.tiled {
                comfy::swap_nibbles(&mut self.codes);
                comfy::read_tiled(&mut self.reader, &scaled.scales, part, &mut self.stored_scales)?;
            } else {
                let range = part.scales(scaled.scheme);
                self.reader.elements(&scaled.scales, range, &mut self.stored_scales)?;
            }
            let at = (part.start() - slab.start()) as usize * 4;
            losses += match read_zero_points(&mut self.reader, scaled, part)? {
                Some(zero_points) => self
                    .apply_zero_points(scaled, part.shape, at, &zero_points)
                    .map_err(|cause| Error::conversion(&scaled.name, cause))?,
                None => self.apply_scales(scaled, part.shape, Some(at))?,
            };
        }
        Ok(losses)
    }

    /// Takes the `count` scales just read to float32.
    pub(super) fn widen_scales(&mut self, format: Format, count: u64) -> crate::spec::Result<()> {
        self.scales.resize(count as usize, 0.0);
        let stored = Values::new(format, &self.stored_scales, count)?;
        crate::run::convert(Cast::to(Format::FLOAT32), stored, &mut self.scales).map(drop)
    }

    /// A slab's rows are columns of the stored matrices, whose blocks lie along their rows.
    fn load_transposed(
        &mut self,
        tensor: &Tensor,
        scaled: &ScaledCodes,
        slab: Slab,
    ) -> Result<Losses> {
        let (group, element) = (scaled.scheme.block.columns, scaled.scheme.element);
        let (stored_columns, stored_rows) =
            (scaled.axes[scaled.axes.len() - 2], slab.whole.columns);
        let places: Vec<_> = (0..slab.shape.columns as u32).collect();
        let (mut row, end, mut losses) = (slab.row, slab.row + slab.shape.rows, Losses::default());
        while row < end {
            let (matrix, first) = (row / stored_columns, row % stored_columns);
            let rows = (stored_columns - first).min(end - row);
            // Whole blocks are read, and the wanted columns taken from them.
            let (from, to) = (first / group * group, (first + rows).next_multiple_of(group));
            let wanted = (first - from) as usize..(first - from + rows) as usize;
            let starts = places.iter().map(|&place| {
                (matrix * stored_rows + slab.column + u64::from(place)) * stored_columns + from
            });
            let mut gather = |array, size: &dyn Fn(u64) -> u64, out| {
                let offsets: Vec<_> = starts.clone().map(size).collect();
                self.reader.gather(array, &offsets, size(to - from) as usize, out)
            };
            gather(&tensor.data, &|len| element.bytes_for(len), &mut self.codes)?;
            gather(&scaled.scales, &|len| len / group, &mut self.stored_scales)?;
            losses += self.apply_scales(scaled, Shape::new(slab.shape.columns, to - from), None)?;
            let at = ((row - slab.row) * slab.shape.columns) as usize * 4;
            transpose(&self.spare.bytes, 4, wanted, &places, &mut self.values.bytes[at..]);
            row += rows;
        }
        Ok(losses)
    }

    /// Multiplies the codes just read by their scales: into `values` from byte `at`, or `spare`.
    fn apply_scales(
        &mut self,
        scaled: &ScaledCodes,
        shape: Shape,
        at: Option<usize>,
    ) -> Result<Losses> {
        let ScaledCodes { scheme, flip, .. } = *scaled;
        if flip != 0 {
            self.codes.iter_mut().for_each(|byte| *byte ^= flip);
        }
        let outer = scaled.outer.as_ref().map(|outer| (outer.value, outer.divides));
        self.multiply(scheme, scaled.scales.format, outer, shape, at)
            .map_err(|cause| Error::conversion(&scaled.name, cause))
    }

    /// Dequantizes as a loader does. `outer` is the scale of the scales, and whether it divides.
    fn multiply(
        &mut self,
        scheme: Scheme,
        scale_format: Format,
        outer: Option<(f32, bool)>,
        shape: Shape,
        at: Option<usize>,
    ) -> crate::spec::Result<Losses> {
        self.widen_scales(scale_format, scheme.scales_shape(shape).elements())?;
        match outer {
            Some((outer, true)) => self.scales.iter_mut().for_each(|k| *k /= outer),
            Some((outer, false)) => self.scales.iter_mut().for_each(|k| *k *= outer),
            None => {}
        }
        let (codes, scales) = (&self.codes[..], bytemuck::cast_slice(&self.scales));
        let quantized =
            Quantized { scheme: scheme.scale(Scale::F32), shape, codes, scales, tensor_scale: 1.0 };
        let len = shape.elements();
        let output = match at {
            Some(at) => {
                let bytes = &mut self.values.bytes[at..][..len as usize * 4];
                ValuesMut::new(Format::FLOAT32, bytes, len)?
            }
            None => self.spare.room(Format::FLOAT32, len),
        };
        self.device.run(Job::dequantize(&quantized, output)?)
    }

    pub fn cast(&mut self, cast: Cast) -> crate::spec::Result<Losses> {
        let room = self.spare.room(cast.format, self.values.len);
        let losses = self.device.run(Job::convert(cast, self.values.values(), room)?)?;
        std::mem::swap(&mut self.values, &mut self.spare);
        Ok(losses)
    }

    pub fn round_trip(&mut self, cast: Cast) -> crate::spec::Result<Losses> {
        let room = self.spare.room(self.values.format, self.values.len);
        let losses = self.device.run(Job::round_trip(cast, self.values.values(), room)?)?;
        std::mem::swap(&mut self.values, &mut self.spare);
        Ok(losses)
    }

    /// Casts to `format`, to nearest, unless the values are in it.
    pub fn ensure(&mut self, format: Format) -> crate::spec::Result<Losses> {
        match self.values.format == format {
            true => Ok(Losses::default()),
            false => self.cast(Cast::to(format)),
        }
    }

    /// Makes the values fit to be scaled, which happens in float32. What overflows is infinite.
    pub fn narrow(&mut self) -> crate::spec::Result<Losses> {
        self.ensure(self.values.format.as_narrow().map_or(Format::FLOAT32, Format::from))
    }

    /// The index and value of the first element that is NaN or infinite.
    pub fn first_non_finite(&mut self) -> crate::spec::Result<Option<(u64, f32)>> {
        self.ensure(Format::FLOAT32)?;
        Ok((0..).zip(self.values.floats()).find(|(_, value)| !value.is_finite()))
    }

    /// Quantizes a slab just as the whole tensor would be. An `importance` has a number for each of
    /// the slab's columns, and needs whole blocks.
    pub fn quantize(
        &mut self,
        scheme: Scheme,
        slab: Slab,
        maxima: &Maxima,
        importance: Option<&[f32]>,
    ) -> crate::spec::Result<Losses> {
        let losses = self.narrow()?;
        let scheme = scheme.scaling(match scheme.has_tensor_scale() {
            true => Scaling::Amax(maxima.tensor),
            false => Scaling::Dynamic,
        });
        let Range { start, end } = slab.scales(scheme);
        let quantized = &mut self.quantized;
        quantized.scales.resize(scheme.scale.format().bytes_for(end - start) as usize, 0);
        let mut prepare = |scheme: Scheme, shape: Shape| {
            (quantized.scheme, quantized.shape) = (scheme, shape);
            quantized.codes.resize(scheme.element.bytes_for(shape.elements()) as usize, 0);
        };
        let scheme = scheme.first_index(slab.start());
        match maxima.blocks.get(start as usize..end as usize) {
            None => prepare(scheme, slab.shape),
            Some(maxima) => {
                // The blocks reach beyond this slab. The check refuses blocks so large unless a scale
                // depends only on their amax, so quantizing each amax as a block of one gives the right scales.
                scheme.check_measurable(slab.whole.columns)?;
                prepare(scheme.block(Block::new(1, 1)), Shape::new(1, end - start));
                crate::run::quantize(maxima, quantized)?;
                (quantized.scheme, quantized.shape) =
                    (scheme.scaling(Scaling::Supplied), slab.shape);
                quantized.codes.resize(scheme.element.bytes_for(slab.len()) as usize, 0);
            }
        }
        if let Some(importance) = importance {
            crate::cpu::choose_weighted(self.values.values(), importance, quantized)?;
        }
        Ok(losses + self.device.run(Job::quantize(self.values.values(), quantized)?)?)
    }

    /// The global scale that a file holds for what [`quantize`](Self::quantize) made in NVFP4.
    pub fn global_scale(&self) -> f32 {
        1.0 / self.quantized.tensor_scale
    }

    /// Takes what [`quantize`](Self::quantize) made to float32, just as if a file had held it.
    pub fn read_back(&mut self) -> crate::spec::Result<Losses> {
        self.read_back_under(true)
    }

    /// `divides` says whether the file holds the global scale, or the tensor's scale itself.
    fn read_back_under(&mut self, divides: bool) -> crate::spec::Result<Losses> {
        let Quantized { scheme, shape, .. } = self.quantized;
        if scheme.has_zero_points() {
            let room = self.values.room(Format::FLOAT32, shape.elements());
            return self.device.run(Job::dequantize(&self.quantized, room)?);
        }
        // Dividing by the rounded reciprocal is not the same as multiplying by the tensor's scale.
        let held = if divides { self.global_scale() } else { self.quantized.tensor_scale };
        let outer = scheme.has_tensor_scale().then_some((held, divides));
        std::mem::swap(&mut self.codes, &mut self.quantized.codes);
        std::mem::swap(&mut self.stored_scales, &mut self.quantized.scales);
        self.values.room(Format::FLOAT32, shape.elements());
        self.multiply(
            scheme.search(false).scaling(Scaling::Dynamic),
            scheme.scale.format(),
            outer,
            shape,
            Some(0),
        )
    }

    /// Keeps a copy of the values, before they are converted.
    pub fn keep_originals(&mut self) {
        let ValueBuffer { format, len, bytes } = &self.values;
        (self.originals.format, self.originals.len) = (*format, *len);
        self.originals.bytes.clone_from(bytes);
    }

    /// Measures the result against the originals, on the CPU. It uses up a quantized result.
    pub fn error(&mut self, is_quantized: bool, divides: bool) -> crate::spec::Result<Norms> {
        static CPU: LazyLock<Device> = LazyLock::new(Device::cpu);
        if is_quantized {
            let device = std::mem::replace(&mut self.device, &CPU);
            let read = self.read_back_under(divides);
            self.device = device;
            read?;
        }
        Norms::between(self.originals.values(), self.values.values())
    }

    /// Reads a slab as float64, a complex number as its two parts.
    pub fn numbers(&mut self, tensor: &Tensor, slab: Slab, out: &mut Vec<f64>) -> Result<()> {
        self.load(tensor, slab)?;
        self.widen(out).map_err(|cause| Error::conversion(tensor.name(), cause))
    }

    /// Copies the values to float64, a complex number as its two parts.
    pub fn widen(&mut self, out: &mut Vec<f64>) -> crate::spec::Result<()> {
        widen(self.values.values(), out)
    }
}

/// The zero point for each of the slab's scales, if the tensor has any.
pub(super) fn read_zero_points(
    reader: &mut Reader<'_>,
    scaled: &ScaledCodes,
    slab: Slab,
) -> Result<Option<Vec<i16>>> {
    let Some((array, places)) = scaled.zero_points.as_deref() else { return Ok(None) };
    let (scales, mut items) = (slab.scales(scaled.scheme), Vec::new());
    reader.elements(array, places.items(&scales), &mut items)?;
    Ok(Some(places.unpack(scales, &items).collect()))
}
