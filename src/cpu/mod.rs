//! The CPU kernels.

#[allow(dead_code)]
mod edges;
#[allow(dead_code)]
mod lane;

#[allow(unused_imports)]
pub(crate) use lane::{decode_scalar, encode_scalar};

use crate::{Job, Losses, Result, Values, packing, reference};

pub(crate) fn run(job: Job<'_>) -> Result<Losses> {
    job.run(execute)
}

/// Does the job's work. An element with no result gets code 0, and is counted.
pub(crate) fn execute(job: &mut Job<'_>) -> Losses {
    reference::execute(job)
}

/// The largest magnitude among `values`, for [`Scaling::Amax`](crate::Scaling::Amax).
///
/// It is NaN if any value is, and 0 if there are none. Fails on a format that cannot be quantized.
pub fn amax<'a>(values: impl Into<Values<'a>>) -> Result<f32> {
    let Values { format, bytes, len } = values.into();
    crate::Operation::quantize(crate::Scheme::FP8_TENSOR, format, crate::Shape::new(1, len))
        .check()?;
    let magnitude = |at| {
        let code = packing::read(bytes, format.storage_bits(), at);
        (reference::Exact::decode(format, code).to_f64() as f32).abs().to_bits()
    };
    Ok(f32::from_bits((0..len).map(magnitude).max().unwrap_or(0)))
}
