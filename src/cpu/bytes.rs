//! Codes of under 8 bits for libraries that keep each in a byte, as numpy does.

use super::losses::NO_LOSSES;
use super::simd::vectorized;
use super::tiles::{Span, Tile, each_tile};
use crate::spec::{Cast, Error, Format, Operation, Result, Values, ValuesMut};

/// Gives each code a byte of its own, whose other bits are zero.
///
/// Fails unless the format has at most 8 bits, and there is one byte for each code.
///
/// ```
/// use narrowcast::{Format, Values};
///
/// let mut codes = [0; 3];
/// narrowcast::unpack(Values::new(Format::INT4, &[0xF1, 0x07], 3)?, &mut codes)?;
/// assert_eq!(codes, [0x1, 0xF, 0x7]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
pub fn unpack(packed: Values<'_>, codes: &mut [u8]) -> Result<()> {
    Values::new(Format::UINT8, codes, packed.len)?;
    copy(packed.format, Format::UINT8, packed.len, packed.bytes, codes)
}

/// The reverse of [`unpack`]. It ignores the bits above each code.
///
/// ```
/// use narrowcast::{Format, ValuesMut};
///
/// let mut packed = [0; 2];
/// narrowcast::pack(&[0x01, 0xFF, 0xA7], ValuesMut::new(Format::INT4, &mut packed, 3)?)?;
/// assert_eq!(packed, [0xF1, 0x07]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
pub fn pack(codes: &[u8], packed: ValuesMut<'_>) -> Result<()> {
    Values::new(Format::UINT8, codes, packed.len)?;
    copy(Format::UINT8, packed.format, packed.len, codes, packed.bytes)
}

/// A tile has a byte for each code on both sides, so a span does the packing.
fn copy(from: Format, to: Format, len: u64, input: &[u8], output: &mut [u8]) -> Result<()> {
    if let Some(wide) = [from, to].into_iter().find(|format| format.bits() > 8) {
        return Err(Error::Unsupported(format!("a code of {wide} does not fit a byte")));
    }
    let (operation, mask) =
        (Operation::convert(Cast::to(to), from, len), u8::MAX >> (8 - to.bits()));
    each_tile(Span::new(&operation, Some(input), output), |Tile { input, output, .. }| {
        vectorized! {
            for (to, from) in output.iter_mut().zip(input) {
                *to = from & mask;
            }
        };
        NO_LOSSES
    });
    Ok(())
}
