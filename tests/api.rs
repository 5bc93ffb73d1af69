//! The verbs as a caller meets them: slices, packing, loss counts and errors.

mod numbers_support;

use narrowcast::half::{bf16, f16};
use narrowcast::{
    Cast, Error, Format, Job, Losses, Overflow, Quantized, Result, Rounding, Scaling, Scheme,
    Shape, Values, ValuesMut,
};
use numbers_support::{RUNNERS, convert, convert_bytes, encode};

const FP4: Cast = Cast::to(Format::FLOAT4_E2M1FN);
const FP16: Cast = Cast::to(Format::FLOAT16);

fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn typed_slices_raw_codes_and_bytes_all_work() -> Result<()> {
    let (cast, values) = (Cast::to(Format::BFLOAT16), [1.0f32, -2.5]);
    let typed = narrowcast::convert_to_vec::<bf16>(cast, &values)?.0;
    assert_eq!(typed, values.map(bf16::from_f32));
    assert_eq!(narrowcast::convert_to_vec::<u16>(cast, &values)?.0, [0x3F80, 0xC020]);
    assert_eq!(narrowcast::convert_to_vec::<u8>(cast, &values)?.0, [0x80, 0x3F, 0x20, 0xC0]);

    // Bytes need no alignment.
    let (bytes, mut room) = ([0, 0x80, 0x3F, 0x20, 0xC0], [0u8; 9]);
    let output = ValuesMut::new(Format::FLOAT32, &mut room[1..], 2)?;
    narrowcast::convert(
        Cast::to(Format::FLOAT32),
        Values::new(cast.format, &bytes[1..], 2)?,
        output,
    )?;
    assert_eq!(room[1..], *bytemuck::bytes_of(&values));
    Ok(())
}

#[test]
fn empty_input_is_no_error() -> Result<()> {
    for (_, run) in RUNNERS {
        assert_eq!(convert(run, FP4, Format::FLOAT32, &[])?, (vec![], Losses::default()));
        for (shape, &(_, scheme)) in
            [Shape::new(0, 5), Shape::new(5, 0)].into_iter().cycle().zip(Scheme::PRESETS)
        {
            let mut quantized = Quantized::new(scheme, shape)?;
            run(Job::quantize(&[0f32; 0], &mut quantized)?)?;
            assert!(quantized.codes.is_empty() && quantized.scales.is_empty());
        }
    }
    Ok(())
}

#[test]
fn small_codes_pack_from_the_lowest_bit_with_zero_padding() -> Result<()> {
    let values = [7.5f32, -0.125, 1.0, -7.5, 0.25];
    for (runner, run) in RUNNERS {
        let packed =
            |cast| convert_bytes(run, cast, Format::FLOAT32, bytemuck::bytes_of(&values), 5);
        assert_eq!(packed(FP4)?.0, [0x87, 0xF2, 0x00], "{runner}");
        assert_eq!(
            packed(Cast::to(Format::FLOAT6_E2M3FN))?.0,
            [0x5F, 0x88, 0xFC, 0x02],
            "{runner}"
        );
    }
    Ok(())
}

#[test]
fn losses_are_counted() -> Result<()> {
    let values = [1e9, f32::INFINITY, 1e-9, -1e-9, 0.0, f32::NAN, 464.0, 1.1];
    for (runner, run) in RUNNERS {
        let losses =
            |to| convert_bytes(run, Cast::to(to), Format::FLOAT32, bytemuck::bytes_of(&values), 8);
        let expected = Losses { overflowed: 2, became_zero: 2, nan: 1, undefined: 0 };
        assert_eq!(losses(Format::FLOAT8_E4M3FN)?.1, expected, "{runner}");
        assert_eq!(losses(Format::FLOAT16)?.1, Losses { overflowed: 1, ..expected }, "{runner}");
    }
    Ok(())
}

#[test]
fn wrong_sizes_say_which_and_what_is_needed() {
    let values = [1f32; 3];
    assert_eq!(
        message(narrowcast::convert(FP4, &values, &mut [0u8; 3])),
        "the output slice has 3 bytes, but 3 elements of float4_e2m1fn take 2"
    );
    assert_eq!(
        message(Values::new(Format::FLOAT6_E2M3FN, &[0; 3], 5)),
        "the input slice has 3 bytes, but 5 elements of float6_e2m3fn take 4"
    );
    assert_eq!(
        message(narrowcast::convert(FP16, &values, &mut [bf16::ZERO; 3])),
        "the output holds bfloat16, but the operation writes float16"
    );
    assert!(Values::new(Format::FLOAT64, &[], 1 << 61).is_err());
    assert!(narrowcast::round_trip(FP16, &values, &mut [0f32; 2]).is_err());

    let mut quantized = Quantized::new(Scheme::FP8_ROW, Shape::new(2, 2)).unwrap();
    assert_eq!(
        message(narrowcast::quantize(&values, &mut quantized)),
        "the input has 3 elements, but its shape is [2, 2]"
    );
    quantized.scales.pop();
    assert_eq!(
        message(narrowcast::dequantize(&quantized, &mut [0f32; 4])),
        "the scales slice has 7 bytes, but 2 elements of float32 take 8"
    );
    assert!(matches!(
        Quantized::new(Scheme::MXFP4, Shape::new(1 << 40, 1 << 40)),
        Err(Error::Memory { .. })
    ));
}

#[test]
fn operations_with_no_meaning_are_refused() {
    let complex = Values::new(Format::COMPLEX64, &[0; 8], 1).unwrap();
    assert!(message(narrowcast::convert(FP16, complex, &mut [0u16])).contains("imaginary part"));
    assert_eq!(
        message(narrowcast::convert(FP16.overflow(Overflow::Wrap), &[1f32], &mut [0u16])),
        "the overflow policy wrap does not apply to float16; choose from ieee, nan, saturate, clamp, error"
    );
    let mut quantized = Quantized::new(Scheme::FP8_ROW, Shape::new(1, 1)).unwrap();
    assert!(
        message(narrowcast::quantize(&[1f64], &mut quantized)).contains("cannot quantize float64")
    );
    assert!(message(narrowcast::dequantize(&quantized, &mut [0i32])).contains("choose a float"));
    quantized.scheme.scaling = Scaling::Delayed;
    assert!(message(narrowcast::quantize(&[1f32], &mut quantized)).contains("Scaling::Amax"));
}

#[test]
fn the_first_element_with_no_result_is_named() {
    let int8 = Cast::to(Format::INT8);
    let cases = [
        (FP4, f32::NAN, "NaN, has no value in float4_e2m1fn"),
        (int8, f32::NAN, "NaN, has no value in int8"),
        (int8, f32::NEG_INFINITY, "-inf, has no value in int8"),
        (int8.overflow(Overflow::Error), 127.5, "127.5, has no value in int8"),
        (FP16.overflow(Overflow::Error), 65520.0, "65520.0, has no value in float16"),
    ];
    for (runner, run) in RUNNERS {
        for (cast, bad, why) in cases {
            let mut values = vec![1.3f32; 20_000];
            (values[12_345], values[19_999]) = (bad, bad);
            let (cast, before) = (cast.first_index(1 << 32), values.clone());
            let expected = format!("element {}, {why}", (1u64 << 32) + 12_345);
            let bytes = bytemuck::cast_slice(&values);
            assert_eq!(
                message(convert_bytes(run, cast, Format::FLOAT32, bytes, 20_000)),
                expected,
                "{runner}"
            );

            assert_eq!(
                message(run(Job::round_trip_in_place(cast, &mut values).unwrap())),
                expected,
                "{runner}"
            );
            assert!(
                values.iter().zip(&before).all(|(a, b)| a.to_bits() == b.to_bits()),
                "{runner}"
            );
        }
        assert_eq!(
            message(convert(run, FP16, Format::BOOL, &[1, 0, 2])),
            "element 2, the invalid bool byte 0x02, has no value in float16"
        );
    }
}

#[test]
fn a_round_trip_keeps_the_type() -> Result<()> {
    for (runner, run) in RUNNERS {
        let mut values = [0.1f32, -1e-9, 1e6].map(f16::from_f32);
        let cast = Cast::to(Format::FLOAT8_E4M3FN).overflow(Overflow::Saturate);
        let losses = run(Job::round_trip_in_place(cast, &mut values)?)?;
        assert_eq!(values.map(f16::to_bits), [0x2E80, 0x8000, 0x5F00], "{runner}");
        assert_eq!(losses.overflowed, 1, "{runner}");

        // bfloat16 rounds the largest float16 up, past what float16 holds.
        for (policy, expected) in [(Overflow::Ieee, f16::INFINITY), (Overflow::Saturate, f16::MAX)]
        {
            let mut top = [f16::MAX];
            let losses = run(Job::round_trip_in_place(
                Cast::to(Format::BFLOAT16).overflow(policy),
                &mut top,
            )?)?;
            assert_eq!((top, losses.overflowed), ([expected], 1), "{runner}");
        }
    }
    Ok(())
}

#[test]
fn integers_bool_and_complex_follow_their_rules() -> Result<()> {
    for (runner, run) in RUNNERS {
        let (int8, values) = (Cast::to(Format::INT8), [2.5, -3.5, 300.0, -129.0]);
        assert_eq!(encode(run, int8, &values), [2, 0xFC, 44, 127], "{runner}");
        let as_in_rust = int8.rounding(Rounding::TowardZero).overflow(Overflow::Saturate);
        assert_eq!(encode(run, as_in_rust, &values), [2, 0xFD, 127, 0x80], "{runner}");
        let truths = encode(run, Cast::to(Format::BOOL), &[-0.0, 5e-324, f64::NAN]);
        assert_eq!(truths, [0, 1, 1], "{runner}");

        let to = Cast::to(Format::COMPLEX32);
        let widened = convert_bytes(run, to, Format::INT8, &[0xFF], 1)?.0;
        assert_eq!(widened, [0x00, 0xBC, 0x00, 0x00], "{runner}");
        let parts = [1f32, 2.0, 3.0, 1e6];
        let narrow =
            |cast| convert_bytes(run, cast, Format::COMPLEX64, bytemuck::bytes_of(&parts), 2);
        assert_eq!(narrow(to)?.0, [0, 0x3C, 0, 0x40, 0, 0x42, 0, 0x7C], "{runner}");
        assert!(message(narrow(to.overflow(Overflow::Error))).starts_with("element 1, 1000000.0"));
    }
    Ok(())
}
