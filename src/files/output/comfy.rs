//! Writing slabs in ComfyUI's layout.

use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, PoisonError};

use super::writer::Writer;
use crate::files::array::Array;
use crate::files::layouts::comfy;
use crate::files::stream::slabs::Slab;
use crate::spec::{Addressing, Quantized};

/// The rows of tiles that still lack scales, by their place in the file.
///
/// A tile holds scales of several slabs. Whichever comes last writes it, so each byte is written once.
#[derive(Default)]
pub struct OpenTiles(Mutex<HashMap<u64, TileRow>>);

struct TileRow {
    bytes: Vec<u8>,
    missing_rows: u64,
}

impl OpenTiles {
    /// Writes a slab of whole rows to the arrays that [`comfy::arrays`] gave its tensor.
    pub fn store(
        &self,
        writer: &mut Writer<'_>,
        arrays: &[Array],
        slab: Slab,
        quantized: &Quantized,
    ) -> io::Result<()> {
        let Quantized { scheme, codes, scales, tensor_scale, .. } = quantized;
        let tensor_scale = tensor_scale.to_le_bytes();
        let scalar = if scheme.has_tensor_scale() {
            let mut codes = codes.clone();
            comfy::swap_nibbles(&mut codes);
            writer.write(&arrays[0], 4, slab.range(), &codes)?;
            self.store_scales(writer, &arrays[1], slab, scales)?;
            &tensor_scale[..]
        } else {
            writer.write(&arrays[0], 8, slab.range(), codes)?;
            scales
        };
        if let ([.., scale, marker], 0) = (arrays, slab.start()) {
            writer.write(scale, 32, 0..1, scalar)?;
            let text = comfy::marker(*scheme).unwrap_or_default();
            writer.write(marker, 8, 0..marker.bytes(), text.as_bytes())?;
        }
        Ok(())
    }

    fn store_scales(
        &self,
        writer: &mut Writer<'_>,
        array: &Array,
        slab: Slab,
        scales: &[u8],
    ) -> io::Result<()> {
        let columns = scales.len() as u64 / slab.shape.rows;
        let tiles = Addressing::tiled(0, columns);
        let mut finished = Vec::new();
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (row, scales) in (slab.row..).zip(scales.chunks(columns as usize)) {
            let top = row - row % Addressing::TILE.rows;
            let start = tiles.at(top, 0);
            let tile_row = open.entry(array.offset + start).or_insert_with(|| TileRow {
                bytes: vec![0; tiles.stride() as usize],
                missing_rows: Addressing::TILE.rows.min(slab.whole.rows - top),
            });
            for (column, &scale) in (0..).zip(scales) {
                tile_row.bytes[tiles.at(row - top, column) as usize] = scale;
            }
            tile_row.missing_rows -= 1;
            if tile_row.missing_rows == 0 {
                finished.extend(open.remove(&(array.offset + start)).map(|row| (start, row.bytes)));
            }
        }
        drop(open);
        let write = |(start, bytes): &(u64, Vec<u8>)| {
            writer.write(array, 8, *start..start + tiles.stride(), bytes)
        };
        finished.iter().try_for_each(write)
    }
}
