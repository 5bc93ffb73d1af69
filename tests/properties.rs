//! What holds for every cast, on the reference and on the CPU kernels.

mod numbers_support;

use narrowcast::{Cast, Format, Losses, Overflow, Rounding};
use numbers_support::{RUNNERS, Run, codes_of, convert, decode, encode, floats, format};

/// Finite values on, beside and between those of `format`, and past its ends, in order.
fn sorted_probes(format: Format) -> Vec<f64> {
    let (mut rng, mut codes) = (fastrand::Rng::with_seed(2), codes_of(format));
    rng.shuffle(&mut codes);
    codes.truncate(512);
    let float = format.as_float().unwrap();
    let mut probes = vec![float.smallest_positive() / 3.0, float.largest() * 1.5, f64::MAX];
    for value in decode(RUNNERS[0].1, format, &codes) {
        let tie = value + float.ulp(value) / 2.0;
        let between = value + float.ulp(value) * rng.f64();
        probes.extend([value.next_down(), value, tie.next_down(), tie, tie.next_up(), between]);
    }
    probes.retain(|&probe| probe.is_finite() && (float.is_signed() || probe > 0.0));
    probes.sort_by(f64::total_cmp);
    probes
}

#[test]
fn every_code_decodes_and_encodes_back_in_every_mode() {
    let integers = Format::ALL.iter().filter(|f| f.as_integer().is_some() && f.bits() <= 32);
    for format in floats().chain(integers.copied()).chain([Format::BOOL]) {
        let mut codes = codes_of(format);
        codes.retain(|&code| !format.as_float().is_some_and(|float| float.is_nan(code)));
        for (runner, run) in RUNNERS {
            let wide = convert(run, Cast::to(Format::FLOAT64), format, &codes).unwrap().0;
            for &rounding in Rounding::ALL {
                let cast = Cast::to(format).rounding(rounding);
                let back = convert(run, cast, Format::FLOAT64, &wide).unwrap();
                assert!(back == (codes.clone(), Losses::default()), "{runner}, {cast:?}");
            }
        }
    }
}

#[test]
fn rounding_is_idempotent_monotone_and_picks_a_neighbour() {
    for (format, (runner, run)) in floats().flat_map(|format| RUNNERS.map(|run| (format, run))) {
        let (probes, float) = (sorted_probes(format), format.as_float().unwrap());
        let round = |rounding: Rounding, values: &[f64]| {
            let cast = Cast::to(format).rounding(rounding).overflow(Overflow::Clamp);
            decode(run, format, &encode(run, cast, values))
        };
        let below = round(Rounding::TowardNegative, &probes);
        let above = round(Rounding::TowardPositive, &probes);
        for &rounding in Rounding::ALL {
            let (rounded, case) =
                (round(rounding, &probes), format!("{runner}, {format}, {rounding}"));
            assert!(round(rounding, &rounded) == rounded, "not idempotent: {case}");
            assert!(
                rounding == Rounding::Stochastic || rounded.is_sorted(),
                "not monotone: {case}"
            );
            for (at, (&x, &y)) in probes.iter().zip(&rounded).enumerate() {
                assert!(y == below[at] || y == above[at], "{x} gave {y}: {case}");
                let least = if float.is_signed() { 0.0 } else { float.smallest_positive() };
                if (least..=float.largest()).contains(&x.abs()) {
                    let (down, up) = (x - below[at], above[at] - x);
                    assert!(down >= 0.0 && up >= 0.0, "{x}: {case}");
                    assert!(above[at] - below[at] <= float.ulp(x), "{x}: {case}");
                    let nearest = matches!(rounding, Rounding::NearestEven | Rounding::NearestAway);
                    assert!(!nearest || (x - y).abs() == down.min(up), "{x} gave {y}: {case}");
                }
            }
        }
    }
}

#[test]
fn the_overflow_table_holds() {
    const INF: f64 = f64::INFINITY;
    const NAN: f64 = f64::NAN;
    use Overflow::{Clamp, Ieee, Nan, Saturate};
    // What these give: overflow to nearest, overflow directed outward, and an infinite input.
    let table = [
        ("e5m2", Ieee, [INF, INF, INF]),
        ("e5m2", Nan, [NAN, NAN, INF]),
        ("e5m2", Saturate, [57344.0, 57344.0, INF]),
        ("e5m2", Clamp, [57344.0; 3]),
        ("e4m3fn", Ieee, [448.0, NAN, NAN]),
        ("e4m3fn", Nan, [NAN; 3]),
        ("e4m3fn", Saturate, [448.0; 3]),
        ("e4m3fn", Clamp, [448.0; 3]),
        ("e4m3fnuz", Ieee, [240.0, NAN, NAN]),
        ("e2m1", Ieee, [6.0; 3]),
        ("e2m1", Nan, [6.0; 3]),
        ("e3m2", Saturate, [28.0; 3]),
    ];
    for (name, policy, [nearest, outward, infinite]) in table {
        let (to, float) = (format(name), format(name).as_float().unwrap());
        let (up, down) = (Rounding::TowardPositive, Rounding::TowardNegative);
        for (sign, away, back) in [(1.0, up, down), (-1.0, down, up)] {
            let mut cases = vec![
                (1e6, Rounding::NearestEven, nearest),
                (1e6, Rounding::NearestAway, nearest),
                (1e6, Rounding::Stochastic, nearest),
                (1e6, away, outward),
                (1e6, back, float.largest()),
                (1e6, Rounding::TowardZero, float.largest()),
            ];
            cases.extend(Rounding::ALL.iter().map(|&rounding| (INF, rounding, infinite)));
            for ((runner, run), (size, rounding, expected)) in
                RUNNERS.into_iter().flat_map(|run| cases.iter().map(move |&case| (run, case)))
            {
                let cast = Cast::to(to).rounding(rounding).overflow(policy);
                let input = [((sign * size) as f32).to_bits().into()];
                let (codes, losses) = convert(run, cast, Format::FLOAT32, &input).unwrap();
                let (got, case) =
                    (decode(run, to, &codes)[0], format!("{runner}, {size}, {cast:?}"));
                assert!(
                    got == sign * expected || (got.is_nan() && expected.is_nan()),
                    "{got}: {case}"
                );
                assert_eq!(losses.overflowed == 0, size == INF && expected == INF, "{case}");
            }
        }
    }
}

#[test]
fn only_two_casts_keep_a_nan_payload() {
    for (runner, run) in RUNNERS {
        let cast = |from, to, code| {
            convert(run, Cast::to(format(to)), format(from), &[code]).unwrap().0[0]
        };
        assert_eq!(cast("f16", "f16", 0xFC01), 0xFC01, "{runner}");
        assert_eq!(cast("f64", "f64", 0x7FF0 << 48 | 1), 0x7FF0 << 48 | 1, "{runner}");
        assert_eq!(cast("bf16", "f32", 0xFF81), 0xFF81_0000, "{runner}");
        assert_eq!(cast("f16", "f32", 0xFC01), 0xFFC0_0000, "{runner}");
        assert_eq!(cast("bf16", "f64", 0xFF81), 0xFFF8 << 48, "{runner}");
        assert_eq!(cast("f32", "bf16", 0xFFC1_0000), 0x7FC0, "{runner}");
        assert_eq!(cast("f32", "e5m2", 0xFF80_0001), 0xFF, "{runner}");
        assert_eq!(cast("e4m3fnuz", "f32", 0x80), 0x7FC0_0000, "{runner}");
        assert_eq!(cast("f32", "custom:e5m2:nan=0x7D,0xFE", 0xFFC0_0000), 0xFE, "{runner}");
    }
}

#[test]
fn e8m0_has_no_zero_and_no_sign() {
    let values = [0.0, -0.0, 1e-60, 1.0, 1.5, 3.0, 1.499, -1.0, 2f64.powi(127)];
    for (runner, run) in RUNNERS {
        let codes = encode(run, Cast::to(Format::FLOAT8_E8M0FNU), &values);
        assert_eq!(codes, [0, 0, 0, 127, 128, 129, 127, 255, 254], "{runner}");
    }
}

fn stochastic(to: Format, seed: u64) -> Cast {
    Cast::to(to).rounding(Rounding::Stochastic).seed(seed)
}

/// ±1 for each of `len` fair coins, tossed by rounding a tie.
fn coins(run: Run, seed: u64, first_index: u64, len: usize) -> Vec<f64> {
    let cast = stochastic(Format::BFLOAT16, seed).first_index(first_index);
    let codes = convert(run, cast, Format::FLOAT32, &vec![0x3F80_8000; len]).unwrap().0;
    codes.into_iter().map(|code| if code == 0x3F81 { 1.0 } else { -1.0 }).collect()
}

#[test]
fn stochastic_rounding_is_unbiased() {
    const LEN: usize = 20_000;
    let cases = [
        ("bf16", 1.001, 1.0 / 128.0),
        ("f16", -3e-8, 2f64.powi(-24)),
        ("e4m3fn", 440.0, 32.0),
        ("e4m3fn", 1e-5, 1.0 / 512.0),
        ("e2m1", -2.9, 1.0),
        ("e8m0", 5.0, 4.0),
        ("int8", -7.25, 1.0),
    ];
    for (runner, run) in RUNNERS {
        for (seed, (name, value, gap)) in (0..).zip(cases) {
            let input = vec![(value as f32).to_bits().into(); LEN];
            let to = format(name);
            let codes = convert(run, stochastic(to, seed), Format::FLOAT32, &input).unwrap().0;
            let mean = decode(run, to, &codes).iter().sum::<f64>() / LEN as f64;
            let chance = (value / gap).abs().fract();
            let deviation = gap * (chance * (1.0 - chance) / LEN as f64).sqrt();
            assert!((mean - value).abs() < 4.0 * deviation, "{runner}, {name}: {mean} for {value}");
        }
    }
}

#[test]
fn stochastic_rounding_never_overflows_by_chance() {
    for (runner, run) in RUNNERS {
        let cast = stochastic(Format::FLOAT16, 1);
        assert_eq!(encode(run, cast, &[65519.0; 200]), [0x7BFF; 200], "{runner}");
        assert_eq!(encode(run, cast, &[65520.0; 200]), [0x7C00; 200], "{runner}");
    }
}

#[test]
fn stochastic_rounding_is_the_same_however_the_work_is_split() {
    let mut rng = fastrand::Rng::with_seed(3);
    let input: Vec<u64> = (0..300_000).map(|_| (rng.f32() * 6.0).to_bits().into()).collect();
    for to in [Format::BFLOAT16, Format::FLOAT6_E2M3FN, Format::INT8] {
        let first = (1 << 32) - 100_001;
        let cast = |start: usize| stochastic(to, 9).first_index(first + start as u64);
        let whole = convert(RUNNERS[1].1, cast(0), Format::FLOAT32, &input).unwrap().0;
        let mut start = 0;
        while start < input.len() {
            let end = input.len().min(start + 1 + (rng.usize(..1 << 16) >> rng.u32(..16)));
            let (runner, run) = RUNNERS[rng.usize(..2)];
            let piece = convert(run, cast(start), Format::FLOAT32, &input[start..end]).unwrap().0;
            assert!(piece == whole[start..end], "{runner}, {to}, {start}..{end}");
            start = end;
        }
    }
}

#[test]
fn stochastic_bits_match_the_test_vectors() {
    // The table in docs/formats.md: a seed, an index, and the bits of that element and the next.
    let vectors: [(u64, u64, [u64; 2]); 4] = [
        (0, 0, [0x340C, 0x722A]),
        (1, 0, [0xB03B, 0x4957]),
        (42, 1_000_001, [0x36BA, 0x4105]),
        (u64::MAX, 1 << 40, [0xFB75, 0xF8F2]),
    ];
    for (runner, run) in RUNNERS {
        for (seed, first, bits) in vectors {
            for (index, random) in (0..2).map(|n| (first + n, bits[n as usize])) {
                // bfloat16 drops 16 bits, and goes up when those and the random ones carry.
                let cast = stochastic(Format::BFLOAT16, seed).first_index(index);
                let round =
                    |low: u64| convert(run, cast, Format::FLOAT32, &[0x3F80_0000 + low]).unwrap().0;
                let sides = [round(0xFFFF - random), round(0x1_0000 - random)];
                assert_eq!(sides, [[0x3F80], [0x3F81]], "{runner}, seed {seed}, index {index}");
            }
        }
    }
}

#[test]
fn neighbouring_indices_and_seeds_do_not_correlate() {
    for ((runner, run), len) in RUNNERS.into_iter().zip([1 << 11, 1 << 16]) {
        // In standard deviations, of which 4.5 are passed once in 150,000 tries.
        let score = |a: &[f64], b: &[f64]| {
            a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>().abs() / (len as f64).sqrt()
        };
        for seed in [0, 1, u64::from(u32::MAX), u64::MAX] {
            let base = coins(run, seed, 0, len);
            assert!(score(&base, &vec![1.0; len]) < 4.5, "{runner}: seed {seed} is unfair");
            // No tensor is longer than this. From 2^53 apart, indices do correlate a little.
            for lag in (1..8).chain((3..50).map(|bit| 1 << bit)) {
                let later = coins(run, seed, lag, len);
                assert!(score(&base, &later) < 4.5, "{runner}: seed {seed}, {lag} indices on");
                // A weak hash gives the next seed the same stream, or that stream shifted.
                let other = coins(run, seed.wrapping_add(lag), 0, len + 2);
                for shift in 0..3 {
                    assert!(score(&base, &other[shift..]) < 4.5, "{runner}: seed {seed} + {lag}");
                    assert!(score(&base[shift..], &other) < 4.5, "{runner}: seed {seed} + {lag}");
                }
            }
        }
    }
}
