//! Exact numbers, single codes, and rounding one number.

mod numbers_support;

use std::num::FpCategory;

use narrowcast::{Cast, Code, Fields, Format, Number, Overflow, Rounding};
use numbers_support::{RUNNERS, codes_of, convert, decode, floats, format};

fn number(text: &str) -> Number {
    text.parse().unwrap()
}

fn bits(cast: Cast, text: &str) -> u64 {
    cast.encode(number(text)).unwrap().0.bits()
}

/// Up to 600 codes of each real format, with those at the ends of a float's range.
fn samples() -> impl Iterator<Item = Code> {
    let others =
        Format::ALL.iter().filter(|format| format.as_float().is_none() && !format.is_complex());
    floats().chain(others.copied()).flat_map(|format| {
        let mut codes = codes_of(format);
        fastrand::Rng::with_seed(1).shuffle(&mut codes);
        codes.truncate(600);
        codes.extend(format.as_float().into_iter().flat_map(|float| [0, 1, float.largest_code()]));
        codes.into_iter().map(move |bits| Code::new(format, bits).unwrap())
    })
}

#[test]
fn fields_split_and_join() {
    let fields = Fields { sign: 1, exponent: 129, mantissa: 0x48_0000 };
    assert_eq!(Code::from_fields(Format::FLOAT32, fields).unwrap().value(), number("-6.25"));
    for code in samples() {
        let joined = code.fields().map(|fields| Code::from_fields(code.format(), fields).unwrap());
        assert_eq!(joined, code.format().as_float().map(|_| code));
    }
}

#[test]
fn codes_and_fields_out_of_range_are_refused() {
    let join = |name, sign, exponent, mantissa| {
        Code::from_fields(format(name), Fields { sign, exponent, mantissa })
            .unwrap_err()
            .to_string()
    };
    assert_eq!(join("f32", 2, 0, 0), "0x2 is not a sign of float32, whose largest is 0x1");
    assert_eq!(join("f16", 0, 32, 0), "0x20 is not an exponent of float16, whose largest is 0x1F");
    assert!(join("e4m3", 0, 0, 8).contains("not a mantissa"));
    assert!(join("e8m0", 1, 0, 0).contains("not a sign"));
    assert!(join("e8m0", 0, 0, 1).contains("not a mantissa"));
    assert!(join("int8", 0, 0, 0).contains("no exponent"));
    for (name, bits) in [("e2m1", 16), ("bool", 2), ("int8", 256), ("complex32", 0)] {
        assert!(Code::new(format(name), bits).is_err(), "{name}");
    }
}

#[test]
fn values_classes_and_neighbours_agree_with_rusts_floats() {
    let edges = [0.0, 5e-324, f64::MIN_POSITIVE, f64::MAX, f64::INFINITY, f64::NAN];
    let values = codes_of(Format::FLOAT64).into_iter().map(f64::from_bits).chain(edges);
    for x in values.flat_map(|x| [x, -x]) {
        let code = Code::new(Format::FLOAT64, x.to_bits()).unwrap();
        assert_eq!(code.classify(), x.classify());
        let moved = |next: f64| (next != x && !x.is_nan()).then_some(next.to_bits());
        assert_eq!(code.next_up().map(Code::bits), moved(x.next_up()), "{x:e}");
        assert_eq!(code.next_down().map(Code::bits), moved(x.next_down()), "{x:e}");
        assert_eq!(format!("{:>30.20e}", code.value()), format!("{x:>30.20e}"));
        assert_eq!(format!("{:.0e}", code.value()), format!("{x:.0e}"));
    }
}

#[test]
fn stepping_up_visits_every_value_in_order() {
    let small = floats().filter(|format| format.bits() <= 12);
    for format in small.chain([Format::INT4, Format::INT8, Format::UINT8, Format::BOOL]) {
        let mut expected = decode(RUNNERS[0].1, format, &codes_of(format));
        expected.retain(|value| !value.is_nan());
        expected.sort_by(f64::total_cmp);
        expected.dedup();
        let walk = |from: f64, step: fn(Code) -> Option<Code>| -> Vec<f64> {
            let start = Cast::to(format).encode(from).unwrap().0;
            let codes = std::iter::successors(Some(start), |&code| step(code));
            codes.take(5000).map(|code| code.value().to_f64()).collect()
        };
        assert_eq!(walk(expected[0], Code::next_up), expected, "{format}");
        expected.reverse();
        assert_eq!(walk(expected[0], Code::next_down), expected, "{format}");
    }
}

#[test]
fn an_exact_value_prints_and_encodes_back() {
    for code in samples().filter(|code| code.classify() != FpCategory::Nan) {
        let (text, cast) =
            (code.value().to_string(), Cast::to(code.format()).overflow(Overflow::Error));
        assert_eq!(cast.encode(number(&text)).unwrap(), (code, Default::default()), "{text}");
    }
}

#[test]
fn decimals_round_as_rusts_parser_does() {
    let mut rng = fastrand::Rng::with_seed(8);
    for _ in 0..5000 {
        let digits: String = (0..rng.usize(1..40)).map(|_| rng.digit(10)).collect();
        let exponent = if rng.bool() { rng.i32(-345..310) } else { rng.i32(-50..42) };
        let text = format!("-0.{digits}e{exponent}");
        assert_eq!(
            number(&text).to_f64().to_bits(),
            text.parse::<f64>().unwrap().to_bits(),
            "{text}"
        );
        let single = text.parse::<f32>().unwrap().to_bits();
        assert_eq!(bits(Cast::to(Format::FLOAT32), &text), u64::from(single), "{text}");
    }
}

#[test]
fn the_last_of_thousands_of_digits_decides_a_tie() {
    let (bf16, zeros) = (Cast::to(Format::BFLOAT16), "0".repeat(9000));
    assert_eq!(bits(bf16, &format!("1.00390625{zeros}")), 0x3F80);
    assert_eq!(bits(bf16, &format!("1.00390625{zeros}1")), 0x3F81);
    assert_eq!(bits(bf16, &format!("1.01171874{}", "9".repeat(9000))), 0x3F81);
    assert_eq!(bits(bf16.rounding(Rounding::TowardPositive), &format!("1.{zeros}1")), 0x3F81);
    assert_eq!(bits(bf16.rounding(Rounding::TowardPositive), "1e-10000"), 1);
    assert_eq!(bits(bf16.rounding(Rounding::TowardZero), "1e10000"), 0x7F7F);
}

#[test]
fn ratios_round_as_ieee_division_does() {
    let mut rng = fastrand::Rng::with_seed(9);
    for _ in 0..2000 {
        let (above, below) = (rng.i32(..), rng.i32(..) >> rng.u32(..31) | 1);
        let ratio = Number::ratio(above.into(), below.into()).unwrap();
        assert_eq!(ratio.to_f64(), f64::from(above) / f64::from(below));
        assert_eq!(number(&ratio.to_string()), ratio);
    }
    assert!(Number::ratio(1, 0).is_err());
}

#[test]
fn one_number_rounds_as_it_does_in_a_slice() {
    let mut rng = fastrand::Rng::with_seed(10);
    for &to in Format::ALL.iter().filter(|format| !format.is_complex()) {
        for _ in 0..300 {
            let x = (rng.f64() - 0.5) * 2f64.powi(rng.i32(-30..130) >> rng.u32(..4));
            let policies = Overflow::ALL.iter().filter(|policy| policy.applies_to(to));
            let cast = Cast::to(to).overflow(*rng.choice(policies.collect::<Vec<_>>()).unwrap());
            let cast =
                cast.rounding(*rng.choice(Rounding::ALL).unwrap()).seed(1).first_index(rng.u64(..));
            let alone = cast.encode(x).ok().map(|(code, losses)| (vec![code.bits()], losses));
            assert_eq!(
                alone,
                convert(RUNNERS[1].1, cast, Format::FLOAT64, &[x.to_bits()]).ok(),
                "{x} {cast:?}"
            );
        }
    }
}

#[test]
fn a_scalar_that_does_not_fit_an_integer_needs_a_policy() {
    let (int8, uint64) = (Cast::to(Format::INT8), Cast::to(Format::UINT64));
    assert_eq!(bits(int8, "127.49"), 127);
    assert_eq!(bits(uint64, "18446744073709551615"), u64::MAX);
    for text in ["127.5", "-129", "inf", "nan", "1e9999"] {
        assert!(
            int8.encode(number(text)).unwrap_err().to_string().ends_with("has no value in int8")
        );
    }
    assert!(uint64.encode(-1).is_err());
    assert_eq!(bits(int8.overflow(Overflow::Saturate), "-inf"), 0x80);
    assert!(int8.overflow(Overflow::Saturate).encode(f32::NAN).is_err());
    assert!(int8.overflow(Overflow::Ieee).encode(1).is_err());
    // 10^64 is a multiple of 2^64, so only the last digits are left.
    let wrap = uint64.overflow(Overflow::Wrap);
    assert_eq!(bits(wrap, &format!("1{}12345.5", "0".repeat(70))), 12346);
    assert_eq!(bits(wrap, &format!("-1{}2.5", "0".repeat(70))), u64::MAX - 1);
}

#[test]
fn numbers_read_as_people_write_them() {
    let spellings = [
        ("1000", " +1_000\r\n|1E3|1e+3|1000.|.1e4|2000/2|1 / 0.001"),
        ("-0.125", "−0.125|-.125|-1/8|1/-8|-2^-3|-2**-3|-125e-3"),
        ("-0", "-0.0|-0e5|0/-1"),
        ("1/3", "2/6|0.1/0.3"),
        ("-inf", "-Infinity|-∞|-INF"),
        ("NaN", "nan|-NaN"),
    ];
    for (expected, texts) in spellings {
        texts.split('|').for_each(|text| assert_eq!(number(text).to_string(), expected, "{text}"));
    }
    let refusal = |text: &str| text.parse::<Number>().unwrap_err().to_string();
    for text in
        ["", ".", "-", "1,5", "1e", "e5", "--1", "1.2.3", "1/2/3", "0x10", "1 2", "inf/2", "١"]
    {
        assert!(refusal(text).contains("is not a number"), "{text}");
    }
    assert_eq!(refusal("1/0"), r#""1/0" divides by zero"#);
    assert!(refusal("1e99999999999999999999").ends_with("an exponent beyond ±10000"));
    assert_eq!(refusal(&"1".repeat(1 << 20)), "a number has at most 10000 bytes, not 1048576");
}

#[test]
fn arithmetic_and_order_are_those_of_floats_where_those_are_exact() {
    let values = [0.0, -0.0, 0.5, -2.0, 8.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let same = |exact: Number, float: f64| {
        exact.to_f64() == float || (exact.to_f64().is_nan() && float.is_nan())
    };
    for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
        let (x, y) = (Number::from(a), Number::from(b));
        assert_eq!(x.partial_cmp(&y), a.partial_cmp(&b), "{a} and {b}");
        assert!(same(&x - &y, a - b) && same(&x / &y, a / b), "{a} and {b}");
    }
    assert!(number("1e400") < number("inf") && number("0.1") < Number::from(0.1));
}
