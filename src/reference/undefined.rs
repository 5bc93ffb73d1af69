//! Turning a count of elements with no result into an error that names the first.

use super::cast::convert;
use super::exact::Exact;
use super::tensor::{execute, first_undefined};
use crate::spec::{
    Cast, Error, Format, Job, Key, Losses, Matrix, Operation, Result, Scales, Scaling, Scheme,
    Shape, Verb, packing, zeroed,
};

/// Does a job's work on the CPU. An element with no result gets code 0, and is counted.
pub(crate) type Executor = fn(&mut Job<'_>) -> Losses;

/// Runs `job` on the reference.
pub fn run(job: Job<'_>) -> Result<Losses> {
    guarded(job, execute, |job| Ok(execute(job)))
}

/// Runs `work`, and fails if an element has no result. Every device runs its jobs through this.
///
/// Devices only count such elements, so `search` goes through the job again to find the first.
#[inline(always)]
pub(crate) fn guarded<'a>(
    mut job: Job<'a>,
    search: Executor,
    work: impl FnOnce(&mut Job<'a>) -> Result<Losses>,
) -> Result<Losses> {
    job.guard_input(search)?;
    let losses = work(&mut job)?;
    job.conclude(losses, search)
}

/// [`guarded`], for work that waits.
///
/// `work` hands the job back, as the future of an async closure that borrowed it could not be `Send`.
#[cfg(feature = "_gpu")]
pub(crate) async fn guarded_async<'j, 'a, Work>(
    job: &'j mut Job<'a>,
    search: Executor,
    work: impl FnOnce(&'j mut Job<'a>) -> Work,
) -> Result<Losses>
where
    Work: Future<Output = (Result<Losses>, &'j mut Job<'a>)>,
{
    job.guard_input(search)?;
    let (losses, job) = work(job).await;
    job.conclude(losses?, search)
}

impl Job<'_> {
    /// In place, the search comes first, so that a job that fails leaves its values as they were.
    #[inline(always)]
    fn guard_input(&self, search: Executor) -> Result<()> {
        if self.input.is_none() && self.operation.can_fail() {
            self.find_undefined(search)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn conclude(&self, losses: Losses, search: Executor) -> Result<Losses> {
        if losses.undefined > 0 {
            self.find_undefined(search)?;
        }
        Ok(losses)
    }

    /// Fails with the first element that has no result.
    fn find_undefined(&self, search: Executor) -> Result<()> {
        if !self.operation.is_plain() {
            return self.find_in_views(search);
        }
        let nan_at = match self.operation.verb {
            Verb::Convert(cast) | Verb::RoundTrip(cast) => return self.find_in_cast(cast, search),
            Verb::Quantize(_) => None,
            Verb::Dequantize(scheme) => self.first_nan_product(scheme, search)?,
            // Values of a format with no NaN are finite, so a NaN can only come from a given amax,
            // which then makes NaN of them all.
            Verb::FakeQuantize(Scheme { scaling: Scaling::Amax(amax), .. }) => {
                let is_usable = amax.is_finite() && amax >= 0.0;
                (!is_usable && self.operation.elements() > 0).then_some(0)
            }
            Verb::FakeQuantize(_) => None,
        };
        nan_at.map_or(Ok(()), |at| {
            Err(self.no_result(
                at,
                Format::FLOAT32,
                f32::NAN.to_bits().into(),
                None,
                self.operation.values,
            ))
        })
    }

    /// The index that the error gives counts the output's elements, row by row.
    fn find_in_views(&self, search: Executor) -> Result<()> {
        let side = self.operation.sides().next().unwrap_or(self.operation);
        let input = Matrix::input_of(&side).gather(self.source());
        let dense = self
            .scales
            .get()
            .map(|(array, tensor_scale)| (Matrix::scales_of(&side).gather(array), tensor_scale));
        let scales = dense
            .as_ref()
            .map_or(Scales::None, |(bytes, tensor_scale)| Scales::Read(bytes, *tensor_scale));
        Job {
            operation: side.plain(),
            input: Some(&input),
            output: &mut [],
            scales,
            complex: false,
        }
        .find_undefined(search)
    }

    /// Dequantizes again, to a byte that holds NaN. Overflow saturates, so it makes no new one.
    fn first_nan_product(&self, scheme: Scheme, search: Executor) -> Result<Option<u64>> {
        let Some((bytes, tensor_scale)) = self.scales.get() else { return Ok(None) };
        let operation = Operation::dequantize(scheme, Format::FLOAT8_E4M3FN, self.operation.shape);
        let mut products = zeroed::<u8>("output", operation.output_bytes())?;
        let (output, scales) = (&mut products[..], Scales::Read(bytes, tensor_scale));
        search(&mut Job { operation, input: self.input, output, scales, complex: false });
        Ok(products.iter().position(|product| product & 0x7F == 0x7F).map(|at| at as u64))
    }

    /// The search finds the piece, and the reference finds the element in it.
    fn find_in_cast(&self, cast: Cast, search: Executor) -> Result<()> {
        const PIECE: u64 = 4096;
        let (whole, from) = (self.operation, self.operation.values);
        let scratch_bytes = whole.output_format().bytes_for(PIECE.min(whole.elements()));
        let mut scratch = vec![0; scratch_bytes as usize];
        for start in (0..whole.elements()).step_by(PIECE as usize) {
            let operation = whole.piece(start, Shape::new(1, PIECE.min(whole.elements() - start)));
            let input = &self.source()[from.bytes_for(start) as usize..];
            let input = &input[..operation.input_bytes() as usize];
            let output = &mut scratch[..operation.output_bytes() as usize];
            let scales = Scales::None;
            let mut piece = Job { operation, input: Some(input), output, scales, complex: false };
            if search(&mut piece).undefined > 0
                && let Some(at) = first_undefined(&piece)
            {
                return Err(self.cast_failure(cast, start + at));
            }
        }
        Ok(())
    }

    fn cast_failure(&self, cast: Cast, at: u64) -> Error {
        let (from, to) = (self.operation.values, cast.format);
        let code = packing::read(self.source(), from.storage_bits(), at);
        let random = Key::new(cast.seed).bits(cast.first_index.wrapping_add(at));
        match convert(cast, from, code, random) {
            there if there.undefined => self.no_result(at, from, code, None, to),
            there => self.no_result(at, from, code, Some((to, there.code)), from),
        }
    }

    /// The error for `code` of `from`. A round trip that failed on its way back had reached `via`.
    fn no_result(
        &self,
        at: u64,
        from: Format,
        code: u64,
        via: Option<(Format, u64)>,
        to: Format,
    ) -> Error {
        let rounded =
            via.map(|(via, code)| format!(", rounded to {} in {via}", describe(via, code)));
        Error::NoResult {
            index: self.callers_index(at),
            value: describe(from, code) + &rounded.unwrap_or_default(),
            number: if from == Format::BOOL {
                f64::NAN
            } else {
                Exact::decode(from, code).to_f64()
            },
            via: via.map(|(via, _)| via),
            to,
        }
    }
}

/// An element, as an error shows it.
fn describe(format: Format, code: u64) -> String {
    match Exact::decode(format, code) {
        _ if format == Format::BOOL => format!("the invalid bool byte {code:#04X}"),
        Exact::Finite { negative, significand, .. } if format.as_integer().is_some() => {
            format!("{}{significand}", if negative { "-" } else { "" })
        }
        value if format.as_narrow().is_some() => format!("{:?}", value.to_f64() as f32),
        value => format!("{:?}", value.to_f64()),
    }
}
