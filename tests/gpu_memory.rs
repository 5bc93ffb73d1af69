//! Leaks, and running out of memory. These have a process to themselves, as they watch its memory.
#![cfg(all(feature = "gpu", target_os = "linux"))]

#[path = "common/adapters.rs"]
mod adapters;

use std::process::Command;
use std::sync::Mutex;

use adapters::gpus;
use narrowcast::{Block, Buffers, Cast, Error, Format, Operation, Quantized, Scheme, Shape, wgpu};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn kibibytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn limit_memory(bytes: &str) {
    let arguments = [format!("--pid={}", std::process::id()), format!("--as={bytes}:")];
    assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
}

/// A software adapter's memory is the process's, so a limit on that exhausts it.
#[test]
fn out_of_memory_is_an_error() {
    let _alone = ONE_AT_A_TIME.lock();
    // A scale for each column of two needs 120 MB of scratch, which no spare heap can supply.
    let (len, scheme) = (60_000_000, Scheme::FP8_ROW.block(Block::new(2, 1)));
    let operation =
        |len| Operation::fake_quantize(scheme, Format::BFLOAT16, Shape::new(2, len / 2));
    for gpu in gpus() {
        let (size, usage) = (2 * len, wgpu::BufferUsages::STORAGE);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let values = gpu.device().create_buffer(&descriptor);
        let mut prepared = gpu.prepare(operation(64), Buffers::in_place(values.slice(..))).unwrap();
        // The kernels are compiled beforehand, as a driver's compiler aborts when it has no memory.
        drop(gpu.prepare(operation(len), Buffers::in_place(values.slice(..))).unwrap());
        gpu.queue().submit([]);
        gpu.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
        limit_memory(&((kibibytes("VmSize") << 10) + (64 << 20)).to_string());
        let starved = prepared.update(operation(len));
        limit_memory("unlimited");
        // wgpu does not ask OpenGL whether an allocation worked.
        let info = gpu.device().adapter_info();
        let must_fail =
            info.device_type == wgpu::DeviceType::Cpu && info.backend != wgpu::Backend::Gl;
        match starved {
            Err(error) => assert!(matches!(error, Error::Gpu { .. }), "{error}"),
            Ok(()) => assert!(!must_fail, "{}", gpu.name()),
        }
    }
}

#[test]
fn a_thousand_conversions_of_mixed_sizes_leak_nothing() {
    let _alone = ONE_AT_A_TIME.lock();
    let values: Vec<f32> = (0..1 << 17).map(|n| (n as f32).sin()).collect();
    for gpu in gpus() {
        let thousand = || {
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..500 {
                let len = random.usize(..values.len()) >> random.usize(..12);
                gpu.convert_to_vec::<u8>(Cast::to(Format::FLOAT8_E5M2), &values[..len]).unwrap();
                let mut quantized =
                    Quantized::new(Scheme::MXFP8, Shape::new(len as u64 / 32, 32)).unwrap();
                gpu.quantize(&values[..len / 32 * 32], &mut quantized).unwrap();
            }
            kibibytes("VmRSS")
        };
        let (warm, later) = (thousand(), thousand());
        assert!(later < warm + 2048, "{}: {warm} KiB, then {later} KiB", gpu.name());
    }
}
