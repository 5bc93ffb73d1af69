//! Cutting a job into spans for threads, and spans into tiles of whole-byte codes.

use std::ops::Range;

use super::losses::TileLosses;
use super::memory::is_worth_streaming;
use super::pack::{SLACK, pack, unpack};
use super::scratch::{self, Spare, TILE, take};
use super::simd::vectorized;
use super::threads;
use crate::spec::{Format, Key, Losses, Operation, Rounding, Verb};

/// The bytes that a code has in a tile.
#[inline(always)]
pub(super) fn width(format: Format) -> usize {
    format.storage_bits().div_ceil(8) as usize
}

/// The bytes of `len` packed codes. A slice's bits can pass `usize` where that has 32.
#[inline(always)]
fn bytes(bits: usize, len: usize) -> usize {
    (len as u64 * bits as u64).div_ceil(8) as usize
}

/// Up to [`TILE`] elements, with a whole number of bytes for each.
pub(super) struct Tile<'a> {
    pub len: usize,
    pub input: &'a [u8],
    pub output: &'a mut [u8],
    /// Each element's random bits. There are none unless rounding is stochastic.
    pub random: &'a [u16],
    pub spare: Spare<'a>,
    /// Whether the output is best written past the cache. A loop is free to ignore this.
    pub streams: bool,
}

impl Tile<'_> {
    /// The same tile, for a step that may give up.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Tile<'_> {
        Tile { output: self.output, spare: self.spare, ..*self }
    }

    /// Runs `first` into a buffer of `width` bytes an element, and `second` from there.
    #[inline(always)]
    pub fn through<A, B>(
        self,
        width: usize,
        first: impl FnOnce(Tile<'_>) -> A,
        second: impl FnOnce(A, Tile<'_>) -> B,
    ) -> B {
        let (between, spare) = take(self.spare, self.len * width);
        let result = first(Tile { output: between, spare, streams: false, ..self });
        second(result, Tile { input: between, spare, streams: false, ..self })
    }

    /// A tile of some of this tile's elements.
    pub fn part(&mut self, Range { start, end }: Range<usize>) -> Tile<'_> {
        let (from, to) = (self.input.len() / self.len, self.output.len() / self.len);
        Tile {
            len: end - start,
            input: &self.input[start * from..end * from],
            output: &mut self.output[start * to..end * to],
            random: self.random.get(start..end).unwrap_or_default(),
            spare: self.spare,
            streams: false,
        }
    }
}

/// Consecutive elements of a job, which start on a byte in its input and its output.
pub(super) struct Span<'a> {
    /// The first element's place in the job.
    pub start: usize,
    pub len: usize,
    /// There is none in place, where `output` starts out holding it.
    input: Option<&'a [u8]>,
    output: &'a mut [u8],
    input_bits: usize,
    output_bits: usize,
    /// For stochastic rounding, the key and the index of the job's first element.
    random: Option<(Key, u64)>,
    streams: bool,
}

impl<'a> Span<'a> {
    #[inline(always)]
    pub fn new(operation: &Operation, input: Option<&'a [u8]>, output: &'a mut [u8]) -> Self {
        let (rounding, seed, first_index) = match &operation.verb {
            Verb::Convert(c) | Verb::RoundTrip(c) => (c.rounding, c.seed, c.first_index),
            Verb::Quantize(s) | Verb::FakeQuantize(s) => (s.rounding, s.seed, s.first_index),
            Verb::Dequantize(_) => (Rounding::NearestEven, 0, 0),
        };
        Self {
            start: 0,
            len: operation.elements() as usize,
            streams: input.is_some_and(|input| is_worth_streaming(input.len(), output.len())),
            input,
            output,
            input_bits: operation.input_format().storage_bits() as usize,
            output_bits: operation.output_format().storage_bits() as usize,
            random: (rounding == Rounding::Stochastic).then(|| (Key::new(seed), first_index)),
        }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// The input, wherever it lies.
    pub fn source(&self) -> &[u8] {
        self.input.unwrap_or(self.output)
    }

    /// The least multiple of `len` elements that fills whole bytes.
    pub fn in_whole_bytes(&self, len: usize) -> usize {
        let zeros = (self.input_bits | self.output_bits).trailing_zeros() + len.trailing_zeros();
        len.saturating_mul(8 >> zeros.min(3))
    }

    /// Cuts it into spans of `len` elements, which fill whole bytes, and then the rest.
    #[inline(always)]
    pub fn chunks(mut self, len: usize) -> impl Iterator<Item = Span<'a>> {
        std::iter::from_fn(move || {
            let len = Some(len.min(self.len)).filter(|&len| len > 0)?;
            let input = match &mut self.input {
                Some(input) => input.split_off(..bytes(self.input_bits, len)),
                None => None,
            };
            let output = self.output.split_off_mut(..bytes(self.output_bits, len))?;
            let first = Span { len, input, output, ..self };
            (self.start, self.len) = (self.start + len, self.len - len);
            Some(first)
        })
    }

    /// Does `work` on each tile, given with its place in the job.
    #[inline(always)]
    pub fn for_each_tile(
        self,
        spare: Spare<'_>,
        mut work: impl FnMut(usize, Tile<'_>) -> TileLosses,
    ) -> Losses {
        let mut losses = Losses::default();
        for Span { start, len, input, output, input_bits, output_bits, random, streams } in
            self.chunks(TILE)
        {
            let (input, spare) = match input {
                Some(input) if input_bits >= 8 => (input, &mut *spare),
                _ => staged(input_bits, input.unwrap_or(output), len, spare),
            };
            let (random, spare) = match random {
                Some((key, first)) => draw(key, first.wrapping_add(start as u64), len, spare),
                None => (&[][..], spare),
            };
            let (codes, spare) = take(spare, if output_bits < 8 { len + SLACK } else { 0 });
            let room = if output_bits < 8 { &mut codes[..len] } else { &mut *output };
            let streams = streams && output_bits >= 8;
            losses +=
                work(start, Tile { len, input, output: room, random, spare, streams }).widened();
            if output_bits < 8 {
                pack(output_bits, codes, len, output);
            }
        }
        losses
    }
}

/// A copy of `len` codes, with whole bytes for each.
pub(super) fn staged<'a>(
    bits: usize,
    packed: &[u8],
    len: usize,
    spare: Spare<'a>,
) -> (&'a [u8], Spare<'a>) {
    let size = len * bits.div_ceil(8);
    let (codes, spare) = take(spare, size + 2 * SLACK);
    match bits {
        ..8 => unpack(bits, packed, codes),
        _ => codes[..size].copy_from_slice(packed),
    }
    (&codes[..size], spare)
}

/// The random bits of `len` elements from `index` on.
fn draw(key: Key, index: u64, len: usize, spare: Spare<'_>) -> (&[u16], Spare<'_>) {
    let (pairs, spare) = take::<u32>(spare, (len + 2) / 2);
    let (low, high) = ((index >> 1) as u32, (index >> 33) as u32);
    // The index's high half changes at most once in a tile.
    let before_carry = (pairs.len() - 1).min(!low as usize) + 1;
    let (before, after) = pairs.split_at_mut(before_carry);
    for (pairs, low, high) in [(before, low, high), (after, 0, (high + 1) & u32::MAX >> 1)] {
        vectorized! {
            let mut low = low;
            for pair in pairs {
                *pair = key.pair(low, high);
                low = low.wrapping_add(1);
            }
        }
    }
    (&bytemuck::cast_slice(pairs)[index as usize % 2..][..len], spare)
}

/// Runs `there` into codes of `width` bytes and `back` from them, counting each element once.
/// Both are told where in the tile they start.
#[inline(always)]
pub(super) fn there_and_back(
    mut tile: Tile<'_>,
    width: usize,
    there: impl Fn(usize, Tile<'_>) -> TileLosses,
    back: impl Fn(usize, Tile<'_>) -> TileLosses,
) -> TileLosses {
    let both = |at: usize, tile: Tile<'_>| {
        let back = |first, tile: Tile<'_>| (first, back(at, Tile { random: &[], ..tile }));
        tile.through(width, |tile| there(at, tile), back)
    };
    let merged = |first: TileLosses, second: TileLosses| TileLosses {
        overflowed: first.overflowed.max(second.overflowed),
        became_zero: first.became_zero.max(second.became_zero),
        nan: first.nan,
        undefined: second.undefined,
    };
    // Counts merge unless both ways lost values alike, which may or may not be the same values.
    let (first, second) = both(0, tile.reborrow());
    let overlap =
        first.overflowed.min(second.overflowed) + first.became_zero.min(second.became_zero);
    if overlap + first.undefined == 0 {
        return merged(first, second);
    }
    let len = tile.len;
    let alone = |at| match both(at, tile.part(at..at + 1)) {
        (first, second) if first.undefined == 0 => merged(first, second),
        (first, _) => {
            tile.part(at..at + 1).output.fill(0);
            first
        }
    };
    (0..len).map(alone).sum()
}

/// Does `work` on each tile, on as many threads as the span is worth.
#[inline(always)]
pub(super) fn each_tile(span: Span<'_>, work: impl Fn(Tile<'_>) -> TileLosses + Sync) -> Losses {
    let run =
        |span: Span<'_>| scratch::with(|spare, _| span.for_each_tile(spare, |_, tile| work(tile)));
    match threads::worth(span.len) {
        1 => run(span),
        threads => {
            let task_len = threads::task_len(span.len, threads, TILE);
            threads::share(threads, span.chunks(task_len), run)
        }
    }
}
