//! The CPU kernels.
//!
//! A job is cut into pieces for threads, and each piece into tiles that stay in the first cache.
//! A tile goes through one or more plain loops, each compiled for several instruction sets.

mod bfloat16;
mod convert;
mod decode;
mod edges;
mod encode;
mod expand;
mod float16;
mod lane;
mod machine;
mod narrower;
mod pack;
mod scaled;
mod scratch;
mod simd;
mod threads;
mod tiles;
mod vector;
mod wide;

pub(crate) use lane::{decode_scalar, encode_scalar};

use self::convert::{convert, round_trip};
use self::tiles::{Piece, Tile};
use crate::reference::guarded;
use crate::spec::{Job, Losses, Operation, Result, Scheme, Shape, Values, Verb};

pub(crate) fn run(job: Job<'_>) -> Result<Losses> {
    guarded(job, execute, |job| Ok(execute(job)))
}

/// Does the job's work. An element with no result gets code 0, and is counted.
pub(crate) fn execute(job: &mut Job<'_>) -> Losses {
    let Job { operation, input, output, scales, .. } = job;
    let (piece, from) = (Piece::new(operation, *input, output), &operation.values);
    match &operation.verb {
        Verb::Convert(cast) => each_tile(piece, |tile| convert(from, cast, tile)),
        Verb::RoundTrip(cast) => {
            let back = cast.back_to(*from);
            each_tile(piece, |tile| round_trip(from, cast, &back, tile))
        }
        Verb::Quantize(scheme) | Verb::Dequantize(scheme) | Verb::FakeQuantize(scheme) => {
            scaled::execute(operation, scheme, piece, scales)
        }
    }
}

#[inline(always)]
fn each_tile(piece: Piece<'_>, work: impl Fn(Tile<'_>) -> Losses + Sync) -> Losses {
    let run = |piece: Piece<'_>| {
        scratch::with(|spare, _| piece.for_each_tile(spare, |_, tile| work(tile)))
    };
    match threads::worth(piece.len) {
        1 => run(piece),
        threads => {
            let task_len = threads::task_len(piece.len, threads, scratch::TILE);
            threads::share(threads, piece.chunks(task_len), run)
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
    Ok(f32::from_bits(if bits > lane::INFINITY { lane::NAN } else { bits }))
}
