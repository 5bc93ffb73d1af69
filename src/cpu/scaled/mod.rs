//! Scaled quantization: find each block's divisor, then convert its elements while they are still
//! in the cache.

mod blocks;
mod dequantize;
mod quantize;
mod runs;
mod scales;
mod search;
#[cfg(feature = "files")]
pub(super) mod weighted;

use std::sync::Mutex;

use self::blocks::{DivisorsByTile, Side, find_maxima};
use self::dequantize::Dequantizer;
use self::quantize::Quantizer;
use self::runs::BlockWalk;
use self::scales::HalfScales;
use super::scratch::{self, Spare, TILE};
use super::simd::vectorized;
use super::threads;
use super::tiles::{Span, there_and_back, width};
use crate::spec::{
    Block, BlockGrid, FloatFormat, Format, Losses, Operation, Scales, Scaling, Scheme, Shape, Verb,
};

/// A slab is the whole blocks whose scales are found together. It has about this many elements.
const SLAB: usize = 2 * TILE;

/// The stored scales of consecutive blocks.
enum StoredScales<'a> {
    /// Fake quantization keeps none.
    Nowhere,
    Read(&'a [u8]),
    Write(&'a mut [u8]),
}

impl StoredScales<'_> {
    /// Splits off the first `bytes`.
    fn first(&mut self, bytes: usize) -> Self {
        match self {
            Self::Nowhere => Self::Nowhere,
            Self::Read(all) => Self::Read(all.split_off(..bytes).unwrap_or_default()),
            Self::Write(all) => Self::Write(all.split_off_mut(..bytes).unwrap_or_default()),
        }
    }
}

/// The loops of a job with a scheme, and all else that its threads share.
struct ScaledLoops<'a> {
    scheme: &'a Scheme,
    walk: BlockWalk,
    /// The input's format, if each block's largest magnitude has to be found.
    measured: Option<FloatFormat>,
    tensor_scale: f32,
    quantizer: Option<Quantizer<'a>>,
    dequantizer: Option<Dequantizer>,
}

pub(super) fn execute(
    operation: &Operation,
    scheme: &Scheme,
    span: Span<'_>,
    scales: &mut Scales<'_>,
) -> Losses {
    let source = operation.values.as_narrow();
    let source = source.filter(|_| !matches!(operation.verb, Verb::Dequantize(_)));
    let has_tensor_scale = scheme.recipe().has_tensor_scale;
    // A given amax sets the tensor's scale if there is one, and otherwise every block's.
    let is_given = matches!(scheme.scaling, Scaling::Amax(_)) && !has_tensor_scale;
    let tensor_scale = match (&*scales, source, scheme.scaling) {
        (Scales::Read(_, tensor_scale), ..) => *tensor_scale,
        (_, _, Scaling::Amax(amax)) if has_tensor_scale => {
            scales::tensor_scale(scheme, scales::given(amax))
        }
        (_, Some(from), _) if has_tensor_scale => {
            scales::tensor_scale(scheme, amax(from, span.source(), span.len))
        }
        _ => 1.0,
    };
    let mut stored = match scales {
        Scales::None => StoredScales::Nowhere,
        Scales::Read(bytes, _) => StoredScales::Read(bytes),
        Scales::Write(bytes, written) => {
            **written = if has_tensor_scale { tensor_scale } else { **written };
            StoredScales::Write(bytes)
        }
    };
    if span.len == 0 {
        return Losses::default();
    }
    let loops = ScaledLoops {
        scheme,
        walk: BlockWalk::new(operation.grid()),
        measured: source.filter(|_| !matches!(stored, StoredScales::Read(_)) && !is_given),
        tensor_scale,
        quantizer: source.map(|from| Quantizer::new(scheme, from)),
        dequantizer: (!matches!(operation.verb, Verb::Quantize(_)))
            .then(|| Dequantizer::new(scheme, operation.values)),
    };
    let unit = span.in_whole_bytes(loops.walk.band.0);
    let slab = unit * (SLAB / unit).max(1);
    let threads = threads::worth(span.len);
    if threads == 1 {
        return loops.by_slabs(span, slab, stored);
    }
    if span.len / unit < 4 * threads {
        return loops.in_two_passes(span, threads, stored);
    }
    let task_len = threads::task_len(span.len, threads, slab);
    let tasks = span.chunks(task_len).map(|task| (stored.first(loops.scale_bytes(&task)), task));
    threads::share(threads, tasks, |(stored, task)| loops.by_slabs(task, slab, stored))
}

impl ScaledLoops<'_> {
    fn scale_bytes(&self, span: &Span<'_>) -> usize {
        self.walk.blocks(span.range()).len() * width(self.scheme.scale.format())
    }

    /// Does a span of whole blocks, `slab` elements at a time.
    fn by_slabs(&self, span: Span<'_>, slab: usize, mut stored: StoredScales<'_>) -> Losses {
        scratch::with(|spare, blocks| {
            let each = |slab: Span<'_>| {
                let range = self.walk.blocks(slab.range());
                let blocks = self.measure(blocks, range.len(), |from, maxima| {
                    find_maxima(
                        &self.walk,
                        from,
                        slab.source(),
                        slab.range(),
                        (range.start, maxima),
                        spare,
                    );
                });
                self.find_divisors(&slab, blocks, stored.first(self.scale_bytes(&slab)), spare);
                self.convert(slab, range.start, blocks, spare)
            };
            span.chunks(slab).map(each).sum()
        })
    }

    /// Does a job whose blocks are too few to share out, so that threads work on parts of them.
    fn in_two_passes(&self, span: Span<'_>, threads: usize, stored: StoredScales<'_>) -> Losses {
        let mut room = Vec::new();
        let blocks =
            self.measure(&mut room, self.walk.blocks(span.range()).len(), |from, maxima| {
                find_maxima_on(threads, &self.walk, from, span.source(), span.len, maxima);
            });
        scratch::with(|spare, _| self.find_divisors(&span, blocks, stored, spare));
        let task_len = threads::task_len(span.len, threads, TILE);
        threads::share(threads, span.chunks(task_len), |task| {
            let range = self.walk.blocks(task.range());
            scratch::with(|spare, _| self.convert(task, range.start, &blocks[range], spare))
        })
    }

    /// Has `find` measure `count` blocks, if they need it. Each gets its largest magnitude, or with
    /// zero points its scale.
    fn measure<'r>(
        &self,
        room: &'r mut Vec<u32>,
        count: usize,
        mut find: impl FnMut((FloatFormat, Side), &mut [u32]),
    ) -> &'r mut [u32] {
        room.clear();
        room.resize(if self.scheme.has_zero_points() { 2 * count } else { count }, 0);
        let (blocks, below) = room.split_at_mut(count);
        match self.measured {
            Some(from) if self.scheme.has_zero_points() => {
                find((from, Side::Above), blocks);
                find((from, Side::Below), below);
                let (rule, above) = (HalfScales::new(self.scheme), &mut *blocks);
                vectorized! {
                    for (block, &below) in above.iter_mut().zip(&*below) {
                        *block = rule.code_with_zero_point(*block, below);
                    }
                }
            }
            Some(from) => find((from, Side::Both), blocks),
            None => {}
        }
        blocks
    }

    /// Takes the `blocks` of `span` from what [`measure`](Self::measure) left to their divisors.
    fn find_divisors(
        &self,
        span: &Span<'_>,
        blocks: &mut [u32],
        stored: StoredScales<'_>,
        spare: Spare<'_>,
    ) {
        if let (None, Scaling::Amax(amax)) = (self.measured, self.scheme.scaling) {
            blocks.fill(scales::given(amax));
        }
        if let Some(from) = self.measured.filter(|_| self.scheme.recipe().needs_values()) {
            if self.scheme.search {
                search::best_codes(&self.walk, from, span, self.tensor_scale, blocks);
            }
            let stored = if let StoredScales::Write(bytes) = stored { Some(bytes) } else { None };
            return scales::write(self.scheme, self.tensor_scale, blocks, stored);
        }
        match stored {
            StoredScales::Write(bytes) => {
                scales::choose(self.scheme, self.tensor_scale, blocks, bytes)
            }
            StoredScales::Nowhere => blocks
                .chunks_mut(TILE)
                .for_each(|blocks| scales::choose(self.scheme, self.tensor_scale, blocks, spare)),
            StoredScales::Read(bytes) => {
                scales::read(self.scheme, self.tensor_scale, bytes, blocks);
                if self.quantizer.is_some() {
                    scales::discard_unusable(self.scheme, blocks);
                }
            }
        }
    }

    /// Converts the elements of `span`, given the divisors of the blocks from `first` on.
    fn convert(&self, span: Span<'_>, first: usize, blocks: &[u32], spare: Spare<'_>) -> Losses {
        let blocks: &[f32] = bytemuck::cast_slice(blocks);
        let (mut by_tile, spare) = DivisorsByTile::new(&self.walk, span.len, spare);
        span.for_each_tile(spare, |start, tile| {
            let divisors = by_tile.of(start..start + tile.len, first, blocks);
            match (&self.quantizer, &self.dequantizer) {
                (Some(there), Some(back)) => there_and_back(
                    tile,
                    1,
                    |at, tile| there.run(tile, divisors.from(at)),
                    |at, tile| back.run(tile, divisors.from(at)),
                ),
                (Some(there), None) => there.run(tile, divisors),
                (None, Some(back)) => back.run(tile, divisors),
                (None, None) => unreachable!("every scaled verb goes one way or both"),
            }
        })
    }
}

/// Finds the largest magnitude of every block of a tensor, on several threads.
fn find_maxima_on(
    threads: usize,
    walk: &BlockWalk,
    (format, side): (FloatFormat, Side),
    input: &[u8],
    len: usize,
    maxima: &mut [u32],
) {
    // A task has its own copy of the maxima that it touches, so where those are many, tasks are few.
    let task_len = threads::task_len(len, threads, TILE).max(16 * walk.band.1).next_multiple_of(8);
    let task_bytes = Format::from(format).bytes_for(task_len as u64) as usize;
    let maxima = Mutex::new(maxima);
    threads::share(
        threads,
        input.chunks(task_bytes).zip((0..len).step_by(task_len)),
        |(input, start)| {
            let elements = start..len.min(start + task_len);
            let range = walk.blocks(elements.clone());
            scratch::with(|spare, own| {
                own.clear();
                own.resize(range.len(), 0);
                find_maxima(walk, (format, side), input, elements, (range.start, own), spare);
                for (amax, own) in threads::locked(&maxima)[range].iter_mut().zip(own) {
                    *amax = (*amax).max(*own);
                }
            });
            Losses::default()
        },
    );
}

/// The f32 bits of the largest magnitude among `len` codes. NaN ranks above infinity.
pub(super) fn amax(format: FloatFormat, input: &[u8], len: usize) -> u32 {
    if len == 0 {
        return 0;
    }
    let (walk, mut amax) =
        (BlockWalk::new(BlockGrid::new(Shape::new(1, len as u64), Block::TENSOR)), [0]);
    match threads::worth(len) {
        1 => scratch::with(|spare, _| {
            find_maxima(&walk, (format, Side::Both), input, 0..len, (0, &mut amax), spare)
        }),
        threads => find_maxima_on(threads, &walk, (format, Side::Both), input, len, &mut amax),
    }
    amax[0]
}
