//! Views, transposition and tiled scales on the CPU and the reference, against places worked out here.

use narrowcast::{
    Cast, Device, Error, Format, Job, Losses, Operation, Orientation, Quantized, Result, Rounding,
    Rows, ScaleLayout, Scales, Scheme, Shape, View, reference,
};

const RUNNERS: [fn(Job<'_>) -> Result<Losses>; 2] = [|job| Device::cpu().run(job), reference::run];
const STALE: u8 = 0xC5;

fn values(len: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(len);
    (0..len).map(|_| (random.f32() - 0.5) * 2f32.powi(random.i32(-4..4))).collect()
}

/// The output and the scales that each runner leaves, which must agree.
fn run(operation: Operation, input: &[f32]) -> (Vec<u8>, Vec<u8>) {
    let [cpu, exact] = RUNNERS.map(|run| {
        let [mut output, mut scales] = [operation.output_bytes(), operation.scales_bytes()]
            .map(|bytes| vec![STALE; bytes as usize]);
        run(Job::from_bytes(
            operation,
            Some(bytemuck::cast_slice(input)),
            &mut output,
            Scales::Write(&mut scales, &mut 1.0),
        )
        .unwrap())
        .unwrap();
        (output, scales)
    });
    assert!(cpu == exact, "{operation}");
    cpu
}

fn dense(scheme: Scheme, shape: Shape, values: &[f32]) -> (Vec<u8>, Vec<u8>) {
    let mut quantized = Quantized::new(scheme, shape).unwrap();
    narrowcast::quantize(values, &mut quantized).unwrap();
    (quantized.codes, quantized.scales)
}

#[test]
fn transposing_gives_the_bits_of_transposing_first() {
    let (shape, input) = (Shape::new(150, 37), values(150 * 37));
    let flipped: Vec<_> = (0..input.len()).map(|at| input[at % 150 * 37 + at / 150]).collect();
    for &(_, scheme) in Scheme::PRESETS {
        let scheme = scheme.rounding(Rounding::Stochastic);
        let operation = Operation::quantize(scheme, Format::FLOAT32, shape);
        let (straight, transposed) =
            (dense(scheme, shape, &input), dense(scheme, Shape::new(37, 150), &flipped));
        assert!(
            run(operation.orientation(Orientation::Transposed), &input) == transposed,
            "{scheme}"
        );

        let both = operation.orientation(Orientation::Both);
        let (codes, scales) = run(both, &input);
        assert!(codes.starts_with(&straight.0) && scales.starts_with(&straight.1), "{scheme}");
        let (second, last) =
            (&codes[both.transposed_output_start() as usize..], transposed.0.len() - 1);
        assert!(
            second[..last] == transposed.0[..last]
                && second[last] & 0xF == transposed.0[last] & 0xF,
            "{scheme}"
        );
        assert_eq!(scales[both.transposed_scales_start() as usize..], transposed.1, "{scheme}");
    }
}

#[test]
fn tiled_scales_lie_where_cublas_reads_them_among_zeros() {
    let (shape, input) = (Shape::new(130, 160), values(130 * 160));
    let (_, by_rows) = dense(Scheme::MXFP8, shape, &input);
    let mut expected = vec![0; 256 * 8];
    for (r, c) in (0..130).flat_map(|r| (0..5).map(move |c| (r, c))) {
        expected[((r / 128) * 2 + c / 4) * 512 + (r % 32) * 16 + (r % 128 / 32) * 4 + c % 4] =
            by_rows[r * 5 + c];
    }
    let operation = Operation::quantize(Scheme::MXFP8, Format::FLOAT32, shape);
    assert_eq!(run(operation.scale_layout(ScaleLayout::Tiled), &input).1, expected);
}

#[test]
fn a_view_changes_no_bit_outside_it() {
    let cast = Operation::convert(Cast::to(Format::FLOAT4_E2M1FN), Format::FLOAT32, 0)
        .with_shape(Shape::new(2, 2));
    let operation =
        cast.input_view(View::at(1).row_stride(3)).output_view(View::at(1).row_stride(4));
    assert_eq!(run(operation, &[9.0, 1.0, 2.0, 9.0, 3.0, 4.0]).0, [0x25, 0xC4, 0x55, 0xC6]);
}

#[test]
fn rows_move_the_codes_and_their_scales() {
    let input = values(3 * 64);
    let operation = Operation::quantize(Scheme::MXFP4, Format::FLOAT32, Shape::new(3, 64));
    let (codes, scales) =
        run(operation.on_rows(Rows { input: 2, output: 5, count: 1 }).unwrap(), &input);
    let expected = dense(Scheme::MXFP4, Shape::new(1, 64), &input[128..]);
    assert_eq!(
        (codes, scales),
        ([vec![STALE; 160], expected.0].concat(), [vec![STALE; 10], expected.1].concat())
    );
}

#[test]
fn a_layout_that_cannot_be_is_refused_with_the_reason() {
    let (f32, shape) = (Format::FLOAT32, Shape::new(4, 64));
    let quantize = Operation::quantize(Scheme::MXFP8, f32, shape);
    for (operation, reason) in [
        (
            quantize.input_view(View::DENSE.row_stride(63)),
            "input has a row stride of 63, but its rows are 64 long",
        ),
        (
            quantize.output_view(View::at(4000)),
            "output slice has 2048 bytes, and the operation needs 4256",
        ),
        (quantize.input_view(View::at(u64::MAX)), "further than any memory"),
        (
            quantize.orientation(Orientation::Both).output_view(View::at(1)),
            "only the input takes a view",
        ),
        (
            Operation::dequantize(Scheme::MXFP8, f32, shape).orientation(Orientation::Transposed),
            "cannot transpose",
        ),
    ] {
        let error = Job::from_bytes(
            operation,
            Some(&[0; 2048]),
            &mut [0; 2048],
            Scales::Write(&mut [0; 512], &mut 1.0),
        )
        .unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    let blocks = Operation::quantize(Scheme::FP8_BLOCK, f32, shape).on_rows(Rows {
        input: 0,
        output: 5,
        count: 1,
    });
    assert!(blocks.unwrap_err().to_string().contains("row 5 is inside a block of 128 rows"));

    let to_fp4 =
        Operation::convert(Cast::to(Format::FLOAT4_E2M1FN), f32, 2).input_view(View::at(1));
    let (input, mut output) = ([f32::NAN, 1.0, f32::NAN], [0]);
    let job =
        Job::from_bytes(to_fp4, Some(bytemuck::cast_slice(&input)), &mut output, Scales::None);
    assert!(matches!(Device::cpu().run(job.unwrap()), Err(Error::NoResult { index: 1, .. })));
}
