//! Tests that change the shaders on their way to the adapter.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use wgpu::util::DeviceExt;

use crate::check::Check;
use crate::gpu::{Buffers, Gpu, Prepared};
use crate::run::Device;
use crate::selftest::{Case, suite};
use crate::spec::{
    Cast, Error, Format, Job, Operation, Result, Rounding, Scaling, Scheme, Shape, Verb,
};
use crate::wgsl::Kernel;

const FLOATS: &str = include_str!("../../shaders/library/floats.wgsl");

/// A new device on the best adapter. The faults are made here, so one adapter says as much as all.
fn tampered(tamper: impl Fn(&Kernel, String) -> String + Send + Sync + 'static) -> Gpu {
    static ADAPTER: LazyLock<wgpu::Adapter> = LazyLock::new(|| {
        pollster::block_on(Gpu::adapters(None)).unwrap_or_else(|why| panic!("{why}")).remove(0)
    });
    let gpu = pollster::block_on(Gpu::from_adapter(&ADAPTER, Default::default())).unwrap();
    gpu.tamper(Box::new(tamper));
    gpu
}

fn replace(source: &str, old: &str, new: &str) -> String {
    assert!(source.contains(old), "{old}");
    source.replace(old, new)
}

/// Gets 3.0 wrong, and nothing else.
fn wrong_about_three(_: &Kernel, source: String) -> String {
    replace(&source, "nc_or_zero(result, !nothing)", "result ^ u32(code == 0x40400000u)")
}

#[test]
fn the_cross_check_names_the_wrong_element() {
    let mut values = vec![1.0f32; 3 << 20];
    values[2_500_001] = 3.0;
    let (gpu, cast) = (tampered(wrong_about_three), Cast::to(Format::FLOAT8_E4M3FN));
    let error = gpu.convert_to_vec::<u8>(cast, &values).unwrap_err().to_string();
    let expected =
        "a wrong element at index 2500001: 0x45 instead of 0x44, from the input 0x40400000.";
    assert!(error.starts_with(&format!("{} gave {expected}", gpu.name())), "{error}");

    let unchecked = gpu.clone().cross_check(Check::Off).convert_to_vec::<u8>(cast, &values);
    assert_eq!(unchecked.unwrap().0[2_500_001], 0x45);
    let sampled = gpu.clone().cross_check(Check::Sample);
    let caught =
        (0..64).filter(|_| sampled.convert_to_vec::<u8>(cast, &[3.0f32; 16]).is_err()).count();
    assert!((6..=10).contains(&caught), "{caught}");

    let (device, mut codes) = (Device::from(gpu).or_cpu(), vec![0u8; values.len()]);
    device.run(Job::convert(cast, &values, &mut codes).unwrap()).unwrap();
    assert_eq!(codes[2_500_001], 0x44);
    assert!(matches!(device.fallback(), Some(Error::Mismatch { index: 2_500_001, .. })));
}

#[test]
fn a_shader_that_does_not_compile_is_an_error() {
    let gpu = tampered(|_, source| source + "not WGSL");
    let result = gpu.convert_to_vec::<u8>(Cast::to(Format::BFLOAT16), &[1.0f32]);
    assert!(matches!(result, Err(Error::Gpu { .. })));
    let operation = Operation::convert(Cast::to(Format::BFLOAT16), Format::FLOAT32, 8);
    assert!(matches!(prepare(&gpu, operation, false), Err(Error::Gpu { .. })));
}

fn prepare(gpu: &Gpu, operation: Operation, counts: bool) -> Result<Prepared> {
    let sizes = [operation.input_bytes(), operation.output_bytes(), operation.scales_bytes(), 48];
    let [input, output, scales, state] = sizes.map(|size| {
        let (contents, usage) = (&vec![0; size as usize + 4], wgpu::BufferUsages::STORAGE);
        gpu.device().create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents,
            usage,
        })
    });
    let buffers = Buffers::new(input.slice(..), output.slice(..))
        .scales(scales.slice(..))
        .state(state.slice(..));
    gpu.prepare(operation, if counts { buffers.count_losses() } else { buffers })
}

#[test]
fn prepare_catches_a_fault_in_every_stage() {
    let (f32, bf16, fp8) = (Format::FLOAT32, Format::BFLOAT16, Cast::to(Format::FLOAT8_E4M3FN));
    let (even, odd) = (Shape::new(64, 256), Shape::new(7, 333));
    let quantize = |scheme, shape| Operation::quantize(scheme, bf16, shape);
    let delayed = quantize(Scheme::FP8_TENSOR.scaling(Scaling::Delayed), even);
    let three = ("nc_or_zero(result, !nothing)", "result ^ u32(code == 0x40400000u)");
    let never_settles = ("code -= u32(!passes & !doubtful);", "");
    let never_loops = ("while mapped.doubts != 0u", "while mapped.doubts == 0x12345u");
    let skips_units = (
        "return min(nth, max(parameters.count, 1u) - 1u);",
        "return min(nth, parameters.count / 9u);",
    );
    let (tensor, long_rows) = (Shape::new(1, 100_001), Shape::new(2, 1 << 18));
    let faults = [
        ("convert", Operation::convert(fp8, f32, 4096), three),
        ("convert_tail", Operation::convert(fp8, f32, 4097), three),
        ("convert_tail", Operation::convert(fp8, f32, 1), three),
        // One driver missed every overflow from float64, and only in kernels that count nothing.
        (
            "convert",
            Operation::convert(Cast::to(f32), Format::FLOAT64, 64),
            ("(finite & too_large) | number.infinite", "number.infinite"),
        ),
        ("fused", quantize(Scheme::FP8_ROW, even), never_settles),
        ("fused", quantize(Scheme::FP8_ROW, odd), ("atomicAnd(&output[word], ~mask);", "")),
        ("fused", quantize(Scheme::MXFP4, even), ("mask |= mask3u;", "")),
        (
            "fused",
            quantize(Scheme::FP8_BLOCK, Shape::new(256, 256)),
            ("extent = max(extent, measure(held[3u].words));", ""),
        ),
        ("apply", quantize(Scheme::FP8_TENSOR, tensor), never_settles),
        ("apply_tail", quantize(Scheme::FP8_TENSOR, tensor), never_settles),
        ("apply", Operation::dequantize(Scheme::MXFP4, bf16, even), never_loops),
        ("partials", quantize(Scheme::NVFP4, even), skips_units),
        ("partials_tail", quantize(Scheme::FP8_TENSOR, tensor), skips_units),
        ("maxima", quantize(Scheme::FP8_ROW, long_rows), skips_units),
        ("clear", quantize(Scheme::FP8_ROW, long_rows), skips_units),
        ("scales", quantize(Scheme::FP8_ROW, long_rows), skips_units),
        (
            "prologue",
            quantize(Scheme::NVFP4.scaling(Scaling::Delayed), even),
            ("nc_tensor_scale(amax, SCHEME)", "nc_tensor_scale(amax + 9u, SCHEME)"),
        ),
        ("prologue", delayed, ("if true { atomicStore", "if false { atomicStore")),
        (
            "epilogue",
            delayed,
            (
                "!nc_is_usable(atomicLoad(&states[parameters.state_index].amax))",
                "atomicLoad(&states[parameters.state_index].amax) == 0u",
            ),
        ),
    ];
    for (name, operation, (old, new)) in faults {
        let gpu = tampered(
            move |kernel, source| {
                if kernel.name() == name { replace(&source, old, new) } else { source }
            },
        );
        for _ in 0..2 {
            let outcome = prepare(&gpu, operation, false).map(drop);
            assert!(
                matches!(outcome, Err(Error::Mismatch { probe: Some(_), .. })),
                "{name}, {old}: {outcome:?}"
            );
            assert!(outcome.unwrap_err().to_string().contains("Please report it"));
        }
        prepare(&gpu.cross_check(Check::Off), operation, false).unwrap();
    }
}

#[test]
fn prepare_catches_a_counter_that_does_not_carry() {
    let gpu = tampered(|_, source| replace(&source, "before + total < total", "false"));
    let operation = Operation::convert(Cast::to(Format::FLOAT8_E4M3FN), Format::FLOAT32, 64);
    assert!(matches!(
        prepare(&gpu, operation, true),
        Err(Error::Mismatch { what: "overflow count", .. })
    ));
}

#[test]
fn prepare_tests_the_kernel_that_only_a_shorter_tensor_needs() {
    let gpu = tampered(|kernel, source| match kernel.name().as_str() {
        "convert_tail" => wrong_about_three(kernel, source),
        _ => source,
    });
    let whole_units = Operation::convert(Cast::to(Format::FLOAT8_E4M3FN), Format::FLOAT32, 64);
    assert!(matches!(prepare(&gpu, whole_units, false), Err(Error::Mismatch { .. })));
}

#[test]
fn update_tests_a_new_kernel_and_keeps_the_old_operation_if_it_is_wrong() {
    let gpu = tampered(|kernel, source| match source.contains("const OUTPUT_BITS = 8u") {
        true => wrong_about_three(kernel, source),
        false => source,
    });
    let to = |format| Operation::convert(Cast::to(format), Format::FLOAT32, 64);
    let (right, wrong) = (to(Format::FLOAT16), to(Format::FLOAT8_E4M3FN));
    let mut prepared = prepare(&gpu, right, false).unwrap();
    assert!(matches!(prepared.update(wrong), Err(Error::Mismatch { .. })));
    let updated = pollster::block_on(prepared.update_async(wrong));
    assert!(matches!(updated, Err(Error::Mismatch { .. })));
    prepared.set_seed(1).unwrap();
}

#[test]
fn a_kernel_is_compiled_and_tested_once() {
    let compiles = Arc::new(AtomicUsize::new(0));
    let counter = compiles.clone();
    let gpu = tampered(move |_, source| {
        counter.fetch_add(1, Ordering::Relaxed);
        source
    });
    let submissions = || format!("{:?}", gpu.queue().submit([]));
    let of_rows = |rows| Operation::quantize(Scheme::MXFP8, Format::BFLOAT16, Shape::new(rows, 64));
    let number =
        |text: String| text.replace(|c: char| !c.is_ascii_digit(), "").parse::<u64>().unwrap();
    let mut submitted = Vec::new();
    for rows in [8, 8, 100] {
        let before = number(submissions());
        prepare(&gpu, of_rows(rows), false).unwrap();
        submitted.push(number(submissions()) > before + 1);
    }
    assert_eq!((submitted, compiles.load(Ordering::Relaxed)), (vec![true, false, false], 1));
}

/// A device whose floats err as far as WGSL allows, times `excess`. The `direction` is 0 for
/// upward, 1 for downward and 2 for by turns.
fn with_worst_floats(direction: u32, excess: u32) -> Device {
    let constants = format!("const DIRECTION = {direction}u;\nconst EXCESS = {excess}u;\n");
    let floats = constants + include_str!("../../tests/gpu/worst_floats.wgsl");
    tampered(move |_, source| replace(&source, FLOATS, &floats)).into()
}

/// Whether an operation's kernels use floats for more than decoding.
fn estimates(operation: &Operation) -> bool {
    let is_stochastic =
        matches!(operation.verb, Verb::Convert(cast) if cast.rounding == Rounding::Stochastic);
    let is_short = [Format::BFLOAT16, Format::FLOAT16].contains(&operation.input_format());
    (operation.scheme().is_some() || is_short || is_stochastic) && operation.elements() < 1 << 20
}

#[test]
fn the_worst_floats_that_wgsl_allows_change_no_bit() {
    let devices = [0, 1, 2].map(|direction| with_worst_floats(direction, 1));
    for case in
        suite().map(Result::unwrap).filter(|case| estimates(&case.operation) && !case.is_counted())
    {
        let operation = case.operation;
        for device in &devices[if operation.scheme().is_some() { 0..2 } else { 2..3 }] {
            case.check(device).unwrap_or_else(|error| panic!("{operation}: {error}"));
        }
    }
}

#[test]
fn doubtful_elements_are_settled_exactly_in_every_mode_under_the_worst_floats() {
    let devices = [0, 1].map(|direction| with_worst_floats(direction, 1));
    let schemes = [
        Scheme::FP8_ROW,
        Scheme::INT8_ROW.scaling(Scaling::Amax(4.5)),
        Scheme::NVFP4,
        Scheme::MXFP8,
    ];
    for (nth, &rounding) in Rounding::ALL.iter().enumerate() {
        for (at, scheme) in schemes.into_iter().enumerate() {
            // From float32, the inputs lie within an ulp or two of each boundary.
            let operation = Operation::quantize(
                scheme.rounding(rounding),
                Format::FLOAT32,
                Shape::new(512, 64),
            );
            for (device, seed) in devices.iter().flat_map(|device| [(device, 1), (device, 2)]) {
                let case = Case::new(operation, seed).unwrap();
                let case = if (nth + at) % 2 == 0 { case } else { case.uncounted() };
                case.check(device).unwrap_or_else(|error| panic!("{operation}: {error}"));
            }
        }
    }
}

#[test]
fn floats_worse_than_that_are_noticed() {
    let operation = Operation::quantize(Scheme::NVFP4, Format::FLOAT32, Shape::new(64, 64));
    let outcome = Case::new(operation, 2).unwrap().check(&with_worst_floats(0, 16));
    assert!(matches!(outcome, Err(Error::Mismatch { .. })));
}
