//! The CPU kernels against the reference, bit for bit and count for count.

use narrowcast::selftest::Case;
use narrowcast::{
    Block, Cast, Device, Error, FloatFormat, Format, Job, Losses, MxRule, Operation, Overflow,
    Quantized, Result, Rounding, Scale, Scaling, Scheme, Shape, Specials, Values, ValuesMut,
    reference,
};

fn check(operation: Operation, seed: u64) {
    let case = Case::new(operation, seed).unwrap_or_else(|error| panic!("{operation:?}: {error}"));
    case.check(&Device::cpu()).unwrap_or_else(|error| panic!("{operation:?}, {seed}: {error}"));
}

/// Checks an operation that has a meaning, and that any other is refused.
fn check_if(has_meaning: bool, operation: Operation, seed: u64) {
    if has_meaning {
        return check(operation, seed);
    }
    let refusal = Case::new(operation, seed).map(drop);
    assert!(
        matches!(refusal, Err(Error::Unsupported(_) | Error::InvalidScheme(_))),
        "{operation:?}"
    );
}

/// The named formats, and customs that sit on the edges of what each kind of loop takes.
fn formats() -> Vec<Format> {
    use Specials::{Fn, Fnuz, Ieee, None as Plain};
    let customs = [
        (1, 0, Plain, None),
        (1, 1, Fn, None),
        (1, 3, Plain, Some(-1)),
        (3, 0, Plain, None),
        (4, 0, Fn, None),
        (3, 3, Fnuz, None),
        (1, 6, Fn, Some(-3)),
        (6, 5, Ieee, None),
        (1, 14, Plain, None),
        (5, 10, Fnuz, None),
        (8, 2, Ieee, None),
        (8, 10, Ieee, None),
        (7, 22, Fn, None),
        (6, 23, Ieee, None),
        (4, 3, Fn, Some(120)),
        (4, 3, Fn, Some(127)),
        (4, 3, Fn, Some(-112)),
        (1, 1, Fn, Some(-127)),
        (9, 6, Ieee, None),
        (10, 30, Fnuz, None),
        (5, 52, Plain, None),
    ];
    let custom = |(e, m, specials, bias)| FloatFormat::new(e, m, specials, bias).unwrap().into();
    Format::ALL.iter().copied().chain(customs.map(custom)).collect()
}

fn pick<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Indices of either parity, and around those where a half of the index wraps.
fn first_index(rng: &mut fastrand::Rng) -> u64 {
    pick(rng, &[0u64, 1 << 33, 1 << 40]).wrapping_sub(rng.u64(..40))
}

fn any_cast(rng: &mut fastrand::Rng, to: Format, rounding: Rounding) -> Cast {
    let policies: Vec<_> = Overflow::ALL.iter().copied().filter(|p| p.applies_to(to)).collect();
    let cast = Cast::to(to).rounding(rounding).overflow(pick(rng, &policies));
    cast.seed(rng.u64(..)).first_index(first_index(rng))
}

#[test]
fn every_boundary_from_float32() {
    let narrow = formats().into_iter().filter(|f| f.as_float().is_some() && f.bits() <= 8);
    let mut modes = Rounding::ALL.iter().cycle();
    for to in narrow {
        for &rounding in Rounding::ALL {
            for &policy in Overflow::ALL.iter().filter(|policy| policy.applies_to(to)) {
                let cast = Cast::to(to).rounding(rounding).overflow(policy);
                check(Operation::convert(cast, Format::FLOAT32, 400), 0);
            }
        }
        // These cases are long, so the modes take turns.
        if Format::ALL.contains(&to) {
            let cast = Cast::to(to).rounding(*modes.next().unwrap());
            let case = Case::every_boundary(cast, Format::FLOAT32, false).unwrap();
            case.check(&Device::cpu()).unwrap_or_else(|error| panic!("{cast:?}: {error}"));
        }
    }
}

#[test]
fn every_pair_in_every_mode() {
    let (formats, mut rng) = (formats(), fastrand::Rng::with_seed(1));
    for &from in &formats {
        for &to in &formats {
            for &rounding in Rounding::ALL {
                let comes_back = rng.u8(..3) == 0;
                let verb = if comes_back { Operation::round_trip } else { Operation::convert };
                let keeps_parts = |from: Format, to: Format| to.is_complex() || !from.is_complex();
                let has_meaning = keeps_parts(from, to) && (!comes_back || keeps_parts(to, from));
                let operation = verb(any_cast(&mut rng, to, rounding), from, rng.u64(..70));
                check_if(has_meaning, operation, rng.u64(..));
            }
        }
    }
}

type Runner = fn(Job<'_>) -> Result<Losses>;
const RUNNERS: [Runner; 2] = [|job| Device::cpu().run(job), reference::run];

/// Codes of `format` for values that `within` also holds, as in real tensors. One value out of
/// range sends its whole tile to another loop, so the quick loops meet only inputs like these.
fn ordinary(rng: &mut fastrand::Rng, format: Format, within: Format, len: usize) -> Vec<u8> {
    let range = |format: Format| match format.part().as_float() {
        Some(float) => (float.emin() - float.mantissa_bits() as i32 - 3, float.emax()),
        None => (-3, format.bits() as i32 + 1),
    };
    let (ours, theirs) = (range(format), range(within));
    let top = ours.1.min(theirs.1).min(120);
    let bottom = ours.0.max(theirs.0).max(-120).min(top - 1);
    let signed = [format, within].iter().all(|f| f.as_float().is_none_or(|f| f.is_signed()));
    let value = |_| {
        // Few bits make ties, and then one far below them makes near ties.
        let bits = rng.u32(..26);
        let significand = 1.0 + rng.u64(..1 << bits) as f64 / (1u64 << bits) as f64;
        let beside = pick(rng, &[0.0, 0.0, 1.0, -1.0]) / (1u64 << rng.u32(1..53)) as f64;
        let sign = pick(rng, &[1.0, 1.0, 1.0, 0.0]) * if signed && rng.bool() { -1.0 } else { 1.0 };
        sign * (significand + beside / 64.0).min(1.999) * 2f64.powi(rng.i32(bottom..top))
    };
    let values: Vec<f64> = (0..len).map(value).collect();
    let (cast, mut codes) = (Cast::to(format), vec![0u8; format.bytes_for(len as u64) as usize]);
    let cast = cast.overflow(Overflow::Clamp).rounding(Rounding::TowardZero);
    narrowcast::convert(cast, &values, &mut codes).unwrap();
    codes
}

/// Converts on the CPU and the reference, between slices that start at odd addresses.
fn assert_same_cast(cast: Cast, from: Format, codes: &[u8], len: usize) {
    let (shifted, len) = ([&[0], codes].concat(), len as u64);
    let [ours, expected] = RUNNERS.map(|run| {
        let mut output = vec![0xA5u8; 3 + cast.format.bytes_for(len) as usize];
        let values = Values::new(from, &shifted[1..], len).unwrap();
        let losses = Job::convert(cast, values, &mut output[3..]).and_then(run);
        losses.map(|losses| (losses, output)).map_err(|error| error.to_string())
    });
    assert!(ours == expected, "{from} by {cast:?}");
}

#[test]
fn values_in_range_at_any_alignment() {
    let (formats, mut rng) = (formats(), fastrand::Rng::with_seed(2));
    for &from in &formats {
        for &to in &formats {
            let is_common = [Format::FLOAT32, Format::FLOAT64, Format::BFLOAT16].contains(&from);
            let len = if is_common { rng.usize(600..700) } else { rng.usize(..80) };
            let codes = ordinary(&mut rng, from, to, len);
            for &rounding in Rounding::ALL {
                assert_same_cast(any_cast(&mut rng, to, rounding), from, &codes, len);
            }
        }
    }
}

#[test]
fn nan_and_infinity_among_values_in_range() {
    let mut rng = fastrand::Rng::with_seed(7);
    for from in [Format::FLOAT64, Format::FLOAT32, Format::BFLOAT16, Format::FLOAT16] {
        let (float, width) = (from.as_float().unwrap(), from.bits() as usize / 8);
        let (infinity, sign) = (float.infinity_code().unwrap(), 1 << (from.bits() - 1));
        for to in formats() {
            for &rounding in Rounding::ALL {
                let mut codes = ordinary(&mut rng, from, to, 140);
                let special =
                    infinity + pick(&mut rng, &[0, 0, 1, 100]) + pick(&mut rng, &[0, sign]);
                codes[rng.usize(..140) * width..][..width]
                    .copy_from_slice(&special.to_le_bytes()[..width]);
                assert_same_cast(any_cast(&mut rng, to, rounding), from, &codes, 140);
            }
        }
    }
}

#[test]
fn round_trips_of_values_in_range() {
    let mut rng = fastrand::Rng::with_seed(3);
    for format in [Format::FLOAT64, Format::FLOAT32, Format::BFLOAT16, Format::FLOAT16] {
        for to in formats() {
            let codes = ordinary(&mut rng, format, to, 200);
            for &rounding in Rounding::ALL {
                let cast = any_cast(&mut rng, to, rounding);
                let [ours, expected] = RUNNERS.map(|run| {
                    let mut codes = codes.clone();
                    let values = ValuesMut::new(format, &mut codes, 200).unwrap();
                    (Job::round_trip_in_place(cast, values).and_then(run).ok(), codes)
                });
                assert!(ours == expected, "{format} by {cast:?}");
            }
        }
    }
}

fn any_scheme(rng: &mut fastrand::Rng, elements: &[Format]) -> Scheme {
    let extents = [1, 1, 2, 3, 4, 8, 16, 32, 33, 128, Block::ALL];
    let rules = [MxRule::Floor, MxRule::Ceil, MxRule::Even, MxRule::Rceil];
    let mx = Scale::E8m0(Some(pick(rng, &rules)));
    let amax = pick(rng, &[0.0, -0.0, 1e-40, 0.7, 3.0, 3e38, -1.0, f32::INFINITY, f32::NAN]);
    let rows = if rng.bool() { 1 } else { pick(rng, &extents) };
    let block = Block::new(rows, pick(rng, &extents));
    let scale = pick(rng, &[Scale::F32, Scale::PowerOfTwo, Scale::Nvfp4, mx, mx]);
    let scalings = [Scaling::Dynamic, Scaling::Dynamic, Scaling::Amax(amax), Scaling::Supplied];
    let (halves, integer) =
        ([Scale::Bfloat16, Scale::Float16], pick(rng, &[Format::INT4, Format::INT8]));
    let with_zero_points = [Scale::Bfloat16WithZeroPoint, Scale::Float16WithZeroPoint];
    match rng.u8(..10) {
        0 => Scheme::NVFP4.search(true),
        1 => Scheme::new(pick(rng, elements), block, pick(rng, &halves)),
        2 => Scheme::new(integer, block, pick(rng, &halves)),
        3 | 4 => Scheme::new(integer, Block::new(1, block.columns), pick(rng, &with_zero_points)),
        _ => Scheme::new(pick(rng, elements), block, scale),
    }
    .scaling(pick(rng, &scalings))
    .rounding(if rng.bool() { Rounding::NearestEven } else { pick(rng, Rounding::ALL) })
    .seed(rng.u64(..))
    .first_index(first_index(rng))
}

/// Returns whether the scheme takes values of `format`, so that every verb was checked.
fn check_scheme(scheme: Scheme, format: Format, shape: Shape, seed: u64) -> bool {
    let has_byte_scales = matches!(scheme.scale, Scale::E8m0(_) | Scale::Nvfp4);
    let is_valid = scheme.element.as_float().is_some() || !has_byte_scales;
    // A scheme takes the formats that `amax` takes.
    let is_taken = narrowcast::amax(Values::new(format, &[0u8; 0], 0).unwrap()).is_ok();
    let dequantizes = is_valid && format.as_float().is_some();
    check_if(is_valid && is_taken, Operation::quantize(scheme, format, shape), seed);
    check_if(dequantizes, Operation::dequantize(scheme, format, shape), seed);
    if scheme.scaling != Scaling::Supplied {
        check_if(is_valid && is_taken, Operation::fake_quantize(scheme, format, shape), seed);
    }
    is_valid && is_taken
}

#[test]
fn any_scheme_on_any_shape() {
    let (formats, mut rng) = (formats(), fastrand::Rng::with_seed(4));
    let is_element = |&element: &Format| Scheme::FP8_ROW.element(element).check().is_ok();
    let elements: Vec<_> = formats.iter().copied().filter(is_element).collect();
    let mut checked = 0;
    for _ in 0..2000 {
        let common = [Format::FLOAT32, Format::BFLOAT16, Format::FLOAT16];
        let format =
            if rng.u8(..3) == 0 { pick(&mut rng, &formats) } else { pick(&mut rng, &common) };
        let columns = if rng.bool() { rng.u64(..70) } else { pick(&mut rng, &[16, 32, 64]) };
        let shape = Shape::new(rng.u64(..8), columns);
        checked +=
            u32::from(check_scheme(any_scheme(&mut rng, &elements), format, shape, rng.u64(..5)));
    }
    assert!(checked > 1400, "only {checked} were valid");
}

#[test]
fn presets_across_tiles() {
    let shapes = [(3, 2304), (131, 45), (2, 4999), (1500, 3), (130, 130)];
    let formats = [Format::BFLOAT16, Format::FLOAT32, Format::FLOAT16];
    for (at, &(_, scheme)) in Scheme::PRESETS.iter().enumerate() {
        for (seed, (rows, columns)) in shapes.into_iter().enumerate().skip(at % 2).step_by(2) {
            let shape = Shape::new(rows, columns);
            assert!(check_scheme(scheme, formats[(at + seed) % 3], shape, seed as u64));
        }
    }
}

/// What `work` gives on one thread, and on three.
fn on_one_and_three<T: Send>(work: impl Fn() -> T + Sync) -> [T; 2] {
    [1, 3].map(|n| rayon::ThreadPoolBuilder::new().num_threads(n).build().unwrap().install(&work))
}

#[test]
fn threads_change_no_cast() {
    let (len, mut rng) = (400_003, fastrand::Rng::with_seed(5));
    let codes = ordinary(&mut rng, Format::FLOAT32, Format::FLOAT8_E4M3FN, len);
    let values = Values::new(Format::FLOAT32, &codes, len as u64).unwrap();
    for to in [Format::BFLOAT16, Format::FLOAT6_E3M2FN, Format::INT4, Format::COMPLEX128] {
        let cast = any_cast(&mut rng, to, Rounding::Stochastic).overflow(Overflow::Saturate);
        let [one, three] =
            on_one_and_three(|| narrowcast::convert_to_vec::<u8>(cast, values).unwrap());
        assert!(one == three, "{to}");
    }
    let cast = Cast::to(Format::FLOAT4_E2M1FN).rounding(Rounding::Stochastic);
    assert_same_cast(cast, Format::FLOAT32, &codes, len);
}

#[test]
fn threads_change_no_scheme() {
    let mut rng = fastrand::Rng::with_seed(6);
    let others = [Scheme::MXFP6.block(Block::new(Block::ALL, 1)), Scheme::MXFP4.block(Block::ROW)];
    let presets = Scheme::PRESETS.iter().map(|&(_, scheme)| scheme);
    let schemes = presets.chain([Scheme::NVFP4.search(true)]).chain(others);
    for (rows, columns, format) in
        [(3, 133_337, Format::BFLOAT16), (2001, 201, Format::FLOAT32), (400, 1024, Format::FLOAT16)]
    {
        let shape = Shape::new(rows, columns);
        let codes = ordinary(&mut rng, format, Format::FLOAT16, shape.elements() as usize);
        let values = Values::new(format, &codes, shape.elements()).unwrap();
        for scheme in schemes.clone().map(|scheme| scheme.rounding(Rounding::Stochastic)) {
            let [one, three] = on_one_and_three(|| {
                let mut quantized = Quantized::new(scheme, shape).unwrap();
                let (mut back, mut faked) = (vec![0f32; shape.elements() as usize], codes.clone());
                let in_place = ValuesMut::new(format, &mut faked, shape.elements()).unwrap();
                let losses = [
                    narrowcast::quantize(values, &mut quantized).unwrap(),
                    narrowcast::dequantize(&quantized, &mut back).unwrap(),
                    narrowcast::fake_quantize_in_place(scheme, shape, in_place).unwrap(),
                ];
                (losses, quantized, back, faked)
            });
            assert!(one == three, "{scheme} on {shape}");
        }
    }
}

#[test]
fn amax_finds_the_largest_anywhere() {
    assert_eq!(narrowcast::amax(&[0f32; 0]).unwrap(), 0.0);
    assert!(narrowcast::amax(&[1f64]).is_err());
    for format in [Format::FLOAT32, Format::FLOAT16, Format::FLOAT8_E4M3FNUZ] {
        for (len, at) in [(1, 0), (33, 32), (5000, 2048), (300_001, 300_000)] {
            for (largest, expected) in [(-6.0, 6.0), (-f32::NAN, f32::NAN)] {
                let mut values = vec![1.5f32; len];
                values[at] = largest;
                let (codes, _) =
                    narrowcast::convert_to_vec::<u8>(Cast::to(format), &values).unwrap();
                let amax = narrowcast::amax(Values::new(format, &codes, len as u64).unwrap());
                assert_eq!(amax.unwrap().to_bits(), expected.to_bits(), "{format} {len}");
            }
        }
    }
}

/// The level is chosen once in a process, so each lesser one gets a process of its own.
#[test]
#[cfg(target_arch = "x86_64")]
fn lesser_instruction_sets_give_the_same() {
    for level in ["avx2", "baseline"] {
        let output = std::process::Command::new(std::env::current_exe().unwrap())
            .env("NARROWCAST_SIMD", level)
            .args(["in_range", "any_scheme"])
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("4 passed"), "{level}: {report}");
    }
}
