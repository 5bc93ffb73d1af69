//! Finding the first element with no result. The kernels only count them.

use super::{Job, Scales};
use crate::operation::Verb;
use crate::random::Key;
use crate::reference::{self, Exact};
use crate::values::zeroed;
use crate::{Cast, Error, F8E4M3, Format, Operation, Result, Scaling, Scheme, Shape, cpu, packing};

impl Job<'_> {
    /// Fails with the first element that has no result.
    pub(super) fn find_undefined(&self) -> Result<()> {
        let nan_at = match self.operation.verb {
            Verb::Convert(cast) | Verb::RoundTrip(cast) => return self.find_in_cast(cast),
            Verb::Quantize(_) => None,
            Verb::Dequantize(scheme) => self.first_nan_product(scheme)?,
            // Values of a format with no NaN are finite, so a NaN can only come from a given amax,
            // which then makes NaN of them all.
            Verb::FakeQuantize(Scheme { scaling: Scaling::Amax(amax), .. }) => {
                let is_usable = amax.is_finite() && amax >= 0.0;
                (!is_usable && self.operation.elements() > 0).then_some(0)
            }
            Verb::FakeQuantize(_) => None,
        };
        nan_at.map_or(Ok(()), |at| Err(self.no_result(at, "NaN".into(), self.operation.values)))
    }

    /// Dequantizes again, to a byte that holds NaN. Overflow saturates, so it makes no new one.
    fn first_nan_product(&self, scheme: Scheme) -> Result<Option<u64>> {
        let Some((bytes, outer)) = self.scales.get() else { return Ok(None) };
        let operation = Operation::dequantize(scheme, F8E4M3::FORMAT, self.operation.shape);
        let mut products = zeroed::<F8E4M3>("output", operation.output_bytes())?;
        let (output, scales) =
            (bytemuck::cast_slice_mut(&mut products), Scales::Read(bytes, outer));
        cpu::execute(&mut Job { operation, input: self.input, output, scales, complex: false });
        Ok(products.iter().position(|product| product.is_nan()).map(|at| at as u64))
    }

    /// The CPU kernels find the piece, and the reference finds the element in it.
    fn find_in_cast(&self, cast: Cast) -> Result<()> {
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
            if cpu::execute(&mut piece).undefined > 0
                && let Some(at) = reference::first_undefined(&piece)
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
        let (value, there) = (describe(from, code), reference::convert(cast, from, code, random));
        if there.undefined {
            return self.no_result(at, value, to);
        }
        // A round trip failed on the way back.
        self.no_result(
            at,
            format!("{value}, rounded to {} in {to}", describe(to, there.code)),
            from,
        )
    }

    fn no_result(&self, at: u64, value: String, to: Format) -> Error {
        Error::NoResult { index: self.callers_index(at), value, to }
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
