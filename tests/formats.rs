//! Names, custom formats, and the properties of formats.

mod numbers_support;

use std::{fmt::Debug, str::FromStr};

use narrowcast::{Block, Error, FloatFormat, Format, Overflow, Rounding, Scheme, Specials, Target};
use numbers_support::{RUNNERS, codes_of, decode, floats, format};

fn refusal<T: FromStr<Err = Error> + Debug>(text: &str) -> String {
    text.parse::<T>().unwrap_err().to_string()
}

#[test]
fn every_name_parses_back_in_any_case() {
    for known in Format::ALL.iter().copied().chain(floats()) {
        assert_eq!(format(&known.to_string()), known);
        assert_eq!(format(&format!(" {known}\r\n").to_uppercase()), known);
    }
    for &(name, scheme) in Scheme::PRESETS {
        assert_eq!(scheme.to_string(), name);
        assert_eq!(
            name.to_uppercase().replace('-', "_").parse::<Target>().unwrap(),
            Target::Scheme(scheme)
        );
    }
    assert!(
        Rounding::ALL.iter().all(|mode| mode.to_string().parse::<Rounding>().unwrap() == *mode)
    );
    assert!(
        Overflow::ALL
            .iter()
            .all(|policy| policy.to_string().parse::<Overflow>().unwrap() == *policy)
    );
    assert_eq!("Toward-Zero".parse::<Rounding>().unwrap(), Rounding::TowardZero);
}

#[test]
fn aliases_name_what_people_mean() {
    let aliases = [
        (Format::FLOAT64, "f64 fp64 double np.float64"),
        (Format::FLOAT32, "f32 FP32 float single torch.float"),
        (Format::FLOAT16, "f16 fp16 half torch.half"),
        (Format::BFLOAT16, "bf16 torch.bfloat16 ml_dtypes.bfloat16 jnp.bfloat16"),
        (Format::FLOAT8_E4M3FN, "fp8 e4m3 e4m3fn fp8_e4m3 fp8-e4m3 fp8_e4m3fn F8_E4M3"),
        (Format::FLOAT8_E4M3, "float8_e4m3 ml_dtypes.float8_e4m3"),
        (Format::FLOAT8_E5M2, "e5m2 fp8_e5m2 F8_E5M2"),
        (Format::FLOAT8_E4M3FNUZ, "e4m3fnuz F8_E4M3FNUZ"),
        (Format::FLOAT8_E8M0FNU, "e8m0 F8_E8M0"),
        (Format::FLOAT6_E3M2FN, "e3m2 fp6_e3m2 F6_E3M2"),
        (Format::FLOAT4_E2M1FN, "fp4 F4 e2m1 float4_e2m1"),
        (Format::INT64, "i64 torch.int64"),
        (Format::UINT8, "U8"),
        (Format::COMPLEX64, "c64"),
    ];
    for (expected, names) in aliases {
        names.split(' ').for_each(|name| assert_eq!(format(name), expected, "{name}"));
    }
}

#[test]
fn an_unknown_name_suggests_the_nearest() {
    assert_eq!(
        refusal::<Format>("bflaot16"),
        r#"unknown format "bflaot16"; did you mean bfloat16?"#
    );
    assert!(refusal::<Format>("float8_e4m3fnz").ends_with("float8_e4m3fnuz?"));
    assert!(refusal::<Target>("mxfp44").ends_with("mxfp4?"));
    assert!(refusal::<Target>("flaot32").ends_with("float32?"));
    assert!(refusal::<Scheme>("fp8-rows").ends_with("fp8-row?"));
    assert!(refusal::<Rounding>("nearest").ends_with("nearest_even?"));
    assert!(refusal::<Overflow>("saturating").ends_with("saturate?"));
    assert!(refusal::<Format>("\u{1b}[2J").starts_with(r#"unknown format "\u{1b}[2J""#));
    assert!(refusal::<Target>(&"x".repeat(1 << 20)).len() < 200);
}

#[test]
fn custom_formats_take_their_defaults_and_options() {
    let float = |name| format(name).as_float().unwrap();
    assert_eq!(float("custom:e6m5"), FloatFormat::new(6, 5, Specials::Ieee, None).unwrap());
    assert_eq!((float("custom:e6m5").bias(), float("custom:e6m5:fnuz").bias()), (31, 32));
    assert_eq!(format("custom:e4m3:fn"), Format::FLOAT8_E4M3FN);
    assert_eq!(format("custom:e4m3:bias=11:fnuz"), Format::FLOAT8_E4M3B11FNUZ);
    assert_eq!(format("custom:e8m7:nan=0x7FC0"), Format::BFLOAT16);
    assert_eq!(format("custom:e11m52"), Format::FLOAT64);
    assert_eq!(float("custom:e3m3:fn:bias=-2").largest(), 896.0);
    let storage = ["custom:e2m2", "custom:e6m5", "custom:e8m10", "custom:e9m40"];
    assert_eq!(storage.map(|name| format(name).storage_bits()), [5, 16, 32, 64]);
}

#[test]
fn impossible_formats_and_schemes_are_refused_with_the_reason() {
    let formats = [
        ("custom:e0m3", "1 to 11 exponent bits"),
        ("custom:e8m53", "at most 52 mantissa bits"),
        ("custom:e5m0", "infinity and NaN need"),
        ("custom:e1m0:fn", "no number but zero"),
        ("custom:e11m52:fn", "float64 does not hold"),
        ("custom:e4m3:bias=2000000000", "float64 does not hold"),
        ("custom:e4m3:nan=0x01", "0x1 is not a NaN"),
        ("custom:e4m3:nan=0x17F", "0x17F is not a NaN"),
        ("custom:e4m3:fn:none", "write it as"),
        ("custom:4,3", "write it as"),
        ("custom:e4m3:fnuzz", "did you mean fnuz?"),
    ];
    for (name, why) in formats {
        assert!(refusal::<Target>(name).contains(why), "{name}: {}", refusal::<Target>(name));
    }
    let schemes = [
        ("f16/1x32/f32", "cannot be an element"),
        ("e8m0/1x32/f32", "cannot be an element"),
        ("uint8/1x32/f32", "cannot be an element"),
        ("custom:e4m3:bias=20/1x32/f32", "at least 2"),
        ("int8/1x32/e8m0", "f32, pow2, bf16 or f16 scales only"),
        ("e4m3/0x32/f32", "is not a block"),
        ("e4m3/1x32/flor", "did you mean floor?"),
        ("e4m3/1x32", "ELEMENT/BLOCK/SCALE"),
    ];
    for (name, why) in schemes {
        assert!(refusal::<Target>(name).contains(why), "{name}: {}", refusal::<Target>(name));
    }
}

#[test]
fn blocks_and_schemes_print_as_they_parse() {
    for (text, block) in
        [("1x32", Block::new(1, 32)), (" 1 × ALL", Block::ROW), ("all", Block::TENSOR)]
    {
        assert_eq!(text.parse::<Block>().unwrap(), block);
    }
    let print = |text: &str| text.parse::<Scheme>().unwrap().to_string();
    assert_eq!(print("e4m3/1xall/f32"), "fp8-row");
    assert_eq!(print("e5m2/64x64/pow2"), "float8_e5m2/64x64/pow2");
}

#[test]
fn properties_agree_with_the_values_of_the_codes() {
    for format in floats().filter(|format| format.bits() <= 16) {
        let (float, values) =
            (format.as_float().unwrap(), decode(RUNNERS[0].1, format, &codes_of(format)));
        let positive: Vec<_> =
            values.iter().copied().filter(|x| x.is_finite() && *x > 0.0).collect();
        assert_eq!(float.smallest_positive(), positive[0], "{format}");
        assert_eq!(float.largest(), positive[positive.len() - 1], "{format}");
        assert!(
            positive.windows(2).all(|pair| float.ulp(pair[0]) == pair[1] - pair[0]),
            "{format}"
        );
        assert_eq!(float.has_infinity(), values.contains(&f64::INFINITY), "{format}");
        assert_eq!(float.has_nan(), values.iter().any(|x| x.is_nan()), "{format}");
        assert_eq!(
            float.has_negative_zero(),
            values.iter().any(|x| x.to_bits() == 1 << 63),
            "{format}"
        );
    }
    let range = |format: Format| format.as_integer().map(|integer| (integer.min(), integer.max()));
    assert_eq!(range(Format::INT4), Some((-8, 7)));
    assert_eq!(range(Format::UINT64), Some((0, u64::MAX.into())));
    assert_eq!((Format::COMPLEX32.part(), Format::COMPLEX32.bits()), (Format::FLOAT16, 32));
}

#[test]
fn the_ulp_is_right_at_the_edges() {
    let ulp = |name, x: f64| format(name).as_float().unwrap().ulp(x);
    assert_eq!(ulp("f32", 2f64.powi(100).next_down()), 2f64.powi(76));
    assert_eq!(ulp("f32", -(2f64.powi(100))), 2f64.powi(77));
    assert_eq!(ulp("f16", -0.0), 2f64.powi(-24));
    assert_eq!(ulp("f16", 1e-300), 2f64.powi(-24));
    assert_eq!(ulp("f16", 1e6), 512.0);
    assert_eq!(ulp("f64", 0.0), 5e-324);
    assert_eq!(ulp("f64", f64::MAX), f64::MAX - f64::MAX.next_down());
    assert_eq!(ulp("custom:e11m4:bias=1070", f64::from_bits(0x3FF)), f64::from_bits(0x20));
    assert!([f64::INFINITY, f64::NEG_INFINITY, f64::NAN].iter().all(|&x| ulp("bf16", x).is_nan()));

    let (bf16, mut gaps) = (Format::BFLOAT16.as_float().unwrap(), [0.0; 2]);
    bf16.ulps(&[1f32, 256.0], &mut gaps).unwrap();
    assert_eq!(gaps, [0.0078125, 2.0]);
    let error = bf16.ulps(&[1f32], &mut gaps).unwrap_err();
    assert_eq!(error.to_string(), "the output has 2 elements, but the input has 1");
}
