//! Scaled quantization on the host path, against the CPU kernels.

use narrowcast::selftest::{Case, random_operation};
use narrowcast::{
    Block, Format, Gpu, Operation, Quantized, Rounding, Scale, Scaling, Scheme, Shape,
};

use crate::rig::{self, check, check_seeds, check_uncounted, gpus};

const BF16: Format = Format::BFLOAT16;
const F32: Format = Format::FLOAT32;

#[test]
fn every_preset_both_ways() {
    let (gpus, shape) = (gpus(), Shape::new(131, 512));
    for (nth, &(_, scheme)) in Scheme::PRESETS.iter().enumerate() {
        let other = [F32, Format::FLOAT16][nth % 2];
        check_seeds(&gpus, Operation::quantize(scheme, BF16, shape));
        check_seeds(
            &gpus,
            Operation::dequantize(scheme, [BF16, F32, Format::FLOAT16][nth % 3], shape),
        );
        let verb = [Operation::quantize, Operation::fake_quantize][nth / 2 % 2];
        check_seeds(&gpus, verb(scheme, other, shape));
    }
}

#[test]
fn searches_and_zero_points_in_any_shape() {
    let (gpus, searched) = (gpus(), Scheme::NVFP4.search(true));
    let by_row = Scheme::W8A8.scale(Scale::Float16WithZeroPoint);
    for operation in [
        Operation::quantize(searched, BF16, Shape::new(131, 512)),
        Operation::fake_quantize(searched.scaling(Scaling::Amax(0.1)), F32, Shape::new(9, 41)),
        Operation::quantize(by_row, F32, Shape::new(1, 32_768)),
        Operation::fake_quantize(
            by_row.rounding(Rounding::Stochastic),
            Format::FLOAT16,
            Shape::new(40, 333),
        ),
    ] {
        check_seeds(&gpus, operation);
    }
}

/// The random operations that have a scheme, each with its seed.
fn random_schemes(first_seed: u64) -> impl Iterator<Item = (u64, Operation)> {
    let operations = (first_seed..).map(|seed| (seed, random_operation(seed)));
    operations.filter(|(_, operation)| operation.scales_bytes() > 0)
}

fn check_either_way(gpus: &[Gpu], operation: Operation, seed: u64) {
    [check_seeds, check_uncounted][seed as usize % 2](gpus, operation);
}

#[test]
fn dequantizes_under_scales_that_were_16_bits_wide() {
    let (gpus, mut random) = (gpus(), fastrand::Rng::with_seed(1));
    for scheme in
        [Scheme::INT4_GROUP, Scheme::FP8_GROUP, Scheme::FP8_GROUP.element(Format::FLOAT8_E5M2)]
    {
        let mut quantized = Quantized::new(scheme, Shape::new(2000, 128)).unwrap();
        quantized.codes.fill_with(|| random.u8(..) & !4);
        for scale in quantized.scales.chunks_mut(4) {
            scale.copy_from_slice(
                &(random.u32(95 << 23..140 << 23) & !0 << random.u32(8..24)).to_le_bytes(),
            );
        }
        for gpu in &gpus {
            // The cross-check is the assertion.
            gpu.dequantize(&quantized, &mut vec![narrowcast::half::f16::ZERO; 256_000]).unwrap();
        }
    }
}

#[test]
fn a_sample_of_schemes_and_shapes() {
    for (seed, operation) in random_schemes(0).take(40) {
        check_either_way(&rig::open(rig::floor()), operation, seed);
    }
}

#[test]
#[ignore = "compiles 2,000 kernels for each adapter"]
fn many_schemes_and_shapes() {
    for (seed, operation) in random_schemes(1000).take(800) {
        // A row of scales must fit a binding.
        let is_tiny = seed % 3 == 0 && operation.scales_bytes() <= 400;
        let gpus = if is_tiny { rig::open(rig::tiny(1 << 16)) } else { gpus() };
        check_either_way(&gpus, operation, seed);
    }
}

#[test]
fn rows_from_short_to_longer_than_a_workgroup_holds() {
    let gpus = rig::open(rig::floor());
    for columns in [4, 12, 96, 4096, 4608, 9216, 40_960] {
        check_seeds(&gpus, Operation::quantize(Scheme::FP8_ROW, BF16, Shape::new(5, columns)));
    }
}

#[test]
fn tensors_and_blocks_larger_than_any_buffer() {
    let gpus = rig::open(rig::tiny(1 << 13));
    let stochastic = Scheme::MXFP6.rounding(Rounding::Stochastic).block(Block::new(9, 50));
    for operation in [
        Operation::quantize(Scheme::FP8_TENSOR, F32, Shape::new(7, 1001)),
        Operation::quantize(Scheme::NVFP4, BF16, Shape::new(33, 208)),
        Operation::quantize(Scheme::INT8_ROW, F32, Shape::new(3, 3000)),
        Operation::quantize(stochastic, BF16, Shape::new(20, 333)),
        Operation::fake_quantize(Scheme::FP8_BLOCK, BF16, Shape::new(130, 160)),
        Operation::dequantize(Scheme::MXFP4, F32, Shape::new(3, 5001)),
    ] {
        check_seeds(&gpus, operation);
    }
}

#[test]
fn a_bad_supplied_scale_shows_as_nan_where_the_element_has_none() {
    let scheme = Scheme::INT4_GROUP.block(Block::new(5, 3)).scaling(Scaling::Supplied);
    let operation = Operation::fake_quantize(scheme, F32, Shape::new(2, 4096));
    Case::new(operation, 0).unwrap().check(&narrowcast::Device::cpu()).unwrap();
    check_seeds(&gpus(), operation);
}

#[test]
fn empty_tensors() {
    let gpus = gpus();
    for shape in [Shape::new(0, 0), Shape::new(0, 50), Shape::new(0, 1 << 59), Shape::new(5, 0)] {
        for scheme in [Scheme::FP8_TENSOR, Scheme::NVFP4.block(Block::ROW), Scheme::FP8_BLOCK] {
            check(&gpus, Case::new(Operation::quantize(scheme, BF16, shape), 0));
        }
    }
}

#[test]
fn the_verbs_give_what_the_cpu_gives() {
    let (shape, values) = (Shape::new(40, 208), rig::values(40 * 208, 1));
    let mut expected = Quantized::new(Scheme::NVFP4, shape).unwrap();
    let mut quantized = expected.clone();
    let (mut expected_back, mut back) = (values.clone(), values.clone());
    let losses = narrowcast::quantize(&values, &mut expected).unwrap();
    narrowcast::dequantize(&expected, &mut expected_back).unwrap();
    for gpu in rig::open(rig::tiny(1 << 16)) {
        assert_eq!(gpu.quantize(&values, &mut quantized).unwrap(), losses);
        assert_eq!(quantized, expected);
        gpu.dequantize(&quantized, &mut back).unwrap();
        assert_eq!(back, expected_back);
        back.copy_from_slice(&values);
        gpu.fake_quantize_in_place(Scheme::NVFP4, shape, &mut back).unwrap();
        assert_eq!(back, expected_back);
    }
}
