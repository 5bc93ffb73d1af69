//! Operations that are prepared once, and take other rows at each step.

use bytemuck::{bytes_of, cast_slice, pod_collect_to_vec};
use narrowcast::wgsl::State;
use narrowcast::{
    Block, Buffers, Cast, Device, Format, Gpu, Job, Operation, Rounding, Rows, Scales, Scaling,
    Scheme, Shape, View, wgpu,
};

use crate::rig::{self, buffer, gpus, read, submit};

const F32: Format = Format::FLOAT32;
const POSITIONS: u64 = 23;

/// A cache of one head on the GPU, beside what the CPU makes of the same steps.
struct Cache {
    buffers: [wgpu::Buffer; 4],
    source: Vec<f32>,
    expected: [Vec<u8>; 2],
}

impl Cache {
    /// The operation appends the middle third of the source's rows.
    fn new(gpu: &Gpu, scheme: Scheme, head: u64) -> (Self, Operation) {
        let whole = Operation::quantize(scheme, F32, Shape::new(POSITIONS, head));
        let source = rig::values(POSITIONS * 3 * head, head);
        let [codes, scales] =
            [whole.output_bytes(), whole.scales_bytes()].map(|size| buffer(gpu, &[], size));
        let expected = [read(gpu, &codes), read(gpu, &scales)];
        let buffers =
            [buffer(gpu, cast_slice(&source), 0), codes, scales, buffer(gpu, &[0; 48], 0)];
        (
            Self { buffers, source, expected },
            whole.with_shape(Shape::new(5, head)).input_view(View::at(head).row_stride(3 * head)),
        )
    }

    fn slices(&self) -> Buffers {
        let [source, codes, scales, state] = self.buffers.each_ref().map(|buffer| buffer.slice(..));
        Buffers::new(source, codes).scales(scales).state(state)
    }

    fn expect(&mut self, operation: Operation, rows: Rows) {
        let ([codes, scales], input) = (&mut self.expected, Some(cast_slice(&self.source)));
        let mut tensor_scale = 1.0;
        let job = Job::from_bytes(
            operation.on_rows(rows).unwrap(),
            input,
            codes,
            Scales::Write(scales, &mut tensor_scale),
        );
        Device::cpu().run(job.unwrap()).unwrap();
    }

    fn assert_right(&self, gpu: &Gpu, operation: Operation) {
        assert!(
            [read(gpu, &self.buffers[1]), read(gpu, &self.buffers[2])] == self.expected,
            "{operation}"
        );
    }
}

#[test]
fn any_head_in_any_preset_is_appended_at_any_position_in_one_submission() {
    let gpu = &gpus()[0];
    let one_row_blocks = Scheme::PRESETS
        .iter()
        .map(|&(_, scheme)| scheme)
        .filter(|&scheme| scheme != Scheme::FP8_BLOCK);
    for (scheme, head) in one_row_blocks.flat_map(|scheme| [64, 80, 128].map(|head| (scheme, head)))
    {
        let shares_a_scale = scheme.has_tensor_scale() || scheme.block == Block::TENSOR;
        let scaling = if shares_a_scale { Scaling::Amax(4.5) } else { Scaling::Dynamic };
        let (mut cache, operation) = Cache::new(gpu, scheme.scaling(scaling), head);
        let mut prepared = gpu.prepare(operation, cache.slices()).unwrap();
        submit(gpu, |encoder| {
            // Rows are written out of order, and each has neighbours that must stay as they are.
            for position in (0..POSITIONS - 1).map(|step| step * 7 % (POSITIONS - 4)) {
                let rows =
                    Rows { input: (position + 3) % 11, output: position, count: position % 4 };
                prepared.set_rows(rows).unwrap();
                prepared.record(encoder);
                cache.expect(operation, rows);
            }
        });
        cache.assert_right(gpu, operation);
    }
}

#[test]
fn rows_come_from_a_buffer_and_never_pass_the_end_of_a_slice() {
    for gpu in gpus() {
        for scheme in [
            Scheme::MXFP4,
            Scheme::NVFP4.scaling(Scaling::Amax(4.5)),
            Scheme::FP8_ROW,
            Scheme::INT8_TENSOR.scaling(Scaling::Amax(2.0)),
        ] {
            let ((mut cache, operation), step) =
                (Cache::new(&gpu, scheme, 80), buffer(&gpu, &[], 16));
            let prepared = gpu.prepare(operation, cache.slices().rows(step.slice(..))).unwrap();
            for (wanted, count) in [
                ([1, 3, 2], 2),
                ([0, 9, 99], 5),
                ([4, 21, 5], 2),
                ([22, 0, 3], 1),
                ([0, u32::MAX, 1], 0),
                ([7, 7, 0], 0),
            ] {
                gpu.queue().write_buffer(&step, 0, bytes_of(&wanted));
                submit(&gpu, |encoder| prepared.record(encoder));
                if count > 0 {
                    cache.expect(
                        operation,
                        Rows { input: wanted[0].into(), output: wanted[1].into(), count },
                    );
                }
                cache.assert_right(&gpu, operation);
            }
        }
    }
}

#[test]
fn appending_never_replaces_a_scale_that_earlier_rows_use() {
    let gpu = &gpus()[0];
    for scheme in [Scheme::FP8_TENSOR, Scheme::NVFP4] {
        let (cache, operation) = Cache::new(gpu, scheme, 64);
        let mut prepared = gpu.prepare(operation, cache.slices()).unwrap();
        prepared.set_rows(Rows { input: 3, output: 0, count: 2 }).unwrap();
        let refusal = prepared.set_rows(Rows { input: 0, output: 2, count: 1 }).unwrap_err();
        assert!(refusal.to_string().contains("Scaling::Amax"), "{refusal}");
    }
}

#[test]
fn any_rows_are_read_back() {
    let (shape, values) = (Shape::new(9, 80), rig::values(720, 1));
    let mut cache = narrowcast::Quantized::new(Scheme::MXFP6, shape).unwrap();
    narrowcast::quantize(&values, &mut cache).unwrap();
    let mut expected = values;
    narrowcast::dequantize(&cache, &mut expected).unwrap();
    for gpu in gpus() {
        let [codes, scales, output] =
            [&cache.codes[..], &cache.scales, &[0; 960]].map(|bytes| buffer(&gpu, bytes, 0));
        let buffers = Buffers::new(codes.slice(..), output.slice(..)).scales(scales.slice(..));
        let mut prepared = gpu
            .prepare(Operation::dequantize(Scheme::MXFP6, F32, Shape::new(3, 80)), buffers)
            .unwrap();
        prepared.set_rows(Rows { input: 7, output: 1, count: 2 }).unwrap();
        submit(&gpu, |encoder| prepared.record(encoder));
        assert_eq!(
            pod_collect_to_vec::<u8, f32>(&read(&gpu, &output)),
            [&[0.0; 80], &expected[560..]].concat()
        );
        assert!(
            prepared
                .set_rows(Rows { input: 8, output: 0, count: 2 })
                .unwrap_err()
                .to_string()
                .contains("input slice has")
        );
    }
}

#[test]
fn steps_make_no_pipeline_bind_group_or_buffer() {
    let stochastic = Cast::to(Format::FLOAT8_E4M3FN).rounding(Rounding::Stochastic);
    let of_length: [fn(Cast, u64) -> Operation; 4] = [
        |cast, len| Operation::convert(cast, F32, len),
        |_, len| Operation::quantize(Scheme::FP8_TENSOR, F32, Shape::new(1, len)),
        |_, len| Operation::quantize(Scheme::FP8_TENSOR, F32, Shape::new(1, len / 16)),
        |_, len| Operation::quantize(Scheme::NVFP4, F32, Shape::new(len / 80, 80)),
    ];
    let gpu = &gpus()[0];
    for operation in of_length {
        let [input, output, scales, state] =
            [1 << 18, 1 << 16, 1 << 12, 48].map(|size| buffer(gpu, &[], size));
        let buffers = Buffers::new(input.slice(..), output.slice(..))
            .scales(scales.slice(..))
            .state(state.slice(..));
        let mut prepared = gpu.prepare(operation(stochastic, 1 << 16), buffers).unwrap();
        let made = gpu.objects_made();
        for step in 0..200 {
            prepared.update(operation(stochastic, (1 << 16) * step * step / 40_000)).unwrap();
            prepared.set_seed(step).unwrap();
            submit(gpu, |encoder| prepared.record(encoder));
            gpu.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
        }
        assert_eq!(gpu.objects_made(), made, "{}", operation(stochastic, 1 << 16));
    }
}

#[test]
fn many_states_pack_into_one_buffer() {
    let operation =
        Operation::quantize(Scheme::FP8_TENSOR.scaling(Scaling::Delayed), F32, Shape::new(1, 4));
    for gpu in gpus() {
        let states = buffer(&gpu, cast_slice(&[State::with_amax(448.0); 20]), 0);
        for nth in (0..20).step_by(2) {
            let [input, codes, scales] =
                [bytes_of(&[nth as f32 + 1.0; 4]), &[], &[]].map(|bytes| buffer(&gpu, bytes, 0));
            let buffers = Buffers::new(input.slice(..), codes.slice(..)).scales(scales.slice(..));
            let prepared =
                gpu.prepare(operation, buffers.state(states.slice(nth * State::BYTES..))).unwrap();
            submit(&gpu, |encoder| prepared.record(encoder));
        }
        let amaxes: Vec<_> = pod_collect_to_vec::<u8, State>(&read(&gpu, &states))
            .iter()
            .map(|state| state.amax)
            .collect();
        assert_eq!(
            amaxes,
            Vec::from_iter((0..20).map(|nth| if nth % 2 == 0 { nth as f32 + 1.0 } else { 448.0 }))
        );
    }
}
