//! Scaled quantization: find each block's divisor, then convert its elements while they are still
//! in the cache.

mod blocks;
mod grid;
mod scales;

use std::sync::Mutex;

use self::blocks::{Spread, find_maxima};
use self::grid::Grid;
use super::decode::Dequantizer;
use super::edges::NOTHING;
use super::encode::Quantizer;
use super::scratch::{self, Spare, TILE};
use super::threads;
use super::tiles::{Piece, there_and_back, width};
use crate::spec::{
    Block, FloatFormat, Format, Losses, Operation, Scale, Scales, Scaling, Scheme, Shape, Verb,
};

/// The elements whose scales are found together, where blocks are shorter than this.
const SLAB: usize = 2 * TILE;

/// The stored scales of consecutive blocks.
enum Stored<'a> {
    /// Fake quantization keeps none.
    Nowhere,
    Read(&'a [u8]),
    Write(&'a mut [u8]),
}

impl Stored<'_> {
    /// Splits off the first `bytes`.
    fn first(&mut self, bytes: usize) -> Self {
        match self {
            Self::Nowhere => Self::Nowhere,
            Self::Read(all) => Self::Read(all.split_off(..bytes).unwrap_or_default()),
            Self::Write(all) => Self::Write(all.split_off_mut(..bytes).unwrap_or_default()),
        }
    }
}

/// What all threads of a job share.
struct Plan<'a> {
    scheme: &'a Scheme,
    grid: Grid,
    /// The input's format, if each block's largest magnitude has to be found.
    searched: Option<FloatFormat>,
    outer: f32,
    quantizer: Option<Quantizer<'a>>,
    dequantizer: Option<Dequantizer>,
}

pub(super) fn execute(
    operation: &Operation,
    scheme: &Scheme,
    piece: Piece<'_>,
    scales: &mut Scales<'_>,
) -> Losses {
    let source = operation.values.as_narrow();
    let source = source.filter(|_| !matches!(operation.verb, Verb::Dequantize(_)));
    let (is_nvfp4, is_given) =
        (scheme.scale == Scale::Nvfp4, matches!(scheme.scaling, Scaling::Amax(_)));
    let outer = match (&*scales, source, scheme.scaling) {
        (Scales::Read(_, outer), ..) => *outer,
        (_, _, Scaling::Amax(amax)) if is_nvfp4 => scales::outer(scheme, scales::given(amax)),
        (_, Some(from), _) if is_nvfp4 => {
            scales::outer(scheme, amax(from, piece.source(), piece.len))
        }
        _ => 1.0,
    };
    let mut stored = match scales {
        Scales::None => Stored::Nowhere,
        Scales::Read(bytes, _) => Stored::Read(bytes),
        Scales::Write(bytes, tensor_scale) => {
            **tensor_scale = if is_nvfp4 { outer } else { **tensor_scale };
            Stored::Write(bytes)
        }
    };
    if piece.len == 0 {
        return NOTHING;
    }
    let plan = Plan {
        scheme,
        grid: Grid::new(operation.shape, scheme.block),
        searched: source.filter(|_| !matches!(stored, Stored::Read(_)) && (is_nvfp4 || !is_given)),
        outer,
        quantizer: source.map(|from| Quantizer::new(scheme, from)),
        dequantizer: (!matches!(operation.verb, Verb::Quantize(_)))
            .then(|| Dequantizer::new(scheme.element, operation.values)),
    };
    let unit = piece.in_whole_bytes(plan.grid.band().0);
    let slab = unit * (SLAB / unit).max(1);
    let threads = threads::worth(piece.len);
    if threads == 1 {
        return plan.by_slabs(piece, slab, stored);
    }
    if piece.len / unit < 4 * threads {
        return plan.in_two_passes(piece, threads, stored);
    }
    let task_len = threads::task_len(piece.len, threads, slab);
    let tasks = piece.chunks(task_len).map(|task| (stored.first(plan.scale_bytes(&task)), task));
    threads::share(threads, tasks, |(stored, task)| plan.by_slabs(task, slab, stored))
}

impl Plan<'_> {
    fn scale_bytes(&self, piece: &Piece<'_>) -> usize {
        self.grid.blocks(piece.range()).len() * width(self.scheme.scale.format())
    }

    /// Does a piece of whole blocks, `slab` elements at a time.
    fn by_slabs(&self, piece: Piece<'_>, slab: usize, mut stored: Stored<'_>) -> Losses {
        scratch::with(|spare, blocks| {
            let each = |slab: Piece<'_>| {
                let range = self.grid.blocks(slab.range());
                blocks.clear();
                blocks.resize(range.len(), 0);
                if let Some(from) = self.searched {
                    let maxima = (range.start, &mut blocks[..]);
                    find_maxima(&self.grid, from, slab.source(), slab.range(), maxima, spare);
                }
                self.settle(blocks, stored.first(self.scale_bytes(&slab)), spare);
                self.convert(slab, range.start, blocks, spare)
            };
            piece.chunks(slab).map(each).sum()
        })
    }

    /// Does a job whose blocks are too few to share out, so that threads work on parts of them.
    fn in_two_passes(&self, piece: Piece<'_>, threads: usize, stored: Stored<'_>) -> Losses {
        let mut blocks = vec![0; self.grid.blocks(piece.range()).len()];
        if let Some(from) = self.searched {
            find_maxima_on(threads, &self.grid, from, piece.source(), piece.len, &mut blocks);
        }
        scratch::with(|spare, _| self.settle(&mut blocks, stored, spare));
        let task_len = threads::task_len(piece.len, threads, TILE);
        threads::share(threads, piece.chunks(task_len), |task| {
            let range = self.grid.blocks(task.range());
            scratch::with(|spare, _| self.convert(task, range.start, &blocks[range], spare))
        })
    }

    /// Takes `blocks` from their largest magnitudes, where those were sought, to their divisors.
    fn settle(&self, blocks: &mut [u32], stored: Stored<'_>, spare: Spare<'_>) {
        if let (None, Scaling::Amax(amax)) = (self.searched, self.scheme.scaling) {
            blocks.fill(scales::given(amax));
        }
        match stored {
            Stored::Write(bytes) => scales::choose(self.scheme, self.outer, blocks, bytes),
            Stored::Nowhere => blocks
                .chunks_mut(TILE)
                .for_each(|blocks| scales::choose(self.scheme, self.outer, blocks, spare)),
            Stored::Read(bytes) => {
                scales::read(self.scheme, self.outer, bytes, blocks);
                if self.quantizer.is_some() {
                    scales::discard_unusable(blocks);
                }
            }
        }
    }

    /// Converts the elements of `piece`, given the divisors of the blocks from `first` on.
    fn convert(&self, piece: Piece<'_>, first: usize, blocks: &[u32], spare: Spare<'_>) -> Losses {
        let blocks: &[f32] = bytemuck::cast_slice(blocks);
        let (mut spread, spare) = Spread::new(&self.grid, piece.len, spare);
        piece.for_each_tile(spare, |start, tile| {
            let divisors = spread.of(start..start + tile.len, first, blocks);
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
    grid: &Grid,
    format: FloatFormat,
    input: &[u8],
    len: usize,
    maxima: &mut [u32],
) {
    // A task has its own copy of the maxima that it touches, so where those are many, tasks are few.
    let task_len =
        threads::task_len(len, threads, TILE).max(16 * grid.band().1).next_multiple_of(8);
    let task_bytes = Format::from(format).bytes_for(task_len as u64) as usize;
    let maxima = Mutex::new(maxima);
    threads::share(
        threads,
        input.chunks(task_bytes).zip((0..len).step_by(task_len)),
        |(input, start)| {
            let elements = start..len.min(start + task_len);
            let range = grid.blocks(elements.clone());
            scratch::with(|spare, own| {
                own.clear();
                own.resize(range.len(), 0);
                find_maxima(grid, format, input, elements, (range.start, own), spare);
                for (amax, own) in threads::locked(&maxima)[range].iter_mut().zip(own) {
                    *amax = (*amax).max(*own);
                }
            });
            NOTHING
        },
    );
}

/// The f32 bits of the largest magnitude among `len` codes. NaN ranks above infinity.
pub(super) fn amax(format: FloatFormat, input: &[u8], len: usize) -> u32 {
    if len == 0 {
        return 0;
    }
    let (grid, mut amax) = (Grid::new(Shape::new(1, len as u64), Block::TENSOR), [0]);
    match threads::worth(len) {
        1 => scratch::with(|spare, _| {
            find_maxima(&grid, format, input, 0..len, (0, &mut amax), spare)
        }),
        threads => find_maxima_on(threads, &grid, format, input, len, &mut amax),
    }
    amax[0]
}
