//! The scalar types.

mod numbers_support;

use std::collections::HashSet;

use narrowcast::{
    Cast, Code, F4E2M1, F6E2M3, F6E3M2, F8E3M4, F8E4M3, F8E4M3B11Fnuz, F8E4M3Fnuz, F8E4M3Ieee,
    F8E5M2, F8E5M2Fnuz, F8E8M0, Number, Overflow,
};
use numbers_support::{RUNNERS, codes_of, decode, encode};

macro_rules! each_type_matches_the_reference {
    ($($test:ident: $type:ident, $policy:ident;)*) => {$(
        #[test]
        fn $test() {
            let (format, run) = ($type::FORMAT, RUNNERS[0].1);
            let (float, cast) = (format.as_float().unwrap(), Cast::to(format).overflow(Overflow::$policy));
            let mut probes = vec![1e300, 1e-300, 0.0, f64::INFINITY];
            probes.extend(float.has_nan().then_some(f64::NAN));
            for (code, value) in (0..=u8::MAX).zip(decode(run, format, &codes_of(format))) {
                let x = $type::from_bits(code);
                assert_eq!((x.to_bits(), Code::from(x).bits()), (code, code.into()));
                assert_eq!(x.to_f32().is_sign_negative(), value.is_sign_negative());
                let classes = [value.is_nan(), value.is_infinite(), value.is_finite(), value == 0.0];
                assert_eq!([x.is_nan(), x.is_infinite(), x.is_finite(), x.is_zero()], classes);
                if !value.is_nan() {
                    assert_eq!(f64::from(x), value);
                    assert_eq!(x.to_string().parse::<$type>().unwrap(), x);
                }
                if value.is_finite() {
                    let tie = value.abs() + float.ulp(value) / 2.0;
                    let beside = [(tie as f32).next_down(), (tie as f32).next_up()].map(f64::from);
                    probes.extend([value, tie.next_down(), tie, tie.next_up(), beside[0], beside[1]]);
                }
            }
            let probes: Vec<_> = probes.into_iter().flat_map(|x| [x, -x]).collect();
            for (&x, code) in probes.iter().zip(encode(run, cast, &probes)) {
                let expected = $type::from_bits(code as u8);
                assert_eq!($type::from_f64(x).to_bits(), expected.to_bits(), "{x:e}");
                if f64::from(x as f32) == x {
                    assert_eq!($type::from_f32(x as f32), expected, "{x:e}");
                    assert_eq!(Number::from(x).to_string().parse::<$type>().unwrap(), expected, "{x:e}");
                }
            }
            let limits = [float.largest(), float.smallest_normal(), float.epsilon(), 1.0];
            assert_eq!([$type::MAX, $type::MIN_POSITIVE, $type::EPSILON, $type::ONE].map(f64::from), limits);
            assert_eq!($type::default().to_bits(), 0);
        }
    )*};
}

each_type_matches_the_reference! {
    e4m3: F8E4M3, Saturate;
    e5m2: F8E5M2, Ieee;
    ieee_e4m3: F8E4M3Ieee, Ieee;
    e3m4: F8E3M4, Ieee;
    e4m3fnuz: F8E4M3Fnuz, Saturate;
    e5m2fnuz: F8E5M2Fnuz, Saturate;
    e4m3b11fnuz: F8E4M3B11Fnuz, Saturate;
    e8m0: F8E8M0, Saturate;
    e2m3: F6E2M3, Saturate;
    e3m2: F6E3M2, Saturate;
    e2m1: F4E2M1, Saturate;
}

#[test]
fn constants_are_ocps() {
    const LARGEST: f32 = F8E4M3::from_f32(f32::INFINITY).to_f32();
    assert_eq!((LARGEST, F8E4M3::MIN.to_f32()), (448.0, -448.0));
    assert_eq!((F8E4M3::BIAS, F8E4M3::EXPONENT_BITS, F8E4M3::MANTISSA_BITS), (7, 4, 3));
    assert_eq!((F8E5M2::BIAS, F8E5M2::EXPONENT_BITS, F8E5M2::MANTISSA_BITS), (15, 5, 2));
    let e4m3 = [F8E4M3::MAX, F8E4M3::MIN_POSITIVE, F8E4M3::MIN_POSITIVE_SUBNORMAL, F8E4M3::NAN];
    assert_eq!(e4m3.map(F8E4M3::to_bits), [0x7E, 0x08, 0x01, 0x7F]);
    let e5m2 = [F8E5M2::MAX, F8E5M2::INFINITY, F8E5M2::NEG_INFINITY, F8E5M2::NAN, F8E5M2::ZERO];
    assert_eq!(e5m2.map(F8E5M2::to_bits), [0x7B, 0x7C, 0xFC, 0x7F, 0]);
    assert_eq!(F8E8M0::MIN.to_f32(), f32::MIN_POSITIVE / 2.0);
}

#[test]
fn arithmetic_promotes_to_f32() {
    let (a, b) = (F8E4M3::MAX, F8E4M3::from_f32(0.5));
    assert_eq!([a + b, a - b, a * a, a / b, -a], [448.5, 447.5, 200_704.0, 896.0, -448.0]);
    let mut sum = a * b + b;
    sum -= b;
    assert_eq!((sum, a / 7.0), (224.0, 64.0));
}

#[test]
fn equality_and_hashing_go_by_the_code() {
    assert_eq!(F8E5M2::from_f32(f32::NAN), F8E5M2::NAN);
    assert_ne!(F8E5M2::from_f32(-0.0), F8E5M2::ZERO);
    assert_eq!((0..=255).map(F8E4M3::from_bits).collect::<HashSet<_>>().len(), 256);
    // A cast from bytes can set the bits above a small format's code.
    assert_eq!((0..=255u8).map(bytemuck::cast::<_, F4E2M1>).collect::<HashSet<_>>().len(), 16);
    assert_eq!(bytemuck::cast::<_, F4E2M1>(0xF7u8).to_f32(), 6.0);
}

#[test]
fn parsing_rounds_once_and_printing_takes_options() {
    let parse = |text: &str| text.parse::<F8E4M3>().unwrap().to_f32();
    assert_eq!(parse("1.0625"), 1.0);
    assert_eq!(parse("1.06250000000000000000000001"), 1.125);
    assert_eq!([parse(" 1/3"), parse("-inf"), parse("1e999")], [0.34375, -448.0, 448.0]);
    assert!(parse("nan").is_nan() && "one".parse::<F8E4M3>().is_err());
    assert!("-1e-999".parse::<F8E8M0>().unwrap().is_nan());
    assert_eq!(format!("{:>7.2} {:?}", F8E4M3::from_f32(3.2), F8E5M2::ONE), "   3.25 1.0");
}

#[test]
fn nan_has_no_value_in_fp4() {
    assert_eq!(F4E2M1::checked_from_f32(f32::NAN), None);
    assert_eq!(F4E2M1::checked_from_f32(100.0), Some(F4E2M1::MAX));
    assert_eq!(F4E2M1::from_f32(f32::NAN), F4E2M1::ZERO);
    assert!("nan".parse::<F4E2M1>().is_err());
}

#[test]
fn slices_go_straight_into_convert() -> narrowcast::Result<()> {
    let values = [0.3f32, -1e9, 1e-9];
    let (codes, _) = narrowcast::convert_to_vec::<F8E5M2>(Cast::to(F8E5M2::FORMAT), &values)?;
    assert_eq!(codes, values.map(F8E5M2::from_f32));
    let mut other = [F8E4M3::ZERO; 3];
    narrowcast::convert(Cast::to(F8E4M3::FORMAT).overflow(Overflow::Saturate), &codes, &mut other)?;
    assert_eq!(other.map(f32::from), [0.3125, -448.0, 0.0]);
    Ok(())
}
