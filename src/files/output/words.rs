//! Writing a slab of a tensor whose integers are stored in words.

use std::io;

use super::writer::Writer;
use crate::files::array::Array;
use crate::files::layouts::words::{self, ZeroPoints};
use crate::files::stream::slabs::Slab;
use crate::spec::{Quantized, Scheme};

/// Writes the slab's part of the `arrays` of a tensor with `axes`.
pub fn store(
    writer: &mut Writer<'_>,
    arrays: &[Array],
    (axes, scheme): (&[u64], Scheme),
    slab: Slab,
    quantized: &Quantized,
) -> io::Result<()> {
    let (codes, scales, shape) = (&arrays[0], &arrays[1], &arrays[2]);
    let (range, bytes) =
        words::stored_codes(scheme.element, slab.whole.columns, slab.range(), &quantized.codes);
    writer.write(codes, scheme.element.bits(), range, &bytes)?;
    if slab.start() == 0 {
        let bytes: Vec<_> = axes.iter().flat_map(|axis| axis.to_le_bytes()).collect();
        writer.write(shape, shape.format.bits(), 0..shape.elements(), &bytes)?;
    }
    if !slab.starts_block(scheme.block) {
        return Ok(());
    }
    let range = slab.scales(scheme);
    let Some(zero_points) = arrays.get(3) else {
        return writer.write(scales, scales.format.bits(), range, &quantized.scales);
    };
    let pairs = quantized.scales.as_chunks::<4>().0;
    let bytes: Vec<_> = pairs.iter().flat_map(|&[low, high, ..]| [low, high]).collect();
    writer.write(scales, scales.format.bits(), range.clone(), &bytes)?;

    let places = ZeroPoints::packed(scheme.element, scheme.scales_shape(slab.whole));
    let values = pairs.iter().map(|&[.., low, high]| i16::from_le_bytes([low, high]));
    let (items, bytes) = (places.items(&range), places.pack(range.clone(), values));
    match places.shares_items(&range) {
        true => writer.merge(zero_points, items.start, bytes),
        false => writer.write(zero_points, zero_points.format.bits(), items, &bytes),
    }
}
