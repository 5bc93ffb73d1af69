//! Calls with unusual arguments: each gives a right answer or a clear error, and never a panic.

use narrowcast::half::f16;
use narrowcast::selftest::Case;
use narrowcast::{
    Block, Cast, Code, Device, Error, FloatFormat, Format, Number, Operation, Overflow, Quantized,
    Result, Rounding, Scale, Scaling, Scheme, Shape, Specials, Values, ValuesMut,
};

const FP4: Format = Format::FLOAT4_E2M1FN;
const ROUNDS: u32 = 10_000;

fn pick<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A custom format, often with an end of its range beside one of float32's or float64's.
fn any_float(rng: &mut fastrand::Rng) -> FloatFormat {
    loop {
        let exponent_bits = if rng.bool() { rng.u32(1..5) } else { rng.u32(1..12) };
        let mantissa_bits = if rng.bool() { rng.u32(..5) } else { rng.u32(..53) };
        let specials = pick(rng, &[Specials::Ieee, Specials::Fn, Specials::Fnuz, Specials::None]);
        let edge = pick(rng, &[0, 0, 64, 100, 127, 149, 1023, 1074]) + rng.i32(-2..3);
        let biases = [edge, edge - mantissa_bits as i32, (1 << exponent_bits) - edge];
        let bias = Some(pick(rng, &biases));
        if let Ok(float) = FloatFormat::new(exponent_bits, mantissa_bits, specials, bias) {
            return float;
        }
    }
}

fn any_format(rng: &mut fastrand::Rng) -> Format {
    if rng.u8(..3) == 0 { pick(rng, Format::ALL) } else { any_float(rng).into() }
}

/// Holds the CPU to the reference. Says whether the operation has a meaning.
fn agrees(operation: Operation, seed: u64) -> bool {
    let Ok(case) = Case::new(operation, seed) else { return false };
    case.check(&Device::cpu()).unwrap_or_else(|error| panic!("{operation:?}, {seed}: {error}"));
    true
}

#[test]
fn any_custom_format_casts_as_the_reference_does() {
    let (mut rng, mut checked) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..ROUNDS {
        let cast = Cast::to(any_format(&mut rng))
            .rounding(pick(&mut rng, Rounding::ALL))
            .overflow(pick(&mut rng, Overflow::ALL))
            .first_index(u64::MAX - rng.u64(..50));
        let verb = pick(&mut rng, &[Operation::convert as fn(_, _, _) -> _, Operation::round_trip]);
        let len = pick(&mut rng, &[1, 2, 40]);
        checked += u32::from(agrees(verb(cast, any_format(&mut rng), len), rng.u64(..)));
    }
    assert!(checked > ROUNDS / 2, "{checked}");
}

#[test]
fn any_custom_format_scales_as_the_reference_does() {
    let (mut rng, mut checked) = (fastrand::Rng::with_seed(2), 0);
    while checked < ROUNDS {
        let extents = [1, 3, 16, 1 << 32, 1 << 63, Block::ALL - 1];
        let block = Block::new(pick(&mut rng, &extents), pick(&mut rng, &extents));
        let scales = [Scale::F32, Scale::PowerOfTwo, Scale::E8m0(None), Scale::Nvfp4];
        let amax = Scaling::Amax(f32::from_bits(rng.u32(..)));
        let scheme = Scheme::new(any_format(&mut rng), block, pick(&mut rng, &scales))
            .scaling(pick(&mut rng, &[Scaling::Dynamic, amax, Scaling::Supplied]))
            .rounding(pick(&mut rng, Rounding::ALL))
            .first_index(u64::MAX - rng.u64(..50));
        let verb = match rng.u8(..3) {
            0 if scheme.scaling != Scaling::Supplied => Operation::fake_quantize,
            1 => Operation::dequantize,
            _ => Operation::quantize,
        };
        let shape = Shape::new(rng.u64(1..4), pick(&mut rng, &[1, 5, 32]));
        checked += u32::from(agrees(verb(scheme, any_format(&mut rng), shape), rng.u64(..4)));
    }
}

#[test]
fn any_custom_format_has_true_limits_and_a_name() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let float = any_float(&mut rng);
        let format = Format::from(float);
        assert_eq!(format.to_string().parse::<Format>()?, format);
        for (bits, limit) in
            [(1, float.smallest_positive()), (float.largest_code(), float.largest())]
        {
            assert_eq!(Code::new(format, bits)?.value(), Number::from(limit), "{format}");
            assert_eq!(Cast::to(format).encode(limit)?.0.bits(), bits, "{format}");
        }
        assert_eq!(float.ulp(0.0), float.smallest_positive(), "{format}");
    }
    for bias in [i32::MIN, i32::MAX, 1 << 16] {
        assert!(FloatFormat::new(4, 3, Specials::Fn, Some(bias)).is_err());
    }
    Ok(())
}

#[test]
fn a_shape_with_no_elements_may_be_of_any_size() -> Result<()> {
    for shape in [Shape::new(0, u64::MAX), Shape::new(u64::MAX, 0), Shape::of(&[1 << 63, 4, 0])] {
        for &(_, scheme) in Scheme::PRESETS {
            let mut quantized = Quantized::new(scheme, shape)?;
            narrowcast::quantize(&[0f32; 0], &mut quantized)?;
            narrowcast::dequantize(&quantized, &mut [0f32; 0])?;
            narrowcast::fake_quantize_in_place(scheme, shape, ValuesMut::new(FP4, &mut [], 0)?)?;
            assert!(quantized.codes.is_empty() && quantized.scales.is_empty());
        }
    }
    Ok(())
}

#[test]
fn a_shape_too_large_to_count_is_refused() {
    for shape in [Shape::new(u64::MAX, u64::MAX), Shape::new(1 << 32, 1 << 32)] {
        let mut quantized = Quantized::new(Scheme::MXFP4, Shape::new(0, 0)).unwrap();
        quantized.shape = shape;
        for result in [
            narrowcast::quantize(&[0f32; 0], &mut quantized),
            narrowcast::dequantize(&quantized, &mut [0f32; 0]),
            narrowcast::fake_quantize_in_place(Scheme::MXFP4, shape, &mut [0f32; 0]),
        ] {
            assert!(matches!(result, Err(Error::Memory { .. })), "{result:?}");
        }
    }
}

#[test]
fn dequantizing_names_the_first_nan_that_the_output_lacks() -> Result<()> {
    let (shape, mut output) = (Shape::new(999, 1001), vec![0; 500_000]);
    let mut quantized = Quantized::new(Scheme::FP8_ROW.element(Format::FLOAT8_E5M2), shape)?;
    narrowcast::quantize(&vec![1f32; 999_999], &mut quantized)?;
    let mut failure = |quantized: &Quantized| {
        let output = ValuesMut::new(FP4, &mut output, 999_999).unwrap();
        narrowcast::dequantize(quantized, output).unwrap_err().to_string()
    };
    // Infinity saturates, and the NaN after it has no result.
    (quantized.codes[5], quantized.codes[999_998]) = (0x7C, 0xFF);
    assert_eq!(failure(&quantized), "element 999998, NaN, has no value in float4_e2m1fn");
    quantized.scales[4 * 900..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    assert_eq!(failure(&quantized), "element 900900, NaN, has no value in float4_e2m1fn");
    // Infinity times zero.
    quantized.scales[..4].fill(0);
    assert_eq!(failure(&quantized), "element 5, NaN, has no value in float4_e2m1fn");
    Ok(())
}

#[test]
fn fake_quantizing_a_format_with_no_nan_fails_only_on_an_unusable_amax() -> Result<()> {
    let (shape, before) = (Shape::new(2, 32), std::array::from_fn::<u8, 32, _>(|at| 7 * at as u8));
    for &(name, scheme) in Scheme::PRESETS {
        for amax in [0.0, -0.0, 1e-45, 3.0, f32::MAX, -1.0, f32::INFINITY, f32::NAN] {
            let (scheme, mut codes) = (scheme.scaling(Scaling::Amax(amax)).first_index(64), before);
            let values = ValuesMut::new(FP4, &mut codes, 64)?;
            let result = narrowcast::fake_quantize_in_place(scheme, shape, values);
            if (0.0..=f32::MAX).contains(&amax) {
                assert_eq!(result?.undefined, 0, "{name} {amax}");
            } else {
                assert!(matches!(result, Err(Error::NoResult { index: 64, .. })), "{name} {amax}");
                assert_eq!(codes, before, "{name} {amax}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_round_trip_that_fails_on_the_way_back_says_so() {
    let cast = Cast::to(Format::BFLOAT16).overflow(Overflow::Error);
    assert_eq!(
        narrowcast::round_trip_in_place(cast, &mut [f16::ONE, f16::MAX]).unwrap_err().to_string(),
        "element 1, 65504.0, rounded to 65536.0 in bfloat16, has no value in float16"
    );
    let cast = Cast::to(Format::FLOAT16);
    assert_eq!(
        narrowcast::round_trip_in_place(cast, &mut [100_000i32]).unwrap_err().to_string(),
        "element 0, 100000, rounded to inf in float16, has no value in int32"
    );
}

#[test]
fn complex_values_are_refused_where_they_have_no_meaning() -> Result<()> {
    let complex = Values::new(Format::COMPLEX64, &[0; 8], 1)?;
    let mut quantized = Quantized::new(Scheme::FP8_ROW, Shape::new(1, 1))?;
    let to_complex = Cast::to(Format::COMPLEX64);
    for (error, expected) in [
        (narrowcast::quantize(complex, &mut quantized).err(), "each part"),
        (narrowcast::amax(complex).err(), "each part"),
        (narrowcast::round_trip_in_place(to_complex, &mut [1f32]).err(), "imaginary part"),
        (to_complex.encode(1).err(), "two codes of float32"),
    ] {
        let message = error.unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}
