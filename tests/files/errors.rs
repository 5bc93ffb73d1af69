//! The relative error that a conversion reports.

use narrowcast::files::{self, Checkpoint, Patterns};
use safetensors::Dtype;

use crate::support::*;

#[test]
fn the_error_is_what_compare_finds() {
    let dir = Scratch::new();
    let wide: Vec<_> = random(77, 4).into_iter().map(f64::from).collect();
    let arrays = named([
        ("slabs.weight", weights(&[300, 512], 1)),
        ("ragged.weight", f32s(&[7, 45], &random(315, 2))),
        ("wide.weight", array(Dtype::F64, &[7, 11], bytemuck::cast_slice(&wide))),
        ("zeros.weight", f32s(&[2, 16], &[0.0; 32])),
        ("ids", array(Dtype::I8, &[2], [1, 2])),
    ]);
    dir.save("in.safetensors", &arrays);
    dir.convert("in.safetensors", "fp8.safetensors", &to("fp8-row *.weight")).unwrap();
    let casts = ["fp16", "bf16", "e4m3fn", "e4m3fnuz", "e5m2 --fake-quant"];
    let schemes = ["nvfp4", "nvfp4 --fake-quant", "mxfp4", "fp8-tensor", "fp8-block", "w8a8"];
    for input in ["in.safetensors", "fp8.safetensors"] {
        for target in casts.into_iter().chain(schemes) {
            let options = to(&format!("{target} *.weight --force"));
            let report = dir.convert(input, "out.safetensors", &options).unwrap();
            let [a, b] = [input, "out.safetensors"].map(|n| Checkpoint::open(dir.path(n)).unwrap());
            let rows = files::compare(&a, &b, &Patterns::default(), &()).unwrap();
            let mut total = files::Difference::default();
            let agree = |ours: f64, theirs: f64| {
                assert!((ours - theirs).abs() <= 1e-12 * theirs, "{target}: {ours} {theirs}");
            };
            for (row, error) in rows.iter().zip(&report.errors) {
                assert_eq!(error.is_none(), row.original.unwrap().name() == "ids");
                if let Some(error) = error {
                    agree(error.relative_rms(), row.difference.unwrap().relative_rms());
                    total += row.difference.unwrap();
                }
            }
            assert!(report.relative_rms() > 0.0, "{target}");
            agree(report.relative_rms(), total.relative_rms());
        }
    }
}

#[test]
fn the_error_leaves_out_nan_and_infinity() {
    let dir = Scratch::new();
    // float16 has no 2049, and the tie goes to 2048.
    dir.save("in.safetensors", &named([("a", f32s(&[3], &[2049.0, f32::NAN, f32::INFINITY]))]));
    let report = dir.convert("in.safetensors", "out.safetensors", &to("fp16")).unwrap();
    assert_eq!(report.relative_rms(), 1.0 / 2049.0);
}
