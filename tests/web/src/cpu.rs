//! The CPU kernels, where `usize` has 32 bits and there is one thread.

use narrowcast::selftest::Case;
use narrowcast::{Block, Device, Error, Format, Quantized, Scheme, Shape, Target, Values};

use crate::{Result, Tensor, ensure};

pub fn matches_the_reference(&Tensor { target, format, shape, ref case }: &Tensor) -> Result {
    case.check(&Device::cpu())?;
    for operation in [target.decode(Format::FLOAT32, shape), target.round_trip(format, shape)] {
        Case::new(operation, 1)?.check(&Device::cpu())?;
    }
    Ok(())
}

/// Each size would be a small one if it were cut to 32 bits.
pub fn refuses_what_memory_cannot_hold() -> Result {
    let len = (1 << 32) + 32;
    let values = Values::new(Format::FLOAT8_E4M3FN, &[0; 32], len);
    ensure(matches!(values, Err(Error::Memory { .. })), "32 bytes passed for 4 GiB")?;
    let quantized = Quantized::new(Scheme::MXFP8, Shape::new(1, len));
    ensure(matches!(quantized, Err(Error::Memory { .. })), "4 GiB were allocated")
}

/// The block covers the tensor, and would be 1x2 if it were cut to 32 bits.
pub fn takes_huge_blocks() -> Result {
    let scheme = Scheme::FP8_TENSOR.block(Block { rows: (1 << 32) + 1, columns: (1 << 32) + 2 });
    matches_the_reference(&Tensor::new(Target::Scheme(scheme), Format::FLOAT32, Shape::new(3, 50))?)
}
