//! The operations of a quick self-test.

use crate::check::Case;
use crate::spec::{
    Cast, Format, MxRule, Operation, Overflow, Result, Rounding, Scale, Scaling, Scheme, Shape,
};

/// Every format, rounding mode, overflow policy and scheme, with odd lengths and with tensors that
/// cross the host path's chunks.
///
/// Compiling kernels takes most of the time, so modes and policies take turns across the formats.
/// Every case comes twice, counted and not: those are two kernels, and a driver can get one wrong.
pub fn suite() -> impl ExactSizeIterator<Item = Result<Case>> {
    // One NaN would make all of a tensor with one scale NaN, so schemes get tamer seeds too.
    let takes = |operation: &Operation, seed| {
        seed == 2 || (operation.scheme().is_some() && operation.elements() < 1 << 20)
    };
    // An operation's seeds lie far apart, so that threads do not compile its kernels side by side.
    let mut cases = Vec::new();
    for seed in [2, 1, 0] {
        for operation in operations().into_iter().filter(|operation| takes(operation, seed)) {
            cases.extend([true, false].map(|counted| (operation, seed, counted)));
        }
    }
    cases.into_iter().map(|(operation, seed, counted)| {
        let mut case = Case::new(operation, seed)?;
        if operation.input_format() == Format::FLOAT64 {
            let known = FLOAT64_OVERFLOWS.map(u64::to_le_bytes);
            case.input[..size_of_val(&known)].copy_from_slice(known.as_flattened());
        }
        Ok(if counted { case } else { case.uncounted() })
    })
}

/// A miscompiled float64 decoder missed that these overflow: the first in float32, and 7 in fp4.
const FLOAT64_OVERFLOWS: [u64; 2] = [0xE359_E049_7476_CBC9, 7f64.to_bits()];

fn operations() -> Vec<Operation> {
    let (f32, bf16, f16) = (Format::FLOAT32, Format::BFLOAT16, Format::FLOAT16);
    let mut operations = Vec::new();
    let mut modes = Rounding::ALL.iter().copied().cycle();
    let mut next_mode = || modes.next().unwrap_or_default();

    for (nth, &format) in Format::ALL.iter().enumerate() {
        let policies: Vec<_> =
            Overflow::ALL.iter().filter(|policy| policy.applies_to(format)).collect();
        let cast = Cast::to(format).seed(nth as u64);
        let varied = cast.rounding(next_mode()).overflow(*policies[nth % policies.len()]);
        let back = if format.is_complex() { Format::COMPLEX64 } else { f32 };
        operations.push(Operation::convert(varied, f32, 8192 + if nth % 3 == 0 { 13 } else { 0 }));
        operations.push(Operation::convert(Cast::to(back), format, 8192));
        if format.as_float().is_some() && format.bits() <= 16 {
            operations.push(Operation::convert(cast, if nth % 2 == 0 { bf16 } else { f16 }, 8192));
        }
    }
    for &rounding in Rounding::ALL {
        for format in [bf16, Format::FLOAT8_E4M3FN] {
            operations.push(Operation::convert(Cast::to(format).rounding(rounding), f32, 8192));
        }
    }
    for format in [Format::FLOAT4_E2M1FN, Format::FLOAT8_E4M3FN, bf16, Format::INT32] {
        operations.push(Operation::convert(Cast::to(format), Format::FLOAT64, 8192));
    }
    operations.push(Operation::round_trip(Cast::to(Format::FLOAT8_E5M2), f32, 8193));
    operations.push(Operation::convert(Cast::to(Format::FLOAT6_E2M3FN), f32, (1 << 21) + 29));

    let shape = Shape::new(130, 256);
    for (nth, &(_, scheme)) in Scheme::PRESETS.iter().enumerate() {
        let values = [bf16, f32, f16][nth % 3];
        operations.push(Operation::quantize(scheme, values, shape));
        operations.push(Operation::dequantize(scheme, values, shape));
    }
    let rules = [MxRule::Floor, MxRule::Ceil].map(|rule| Scale::E8m0(Some(rule)));
    for scale in rules.into_iter().chain([Scale::PowerOfTwo, Scale::F32, Scale::Nvfp4]) {
        operations.push(Operation::quantize(
            Scheme::MXFP8.scale(scale).rounding(next_mode()),
            bf16,
            shape,
        ));
    }
    operations.extend([
        Operation::quantize(Scheme::MXFP4, bf16, Shape::new(7, 333)),
        Operation::quantize(Scheme::FP8_ROW.scaling(Scaling::Supplied), f32, shape),
        Operation::quantize(Scheme::FP8_ROW, bf16, Shape::new(3, 1 << 16)),
        Operation::fake_quantize(Scheme::NVFP4, bf16, shape),
        Operation::quantize(Scheme::NVFP4.search(true), bf16, shape),
        Operation::fake_quantize(Scheme::W8A8.scale(Scale::Float16WithZeroPoint), f16, shape),
        Operation::quantize(Scheme::FP8_TENSOR, f32, Shape::new(1025, 1024)),
    ]);
    operations
}
