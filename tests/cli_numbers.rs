//! The `explain` and `formats` commands.
#![cfg(feature = "cli")]

mod numbers_support;

use std::{num::FpCategory, process::Command};

use narrowcast::{Code, Format, Scheme};
use numbers_support::{RUNNERS, codes_of, decode, floats};

/// The exit status, and the lines of stdout then stderr with their runs of spaces closed up.
fn run(arguments: &str) -> (i32, Vec<String>) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_narrowcast")).args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    (output.status.code().unwrap(), lines.collect())
}

#[track_caller]
fn assert_prints(arguments: &str, expected: &[impl AsRef<str>]) {
    let (status, lines) = run(arguments);
    assert_eq!(status, 0, "{arguments}: {lines:#?}");
    for line in expected.iter().map(AsRef::as_ref) {
        assert!(
            lines.iter().any(|printed| printed == line),
            "{arguments}: no {line:?} in {lines:#?}"
        );
    }
}

#[test]
fn explain_sets_the_common_formats_side_by_side() {
    assert_prints(
        "explain 0.1",
        &[
            "float64 0.10000000000000001 5.55e-18 5.55e-17 1.39e-17 rounded up",
            "bfloat16 0.10009765625 9.77e-5 9.77e-4 4.88e-4 rounded up",
            "float4_e2m1fn 0 1.00e-1 1.00e0 5.00e-1 underflowed to zero",
            "bfloat16 0.099609375 0.1005859375",
            "bfloat16 0x3DCD 0 01111011 1001101",
        ],
    );
    assert_prints(
        "explain 70000",
        &[
            "float16 inf - - - overflowed to infinity",
            "float8_e4m3fn 448 6.96e4 9.94e-1 3.20e1 overflowed, held at the limit",
        ],
    );
}

#[test]
fn explain_takes_every_kind_of_number() {
    assert_prints("explain -6.25", &["float32 -6.25 0 0 4.77e-7 exact"]);
    assert_prints("explain -1e-8", &["float16 -0 1.00e-8 1.00e0 5.96e-8 underflowed to zero"]);
    assert_prints("explain 1e-400", &["float64 0 1.00e-400 1.00e0 4.94e-324 underflowed to zero"]);
    assert_prints(
        "explain -inf",
        &["float16 -inf - - - exact", "float8_e4m3fn NaN - - - overflowed to NaN"],
    );
    assert_prints("explain nan", &["float16 NaN - - - not a number", "float4_e2m1fn no value"]);
    assert_prints("explain 0", &["float16 0 0 0 5.96e-8 exact"]);
    assert_prints("explain --format f16 -1/3 --rounding toward_negative", &["code 0xB556"]);
    assert_prints("explain 0.99999999999999999999 --format bf16", &["ulp 0.00390625 (2^-8)"]);
    assert_prints(
        "explain 300 --format int8 --format uint8 --overflow saturate",
        &["value 127", "value 255"],
    );
}

#[test]
fn explain_takes_a_code() {
    assert_prints(
        "explain 0xC0C80000 --format f32",
        &["value -6.25", "fields sign 1, exponent 129, mantissa 0x480000", "formula -1.5625 × 2^2"],
    );
    assert_prints(
        "explain 0x0001 --format f16",
        &["exactly 0.000000059604644775390625", "class subnormal"],
    );
    assert_prints("explain 0b0111 --format fp4", &["value 6", "next down 4 (0x6)", "next up none"]);
}

#[test]
fn mistakes_are_named() {
    let mistakes = [
        ("explain 0,1", 2, "is not a number"),
        ("explain 1/0", 2, "divides by zero"),
        ("explain 1e999999999", 2, "exponent beyond"),
        ("explain 0x3DCD", 2, "with --format"),
        ("explain 0x3DCD --format e4m3", 2, "whose largest is 0xFF"),
        ("explain 0xZZ --format e4m3", 2, "is not a code"),
        ("explain 1 --overflow wrap", 2, "does not apply"),
        ("explain 300 --format int8", 1, "does not fit int8, which holds -128 to 127"),
        ("explain nan --format fp4", 1, "NaN has no value in float4_e2m1fn"),
        ("formats bflaot16", 2, "did you mean bfloat16?"),
    ];
    for (arguments, expected, why) in mistakes {
        let (status, lines) = run(arguments);
        assert!(status == expected && lines[0].contains(why), "{arguments}: {status}, {lines:?}");
    }
}

#[test]
fn formats_lists_and_describes_everything() {
    let (_, lines) = run("formats");
    let presets = Scheme::PRESETS.iter().map(|(name, _)| name.to_string());
    for name in Format::ALL.iter().map(Format::to_string).chain(presets) {
        assert!(lines.iter().any(|line| line.starts_with(&format!("{name} "))), "{name}");
        let (status, described) = run(&format!("formats {name}"));
        assert!(status == 0 && described[0].starts_with(&name), "{name}");
    }
    assert_prints("formats bf16", &["layout s eeeeeeee mmmmmmm", "values per binade 128"]);
    assert_prints("formats nvfp4", &["bits per value 4.5", "one scale per 1x16 block"]);
    let bars = [
        format!("2^1 ┤ {}", "█".repeat(16)),
        format!("2^-1 ┤{}{}", "░".repeat(16), "█".repeat(48)),
    ];
    assert_prints("formats fp4", &bars);
}

#[test]
fn formats_counts_what_the_codes_hold() {
    use FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    let extreme = ["custom:e2m2:bias=-9", "custom:e3m2:fn:bias=20"].map(numbers_support::format);
    for format in floats().filter(|format| format.bits() <= 16).chain(extreme) {
        let (codes, (_, lines)) = (codes_of(format), run(&format!("formats {format}")));
        let printed = |label: &str| {
            lines.iter().find_map(|line| {
                line.strip_prefix(label)?.replace([',', ' '], "").parse::<usize>().ok()
            })
        };
        for (label, class) in [
            ("zero", Zero),
            ("subnormal", Subnormal),
            ("normal", Normal),
            ("infinite", Infinite),
            ("NaN", Nan),
        ] {
            let of_class =
                codes.iter().filter(|&&bits| Code::new(format, bits).unwrap().classify() == class);
            assert_eq!(printed(label), Some(of_class.count()), "{format}: {label}");
        }
        let values = decode(RUNNERS[1].1, format, &codes);
        assert_eq!(
            printed("first integer not held"),
            (1..).find(|&n| !values.contains(&(n as f64))),
            "{format}"
        );
    }
}
