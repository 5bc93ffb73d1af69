//! The `bench` command's rows and refusals. No test here asks for any speed.
#![cfg(feature = "cli")]

use std::process::{Command, Output};

use serde_json::{Value, json};

fn bench(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_narrowcast"));
    command.args(["bench", "--milliseconds", "1"]).args(arguments.split(' ')).output().unwrap()
}

/// These fields of each row, once its times are seen to be there.
fn rows(arguments: &str, fields: &[&str]) -> Value {
    let output = bench(&format!("--json {arguments}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let pick = |row: &Value| {
        assert!(["seconds", "copy_seconds"].iter().all(|time| row[time].as_f64().unwrap() > 0.0));
        assert_eq!(row["steady"], row["spread"].as_f64().unwrap() <= 0.15);
        fields.iter().map(|field| row[field].clone()).collect::<Value>()
    };
    rows.iter().map(pick).collect()
}

#[test]
fn each_target_is_timed_at_each_size() {
    let fields = ["from", "to", "device", "path", "elements", "shape", "bytes"];
    assert_eq!(
        rows("--device cpu --to e4m3 --to mxfp4 --elements 8192 --shape 3x33", &fields),
        json!([
            ["float32", "float8_e4m3fn", "CPU", "cpu", 8192, [2, 4096], 40960],
            ["float32", "float8_e4m3fn", "CPU", "cpu", 99, [3, 33], 495],
            ["bfloat16", "mxfp4", "CPU", "cpu", 8192, [2, 4096], 16384 + 4096 + 256],
            ["bfloat16", "mxfp4", "CPU", "cpu", 99, [3, 33], 198 + 50 + 6],
        ])
    );
}

#[test]
fn schemes_go_both_ways_and_casts_there_and_back() {
    let fields = ["from", "to", "round_trip", "rounding", "bytes"];
    assert_eq!(
        rows("--device cpu --from nvfp4 --to f16 --elements 16", &fields),
        json!([["nvfp4", "float16", false, "nearest_even", 8 + 1 + 32]])
    );
    assert_eq!(
        rows("--device cpu --to bf16 --round-trip --rounding stochastic --elements 1", &fields),
        json!([["float32", "bfloat16", true, "stochastic", 8]])
    );
}

#[test]
fn a_gpu_adds_the_resident_and_host_paths() {
    assert_eq!(
        rows("--device gpu --to nvfp4 --elements 1001", &["path", "checked"]),
        json!([["cpu", null], ["resident", null], ["host", true], ["host", false]])
    );
    assert_eq!(
        rows("--device gpu --path resident --from mxfp6 --to f32 --elements 1", &["path"]),
        json!([["resident"]])
    );
}

#[test]
fn layouts_are_timed_on_the_cpu_and_on_buffers() {
    let arguments = "--device gpu --to mxfp8 --shape 64x96 --transposed --input-stride 128 --scale-layout tiled";
    assert_eq!(
        rows(arguments, &["path", "bytes"]),
        json!([["cpu", 6144 * 3 + 512], ["resident", 6144 * 3 + 512]])
    );
}

#[test]
fn with_no_formats_it_prints_a_table_of_usual_ones() {
    let text = String::from_utf8(bench("--device cpu --elements 64").stdout).unwrap();
    assert!(text.starts_with("from") && text.contains("of a copy") && text.contains("nvfp4"));
}

#[test]
fn mistakes_are_refused_with_the_reason() {
    for (arguments, status, reason) in [
        ("--elements 0", 2, "--elements"),
        ("--shape 0x4096", 2, "ROWSxCOLS"),
        ("--to e4m4", 2, "did you mean"),
        ("--from mxfp4 --to nvfp4", 2, "can only be dequantized"),
        ("--to bf16 --block 1x8", 2, "refine a scheme"),
        ("--from f64 --to mxfp8 --elements 32", 1, "cannot quantize float64"),
        ("--elements 18446744073709551615", 1, "fit in memory"),
    ] {
        let output = bench(&format!("--device cpu {arguments}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{arguments}: {message}");
        assert!(message.contains(reason), "{arguments}: {message}");
    }
}

#[test]
fn scaling_counting_and_data_refine_a_row() {
    let delayed = "--device gpu --path resident --to nvfp4 --scaling delayed --count-losses";
    let given = "--device cpu --from f32 --to fp8-tensor --scaling 4.5";
    for (options, data) in [(delayed, "quantized"), (given, "bfloat16")] {
        let arguments = format!("{options} --data {data} --elements 64");
        assert_eq!(rows(&arguments, &["elements"]), json!([[64]]));
    }
    for (options, advice) in [
        ("--to nvfp4 --scaling delayed", "needs --path resident"),
        ("--to nvfp4 --scaling supplied", "no scales to supply"),
        ("--to bf16 --scaling 4.5", "needs a scheme"),
        ("--from nvfp4 --data quantized", "do not apply to dequantizing"),
    ] {
        let output = bench(&format!("--device cpu {options}"));
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{options}");
    }
}
