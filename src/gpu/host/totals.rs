//! Taking in what the GPU wrote: checking it, writing it out and adding it up.

use super::chunks::Chunk;
use super::tasks::copy_out;
use super::transfer::Readback;
use crate::check::{Answer, compare_amax};
use crate::gpu::context::Context;
use crate::spec::{Job, Losses, Result, Scales};

/// What the CPU made of a chunk, if it was asked.
pub(super) enum Expected {
    Amax(Option<f32>),
    Answer(Option<Answer>),
}

#[derive(Default)]
pub(super) struct Totals {
    pub losses: Losses,
    /// The amax is kept as bits, so that NaN ranks highest.
    pub amax: u32,
    /// What the earlier batches of a chunk have brought, if it takes several.
    gathered: Option<Answer>,
    /// Answers that have been compared lend their memory to later ones.
    pub answers: Vec<Answer>,
}

/// As much of a batch's bytes as lies within the first `len` of the chunk.
fn within((at, bytes): (usize, &[u8]), len: usize) -> &[u8] {
    &bytes[..bytes.len().min(len - at)]
}

/// Adds the bits of `part` to `all`, from byte `at` on.
fn merge(all: &mut Vec<u8>, at: usize, part: &[u8]) {
    all.resize(all.len().max(at + part.len()), 0);
    all[at..].iter_mut().zip(part).for_each(|(known, new)| *known |= new);
}

impl Totals {
    /// Takes in what a batch brought. After a chunk's last, checks the chunk and writes it out.
    pub fn take(
        &mut self,
        context: &Context,
        job: &mut Job<'_>,
        chunk: &Chunk,
        expected: Option<Expected>,
        readback: Readback<'_>,
    ) -> Result<()> {
        if let Some(Expected::Amax(expected)) = expected {
            return self.take_amax(
                context,
                job.callers_index(chunk.elements.start),
                readback.state.prologue_amax,
                expected,
            );
        }
        let writes_scales = matches!(job.scales, Scales::Write(..));
        let (output_bytes, scales_bytes) =
            (chunk.output_bytes(), if writes_scales { chunk.scales_bytes() } else { 0..0 });
        let (mut output, mut scales) = (
            within(readback.output, output_bytes.len()),
            within(readback.scales, scales_bytes.len()),
        );
        if expected.is_none() || self.gathered.is_some() {
            let gathered = self.gathered.get_or_insert_default();
            merge(&mut gathered.output, readback.output.0, output);
            merge(&mut gathered.scales, readback.scales.0, scales);
        }
        let Some(Expected::Answer(expected)) = expected else { return Ok(()) };
        let gathered = self.gathered.take();
        if let Some(gathered) = &gathered {
            (output, scales) = (&gathered.output, &gathered.scales);
        }
        let writes_outer =
            writes_scales && chunk.operation.scheme().is_some_and(|s| s.has_tensor_scale());
        let tensor_scale = if writes_outer { readback.state.tensor_scale } else { 1.0 };
        let losses = readback.state.losses();
        let ours = expected.as_ref().map(Answer::view);
        let mut agrees = true;
        if let Scales::Write(all, outer) = &mut job.scales {
            agrees =
                copy_out(&mut all[scales_bytes], scales, ours.as_ref().map(|ours| ours.scales));
            if writes_outer {
                **outer = tensor_scale;
            }
        }
        agrees &=
            copy_out(&mut job.output[output_bytes], output, ours.as_ref().map(|ours| ours.output));
        if let Some(expected) = expected {
            agrees &= (tensor_scale.to_bits(), losses)
                == (expected.tensor_scale.to_bits(), expected.losses);
            // The tasks only say that something differs. This finds the first place.
            if !agrees {
                let theirs = Answer { output, scales, tensor_scale, losses };
                expected
                    .compare(&chunk.reading(job), chunk.blocks.start, theirs, || context.name())?;
            }
            self.answers.push(expected);
        }
        self.losses += losses;
        Ok(())
    }

    fn take_amax(
        &mut self,
        context: &Context,
        index: u64,
        amax: f32,
        expected: Option<f32>,
    ) -> Result<()> {
        self.amax = self.amax.max(amax.to_bits());
        expected.map_or(Ok(()), |expected| compare_amax(amax, expected, index, || context.name()))
    }
}
