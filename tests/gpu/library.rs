//! The function library, called from a kernel that is not ours.

use bytemuck::{cast_slice, pod_collect_to_vec};
use narrowcast::selftest::Case;
use narrowcast::{Cast, Format, Gpu, Operation, Quantized, Rounding, Scheme, Shape, Values, wgsl};

use crate::rig::{self, buffer, dispatch, gpus, read};

/// Runs `body` for each 32 input words, with `i` the first, and returns `words` outputs for each.
fn run(gpu: &Gpu, constants: &str, body: &str, input: &[u32], words: usize) -> Vec<u32> {
    let source = format!(
        "@group(0) @binding(0) var<storage> input: array<u32>;
        @group(0) @binding(1) var<storage, read_write> output: array<u32>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
            let i = id.x * 32u;
            let o = id.x * {words}u;
            {body}
        }}
        {constants}{}",
        wgsl::library()
    );
    let groups = input.len() / 32;
    let (input, output) =
        (buffer(gpu, cast_slice(input), 0), buffer(gpu, &[], (4 * words * groups) as u64));
    dispatch(gpu, &source, &[(0, &input, 0), (1, &output, 0)], groups as u32);
    pod_collect_to_vec(&read(gpu, &output))
}

#[test]
fn encodes_and_decodes_a_custom_format_stochastically() {
    let format: Format = "custom:e6m5".parse().unwrap();
    let cast =
        Cast::to(format).rounding(Rounding::Stochastic).seed(7 << 32 | 9).first_index(3 << 32);
    let mut values = rig::values(4096, 1);
    let body = "for (var n = 0u; n < 32u; n++) {
        let random = nc_random(nc_random_key(vec2(9u, 7u)), vec2(i + n, 3u));
        let code = nc_encode(input[i + n], NcCast(MINE, NC_STOCHASTIC, NC_OVERFLOW_IEEE), random);
        output[o + n] = nc_decode(code, MINE);
    }";
    let input = pod_collect_to_vec(&values);
    narrowcast::round_trip_in_place(cast, &mut values).unwrap();
    for gpu in gpus() {
        let output = run(&gpu, &wgsl::format_constant("MINE", format).unwrap(), body, &input, 32);
        assert_eq!(output, cast_slice::<_, u32>(&values));
    }
}

#[test]
fn quantizes_and_dequantizes_blocks() {
    let shape = Shape::new(300, 32);
    let body = "var amax = 0u;
        for (var n = 0u; n < 32u; n++) { amax = nc_amax(amax, input[i + n]); }
        let divisor = nc_divisor(nc_block_scale(amax, MINE, NC_F32_ONE), MINE, NC_F32_ONE);
        for (var n = 0u; n < 32u; n++) {
            let code = nc_quantize(input[i + n], divisor, MINE, 0u).code;
            output[o + n] = nc_dequantize(code, divisor, MINE, NC_FLOAT32).code;
        }";
    for scheme in [Scheme::MXFP4, Scheme::INT8_ROW, Scheme::FP8_ROW.element(Format::FLOAT8_E5M2)] {
        let case = Case::new(Operation::quantize(scheme, Format::FLOAT32, shape), 0).unwrap();
        let (mut quantized, mut expected) =
            (Quantized::new(scheme, shape).unwrap(), vec![0f32; 9600]);
        narrowcast::quantize(
            Values::new(Format::FLOAT32, case.input(), 9600).unwrap(),
            &mut quantized,
        )
        .unwrap();
        narrowcast::dequantize(&quantized, &mut expected).unwrap();
        for gpu in gpus() {
            let constant = wgsl::scheme_constant("MINE", scheme).unwrap();
            let output = run(&gpu, &constant, body, &pod_collect_to_vec(case.input()), 32);
            assert!(output == cast_slice::<_, u32>(&expected), "{scheme}");
        }
    }
}

#[test]
fn integer_arithmetic_is_ieee() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut magnitude = || match random.u8(..8) {
        0 => random.u32(1..0x100_0000) >> random.u32(..23) | 1,
        1 => random.u32(1..255) << 23 | random.choice([0, 1, 0x7F_FFFF, 0x7F_FFFE]).unwrap(),
        _ => random.u32(1..0x7F80_0000),
    };
    let input: Vec<u32> = (0..1 << 19).map(|_| magnitude()).collect();
    let body = "for (var n = 0u; n < 32u; n += 2u) {
        output[o + n] = nc_divide(input[i + n], input[i + n + 1u]);
        output[o + n + 1u] = nc_multiply(input[i + n] & 0xFFFF0000u, input[i + n + 1u]);
    }";
    for gpu in gpus() {
        for (pair, got) in input.chunks(2).zip(run(&gpu, "", body, &input, 32).chunks(2)) {
            let [a, short, b] = [pair[0], pair[0] & 0xFFFF_0000, pair[1]].map(f32::from_bits);
            assert_eq!(got, [(a / b).to_bits(), (short * b).to_bits()], "{pair:X?}");
        }
    }
}
