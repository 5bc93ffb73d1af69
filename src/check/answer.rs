//! Comparing two answers to one job, bit for bit.

use crate::spec::{Error, Job, Losses, Result, Scales, Verb, packing};

/// What memory holds before a test writes it. It is not zero, so that a byte left unwritten shows.
pub(crate) const STALE: u8 = 0xA5;

/// Everything that a job gives.
#[derive(Debug, Default)]
pub(crate) struct Answer<B = Vec<u8>> {
    pub output: B,
    /// Empty unless the job writes scales.
    pub scales: B,
    pub tensor_scale: f32,
    pub losses: Losses,
}

impl Answer {
    /// What `execute` makes of the job's input. The job's own output is left alone.
    pub fn of(
        job: &Job<'_>,
        in_place: bool,
        execute: impl FnOnce(&mut Job<'_>) -> Result<Losses>,
    ) -> Result<Self> {
        let operation = job.operation;
        let mut answer = Self { tensor_scale: 1.0, ..Self::default() };
        match in_place {
            true => answer.output.extend(job.source()),
            false => answer.output.resize(operation.output_bytes() as usize, STALE),
        }
        let scales = match (&job.scales, operation.verb) {
            (Scales::Read(bytes, tensor_scale), _) => Scales::Read(bytes, *tensor_scale),
            (_, Verb::Quantize(_)) => {
                answer.scales.resize(operation.scales_bytes() as usize, STALE);
                Scales::Write(&mut answer.scales, &mut answer.tensor_scale)
            }
            _ => Scales::None,
        };
        let input = (!in_place).then(|| job.source());
        let output = &mut answer.output;
        answer.losses =
            execute(&mut Job { operation, input, output, scales, complex: job.complex })?;
        Ok(answer)
    }

    pub fn view(&self) -> Answer<&[u8]> {
        let Self { output, scales, tensor_scale, losses } = self;
        Answer { output, scales, tensor_scale: *tensor_scale, losses: *losses }
    }

    /// Fails on the first place where `adapter`'s answer to `job` differs from this one.
    /// The job's scales start at `first_block` of the whole tensor.
    pub fn compare(
        &self,
        job: &Job<'_>,
        first_block: u64,
        theirs: Answer<&[u8]>,
        adapter: impl Fn() -> String,
    ) -> Result<()> {
        let operation = job.operation;
        let mismatch =
            |what: &'static str, index: u64, input: Option<u64>, got: u64, expected: u64| {
                let adapter = adapter();
                Err(Error::Mismatch { adapter, what, index, input, got, expected, probe: None })
            };
        let (got, expected) = (theirs.tensor_scale.to_bits(), self.tensor_scale.to_bits());
        if got != expected {
            return mismatch("tensor scale", 0, None, got.into(), expected.into());
        }
        let scale_bits = operation.scheme().map_or(8, |scheme| scheme.scale.format().bits());
        if let Some((at, got, expected)) = first_difference(theirs.scales, &self.scales, scale_bits)
        {
            return mismatch("scale", first_block + at, None, got, expected);
        }
        let to = operation.output_format();
        let difference = first_difference(theirs.output, &self.output, to.part().storage_bits());
        if let Some((at, got, expected)) = difference {
            let (at, width) =
                (at >> u32::from(to.is_complex()), operation.input_format().storage_bits());
            let input = (at < operation.elements()).then(|| packing::read(job.source(), width, at));
            return mismatch("element", job.callers_index(at), input, got, expected);
        }
        let counts = |l: Losses| [l.overflowed, l.became_zero, l.nan, l.undefined];
        let names = ["overflow count", "zero count", "NaN count", "undefined count"];
        for ((what, got), expected) in
            names.into_iter().zip(counts(theirs.losses)).zip(counts(self.losses))
        {
            if got != expected {
                return mismatch(what, job.callers_index(0), None, got, expected);
            }
        }
        Ok(())
    }
}

/// Fails unless `adapter` found the expected amax for the elements from `index` on.
#[cfg(feature = "_gpu")]
pub(crate) fn compare_amax(
    got: f32,
    expected: f32,
    index: u64,
    adapter: impl Fn() -> String,
) -> Result<()> {
    if got == expected || (got.is_nan() && expected.is_nan()) {
        return Ok(());
    }
    let (adapter, [got, expected]) = (adapter(), [got, expected].map(|amax| amax.to_bits().into()));
    Err(Error::Mismatch { adapter, what: "amax", index, input: None, got, expected, probe: None })
}

/// The first code, or padding, in which two runs of packed codes differ: its index and both values.
fn first_difference(a: &[u8], b: &[u8], width: u32) -> Option<(u64, u64, u64)> {
    if a == b {
        return None;
    }
    let byte = a.iter().zip(b).position(|(a, b)| a != b)?;
    let at = (byte as u64 * 8 + u64::from((a[byte] ^ b[byte]).trailing_zeros())) / u64::from(width);
    // Padding may be too short to read as a code.
    let read = |bytes: &[u8]| match (at + 1) * u64::from(width) <= bytes.len() as u64 * 8 {
        true => packing::read(bytes, width, at),
        false => bytes[byte].into(),
    };
    Some((at, read(a), read(b)))
}
