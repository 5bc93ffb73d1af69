//! A first pass for the largest magnitudes, where a scale depends on more than one slab.

use super::pipeline::Pipeline;
use super::slabs::Slab;
use super::worker::{Maxima, Worker};
use crate::files::error::{Error, Result};
use crate::files::tensor::Tensor;
use crate::spec::{Block, Format, Scheme};

/// The most scales that we hold for blocks that are split between slabs.
const MAX_SPLIT_BLOCKS: u64 = 1 << 24;

/// A tensor that is about to be quantized.
#[derive(Clone, Copy)]
pub struct Survey<'a> {
    pub tensor: &'a Tensor,
    pub scheme: Scheme,
    /// Whether the blocks' maxima are wanted, and not only the tensor's.
    pub blocks: bool,
    /// Whether other tensors' scales depend on its maximum.
    pub shared: bool,
}

/// The larger magnitude, where NaN is larger than any.
pub fn larger(a: f32, b: f32) -> f32 {
    f32::from_bits(a.abs().to_bits().max(b.abs().to_bits()))
}

/// The maxima of each tensor. Only those that need it are read.
///
/// `non_finite` is told of any slab, still in the worker, that holds NaN or infinity.
pub fn survey(
    pipeline: Pipeline<'_>,
    surveys: &[Survey<'_>],
    non_finite: impl Fn(&mut Worker<'_>, &Tensor, Slab) -> Result<()> + Sync,
) -> Result<Vec<Maxima>> {
    let (mut maxima, mut to_read, mut held) = (Vec::new(), Vec::new(), 0);
    for (at, &Survey { tensor, scheme, blocks, shared }) in surveys.iter().enumerate() {
        let cut = pipeline.cut(tensor, scheme.block);
        let split = blocks && !cut.keeps_blocks();
        let count = if split { scheme.scales_shape(tensor.shape()).elements() } else { 0 };
        held += count;
        if held > MAX_SPLIT_BLOCKS {
            return Err(Error::refused(format!(
                "blocks of {} in rows as long as those of {} would keep over {MAX_SPLIT_BLOCKS} \
                 scales in memory; choose larger blocks, or blocks of one row",
                scheme.block,
                tensor.name()
            )));
        }
        maxima.push(Maxima { tensor: 0.0, blocks: vec![0.0; count as usize] });
        if split || shared || scheme.has_tensor_scale() {
            to_read.push((at, split));
        }
    }
    let slabs = to_read.iter().flat_map(|&(at, split)| {
        let Survey { tensor, scheme, .. } = surveys[at];
        let wanted = if split { scheme } else { scheme.block(Block::TENSOR) };
        pipeline.cut(tensor, scheme.block).slabs().map(move |slab| ((at, wanted), slab))
    });
    let work = |worker: &mut Worker<'_>, (at, scheme): (usize, Scheme), slab| {
        let tensor = surveys[at].tensor;
        worker.load(tensor, slab)?;
        let found =
            of_slab(worker, slab, scheme).map_err(|e| Error::conversion(tensor.name(), e))?;
        if found.iter().any(|amax| !amax.is_finite()) {
            non_finite(worker, tensor, slab)?;
        }
        Ok((at, slab.scales(scheme).start as usize, found))
    };
    let collect = |(at, first, found): (usize, usize, Vec<f32>)| {
        let Maxima { tensor, blocks } = &mut maxima[at];
        *tensor = found.iter().copied().fold(*tensor, larger);
        blocks
            .iter_mut()
            .skip(first)
            .zip(found)
            .for_each(|(known, new)| *known = larger(*known, new));
    };
    pipeline.each(slabs, || pipeline.worker(), work, collect)?;
    Ok(maxima)
}

/// The largest magnitude in each block's part of a slab, which spans one row of blocks.
fn of_slab(worker: &mut Worker<'_>, slab: Slab, scheme: Scheme) -> crate::spec::Result<Vec<f32>> {
    let blocks = scheme.scales_shape(slab.shape).columns as usize;
    if blocks == 1 {
        worker.narrow()?;
        return Ok(vec![crate::cpu::amax(worker.values.values())?]);
    }
    worker.ensure(Format::FLOAT32)?;
    let mut maxima = vec![0.0; blocks];
    for row in worker.values.bytes.as_chunks().0.chunks(slab.shape.columns as usize) {
        for (block, amax) in row.chunks(scheme.block.columns as usize).zip(&mut maxima) {
            *amax = block.iter().map(|&bytes| f32::from_le_bytes(bytes)).fold(*amax, larger);
        }
    }
    Ok(maxima)
}
