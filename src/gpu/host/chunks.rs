//! Cutting a job into chunks that the GPU and the CPU can each do alone.

use std::ops::Range;

use crate::spec::{BlockGrid, Format, Job, Operation, Scales, Scaling, Verb};

/// A stretch of a job's elements that shares no block with the rest, or whose scale is settled.
#[derive(Clone, Debug)]
pub(super) struct Chunk {
    pub operation: Operation,
    pub elements: Range<u64>,
    pub blocks: Range<u64>,
}

fn bytes(format: Format, items: &Range<u64>) -> Range<usize> {
    format.bytes_for(items.start) as usize..format.bytes_for(items.end) as usize
}

impl Chunk {
    pub fn output_bytes(&self) -> Range<usize> {
        bytes(self.operation.output_format(), &self.elements)
    }

    pub fn scales_bytes(&self) -> Range<usize> {
        self.operation.scheme().map_or(0..0, |scheme| bytes(scheme.scale.format(), &self.blocks))
    }

    /// The chunk as a job with all that it reads, and nowhere to write.
    pub fn reading<'a>(&self, job: &'a Job<'_>) -> Job<'a> {
        let input = &job.source()[bytes(self.operation.input_format(), &self.elements)];
        let scales = match job.scales {
            Scales::Read(all, outer) => Scales::Read(&all[self.scales_bytes()], outer),
            _ => Scales::None,
        };
        Job {
            operation: self.operation,
            input: Some(input),
            output: &mut [],
            scales,
            complex: job.complex,
        }
    }
}

/// How an operation is cut.
#[derive(Clone, Copy)]
pub(super) struct Chunker {
    operation: Operation,
    blocks: BlockGrid,
    /// The elements in each chunk but the last.
    length: u64,
}

impl Chunker {
    /// Aims at `bytes` in each buffer. A chunk is longer only if a band of blocks is.
    pub fn new(operation: Operation, bytes: u64) -> Self {
        let scheme = operation.scheme();
        let blocks = operation.grid().flattened();
        let widths =
            [operation.input_format(), operation.output_format()].map(Format::storage_bits);
        let has_tensor_scale = scheme.is_some_and(|scheme| scheme.has_tensor_scale());
        let is_cut_anywhere = blocks.count() == 0 || (blocks.count() == 1 && !has_tensor_scale);
        let (band, scales) = if is_cut_anywhere { (1, 0) } else { blocks.band() };
        let bits = (band * u64::from(widths[0].max(widths[1]))).max(scales * 32);
        // Chunks start on a byte and, where they can, on a whole unit.
        let (bands, twos) = (bytes * 8 / bits, band.trailing_zeros());
        let on_a_byte = 8u64.unbounded_shr(twos + (widths[0] | widths[1]).trailing_zeros()).max(1);
        let on_a_unit = 32u64.unbounded_shr(twos).max(1);
        let step = if bands >= on_a_unit { on_a_unit } else { on_a_byte };
        Self { operation, blocks, length: (bands - bands % step).max(step) * band }
    }

    /// Whether the chunks share a scale that depends on the largest magnitude in them all.
    pub fn needs_amax(self) -> bool {
        let (Verb::Quantize(scheme) | Verb::FakeQuantize(scheme)) = self.operation.verb else {
            return false;
        };
        let spans_tensor = self.blocks.count() == 1 || scheme.has_tensor_scale();
        spans_tensor
            && scheme.scaling == Scaling::Dynamic
            && self.length < self.operation.elements()
    }

    pub fn given_amax(self, amax: f32) -> Self {
        let operation = self.operation.map_scheme(|scheme| scheme.scaling(Scaling::Amax(amax)));
        Self { operation, ..self }
    }

    /// Even an empty tensor is one chunk.
    pub fn count(self) -> u64 {
        self.operation.elements().div_ceil(self.length).max(1)
    }

    /// The chunks in order.
    pub fn chunks(self) -> impl Iterator<Item = Chunk> {
        let len = self.operation.elements();
        (0..self.count()).map(move |nth| {
            let elements = nth * self.length..len.min((nth + 1) * self.length);
            let BlockGrid { shape, block } = self.blocks.of_stretch(elements.end - elements.start);
            let operation =
                self.operation.piece(elements.start, shape).map_scheme(|s| s.block(block));
            let blocks = if len == 0 { 0..0 } else { self.blocks.touched_by(&elements) };
            Chunk { operation, elements, blocks }
        })
    }
}
