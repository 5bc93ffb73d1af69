//! Every fault gives a right result or a clear error.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Context, Waker};

use narrowcast::{
    Buffers, Cast, Check, Device, Error, Format, Gpu, Job, Operation, Quantized, Scaling, Scheme,
    Shape, wgpu,
};

use crate::rig::{self, gpus};

const FP8: Cast = Cast::to(Format::FLOAT8_E4M3FN);

fn assert_converts(gpu: &Gpu, values: &[f32]) {
    let expected = narrowcast::convert_to_vec::<u8>(FP8, values).unwrap();
    assert!(gpu.clone().cross_check(Check::Off).convert_to_vec(FP8, values).unwrap() == expected);
}

#[test]
fn an_unknown_name_lists_the_adapters() {
    let error = Device::open("no such adapter", Check::Full).unwrap_err().to_string();
    assert!(error.contains(&rig::ADAPTERS[0].get_info().name), "{error}");
}

#[test]
fn the_async_path_works_from_another_thread() {
    let values = rig::values(30_000, 1);
    for gpu in rig::open(rig::tiny(1 << 16)) {
        let mut codes = vec![0u8; values.len()];
        let future = gpu.run_async(Job::convert(FP8, &values, &mut codes).unwrap());
        let losses = std::thread::scope(|scope| scope.spawn(|| pollster::block_on(future)).join());
        assert!(
            (codes, losses.unwrap().unwrap()) == narrowcast::convert_to_vec(FP8, &values).unwrap()
        );
    }
}

/// These are large enough for threads to share each chunk, and the first has two chunks.
#[test]
fn a_cross_check_in_tasks_gives_the_cpus_bits_and_counts() {
    let (small, large) = (Shape::new(131, 4097), Shape::new(1100, 4096));
    let values = rig::values(large.elements(), 7);
    let given = |scheme: Scheme| scheme.scaling(Scaling::Amax(4.5));
    let cases = [
        (Scheme::NVFP4, large),
        (Scheme::FP8_TENSOR, small),
        (given(Scheme::FP8_TENSOR), small),
        (given(Scheme::NVFP4), small),
        (Scheme::FP8_ROW, Shape::new(2, 300_001)),
        (Scheme::FP8_BLOCK, Shape::new(700, 1000)),
        (Scheme::MXFP6, small),
    ];
    let gpu = Gpu::open().unwrap();
    for (scheme, shape) in cases {
        let values = &values[..shape.elements() as usize];
        let run = |device: Device| {
            let mut quantized = Quantized::new(scheme, shape).unwrap();
            let (mut back, mut faked) = (vec![0u32; values.len()], values.to_vec());
            let losses = [
                device.run(Job::quantize(values, &mut quantized).unwrap()),
                device.run(
                    Job::dequantize(&quantized, bytemuck::cast_slice_mut::<_, f32>(&mut back))
                        .unwrap(),
                ),
                device.run(Job::fake_quantize_in_place(scheme, shape, &mut faked).unwrap()),
            ];
            let faked: Vec<u32> = bytemuck::cast_vec(faked);
            (losses.map(Result::unwrap), quantized.codes, quantized.scales, back, faked)
        };
        assert!(run(gpu.clone().into()) == run(Device::cpu()), "{scheme} on {shape}");
    }
    let expected = narrowcast::convert_to_vec::<u8>(FP8, &values).unwrap();
    assert!(gpu.convert_to_vec(FP8, &values).unwrap() == expected);
    assert_converts(&gpu, &values);
}

#[test]
fn a_dropped_future_leaves_the_gpu_usable() {
    let values = rig::values(200_000, 2);
    for gpu in rig::open(rig::tiny(1 << 16)) {
        for polls in 1..4 {
            let mut codes = vec![0u8; values.len()];
            let mut future = pin!(gpu.run_async(Job::convert(FP8, &values, &mut codes).unwrap()));
            (0..polls)
                .any(|_| future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
        assert_converts(&gpu, &values[..9000]);
    }
}

#[test]
fn a_device_lost_at_any_moment_is_an_error() {
    let values = rig::values(50_000, 3);
    for delay in 0..6 {
        for gpu in rig::open(rig::tiny(1 << 16)) {
            assert_converts(&gpu, &values[..2000]);
            let convert = || match delay % 2 {
                0 => gpu.convert(FP8, &values, &mut vec![0u8; values.len()]),
                _ => pollster::block_on(gpu.run_async(Job::convert(
                    FP8,
                    &values,
                    &mut vec![0u8; values.len()],
                )?)),
            };
            let error = std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(std::time::Duration::from_millis(7 * delay));
                    gpu.device().destroy();
                });
                std::iter::repeat_with(convert).find_map(Result::err)
            });
            assert!(matches!(error, Some(Error::Gpu { .. })), "{error:?}");
            assert!(matches!(convert(), Err(Error::Gpu { .. })));
        }
    }
}

#[test]
fn the_cpu_finishes_what_a_lost_gpu_cannot() {
    let (shape, original) = (Shape::new(10, 100), rig::values(1000, 4));
    let mut expected = original.clone();
    narrowcast::fake_quantize_in_place(Scheme::MXFP4, shape, &mut expected).unwrap();
    for gpu in gpus() {
        gpu.device().destroy();
        let (device, mut values) = (Device::from(gpu).or_cpu(), original.clone());
        device
            .run(Job::fake_quantize_in_place(Scheme::MXFP4, shape, &mut values).unwrap())
            .unwrap();
        assert_eq!(values, expected);
        assert!(matches!(device.fallback(), Some(Error::Gpu { .. })) && device.name() == "CPU");
    }
}

#[test]
fn buffers_too_small_for_any_chunk_are_an_error() {
    for gpu in rig::open(rig::tiny(96)) {
        let error = gpu.convert_to_vec::<u8>(FP8, &rig::values(5000, 5)).unwrap_err().to_string();
        assert!(error.contains("bytes"), "{error}");
    }
}

#[test]
fn many_threads_share_one_gpu() {
    for gpu in rig::open(rig::tiny(1 << 16)) {
        assert_converts(&gpu, &rig::values(33, 0));
        std::thread::scope(|scope| {
            for seed in 0..8 {
                let gpu = &gpu;
                scope.spawn(move || {
                    (0..10).for_each(|n| assert_converts(gpu, &rig::values(seed * 301 + n, seed)))
                });
            }
        });
    }
}

#[test]
fn the_callers_handlers_stay_theirs() {
    for opened in gpus() {
        let (device, errors, losses) =
            (opened.device(), Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
        let (error_count, loss_count) = (errors.clone(), losses.clone());
        device.on_uncaptured_error(Arc::new(move |_| _ = error_count.fetch_add(1, SeqCst)));
        device.set_device_lost_callback(move |_, _| _ = loss_count.fetch_add(1, SeqCst));
        let gpu = Gpu::from_device(device, opened.queue());
        assert_converts(&gpu, &rig::values(64, 6));
        let gone = rig::buffer(&gpu, &[], 256);
        gone.destroy();
        assert!(
            gpu.prepare(
                Operation::round_trip(FP8, Format::FLOAT32, 64),
                Buffers::in_place(gone.slice(..))
            )
            .is_err()
        );
        assert_eq!(errors.load(SeqCst), 0);

        let usage = wgpu::BufferUsages::empty();
        let _ = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 4,
            usage,
            mapped_at_creation: false,
        });
        device.destroy();
        let _ = device.poll(wgpu::PollType::wait_indefinitely());
        assert_eq!((errors.load(SeqCst), losses.load(SeqCst)), (1, 1));
    }
}
