//! Tests that change the shaders on their way to the adapter.

use std::sync::LazyLock;

use super::Gpu;
use crate::selftest::{Case, suite};
use crate::{Cast, Check, Device, Error, Format, Job, Operation, Scheme, Shape};

const FLOATS: &str = include_str!("../../shaders/floats.wgsl");

fn tampered(tamper: fn(String) -> String) -> Vec<Gpu> {
    static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
        pollster::block_on(Gpu::adapters(None)).unwrap_or_else(|why| panic!("{why}"))
    });
    let open =
        |adapter| pollster::block_on(Gpu::from_adapter(adapter, Default::default())).unwrap();
    ADAPTERS.iter().map(open).inspect(|gpu| gpu.shared.tamper.set(tamper).unwrap()).collect()
}

fn replace(source: &str, old: &str, new: &str) -> String {
    assert!(source.contains(old));
    source.replace(old, new)
}

/// Gets 3.0 wrong, and nothing else.
fn wrong_about_three(source: String) -> String {
    replace(&source, "nc_flag(result, !nothing)", "result ^ u32(code == 0x40400000u)")
}

#[test]
fn the_cross_check_names_the_wrong_element() {
    let mut values = vec![1.0f32; 3 << 20];
    values[2_500_001] = 3.0;
    let cast = Cast::to(Format::FLOAT8_E4M3FN);
    for gpu in tampered(wrong_about_three) {
        let error = gpu.convert_to_vec::<u8>(cast, &values).unwrap_err();
        let expected =
            "a wrong element at index 2500001: 0x45 instead of 0x44, from the input 0x40400000";
        assert_eq!(error.to_string(), format!("{} gave {expected}", gpu.name()));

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
}

#[test]
fn a_shader_that_does_not_compile_is_an_error() {
    for gpu in tampered(|source| source + "not WGSL") {
        let result = gpu.convert_to_vec::<u8>(Cast::to(Format::BFLOAT16), &[1.0f32]);
        assert!(matches!(result, Err(Error::Gpu { .. })));
    }
}

/// Swaps in floats that err as far as WGSL allows, times `EXCESS`: upward, downward, or by turns.
fn with_worst_floats<const DIRECTION: u32, const EXCESS: u32>(source: String) -> String {
    let constants = format!("const DIRECTION = {DIRECTION}u;\nconst EXCESS = {EXCESS}u;\n");
    replace(&source, FLOATS, &(constants + include_str!("../../tests/gpu/worst_floats.wgsl")))
}

/// Whether an operation's kernels use floats for more than decoding.
fn estimates(operation: &Operation) -> bool {
    let is_short = [Format::BFLOAT16, Format::FLOAT16].contains(&operation.input_format());
    (operation.scheme().is_some() || is_short) && operation.elements() < 1 << 20
}

#[test]
fn the_worst_floats_that_wgsl_allows_change_no_bit() {
    // The floats are emulated, so one adapter says as much as all.
    let worlds = [with_worst_floats::<0, 1>, with_worst_floats::<1, 1>, with_worst_floats::<2, 1>];
    let devices = worlds.map(|world| Device::from(tampered(world).remove(0)));
    for case in suite().map(Result::unwrap).filter(|case| estimates(&case.operation)) {
        let operation = case.operation;
        for device in &devices[if operation.scheme().is_some() { 0..2 } else { 2..3 }] {
            case.check(device).unwrap_or_else(|error| panic!("{operation}: {error}"));
        }
    }
}

#[test]
fn floats_worse_than_that_are_noticed() {
    let device = Device::from(tampered(with_worst_floats::<0, 16>).remove(0));
    let operation = Operation::quantize(Scheme::NVFP4, Format::FLOAT32, Shape::new(64, 64));
    assert!(matches!(Case::new(operation, 2).unwrap().check(&device), Err(Error::Mismatch { .. })));
}
