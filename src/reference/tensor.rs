//! A whole job, one element at a time.

use super::cast::{Outcome, convert};
use super::scaled;
use crate::spec::{Job, Key, Losses, Scales, Scaling, Scheme, Verb, packing};

/// Does the job's work. An element with no result gets code 0, and is counted.
pub(crate) fn execute(job: &mut Job<'_>) -> Losses {
    job.through_dense(execute_dense)
}

fn execute_dense(job: &mut Job<'_>) -> Losses {
    let (stored, tensor_scale) = scales(job);
    let outcomes: Vec<_> = outcomes(job, &stored, tensor_scale).collect();
    let format = job.operation.output_format();
    let (width, parts) = (format.part().storage_bits(), 1 + u64::from(format.is_complex()));
    job.output.fill(0);
    for (at, outcome) in (0..).zip(&outcomes) {
        packing::append(job.output, width, at * parts, outcome.code);
    }
    if let (Scales::Write(bytes, written), Some(scheme)) = (&mut job.scales, job.operation.scheme())
    {
        for (block, &code) in (0..).zip(&stored) {
            packing::append(bytes, scheme.scale.format().bits(), block, code);
        }
        if scheme.has_tensor_scale() {
            **written = tensor_scale;
        }
    }
    outcomes.into_iter().map(Outcome::losses).sum()
}

/// The position in the job of the first element with no result.
pub(super) fn first_undefined(job: &Job<'_>) -> Option<u64> {
    let (stored, tensor_scale) = scales(job);
    outcomes(job, &stored, tensor_scale).position(|outcome| outcome.undefined).map(|at| at as u64)
}

fn input(job: &Job<'_>, at: u64) -> u64 {
    packing::read(job.source(), job.operation.input_format().storage_bits(), at)
}

/// The code of each block's scale, and the tensor's scale.
pub(crate) fn scales(job: &Job<'_>) -> (Vec<u64>, f32) {
    let operation = job.operation;
    let Some(scheme) = operation.scheme() else { return (Vec::new(), 1.0) };
    let blocks = scheme.scales_shape(operation.shape).elements();
    if let Scales::Read(bytes, tensor_scale) = job.scales {
        let width = scheme.scale.format().bits();
        return (
            (0..blocks).map(|block| packing::read(bytes, width, block)).collect(),
            tensor_scale,
        );
    }
    let value = |at| scaled::to_f32(operation.values, input(job, at));
    let given = if let Scaling::Amax(given) = scheme.scaling { Some(given) } else { None };
    let mut tensor_scale = 1.0;
    if scheme.has_tensor_scale() {
        let amax =
            given.unwrap_or_else(|| (0..operation.elements()).map(value).fold(0.0, scaled::larger));
        tensor_scale = scaled::tensor_scale(scheme, amax);
    } else if let Some(given) = given {
        return (vec![scaled::scale_code(scheme, given, 1.0); blocks as usize], 1.0);
    }
    let mut values = vec![Vec::new(); blocks as usize];
    for at in 0..operation.elements() {
        values[operation.grid().block_of(at) as usize].push(value(at));
    }
    (
        values.iter().map(|block| scaled::block_scale(scheme, block, tensor_scale)).collect(),
        tensor_scale,
    )
}

/// Each element's result, in order.
fn outcomes(job: &Job<'_>, scales: &[u64], tensor_scale: f32) -> impl Iterator<Item = Outcome> {
    let mut operation = job.operation;
    let (&mut seed, &mut first_index) = operation.stream_mut();
    let (key, values) = (Key::new(seed), operation.values);
    (0..operation.elements()).map(move |at| {
        let (code, random) = (input(job, at), key.bits(first_index.wrapping_add(at)));
        let scale = || scales[operation.grid().block_of(at) as usize];
        let stored = |s: Scheme| scaled::divisor(s, scale(), tensor_scale);
        let zero_point = |s: Scheme| scaled::zero_point(s, scale());
        let divisor = |s: Scheme| match operation.verb {
            Verb::Dequantize(_) => stored(s),
            _ => scaled::usable(stored(s)),
        };
        let quantize = |s: Scheme| {
            let supplied = s.scaling == Scaling::Supplied;
            scaled::quantize(
                s,
                scaled::to_f32(values, code),
                divisor(s),
                zero_point(s),
                supplied,
                random,
            )
        };
        let dequantize =
            |s: Scheme, code: u64| scaled::dequantize(s, code, divisor(s), zero_point(s), values);
        match operation.verb {
            Verb::Convert(cast) => convert(cast, values, code, random),
            Verb::RoundTrip(cast) => convert(cast, values, code, random)
                .then(|code| convert(cast.back_to(values), cast.format, code, 0)),
            Verb::Quantize(scheme) => quantize(scheme),
            Verb::Dequantize(scheme) => dequantize(scheme, code),
            Verb::FakeQuantize(scheme) => quantize(scheme).then(|code| dequantize(scheme, code)),
        }
    })
}
