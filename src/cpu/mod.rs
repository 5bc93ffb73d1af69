//! The CPU kernels.
//!
//! A job is cut into spans for threads, and each span into tiles that stay in the first cache.
//! `choose.rs` picks the loops for a tile of a cast, and `scaled/` those for a scheme.

mod choose;
mod element;
mod fallback;
mod fast;
mod general;
mod losses;
mod memory;
mod native;
mod pack;
mod rounding;
mod scaled;
mod scratch;
mod simd;
mod threads;
mod tiles;

pub(crate) use element::{decode_scalar, encode_scalar};
#[cfg(feature = "files")]
pub(crate) use fast::squares::sums_of_squares;
#[cfg(feature = "files")]
pub(crate) use scaled::weighted::{can_weight, choose_weighted};

use self::choose::{convert, round_trip};
use self::losses::TileLosses;
use self::tiles::{Span, Tile};
use crate::reference::guarded;
use crate::spec::{Cast, Job, Losses, Operation, Result, Rounding, Scheme, Shape, Values, Verb};

#[inline(always)]
pub(crate) fn run(job: Job<'_>) -> Result<Losses> {
    guarded(job, execute, |job| Ok(execute(job)))
}

/// Does the job's work. An element with no result gets code 0, and is counted.
pub(crate) fn execute(job: &mut Job<'_>) -> Losses {
    job.through_dense(execute_dense)
}

fn execute_dense(job: &mut Job<'_>) -> Losses {
    let Job { operation, input, output, scales, .. } = job;
    if let (Verb::Convert(cast), Some(input)) = (&operation.verb, *input)
        && let Some(losses) = as_one_tile(operation, cast, input, output)
    {
        return losses.widened();
    }
    let (span, from) = (Span::new(operation, *input, output), &operation.values);
    match &operation.verb {
        Verb::Convert(cast) => each_tile(span, |tile| convert(from, cast, tile)),
        Verb::RoundTrip(cast) => {
            let back = cast.back_to(*from);
            each_tile(span, |tile| round_trip(from, cast, &back, tile))
        }
        Verb::Quantize(scheme) | Verb::Dequantize(scheme) | Verb::FakeQuantize(scheme) => {
            scaled::execute(operation, scheme, span, scales)
        }
    }
}

/// Casts a job that is a tile as it stands. Cutting it up would take longer than a short loop does.
#[inline(always)]
fn as_one_tile(
    operation: &Operation,
    cast: &Cast,
    input: &[u8],
    output: &mut [u8],
) -> Option<TileLosses> {
    let (from, len) = (&operation.values, operation.elements() as usize);
    let has_whole_bytes = from.bits() >= 8 && cast.format.bits() >= 8;
    let is_tile = (1..=scratch::TILE).contains(&len) && has_whole_bytes;
    (is_tile && cast.rounding != Rounding::Stochastic).then(|| {
        scratch::with(|spare, _| {
            convert(from, cast, Tile { len, input, output, random: &[], spare, streams: false })
        })
    })
}

#[inline(always)]
fn each_tile(span: Span<'_>, work: impl Fn(Tile<'_>) -> TileLosses + Sync) -> Losses {
    let run =
        |span: Span<'_>| scratch::with(|spare, _| span.for_each_tile(spare, |_, tile| work(tile)));
    match threads::worth(span.len) {
        1 => run(span),
        threads => {
            let task_len = threads::task_len(span.len, threads, scratch::TILE);
            threads::share(threads, span.chunks(task_len), run)
        }
    }
}

/// The largest magnitude among `values`, for [`Scaling::Amax`](crate::Scaling::Amax).
///
/// It is NaN if any value is, and 0 if there are none. Fails on a format that cannot be quantized.
///
/// ```
/// assert_eq!(narrowcast::amax(&[1.0f32, -3.0, 2.0])?, 3.0);
/// # Ok::<(), narrowcast::Error>(())
/// ```
pub fn amax<'a>(values: impl Into<Values<'a>>) -> Result<f32> {
    let Values { format, bytes, len } = values.into();
    Operation::quantize(Scheme::FP8_TENSOR, format, Shape::new(1, len)).check()?;
    let bits = format.as_narrow().map_or(0, |float| scaled::amax(float, bytes, len as usize));
    Ok(f32::from_bits(if bits > element::INFINITY { element::NAN } else { bits }))
}
