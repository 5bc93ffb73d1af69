//! Inspecting and comparing.

use narrowcast::files::{Checkpoint, Options, Patterns, compare, inspect};
use narrowcast::{Block, Format, Scheme, Target};
use safetensors::Dtype;

use crate::support::*;

#[test]
fn inspect_finds_the_range_and_each_targets_losses() {
    let dir = Scratch::new();
    let values = [0.0, -3.0, 1000.0, 1.0625, 0.5f32.powi(12), f32::NAN, f32::INFINITY, 2.5];
    let ids = array(Dtype::I32, &[1], (-7i32).to_le_bytes());
    dir.save("in.safetensors", &named([("w", f32s(&[2, 4], &values)), ("x", ids)]));
    let input = Checkpoint::open(dir.path("in.safetensors")).unwrap();
    let targets = ["e4m3", "f32", "fp4", "fp8-row"].map(|name| name.parse().unwrap());
    let found = inspect(&input, &targets, &Patterns::default(), &()).unwrap();
    let [w, x] = ["w", "x"].map(|name| found.iter().find(|row| row.tensor.name() == name).unwrap());
    assert_eq!((x.range.extremes, x.trials.len()), (Some((-7.0, -7.0)), 0));
    assert_eq!((w.range.extremes, w.range.smallest), (Some((-3.0, 1000.0)), Some(0.5f64.powi(12))));
    assert_eq!((w.range.zeros, w.range.nan, w.range.infinite), (1, 1, 1));
    assert_eq!(w.range.exponents, [(-12, 1), (0, 1), (1, 2), (9, 1)].into());
    let summary = |at: usize| {
        let (losses, difference) = (w.trials[at].losses, w.trials[at].difference);
        (losses.overflowed, losses.became_zero, losses.nan, difference.largest)
    };
    assert_eq!(summary(0), (2, 1, 1, 552.0));
    assert_eq!(summary(1), (0, 0, 1, 0.0));
    assert_eq!(summary(2), (2, 1, 1, 994.0));
    assert_eq!(summary(3).2, 4);
}

#[test]
fn inspect_predicts_what_compare_measures() {
    let (dir, original) = (Scratch::new(), weights(&[1100, 1000], 1));
    dir.save("in.safetensors", &named([("w", original.clone())]));
    let input = Checkpoint::open(dir.path("in.safetensors")).unwrap();
    for target in ["e5m2", "fp8-tensor", "mxfp4"] {
        dir.convert("in.safetensors", "out.safetensors", &to(&format!("{target} --force")))
            .unwrap();
        dir.convert("out.safetensors", "back.safetensors", &to("f32 --force")).unwrap();
        let (a, b) = (original.floats(), dir.load("back.safetensors")["w"].floats());
        let squares = |values: &mut dyn Iterator<Item = f32>| {
            values.map(|v| f64::from(v).powi(2)).sum::<f64>()
        };
        let error = squares(&mut a.iter().zip(&b).map(|(a, b)| a - b));
        let expected = (error / squares(&mut a.iter().copied())).sqrt();

        let output = Checkpoint::open(dir.path("out.safetensors")).unwrap();
        let measured =
            compare(&input, &output, &Patterns::default(), &()).unwrap()[0].difference.unwrap();
        let predicted =
            inspect(&input, &[target.parse().unwrap()], &Patterns::default(), &()).unwrap();
        for found in [measured, predicted[0].trials[0].difference] {
            assert!((found.relative_rms() / expected - 1.0).abs() < 1e-6, "{target}: {found:?}");
            assert!((found.rms() / (error / 1.1e6).sqrt() - 1.0).abs() < 1e-6);
            assert_eq!(found.differing, a.iter().zip(&b).filter(|(a, b)| a != b).count() as u64);
        }
    }
}

#[test]
fn compare_hides_no_difference() {
    let dir = Scratch::new();
    let long = |value: i64| array(Dtype::I64, &[], value.to_le_bytes());
    let side = |name: &str, last: f32, big, shape: &[usize]| {
        let special = f32s(&[3], &[f32::NAN, f32::INFINITY, last]);
        let arrays = named([
            ("special", special),
            ("long", long(big)),
            ("shaped", weights(shape, 0)),
            (name, long(0)),
        ]);
        dir.save(&format!("{name}.safetensors"), &arrays);
        Checkpoint::open(dir.path(&format!("{name}.safetensors"))).unwrap()
    };
    let (a, b) = (side("a", 1.0, 1 << 60, &[2, 3]), side("b", f32::NAN, (1 << 60) + 1, &[3, 2]));
    let rows = compare(&a, &b, &Patterns::default(), &()).unwrap();
    let mut found: Vec<_> = rows
        .iter()
        .map(|row| {
            (
                row.original.or(row.other).unwrap().name(),
                row.difference.map(|d| (d.differing, d.non_finite)),
            )
        })
        .collect();
    found.sort();
    assert_eq!(
        found,
        [
            ("a", None),
            ("b", None),
            ("long", Some((1, 0))),
            ("shaped", None),
            ("special", Some((1, 1)))
        ]
    );
    let apart = Patterns { include: vec!["?".to_owned()], exclude: Vec::new() };
    assert_says(
        &compare(&a, &b, &apart, &()).unwrap_err().to_string(),
        "no tensor of the same name",
    );
}

#[test]
fn inspect_tries_integers_and_complex_numbers_as_a_cast_would() {
    let dir = Scratch::new();
    let ids = array(Dtype::I32, &[1], 70_000i32.to_le_bytes());
    let phase = array(Dtype::C64, &[1], bytemuck::cast_slice(&[1.0f32, 1e9]));
    dir.write("ids.npy", npy(1, "<i4", false, "(1,)", &ids.bytes));
    dir.save("in.safetensors", &named([("ids", ids), ("phase", phase)]));
    let overflowed = |file: &str, words: &str| {
        let (input, options) = (Checkpoint::open(dir.path(file)).unwrap(), to(words));
        let found = inspect(&input, &[options.target], &options.patterns, &());
        let trials = found.map_err(|error| error.to_string())?.into_iter().flat_map(|r| r.trials);
        Ok::<Vec<_>, String>(trials.map(|trial| trial.losses.overflowed).collect())
    };
    assert_eq!(overflowed("ids.npy", "fp16"), Ok(vec![1]));
    assert_eq!(overflowed("in.safetensors", "int8 ids"), Ok(vec![1]));
    assert_eq!(overflowed("in.safetensors", "complex32"), Ok(vec![1]));
    assert_says(&overflowed("in.safetensors", "fp16").unwrap_err(), "no tensor is selected");
}

#[test]
fn errors_are_measured_at_both_ends_of_float64() {
    let dir = Scratch::new();
    for unit in [1e-300, 1.0, 1e300] {
        let [a, b] = [("a.npy", [3.0, 4.0]), ("b.npy", [3.0, 3.0])].map(|(name, values)| {
            let values: [f64; 2] = values.map(|value| value * unit);
            dir.write(name, npy(1, "<f8", false, "(2,)", bytemuck::cast_slice(&values)));
            Checkpoint::open(dir.path(name)).unwrap()
        });
        let found = compare(&a, &b, &Patterns::default(), &()).unwrap()[0].difference.unwrap();
        assert!((found.relative_rms() - 0.2).abs() < 1e-12, "{found:?}");
        assert!((found.rms() / unit - 0.5f64.sqrt()).abs() < 1e-12, "{found:?}");
    }
}

#[test]
fn a_scheme_that_cannot_exist_is_refused() {
    let dir = Scratch::new();
    dir.save("in.safetensors", &named([("layer.weight", weights(&[4, 32], 1))]));
    let input = Checkpoint::open(dir.path("in.safetensors")).unwrap();
    for scheme in [Scheme::NVFP4.block(Block::new(0, 16)), Scheme::MXFP4.element(Format::INT8)] {
        let target = Target::Scheme(scheme);
        let error = inspect(&input, &[target], &Patterns::default(), &()).unwrap_err();
        assert_says(&error.to_string(), "invalid scheme");
        dir.refuses("in.safetensors", "out.safetensors", &Options::to(target), "invalid scheme");
    }
}
