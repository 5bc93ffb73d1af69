//! Running a job with views, transposition or tiled scales on code that takes only dense arrays.

use super::format::Format;
use super::job::{Job, Scales};
use super::layout::{Addressing, View};
use super::losses::Losses;
use super::operation::Operation;
use super::packing;
use super::shape::Shape;

/// A matrix in an array.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    format: Format,
    shape: Shape,
    addressing: Addressing,
}

impl Matrix {
    pub fn input_of(side: &Operation) -> Self {
        Self { format: side.input_format(), shape: side.shape, addressing: side.input_addressing() }
    }

    fn output_of(side: &Operation) -> Self {
        Self {
            format: side.output_format(),
            shape: side.shape,
            addressing: side.output_addressing(),
        }
    }

    pub fn scales_of(side: &Operation) -> Self {
        let format = side.scheme().map_or(Format::FLOAT32, |scheme| scheme.scale.format());
        Self { format, shape: side.grid().blocks_shape(), addressing: side.scales_addressing() }
    }

    fn dense(self) -> Addressing {
        View::DENSE.addressing(self.shape.columns)
    }

    /// A dense copy of the matrix.
    pub fn gather(self, array: &[u8]) -> Vec<u8> {
        let mut dense = vec![0; self.format.bytes_for(self.shape.elements()) as usize];
        self.copy((array, self.addressing), (&mut dense, self.dense()));
        dense
    }

    /// Writes a dense matrix into its place. Tiles get their padding.
    pub fn scatter(self, dense: &[u8], array: &mut [u8]) {
        if let Addressing::Tiles { offset, .. } = self.addressing {
            let end = self.addressing.end(self.shape);
            array[self.format.bytes_for(offset.min(end)) as usize
                ..self.format.bytes_for(end) as usize]
                .fill(0);
        }
        self.copy((dense, self.dense()), (array, self.addressing));
    }

    fn copy(self, (source, from): (&[u8], Addressing), (target, to): (&mut [u8], Addressing)) {
        let (Shape { rows, columns }, bits) = (self.shape, self.format.storage_bits());
        if self.shape.elements() == 0 {
            return;
        }
        if let (Addressing::Rows { .. }, Addressing::Rows { .. }) = (from, to) {
            return (0..rows).for_each(|row| {
                copy_run(bits, (source, from.at(row, 0)), (target, to.at(row, 0)), columns)
            });
        }
        let places = |row, column| (from.at(row, column), to.at(row, column));
        match bits {
            8 => in_squares(self.shape, |row, column| {
                copy_item::<1>(source, target, places(row, column))
            }),
            16 => in_squares(self.shape, |row, column| {
                copy_item::<2>(source, target, places(row, column))
            }),
            32 => in_squares(self.shape, |row, column| {
                copy_item::<4>(source, target, places(row, column))
            }),
            _ => in_squares(self.shape, |row, column| {
                let (from, to) = places(row, column);
                copy_run(bits, (source, from), (target, to), 1)
            }),
        }
    }
}

/// Visits a matrix in small squares, which stay in the cache whichever way an array runs.
fn in_squares(Shape { rows, columns }: Shape, mut visit: impl FnMut(u64, u64)) {
    const SIDE: u64 = 32;
    for top in (0..rows).step_by(SIDE as usize) {
        for left in (0..columns).step_by(SIDE as usize) {
            for row in top..rows.min(top + SIDE) {
                (left..columns.min(left + SIDE)).for_each(|column| visit(row, column));
            }
        }
    }
}

#[inline(always)]
fn copy_item<const BYTES: usize>(source: &[u8], target: &mut [u8], (from, to): (u64, u64)) {
    target.as_chunks_mut::<BYTES>().0[to as usize] = source.as_chunks::<BYTES>().0[from as usize];
}

/// Copies `len` neighbouring codes, and changes no other bit.
fn copy_run(bits: u32, (source, from): (&[u8], u64), (target, to): (&mut [u8], u64), len: u64) {
    let [from_bit, to_bit] = [from, to].map(|index| index * u64::from(bits));
    // Eight codes make whole bytes.
    let in_bytes = if (from_bit | to_bit).is_multiple_of(8) { len - len % 8 } else { 0 };
    let bytes = (in_bytes / 8 * u64::from(bits)) as usize;
    target[(to_bit / 8) as usize..][..bytes]
        .copy_from_slice(&source[(from_bit / 8) as usize..][..bytes]);
    for at in in_bytes..len {
        packing::replace(target, bits, to + at, packing::read(source, bits, from + at));
    }
}

impl Job<'_> {
    /// Does the job's work with `execute`, which is given only dense, straight jobs.
    #[inline(always)]
    pub(crate) fn through_dense(
        &mut self,
        mut execute: impl FnMut(&mut Job<'_>) -> Losses,
    ) -> Losses {
        if self.operation.is_plain() { execute(self) } else { self.staged(&mut execute) }
    }

    #[inline(never)]
    fn staged(&mut self, execute: &mut dyn FnMut(&mut Job<'_>) -> Losses) -> Losses {
        let mut losses = Losses::default();
        for side in self.operation.sides() {
            let (operation, scales_matrix) = (side.plain(), Matrix::scales_of(&side));
            let input = Matrix::input_of(&side).gather(self.source());
            let mut output = vec![0; operation.output_bytes() as usize];
            let mut dense_scales = match &self.scales {
                Scales::Read(array, _) => scales_matrix.gather(array),
                Scales::None | Scales::Write(..) => vec![0; operation.scales_bytes() as usize],
            };
            let scales = match &mut self.scales {
                Scales::None => Scales::None,
                Scales::Read(_, tensor_scale) => Scales::Read(&dense_scales, *tensor_scale),
                Scales::Write(_, tensor_scale) => Scales::Write(&mut dense_scales, tensor_scale),
            };
            losses += execute(&mut Job {
                operation,
                input: Some(&input),
                output: &mut output,
                scales,
                complex: false,
            });
            if side.clears_padding() && !output.is_empty() {
                self.output[output.len() - 1] = 0;
            }
            Matrix::output_of(&side).scatter(&output, self.output);
            if let Scales::Write(array, _) = &mut self.scales {
                scales_matrix.scatter(&dense_scales, array);
            }
        }
        losses
    }
}
