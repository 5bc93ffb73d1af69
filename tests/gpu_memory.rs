//! Leaks. This has a process to itself, as it watches the process's memory.
#![cfg(all(feature = "gpu", target_os = "linux"))]

use narrowcast::{Cast, Format, Gpu, Quantized, Scheme, Shape};

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_thousand_conversions_of_mixed_sizes_leak_nothing() {
    let values: Vec<f32> = (0..1 << 17).map(|n| (n as f32).sin()).collect();
    for adapter in pollster::block_on(Gpu::adapters(None)).unwrap_or_else(|why| panic!("{why}")) {
        let gpu = pollster::block_on(Gpu::from_adapter(&adapter, Default::default())).unwrap();
        let thousand = || {
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..500 {
                let len = random.usize(..values.len()) >> random.usize(..12);
                gpu.convert_to_vec::<u8>(Cast::to(Format::FLOAT8_E5M2), &values[..len]).unwrap();
                let mut quantized =
                    Quantized::new(Scheme::MXFP8, Shape::new(len as u64 / 32, 32)).unwrap();
                gpu.quantize(&values[..len / 32 * 32], &mut quantized).unwrap();
            }
            resident_kib()
        };
        let (warm, later) = (thousand(), thousand());
        assert!(later < warm + 2048, "{}: {warm} KiB, then {later} KiB", gpu.name());
    }
}
