//! Reading a slab whose scales may have zero points beside them.

use super::slabs::Slab;
use super::worker::{Worker, read_zero_points};
use crate::files::error::Result;
use crate::files::tensor::{ScaledCodes, Tensor};
use crate::spec::{Block, BlockGrid, Cast, Format, Job, Losses, Shape, Values, ValuesMut};

impl Worker<'_> {
    /// Reads a slab of a tensor in our own layout into `quantized`, as quantizing left it.
    pub fn load_quantized(
        &mut self,
        tensor: &Tensor,
        scaled: &ScaledCodes,
        slab: Slab,
    ) -> Result<()> {
        let (Self { reader, quantized, .. }, scheme) = (self, scaled.scheme);
        let (bits, row) = (scheme.element.bits(), (slab.whole.columns, scaled.padding));
        reader.cropped(&tensor.data, bits, row, slab.range(), &mut quantized.codes)?;
        quantized.codes.iter_mut().for_each(|byte| *byte ^= scaled.flip);
        reader.elements(&scaled.scales, slab.scales(scheme), &mut quantized.scales)?;
        if let Some(zero_points) = read_zero_points(reader, scaled, slab)? {
            let pairs = quantized.scales.as_chunks().0.iter().zip(zero_points);
            let words = pairs.flat_map(|(&scale, zero_point)| [scale, zero_point.to_le_bytes()]);
            quantized.scales = words.flatten().collect();
        }
        Ok(())
    }

    /// Dequantizes the codes just read, with their zero points, into `values` from byte `at`.
    pub(super) fn apply_zero_points(
        &mut self,
        scaled: &ScaledCodes,
        shape: Shape,
        at: usize,
        zero_points: &[i16],
    ) -> crate::spec::Result<Losses> {
        let (scheme, len) = (scaled.scheme, shape.elements());
        self.codes.iter_mut().for_each(|byte| *byte ^= scaled.flip);
        self.widen_scales(scaled.scales.format, zero_points.len() as u64)?;
        let values = &mut self.values.bytes[at..][..len as usize * 4];
        let codes = Values::new(scheme.element, &self.codes, len)?;
        let floats = ValuesMut::new(Format::FLOAT32, &mut *values, len)?;
        self.device.run(Job::convert(Cast::to(Format::FLOAT32), codes, floats)?)?;
        Ok(apply(values, (shape, scheme.block), &self.scales, zero_points))
    }
}

/// Turns codes, which `values` holds as float32, into `(code - zero point) * scale`.
///
/// A scheme's own zero points go only with 16-bit scales, and a float32 model has wider ones.
fn apply(
    values: &mut [u8],
    (shape, block): (Shape, Block),
    scales: &[f32],
    zero_points: &[i16],
) -> Losses {
    let (grid, mut losses) = (BlockGrid::new(shape, block), Losses::default());
    for (row, values) in (0..).zip(values.as_chunks_mut().0.chunks_mut(shape.columns as usize)) {
        let first = grid.block_of(row * shape.columns) as usize;
        for (at, run) in (first..).zip(values.chunks_mut(grid.block.columns as usize)) {
            let (scale, zero_point) = (scales[at], f32::from(zero_points[at]));
            for bytes in run {
                let value = (f32::from_le_bytes(*bytes) - zero_point) * scale;
                losses.nan += u64::from(value.is_nan());
                losses.overflowed += u64::from(value.is_infinite());
                *bytes = value.clamp(f32::MIN, f32::MAX).to_le_bytes();
            }
        }
    }
    losses
}
