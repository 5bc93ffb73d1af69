//! Every public function of the WGSL library, with every constant that it compiles with.

use bytemuck::{cast_slice, pod_collect_to_vec};
use narrowcast::selftest::Case;
use narrowcast::{
    Cast, Error, Format, Gpu, Operation, Overflow, Quantized, Rounding, Scheme, Shape, Values,
    ValuesMut, wgsl,
};

use crate::casts::formats;
use crate::rig::{buffer, dispatch, gpus, read};

/// A call's result: its code, and the flags of what it lost.
type Outcome = (u64, u32);

/// Runs `body` on each `code`, and returns the `result` that it sets: a code's two words, and flags.
fn run(gpu: &Gpu, constants: &str, body: &str, codes: &[u64]) -> Vec<Outcome> {
    let source = format!(
        "@group(0) @binding(0) var<storage> input: array<vec2<u32>>;
        @group(0) @binding(1) var<storage, read_write> output: array<vec4<u32>>;
        fn flat(result: NcResult) -> vec3<u32> {{ return vec3(result.code, 0u, result.lost); }}
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
            let code = input[id.x];
            var result = vec3(0u);
            {body}
            output[id.x] = vec4(result, 0u);
        }}
        {constants}{}",
        wgsl::library()
    );
    let (input, output) =
        (buffer(gpu, cast_slice(codes), 0), buffer(gpu, &[], 16 * codes.len() as u64));
    dispatch(gpu, &source, &[(0, &input, 0), (1, &output, 0)], codes.len() as u32);
    let results: Vec<[u64; 2]> = pod_collect_to_vec(&read(gpu, &output));
    results.into_iter().map(|[code, lost]| (code, lost as u32)).collect()
}

pub fn unpack(format: Format, bytes: &[u8], len: u64) -> Vec<u64> {
    let bit = |at: u64| u64::from(bytes[at as usize / 8] >> (at % 8) & 1);
    let width = u64::from(format.storage_bits());
    (0..len).map(|nth| (0..width).map(|at| bit(nth * width + at) << at).sum()).collect()
}

/// Codes of `from` on the boundaries of `to`.
fn boundaries(from: Format, to: Format) -> Vec<u64> {
    let case = Case::new(Operation::convert(Cast::to(to), from, 2000), 1).unwrap();
    unpack(from, case.input(), 2000)
}

/// What the CPU makes of one code, or `None` if it has no result.
fn on_cpu(cast: Cast, from: Format, code: u64) -> Option<Outcome> {
    let (input, mut output) = (code.to_le_bytes(), [0; 8]);
    let values = Values::new(from, &input[..from.bytes_for(1) as usize], 1).unwrap();
    let room = ValuesMut::new(cast.format, &mut output[..cast.format.bytes_for(1) as usize], 1);
    match narrowcast::convert(cast, values, room.unwrap()) {
        Err(Error::NoResult { .. }) => None,
        lost => lost
            .map(|l| {
                (
                    u64::from_le_bytes(output),
                    (l.overflowed | l.became_zero << 8 | l.nan << 16) as u32,
                )
            })
            .map(Some)
            .unwrap(),
    }
}

/// The constant for `format`, and the text that declares it if it is a custom one.
fn constant(name: &str, format: Format) -> (String, String) {
    match Format::ALL.contains(&format) {
        true => (format!("NC_{format}").to_uppercase(), String::new()),
        false => (name.to_owned(), wgsl::format_constant(name, format).unwrap()),
    }
}

/// Checks one call, in which `FROM`, `TO` and `MODE` stand for the cast's parts.
fn check(gpu: &Gpu, call: &str, from: Format, cast: Cast, gives_flags: bool) {
    let ((source, first), (target, second)) =
        (constant("SOURCE", from), constant("TARGET", cast.format));
    let wide = |name: &str, format: Format| {
        if format.bits() > 32 { name.to_owned() } else { format!("NcWideFormat({name})") }
    };
    let mode = format!("NC_{}, NC_OVERFLOW_{}", cast.rounding, cast.policy()).to_uppercase();
    let body = call
        .replace("WIDE_FROM", &wide(&source, from))
        .replace("WIDE_TO", &wide(&target, cast.format));
    let body =
        body.replace("FROM", &source).replace("(TO", &format!("({target}")).replace("MODE", &mode);
    let codes = boundaries(from, cast.format);
    for (code, (got, lost)) in codes.iter().zip(run(gpu, &(first + &second), &body, &codes)) {
        let context = format!("{body} of {code:#X}, {from} to {}", cast.format);
        match on_cpu(cast, from, *code) {
            Some((expected, flags)) => assert_eq!(
                (got, lost),
                (expected, if gives_flags { flags } else { 0 }),
                "{context}"
            ),
            None => assert_eq!((got, lost >> 24), (0, u32::from(gives_flags)), "{context}"),
        }
    }
}

fn real_formats() -> Vec<Format> {
    formats().into_iter().filter(|format| !format.is_complex()).collect()
}

/// A cast to `format` whose mode and policy take turns.
fn varied(format: Format, nth: usize) -> Cast {
    let policies: Vec<_> =
        Overflow::ALL.iter().filter(|policy| policy.applies_to(format)).collect();
    Cast::to(format).rounding(Rounding::ALL[nth % 5]).overflow(*policies[nth % policies.len()])
}

#[test]
fn encode_and_decode_take_every_format_of_one_word() {
    let gpu = &gpus()[0];
    for format in real_formats().into_iter().filter(|format| format.bits() <= 32) {
        check(
            gpu,
            "result.x = nc_encode(code.x, NcCast(TO, MODE), 0u);",
            Format::FLOAT32,
            Cast::to(format),
            false,
        );
        check(gpu, "result.x = nc_decode(code.x, FROM);", format, Cast::to(Format::FLOAT32), false);
    }
}

#[test]
fn convert_takes_every_format_as_source_and_as_target() {
    let (gpu, formats) = (&gpus()[0], real_formats());
    for (nth, &from) in formats.iter().enumerate() {
        for to in [from, formats[(nth + 11) % formats.len()]] {
            let narrow = "result = flat(nc_convert(code.x, FROM, NcCast(TO, MODE), 0u));";
            let wide = "let r = nc_convert_wide(code, WIDE_FROM, NcWideCast(WIDE_TO, MODE), 0u); result = vec3(r.code, r.lost);";
            let call = if from.bits().max(to.bits()) > 32 || (to == from && nth % 2 == 0) {
                wide
            } else {
                narrow
            };
            check(gpu, call, from, varied(to, nth), true);
        }
    }
}

#[test]
fn dequantize_takes_every_format_of_one_word() {
    let (gpu, shape) = (&gpus()[0], Shape::new(1, 256));
    for format in real_formats().into_iter().filter(|format| format.bits() <= 32) {
        let mut quantized = Quantized::new(Scheme::INT8_TENSOR, shape).unwrap();
        (quantized.codes, quantized.scales) = ((0..=255).collect(), 1.3f32.to_le_bytes().into());
        let mut products = [0f32; 256];
        narrowcast::dequantize(&quantized, &mut products).unwrap();
        let cast = Cast::to(format).overflow(Overflow::Saturate);
        let expected = products
            .map(|product| on_cpu(cast, Format::FLOAT32, product.to_bits().into()).unwrap());
        let (name, declared) = constant("TARGET", format);
        let body = format!(
            "result = flat(nc_dequantize(code.x, {}u, NC_INT8_TENSOR, {name}));",
            1.3f32.to_bits()
        );
        assert_eq!(run(gpu, &declared, &body, &Vec::from_iter(0..256)), expected, "{format}");
    }
}

#[test]
fn the_scheme_functions_take_every_preset() {
    let gpu = &gpus()[0];
    // Each pair of values is a tensor of one block.
    let body = "let amax = nc_amax(nc_amax(0u, code.x), code.y);
        let tensor_scale = nc_tensor_scale(amax, PRESET);
        var scale = nc_block_scale(amax, PRESET, tensor_scale);
        if PRESET.has_zero_points {
            let above = select(code, vec2(0u), code >= vec2(NC_F32_SIGN));
            let below = (code ^ above) & vec2(NC_F32_MAGNITUDE);
            scale = nc_range_scale(max(above.x, above.y), max(below.x, below.y), PRESET);
        }
        let divisor = nc_divisor(scale, PRESET, tensor_scale);
        let element = nc_quantize(code.x, divisor, PRESET, 0u).code;
        result = vec3(nc_dequantize(element, divisor, PRESET, NC_FLOAT32).code, scale, element);";
    for &(name, scheme) in Scheme::PRESETS {
        let case = Case::new(Operation::quantize(scheme, Format::FLOAT32, Shape::new(1000, 2)), 0)
            .unwrap();
        let pairs: Vec<u64> = pod_collect_to_vec(case.input());
        let preset = format!("NC_{name}").to_uppercase().replace('-', "_");
        for (pair, got) in pairs.iter().zip(run(gpu, "", &body.replace("PRESET", &preset), &pairs))
        {
            let (mut quantized, mut back) =
                (Quantized::new(scheme, Shape::new(1, 2)).unwrap(), [0f32; 2]);
            narrowcast::quantize(&bytemuck::cast::<u64, [f32; 2]>(*pair), &mut quantized).unwrap();
            narrowcast::dequantize(&quantized, &mut back).unwrap();
            let scale = unpack(scheme.scale.format(), &quantized.scales, 1)[0];
            let element = unpack(scheme.element, &quantized.codes, 1)[0] as u32;
            assert_eq!(
                got,
                (u64::from(back[0].to_bits()) | scale << 32, element),
                "{name}, {pair:#X}"
            );
        }
    }
}
