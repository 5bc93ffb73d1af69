//! The library's functions on whole words, held against the reference.

use bytemuck::{cast_slice, pod_collect_to_vec};
use narrowcast::selftest::Case;
use narrowcast::{
    Block, Cast, Format, Gpu, Job, Operation, Rounding, Scale, ScaleLayout, Scales, Scaling,
    Scheme, Shape, View, reference, wgsl,
};

use crate::rig::{buffer, dispatch, gpus, pipeline, read, run_pipeline};

const F32: Format = Format::FLOAT32;
/// Tiled scales take two rows of tiles, and blocks of 128 leave a part in each direction.
const SHAPE: Shape = Shape::new(130, 192);
const ELEMENTS: usize = SHAPE.elements() as usize;
const SEED: u64 = 7 << 32 | 9;
/// This is odd, and the index carries into its high word within the tensor.
const FIRST_INDEX: u64 = (1 << 32) - 1001;

/// An invocation takes eight elements, whose codes come and go as one to a word.
const KERNEL: &str = "
@group(0) @binding(0) var<storage> input: array<NcEight>;
@group(0) @binding(1) var<storage> scales: array<u32>;
@group(0) @binding(2) var<storage> tensor_scale: u32;
@group(0) @binding(3) var<storage, read_write> output: array<NcEight>;

fn quantize(values: NcEight, scaler: NcScaler, first: u32) -> NcEight {
    let random = nc_random8(nc_random_key(SEED), vec2(FIRST + first, u32(FIRST + first < first)));
    if MINE.element.bits == 4u {
        let word = nc_quantize8(values, scaler, MINE, random);
        return NcEight(nc_unpack4(word, MINE), nc_unpack4(word >> 16u, MINE));
    }
    let low = nc_quantize4(values.low, scaler, MINE, random.xy);
    return NcEight(nc_unpack4(low, MINE), nc_unpack4(nc_quantize4(values.high, scaler, MINE, random.zw), MINE));
}

// Four codes, with other bits above them where there is room.
fn littered(codes: vec4<u32>) -> u32 {
    return nc_pack4(codes, MINE) | ~nc_pack4(vec4(nc_ones(MINE.element.bits)), MINE);
}

fn word_of(codes: NcEight) -> u32 {
    return nc_pack4(codes.low, MINE) | (nc_pack4(codes.high, MINE) << 16u);
}

fn dequantize(codes: NcEight, scaler: NcScaler, first: u32) -> NcEight {
    if MINE.element.bits == 4u && first % 24u != 0u { return nc_dequantize8(word_of(codes), scaler, MINE); }
    return NcEight(nc_dequantize4(littered(codes.low), scaler, MINE), nc_dequantize4(littered(codes.high), scaler, MINE));
}

fn decode(codes: NcEight, scaler: NcScaler, first: u32) -> NcEight {
    if MINE.element.bits == 4u { return nc_decode8(word_of(codes), MINE); }
    return NcEight(nc_decode4(littered(codes.low), MINE), nc_decode4(littered(codes.high), MINE));
}

@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let first = id.x * 8u;
    let address = ADDRESS(first / SHAPE.y / BLOCK.x, first % SHAPE.y / BLOCK.y, (SHAPE.y + BLOCK.y - 1u) / BLOCK.y);
    let scale = nc_unpack_scale(scales[nc_scale_word(address, MINE)], address, MINE);
    output[id.x] = VERB(input[id.x], nc_scaler(scale, MINE, tensor_scale), first);
}";

/// A tensor's input, one element to a word, with its scales and the reference's output.
struct Trial {
    input: Vec<u32>,
    scales: Vec<u8>,
    tensor_scale: f32,
    expected: Vec<u32>,
}

/// Runs the reference, which writes the scales if it quantizes and reads them if not.
fn trial(operation: Operation, input: &[u8], mut scales: Vec<u8>, mut tensor_scale: f32) -> Trial {
    let mut output = vec![0; operation.output_bytes() as usize];
    let given = match scales.is_empty() {
        true => Scales::None,
        false => Scales::Write(&mut scales, &mut tensor_scale),
    };
    reference::run(Job::from_bytes(operation, Some(input), &mut output, given).unwrap()).unwrap();
    let input = one_to_a_word(operation.input_format(), input);
    Trial {
        input,
        scales,
        tensor_scale,
        expected: one_to_a_word(operation.output_format(), &output),
    }
}

fn one_to_a_word(format: Format, bytes: &[u8]) -> Vec<u32> {
    crate::library_table::unpack(format, bytes, ELEMENTS as u64)
        .iter()
        .map(|&code| code as u32)
        .collect()
}

/// The library as it is, and with floats that err upward and downward as far as WGSL allows.
fn libraries() -> [String; 3] {
    let (library, floats) = (wgsl::library(), include_str!("../../shaders/library/floats.wgsl"));
    assert!(library.contains(floats));
    let [up, down] = [0, 1].map(|direction| {
        let constants = format!("const DIRECTION = {direction}u;\nconst EXCESS = 1u;\n");
        library.replace(floats, &(constants + include_str!("worst_floats.wgsl")))
    });
    [library, up, down]
}

/// Runs the kernel's function `verb` on every adapter, and under the worst floats on the first.
fn check(gpus: &[Gpu], verb: &str, scheme: Scheme, layout: ScaleLayout, trials: &[Trial]) {
    let block = [scheme.block.rows.min(SHAPE.rows), scheme.block.columns.min(SHAPE.columns)];
    let pairs = [
        ("SHAPE", [SHAPE.rows, SHAPE.columns]),
        ("BLOCK", block),
        ("SEED", [SEED & 0xFFFF_FFFF, SEED >> 32]),
    ];
    let address =
        if layout == ScaleLayout::Tiled { "nc_tiled_scale_address" } else { "nc_scale_address" };
    let kernel = KERNEL.replace("VERB", verb).replace("ADDRESS", address)
        + &pairs.map(|(name, [x, y])| format!("const {name} = vec2({x}u, {y}u);\n")).concat()
        + &format!("const FIRST = {FIRST_INDEX}u;\n")
        + &wgsl::scheme_constant("MINE", scheme).unwrap();
    let [library, up, down] = libraries();
    let runs = gpus.iter().map(|gpu| (gpu, &library)).chain([(&gpus[0], &up), (&gpus[0], &down)]);
    for (run, (gpu, library)) in runs.enumerate() {
        let pipeline = pipeline(gpu, &(kernel.clone() + library));
        for trial in trials {
            let [input, scales, tensor_scale, output] = [
                cast_slice(&trial.input),
                &trial.scales[..],
                &trial.tensor_scale.to_le_bytes(),
                &vec![0; 4 * ELEMENTS],
            ]
            .map(|bytes| buffer(gpu, bytes, 0));
            let bindings =
                [(0, &input, 0), (1, &scales, 0), (2, &tensor_scale, 0), (3, &output, 0)];
            run_pipeline(gpu, &pipeline, &bindings, ELEMENTS as u32 / 64);
            let got: Vec<u32> = pod_collect_to_vec(&read(gpu, &output));
            for (nth, input) in trial.input.iter().enumerate() {
                assert_eq!(
                    got[nth], trial.expected[nth],
                    "{verb} {input:#X} at {nth} in run {run}, {scheme:?}"
                );
            }
        }
    }
}

/// Every preset, and other kinds of element and scale. The layouts take turns.
fn schemes() -> impl Iterator<Item = (Scheme, ScaleLayout)> {
    let others = [
        Scheme::MXFP8.element(Format::FLOAT8_E5M2),
        Scheme::FP8_ROW.element(Format::FLOAT8_E4M3FNUZ),
        Scheme::new(Format::FLOAT4_E2M1FN, Block::new(1, 8), Scale::F32),
    ];
    let layouts = [ScaleLayout::Tiled, ScaleLayout::Rows(View::DENSE)];
    Scheme::PRESETS.iter().map(|&(_, scheme)| scheme).chain(others).zip(layouts.into_iter().cycle())
}

/// Values on rounding boundaries, with and without NaN, infinity and subnormals.
fn hard_values(scheme: Scheme, layout: ScaleLayout, seed: u64) -> Trial {
    let operation = Operation::quantize(scheme, F32, SHAPE);
    let (case, operation) = (Case::new(operation, seed).unwrap(), operation.scale_layout(layout));
    trial(operation, case.input(), vec![0; operation.scales_bytes() as usize], 1.0)
}

#[test]
fn words_are_quantized_in_every_preset() {
    let gpus = gpus();
    for (scheme, layout) in schemes() {
        // Under a given amax, values pass the largest code, and NaN does not spoil the scale.
        let given = scheme.scaling(Scaling::Amax(4.5));
        let trials = [(scheme, 0), (scheme, 1), (scheme, 2), (given, 0), (given, 1)];
        check(
            &gpus,
            "quantize",
            scheme,
            layout,
            &trials.map(|(scheme, seed)| hard_values(scheme, layout, seed)),
        );
    }
}

#[test]
fn words_are_quantized_in_every_mode() {
    let (gpus, layout) = (gpus(), ScaleLayout::Tiled);
    for &rounding in &Rounding::ALL[1..] {
        for scheme in [Scheme::INT8_ROW, Scheme::MXFP8, Scheme::NVFP4] {
            let scheme = scheme.rounding(rounding).seed(SEED).first_index(FIRST_INDEX);
            check(
                &gpus,
                "quantize",
                scheme,
                layout,
                &[0, 1].map(|seed| hard_values(scheme, layout, seed)),
            );
        }
    }
}

fn random_bytes(len: u64, seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u8(..)).collect()
}

#[test]
fn any_codes_are_dequantized_under_any_scales() {
    let gpus = gpus();
    for (scheme, layout) in schemes() {
        let operation = Operation::dequantize(scheme, F32, SHAPE).scale_layout(layout);
        let mut codes = random_bytes(operation.input_bytes(), 1);
        codes[..3000].fill(0);
        let size = operation.scales_bytes();
        // With no byte to repeat, the scales are random. The tensor scales make products subnormal, ordinary and infinite.
        let trials =
            [(None, 1.1e-38), (None, 0.0137), (None, 3e35), (Some(0), 1.0), (Some(0x3D), 1.7)];
        let trials = trials.map(|(byte, tensor_scale): (Option<u8>, f32)| {
            let scales = byte.map_or_else(
                || random_bytes(size, tensor_scale.to_bits().into()),
                |byte| vec![byte; size as usize],
            );
            trial(operation, &codes, scales, tensor_scale)
        });
        check(&gpus, "dequantize", scheme, layout, &trials);
    }
}

#[test]
fn any_codes_are_decoded() {
    let gpus = gpus();
    for (scheme, layout) in schemes() {
        let operation = Operation::convert(Cast::to(F32), scheme.element, ELEMENTS as u64);
        let trial = trial(operation, &random_bytes(operation.input_bytes(), 1), Vec::new(), 1.0);
        check(&gpus, "decode", scheme, layout, &[trial]);
    }
}

#[test]
fn a_scale_is_packed_without_changing_its_neighbours() {
    for (preset, expected) in [("NC_MXFP4", [!0, 0xFF12_FFFF, !0]), ("NC_FP8_ROW", [!0, !0, 0x12])]
    {
        let address = if preset == "NC_MXFP4" { 6 } else { 2 };
        let source = format!(
            "@group(0) @binding(0) var<storage, read_write> scales: array<atomic<u32>>;
            @compute @workgroup_size(1) fn main() {{
                let word = nc_scale_word({address}u, {preset});
                atomicAnd(&scales[word], ~nc_scale_mask({address}u, {preset}));
                atomicOr(&scales[word], nc_pack_scale(0x12u, {address}u, {preset}));
            }}\n{}",
            wgsl::library()
        );
        for gpu in gpus() {
            let scales = buffer(&gpu, &[0xFF; 12], 0);
            dispatch(&gpu, &source, &[(0, &scales, 0)], 1);
            assert_eq!(pod_collect_to_vec::<u8, u32>(&read(&gpu, &scales)), expected);
        }
    }
}
