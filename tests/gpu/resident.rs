//! Prepared operations on the caller's buffers.

use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};
use narrowcast::selftest::{Case, random_operation};
use narrowcast::wgsl::State;
use narrowcast::{
    Buffers, Cast, Format, Gpu, Operation, Quantized, Rounding, Scaling, Scheme, Shape, Values,
    ValuesMut, wgpu,
};

use crate::rig::{self, CANARY, buffer, gpus, read, submit};

const F32: Format = Format::FLOAT32;
const FP8: Cast = Cast::to(Format::FLOAT8_E4M3FN);

fn run(gpu: &Gpu, operation: Operation, buffers: Buffers) {
    let prepared = gpu.prepare(operation, buffers).unwrap();
    submit(gpu, |encoder| prepared.record(encoder));
}

fn quantized(scheme: Scheme, shape: Shape, values: &[f32]) -> (Quantized, narrowcast::Losses) {
    let mut quantized = Quantized::new(scheme, shape).unwrap();
    let losses = narrowcast::quantize(values, &mut quantized).unwrap();
    (quantized, losses)
}

fn state_of(gpu: &Gpu, state: &wgpu::Buffer) -> State {
    pod_read_unaligned(&read(gpu, state))
}

#[test]
fn a_chain_in_one_arena_and_one_pass_touches_nothing_else() {
    let (len, values) = (1001, rig::values(1001, 1));
    let (codes, _) = narrowcast::convert_to_vec::<u8>(FP8, &values).unwrap();
    let mut rounded = values.clone();
    narrowcast::round_trip_in_place(FP8, &mut rounded).unwrap();
    for gpu in gpus() {
        let arena = buffer(&gpu, cast_slice(&values), 12_000);
        let (input, middle, output) =
            (arena.slice(..4004), arena.slice(4096..), arena.slice(5376..));
        let back = Operation::convert(Cast::to(F32), FP8.format, len);
        let chain = [
            gpu.prepare(Operation::convert(FP8, F32, len), Buffers::new(input, middle)).unwrap(),
            gpu.prepare(back, Buffers::new(middle, output)).unwrap(),
            gpu.prepare(Operation::round_trip(FP8, F32, len), Buffers::in_place(input)).unwrap(),
        ];
        submit(&gpu, |encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            chain.iter().for_each(|prepared| prepared.record_in(&mut pass));
        });
        let mut expected = vec![CANARY; 12_000];
        expected[..4004].copy_from_slice(cast_slice(&rounded));
        expected[4096..5097].copy_from_slice(&codes);
        expected[5376..][..4004].copy_from_slice(cast_slice(&rounded));
        assert!(read(&gpu, &arena) == expected, "{}", gpu.name());
    }
}

#[test]
fn each_recording_keeps_its_own_seed_and_length() {
    let (values, cast) = (rig::values(512, 2), FP8.rounding(Rounding::Stochastic));
    let on_cpu = |seed, len: usize| {
        narrowcast::convert_to_vec::<u8>(cast.seed(seed), &values[..len]).unwrap().0
    };
    for gpu in gpus() {
        let (input, output, kept) =
            (buffer(&gpu, cast_slice(&values), 0), buffer(&gpu, &[], 512), buffer(&gpu, &[], 1536));
        let buffers = Buffers::new(input.slice(..), output.slice(..));
        let mut prepared = gpu.prepare(Operation::convert(cast, F32, 512), buffers).unwrap();
        submit(&gpu, |encoder| {
            for step in 0..3 {
                match step {
                    0 => assert!(prepared.update(Operation::convert(cast, F32, 513)).is_err()),
                    1 => prepared.set_seed(1).unwrap(),
                    _ => prepared.update(Operation::convert(cast.seed(2), F32, 64)).unwrap(),
                }
                prepared.record(encoder);
                encoder.copy_buffer_to_buffer(&output, 0, &kept, step * 512, 512);
            }
        });
        let expected =
            [&on_cpu(0, 512)[..], &on_cpu(1, 512), &on_cpu(2, 64), &on_cpu(1, 512)[64..]].concat();
        assert_eq!(read(&gpu, &kept), expected);
    }
}

/// Without counters, kernels take shortcuts that the host path never does.
#[test]
fn schemes_without_counters_and_past_the_binding_limit() {
    let shapes = [Shape::new(70, 256), Shape::new(9, 301)];
    let small = wgpu::Limits { max_storage_buffer_binding_size: 4096, ..rig::floor() };
    for gpu in rig::open(small) {
        for (nth, &(_, scheme)) in Scheme::PRESETS.iter().enumerate() {
            let (shape, format) = (shapes[usize::from(nth % 4 == 3)], Format::BFLOAT16);
            let operation = Operation::quantize(scheme, format, shape);
            for seed in 0..3 {
                let case = Case::new(operation, seed).unwrap();
                let mut expected = Quantized::new(scheme, shape).unwrap();
                narrowcast::quantize(
                    Values::new(format, case.input(), shape.elements()).unwrap(),
                    &mut expected,
                )
                .unwrap();
                let sizes = [operation.output_bytes(), operation.scales_bytes(), State::BYTES];
                let [codes, scales, state] = sizes.map(|size| buffer(&gpu, &[], size));
                let input = buffer(&gpu, case.input(), 0);
                let buffers = Buffers::new(input.slice(..), codes.slice(..));
                run(&gpu, operation, buffers.scales(scales.slice(..)).state(state.slice(..)));
                assert!(read(&gpu, &scales).starts_with(&expected.scales), "{operation}");
                assert!(read(&gpu, &codes).starts_with(&expected.codes), "{operation}");

                let mut back = case.input().to_vec();
                narrowcast::dequantize(
                    &expected,
                    ValuesMut::new(format, &mut back, shape.elements()).unwrap(),
                )
                .unwrap();
                if nth % 2 == 0 {
                    run(
                        &gpu,
                        Operation::fake_quantize(scheme, format, shape),
                        Buffers::in_place(input.slice(..)),
                    );
                } else {
                    let buffers =
                        Buffers::new(codes.slice(..), input.slice(..)).scales(scales.slice(..));
                    run(
                        &gpu,
                        Operation::dequantize(scheme, format, shape),
                        buffers.state(state.slice(..)),
                    );
                }
                assert!(read(&gpu, &input).starts_with(&back), "{operation}");
            }
        }
    }
}

#[test]
fn delayed_scaling_uses_the_last_steps_amax_and_counts_add_up() {
    let shape = Shape::new(9, 80);
    for gpu in gpus() {
        for scheme in [Scheme::FP8_TENSOR, Scheme::NVFP4] {
            let mut first = State::default();
            first.amax = 2.0;
            let state = buffer(&gpu, bytes_of(&first), 0);
            let operation = Operation::quantize(scheme.scaling(Scaling::Delayed), F32, shape);
            let [input, codes, scales] = [2880, 720, 48].map(|size| buffer(&gpu, &[], size));
            let buffers = Buffers::new(input.slice(..), codes.slice(..)).scales(scales.slice(..));
            let prepared =
                gpu.prepare(operation, buffers.state(state.slice(..)).count_losses()).unwrap();
            let (mut amax, mut total) = (first.amax, narrowcast::Losses::default());
            for gain in [1.0, 9.0, 0.01] {
                let values: Vec<_> = rig::values(720, 3).iter().map(|value| value * gain).collect();
                gpu.queue().write_buffer(&input, 0, cast_slice(&values));
                submit(&gpu, |encoder| prepared.record(encoder));
                let (expected, losses) =
                    quantized(scheme.scaling(Scaling::Amax(amax)), shape, &values);
                (amax, total) = (narrowcast::amax(&values).unwrap(), total + losses);
                assert!(
                    read(&gpu, &codes).starts_with(&expected.codes)
                        && read(&gpu, &scales).starts_with(&expected.scales)
                );
                let state = state_of(&gpu, &state);
                assert_eq!((state.amax, state.losses()), (amax, total));
                assert!(scheme != Scheme::NVFP4 || state.tensor_scale == expected.tensor_scale);
            }
            assert!(total.overflowed > 0 && total.became_zero > 0);
        }
    }
}

#[test]
fn a_supplied_scale_is_read_while_the_amax_is_recorded() {
    let (shape, values) = (Shape::new(1, 777), rig::values(777, 4));
    let mut expected =
        Quantized::new(Scheme::FP8_TENSOR.scaling(Scaling::Supplied), shape).unwrap();
    expected.scales = bytes_of(&1.0f32).to_vec();
    narrowcast::quantize(&values, &mut expected).unwrap();
    for gpu in gpus() {
        let (input, scales) =
            (buffer(&gpu, cast_slice(&values), 0), buffer(&gpu, &expected.scales, 0));
        let [codes, state] = [777, State::BYTES].map(|size| buffer(&gpu, &[], size));
        let buffers = Buffers::new(input.slice(..), codes.slice(..)).scales(scales.slice(..));
        run(
            &gpu,
            Operation::quantize(expected.scheme, F32, shape),
            buffers.state(state.slice(..)).record_amax(),
        );
        assert!(read(&gpu, &codes).starts_with(&expected.codes));
        assert_eq!(state_of(&gpu, &state).amax, narrowcast::amax(&values).unwrap());
    }
}

#[test]
fn an_element_with_no_result_is_code_zero_and_counters_carry() {
    for gpu in gpus() {
        let mut nearly_full = [0u32; 12];
        nearly_full[10] = u32::MAX;
        let (input, output) =
            (buffer(&gpu, cast_slice(&[f32::NAN, 6.0, -f32::NAN, 1e9]), 0), buffer(&gpu, &[], 4));
        let state = buffer(&gpu, cast_slice(&nearly_full), 0);
        let buffers =
            Buffers::new(input.slice(..), output.slice(..)).state(state.slice(..)).count_losses();
        run(&gpu, Operation::convert(Cast::to(Format::FLOAT4_E2M1FN), F32, 4), buffers);
        assert_eq!(read(&gpu, &output), [0x70, 0x70, CANARY, CANARY]);
        let losses = state_of(&gpu, &state).losses();
        assert_eq!((losses.overflowed, losses.nan, losses.undefined), (1, 2, (1 << 32) + 1));
    }
}

#[test]
fn prepare_says_which_buffer_is_wrong_and_what_it_needs() {
    for gpu in gpus() {
        let [a, b] = [8192, 8192].map(|size| buffer(&gpu, &[], size));
        let (usage, mapped_at_creation) = (wgpu::BufferUsages::COPY_DST, false);
        let plain = gpu.device().create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 4096,
            usage,
            mapped_at_creation,
        });
        let gone = buffer(&gpu, &[], 4096);
        gone.destroy();
        let cast = Operation::convert(FP8, F32, 1024);
        let nvfp4 = Operation::quantize(Scheme::NVFP4, F32, Shape::new(4, 256));
        let both = || Buffers::new(a.slice(..), b.slice(..));
        for (operation, buffers, message) in [
            (
                cast,
                Buffers::new(a.slice(..4092), b.slice(..)),
                "input slice has 4092 bytes, and the operation's shape needs 4096",
            ),
            (
                cast,
                Buffers::new(a.slice(..), b.slice(4..)),
                "output slice starts at byte 4, and needs a multiple of 256",
            ),
            (
                cast,
                Buffers::new(a.slice(..), plain.slice(..)),
                "output buffer needs the STORAGE usage",
            ),
            (
                cast,
                Buffers::new(a.slice(..), a.slice(3840..)),
                "input (bytes 0..4096) overlaps the output (bytes 3840..4864)",
            ),
            (cast, Buffers::in_place(a.slice(..)), "as wide can run in place"),
            (cast, both().count_losses(), "state buffer is missing; pass 48 bytes"),
            (cast, both().record_amax(), "only quantizing"),
            (cast, Buffers::new(gone.slice(..), b.slice(..)), "destroyed"),
            (nvfp4, both(), "scales buffer is missing; pass 64 bytes"),
            (nvfp4, both().scales(b.slice(1024..)), "state buffer is missing"),
            (Operation::convert(FP8, F32, u64::MAX), both(), "more elements than"),
        ] {
            let error = gpu.prepare(operation, buffers).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
        let fake = |scaling| {
            Operation::fake_quantize(Scheme::NVFP4.scaling(scaling), F32, Shape::new(4, 256))
        };
        let error = gpu
            .prepare(fake(Scaling::Dynamic), both())
            .unwrap()
            .update(fake(Scaling::Delayed))
            .unwrap_err();
        assert!(error.to_string().contains("state buffer is missing"), "{error}");
        gpu.prepare(Operation::convert(FP8, F32, 0), Buffers::new(a.slice(0..0), b.slice(0..0)))
            .unwrap();
    }
}

#[test]
fn one_bad_step_of_delayed_scaling_does_not_harm_the_next() {
    let shape = Shape::new(4, 64);
    let good: Vec<_> = rig::values(256, 5).iter().map(|value| value * 1e-7).collect();
    let amax = narrowcast::amax(&good).unwrap();
    let with = |special: f32| [&good[..255], &[special]].concat();
    let bad_steps = [
        (with(f32::INFINITY), true),
        (with(f32::NAN), true),
        (vec![0.0; 256], false),
        (vec![], false),
    ];
    for gpu in gpus() {
        for scheme in [Scheme::FP8_TENSOR, Scheme::NVFP4] {
            let mut first = State::default();
            first.amax = amax;
            let state = buffer(&gpu, bytes_of(&first), 0);
            let [input, codes, scales] = [1024, 256, 16].map(|size| buffer(&gpu, &[], size));
            let buffers = Buffers::new(input.slice(..), codes.slice(..)).scales(scales.slice(..));
            let step = |values: &[f32]| {
                let shape = Shape::new(values.len() as u64 / 64, 64);
                gpu.queue().write_buffer(&input, 0, cast_slice(values));
                let operation = Operation::quantize(scheme.scaling(Scaling::Delayed), F32, shape);
                run(&gpu, operation, buffers.clone().state(state.slice(..)).count_losses());
                state_of(&gpu, &state)
            };
            let (expected, _) = quantized(scheme.scaling(Scaling::Amax(amax)), shape, &good);
            for (bad, is_counted) in &bad_steps {
                let (before, after) = (state_of(&gpu, &state).losses(), step(bad));
                assert_eq!(after.amax, amax);
                let lost = after.losses();
                assert_eq!(
                    lost.nan + lost.overflowed > before.nan + before.overflowed,
                    *is_counted
                );
                step(&good);
                assert!(read(&gpu, &codes).starts_with(&expected.codes), "{scheme}");
                assert!(read(&gpu, &scales).starts_with(&expected.scales), "{scheme}");
            }
        }
    }
}

#[test]
fn preparing_touches_none_of_the_callers_buffers() {
    let scheme = Scheme::NVFP4.scaling(Scaling::Delayed);
    let operation = Operation::quantize(scheme, F32, Shape::new(3, 37));
    for gpu in gpus() {
        let arena = buffer(&gpu, &[], 2048);
        let buffers =
            Buffers::new(arena.slice(..512), arena.slice(512..)).scales(arena.slice(1024..));
        pollster::block_on(
            gpu.prepare_async(operation, buffers.state(arena.slice(1536..)).count_losses()),
        )
        .unwrap();
        assert_eq!(read(&gpu, &arena), [CANARY; 2048]);
    }
}

/// Prepares a random operation with random options, which tests its kernels on a probe.
fn prepare_at_random(gpu: &Gpu, seed: u64) {
    let (operation, mut random) = (random_operation(seed), fastrand::Rng::with_seed(seed));
    let sizes =
        [operation.input_bytes(), operation.output_bytes(), operation.scales_bytes(), State::BYTES];
    let [input, output, scales, state] = sizes.map(|size| buffer(gpu, &[], size));
    let is_as_wide =
        operation.input_format().storage_bits() == operation.output_format().storage_bits();
    let mut buffers = match is_as_wide && random.bool() {
        true => Buffers::in_place(input.slice(..)),
        false => Buffers::new(input.slice(..), output.slice(..)),
    };
    if random.bool() {
        buffers = buffers.count_losses();
    }
    let prepared = gpu.prepare(operation, buffers.scales(scales.slice(..)).state(state.slice(..)));
    prepared.unwrap_or_else(|error| panic!("seed {seed}, {operation}: {error}"));
}

#[test]
fn a_right_kernel_passes_its_probe() {
    (0..40).for_each(|seed| prepare_at_random(&rig::open(rig::floor())[0], seed));
}

#[test]
#[ignore = "compiles 1,500 kernels"]
fn many_right_kernels_pass_their_probes() {
    (1000..1600).for_each(|seed| prepare_at_random(&gpus()[0], seed));
}
