//! Running a whole job.

use super::choose::{convert, round_trip};
use super::losses::TileLosses;
use super::tiles::{Span, Tile, each_tile};
use super::{element, scaled, scratch};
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
