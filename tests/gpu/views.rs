//! Views, transposition and tiled scales on buffers, against the CPU.

use bytemuck::{bytes_of, pod_read_unaligned};
use narrowcast::selftest::{Case, random_operation};
use narrowcast::wgsl::{Options, Plan, State};
use narrowcast::{
    Buffers, Cast, Device, Format, Gpu, Job, Operation, Orientation, ScaleLayout, Scales, Scheme,
    Shape, View, wgpu,
};

use crate::rig::{self, CANARY, buffer, gpus, read, submit};

/// Runs the operation on buffers that are larger than it needs, and compares every byte of them.
fn check(gpu: &Gpu, operation: Operation, seed: u64) {
    let case = Case::new(operation, seed).unwrap();
    let (given, tensor_scale) = case.scales().unwrap_or((&[], 1.0));
    let mut first = State::default();
    first.tensor_scale = tensor_scale;
    let (input, state) = (buffer(gpu, case.input(), 0), buffer(gpu, bytes_of(&first), 0));
    let (output, scales) = (
        buffer(gpu, &[], operation.output_bytes() + 8),
        buffer(gpu, given, operation.scales_bytes() + 8),
    );
    let (mut expected, mut expected_scales) = (read(gpu, &output), read(gpu, &scales));
    let on_cpu = Scales::Write(&mut expected_scales, &mut first.tensor_scale);
    let Ok(losses) = Job::from_bytes(operation, Some(case.input()), &mut expected, on_cpu)
        .and_then(|job| Device::cpu().run(job))
    else {
        // The host refuses an element with no result, so only the probe checks this one.
        return drop(
            gpu.prepare(
                operation,
                Buffers::new(input.slice(..), output.slice(..))
                    .scales(scales.slice(..))
                    .state(state.slice(..)),
            )
            .unwrap(),
        );
    };
    let buffers = Buffers::new(input.slice(..), output.slice(..))
        .scales(scales.slice(..))
        .state(state.slice(..));
    let counts = seed.is_multiple_of(2);
    let prepared = gpu.prepare(operation, if counts { buffers.count_losses() } else { buffers });
    let prepared = prepared.unwrap_or_else(|error| panic!("{operation:?}: {error}"));
    submit(gpu, |encoder| prepared.record(encoder));
    assert!(
        read(gpu, &scales) == expected_scales && read(gpu, &output) == expected,
        "{operation:?}"
    );
    assert_eq!(expected.last(), Some(&CANARY));
    let state: State = pod_read_unaligned(&read(gpu, &state));
    assert!(!counts || state.losses() == losses, "{operation:?}");
}

fn small_bindings() -> wgpu::Limits {
    wgpu::Limits {
        max_storage_buffer_binding_size: 1 << 15,
        max_compute_workgroups_per_dimension: 5,
        ..rig::floor()
    }
}

#[test]
fn every_preset_transposes_and_tiles() {
    let gpu = &gpus()[0];
    for (nth, &(_, scheme)) in Scheme::PRESETS.iter().enumerate() {
        let operation = Operation::quantize(
            scheme,
            Format::BFLOAT16,
            [Shape::new(160, 272), Shape::new(131, 45)][nth % 2],
        );
        let layout = [ScaleLayout::Rows(View::DENSE), ScaleLayout::Tiled];
        check(
            gpu,
            operation.orientation(Orientation::Transposed).scale_layout(layout[nth / 2 % 2]),
            2,
        );
        check(
            gpu,
            operation.orientation(Orientation::Both).scale_layout(layout[1 - nth / 2 % 2]),
            3,
        );
    }
}

#[test]
fn both_orientations_of_a_block_format_are_one_dispatch() {
    let shape = Shape::new(4096, 4096);
    let cast =
        Operation::convert(Cast::to(Format::FLOAT8_E4M3FN), Format::BFLOAT16, 0).with_shape(shape);
    let blocked = [Scheme::MXFP8, Scheme::MXFP4, Scheme::FP8_GROUP, Scheme::FP8_BLOCK];
    for operation in blocked
        .map(|scheme| Operation::quantize(scheme, Format::BFLOAT16, shape))
        .into_iter()
        .chain([cast])
    {
        let plan = Plan::new(operation.orientation(Orientation::Both), Options::default()).unwrap();
        assert_eq!(plan.dispatches.len(), 1, "{operation}");
    }
}

#[test]
fn a_transposed_tensor_may_be_larger_than_any_binding() {
    let shape = Shape::new(300, 270);
    for gpu in rig::open(small_bindings()) {
        let cast = Operation::convert(Cast::to(Format::FLOAT6_E2M3FN), Format::FLOAT6_E3M2FN, 0)
            .with_shape(shape);
        check(&gpu, cast.orientation(Orientation::Transposed), 2);
        check(
            &gpu,
            Operation::quantize(Scheme::NVFP4, Format::FLOAT8_E5M2, shape)
                .orientation(Orientation::Both),
            2,
        );
    }
}

/// A random operation with a random layout that it can have.
fn random_layout(seed: u64) -> Operation {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let mut operation = random_operation(random.u64(..));
        if operation.scales_bytes() == 0 {
            operation = operation
                .with_shape(Shape::new(random.u64(1..70), random.choice([1, 16, 37, 80]).unwrap()));
        }
        let orientation = random
            .choice([
                Orientation::Straight,
                Orientation::Straight,
                Orientation::Transposed,
                Orientation::Both,
            ])
            .unwrap();
        let shape = operation.input_shape();
        let mut view = |columns: u64| {
            let offset = View::at(random.choice([0, 0, 1, 6, 48, 1003]).unwrap());
            random
                .choice([0, 0, 0, 1, 8, 32])
                .filter(|&gap| gap > 0)
                .map_or(offset, |gap| offset.row_stride(columns + gap))
        };
        let output_columns =
            if orientation == Orientation::Transposed { shape.rows } else { shape.columns };
        operation = operation.input_view(view(shape.columns)).orientation(orientation);
        if orientation != Orientation::Both {
            operation = operation
                .output_view(view(output_columns))
                .scale_layout(ScaleLayout::Rows(view(output_columns)));
        }
        if random.u8(..4) == 0 {
            operation = operation.scale_layout(ScaleLayout::Tiled);
        }
        // A plain operation takes only arrays of its own size.
        let is_plain = operation
            == operation
                .orientation(Orientation::Straight)
                .input_view(View::DENSE)
                .output_view(View::DENSE)
                .scale_layout(ScaleLayout::Rows(View::DENSE));
        if !is_plain && Case::new(operation, 2).is_ok() {
            return operation;
        }
    }
}

#[test]
fn a_sample_of_layouts() {
    (0..30).for_each(|seed| {
        rig::open(rig::floor()).iter().for_each(|gpu| check(gpu, random_layout(seed), seed % 4))
    });
}

#[test]
#[ignore = "compiles 1,500 kernels"]
fn many_layouts() {
    (1000..1500).for_each(|seed| check(&gpus()[0], random_layout(seed), seed % 4));
}
