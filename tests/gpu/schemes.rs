//! Scaled quantization on the host path, against the CPU kernels.

use narrowcast::selftest::Case;
use narrowcast::{Block, Format, Gpu, Operation, Quantized, Rounding, Scaling, Scheme, Shape};

use crate::rig::{self, check, check_seeds, check_uncounted, gpus};

const BF16: Format = Format::BFLOAT16;
const F32: Format = Format::FLOAT32;

#[test]
fn every_preset_both_ways() {
    let (gpus, shape) = (gpus(), Shape::new(131, 512));
    for (nth, &(_, scheme)) in Scheme::PRESETS.iter().enumerate() {
        check_seeds(&gpus, Operation::quantize(scheme, BF16, shape));
        let verb = [Operation::quantize, Operation::dequantize, Operation::fake_quantize][nth % 3];
        check_seeds(&gpus, verb(scheme, [F32, Format::FLOAT16][nth % 2], shape));
    }
}

/// Any valid operation, from a seed.
pub fn random_operation(seed: u64) -> Operation {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pick =
        |names: &str| random.choice(names.split(' ').collect::<Vec<_>>()).unwrap().to_owned();
    let element = pick(
        "e4m3 e4m3 e5m2 e2m1 e2m1 e2m3 e3m2 e3m4 e4m3fnuz e5m2fnuz int8 int4 custom:e3m0:none custom:e1m3:fn:bias=-1",
    );
    let scale = pick(if element.starts_with("int") {
        "f32 pow2"
    } else {
        "f32 f32 pow2 floor ceil even rceil nvfp4 nvfp4"
    });
    let block = pick("all 1xall 1x16 1x32 1x128 1x1 1x7 1x96 3xall allx1 allx32 16x16 128x128 5x3");
    let scheme: Scheme = format!("{element}/{block}/{scale}").parse().unwrap();
    let values: Format =
        pick("bf16 bf16 bf16 f32 f32 f16 f16 e5m2 e4m3fnuz e2m3 e8m0 custom:e6m12")
            .parse()
            .unwrap();
    let (wide, columns) =
        (pick("f64 custom:e9m5").parse().unwrap(), pick("1 3 33 64 100 256 257 1000 4096"));
    let shape = Shape::new(pick("1 2 9 35").parse().unwrap(), columns.parse().unwrap());
    let amax = random.choice([3.0, 448.0, 0.0, -0.0, -1.0, 1e-42, 3e38, f32::NAN, 0.37]).unwrap();
    let scaling = [Scaling::Amax(amax), Scaling::Supplied].get(random.usize(..4)).copied();
    let rounding = Rounding::ALL.get(random.usize(..9)).copied().unwrap_or_default();
    let scheme = scheme
        .scaling(scaling.unwrap_or_default())
        .rounding(rounding)
        .seed(seed)
        .first_index(seed % 3 * 16);
    match random.u8(..13) {
        0..6 => Operation::quantize(scheme, values, shape),
        6..9 => Operation::fake_quantize(scheme, values, shape),
        9..12 => Operation::dequantize(scheme, values, shape),
        _ => Operation::dequantize(scheme, wide, shape),
    }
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
    (0..40)
        .for_each(|seed| check_either_way(&rig::open(rig::floor()), random_operation(seed), seed));
}

#[test]
#[ignore = "compiles 2,000 kernels for each adapter"]
fn many_schemes_and_shapes() {
    for seed in 1000..1800 {
        let operation = random_operation(seed);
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
