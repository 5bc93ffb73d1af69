//! The search for scales, and the importance that weights it.

use narrowcast::files::{Checkpoint, Options, Plan};
use narrowcast::{Quantized, Rounding, Scheme, Shape, Target};

use crate::support::*;

const IMPORTANCE: &str = "importance.safetensors";
const UP: &str = "model.layers.0.mlp.up_proj.weight";
const DOWN: &str = "model.layers.0.mlp.down_proj.weight";

fn weighted(dir: &Scratch, words: &str) -> Options {
    let mut options = to(words);
    options.importance = Some(dir.path(IMPORTANCE));
    options
}

/// A few channels matter far more than the rest, as in a real model.
fn importance(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(5);
    (0..len).map(|_| (random.f32() * 12.0).exp2()).collect()
}

/// A file with the float32 matrix `w`, and an importance file for it.
fn lone(rows: usize, values: &[f32], importance: &[f32]) -> Scratch {
    let dir = Scratch::new();
    dir.save("in.safetensors", &named([("w", f32s(&[rows, importance.len()], values))]));
    dir.save(IMPORTANCE, &named([("w", f32s(&[importance.len()], importance))]));
    dir
}

/// What `w` is rounded to, which quantizing and converting back must give too.
fn rounded(dir: &Scratch, mut options: Options) -> Vec<f32> {
    options.force = true;
    dir.convert("in.safetensors", "codes.safetensors", &options).unwrap();
    dir.convert("codes.safetensors", "back.safetensors", &to("f32 --force")).unwrap();
    options.fake_quant = true;
    dir.convert("in.safetensors", "fake.safetensors", &options).unwrap();
    let fake = dir.load("fake.safetensors")["w"].floats();
    assert!(fake == dir.load("back.safetensors")["w"].floats());
    fake
}

fn block_errors(values: &[f32], rounded: &[f32], importance: &[f32], group: usize) -> Vec<f64> {
    let terms = values.iter().zip(rounded).zip(importance.iter().cycle());
    let term = |((&x, &y), &k)| (f64::from(x) - f64::from(y)).powi(2) * f64::from(k);
    let terms: Vec<_> = terms.map(term).collect();
    let blocks = terms.chunks(importance.len()).flat_map(|row| row.chunks(group));
    blocks.map(|block| block.iter().sum()).collect()
}

#[test]
fn nvfp4_searches_by_default_but_only_when_it_rounds_to_nearest() {
    let values = random(40 * 64, 1);
    let dir = lone(40, &values, &[1.0; 64]);
    let scales = |scheme: Scheme| {
        let mut whole = Quantized::new(scheme, Shape::new(40, 64)).unwrap();
        narrowcast::quantize(&values, &mut whole).unwrap();
        whole.scales
    };
    let written = |options: &Options| {
        dir.convert("in.safetensors", "out.safetensors", options).unwrap();
        dir.load("out.safetensors")["w_scale"].bytes.clone()
    };
    let (plain, searched) = (scales(Scheme::NVFP4), scales(Scheme::NVFP4.search(true)));
    assert_ne!(plain, searched);
    assert_eq!(written(&to("nvfp4 w --force")), searched);
    assert_eq!(written(&to("nvfp4 w --force --no-search")), plain);
    let mut options = to("nvfp4 w --force");
    options.target = Target::Scheme(Scheme::NVFP4.rounding(Rounding::Stochastic));
    assert_eq!(written(&options), plain);
}

#[test]
fn each_nvfp4_block_takes_the_candidate_of_least_weighted_error() {
    // The rows end in a short block, and fill several slabs.
    let (rows, columns) = (700, 408);
    let (values, importance) = (random(rows * columns, 2), importance(columns));
    let dir = lone(rows, &values, &importance);
    let found = rounded(&dir, weighted(&dir, "nvfp4 w"));
    let found = block_errors(&values, &found, &importance, 16);

    let mut plain = Quantized::new(Scheme::NVFP4, Shape::new(rows as u64, columns as u64)).unwrap();
    narrowcast::quantize(&values, &mut plain).unwrap();
    let mut least = vec![f64::INFINITY; found.len()];
    for step in -2..=6 {
        let scale = |&code: &u8| {
            let code = code.saturating_add_signed(step).clamp(1, 0x7E);
            float8::F8E4M3::from_bits(code).to_f32() * plain.tensor_scale
        };
        let blocks = values.chunks(columns).flat_map(|row| row.chunks(16));
        let nearest = |(block, scale): (&[f32], f32)| {
            let levels = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0].map(|level| level * scale);
            let round = |x: &f32| {
                let distance = |level: &f32| (level - x.abs()).abs().to_bits();
                levels.into_iter().min_by_key(distance).unwrap().copysign(*x)
            };
            block.iter().map(round).collect::<Vec<_>>()
        };
        let tried: Vec<_> = blocks.zip(plain.scales.iter().map(scale)).flat_map(nearest).collect();
        let errors = block_errors(&values, &tried, &importance, 16);
        least.iter_mut().zip(errors).for_each(|(least, error)| *least = least.min(error));
    }
    for (at, (found, least)) in found.iter().zip(least).enumerate() {
        assert!((found / least - 1.0).abs() < 1e-3, "block {at}: {found} against {least}");
    }
}

#[test]
fn clipping_int4_harms_no_block_and_helps_most() {
    for (scheme, rows, columns) in [
        ("w4a16", 600, 256),
        ("w4a16-asym", 600, 256),
        ("int4-group", 600, 256),
        ("w4a16-asym", 70, 301),
        ("int4/1x32/f16", 2, 1_048_577),
    ] {
        let (values, importance) = (random(rows * columns, 3), importance(columns));
        let dir = lone(rows, &values, &importance);
        let group = scheme.parse::<Scheme>().unwrap().block.columns as usize;
        let words = format!("{scheme} w");
        let [plain, clipped] = [to(&words), weighted(&dir, &words)]
            .map(|options| block_errors(&values, &rounded(&dir, options), &importance, group));
        assert!(clipped.iter().zip(&plain).all(|(a, b)| *a <= b * (1.0 + 1e-12)), "{scheme}");
        let gain = clipped.iter().sum::<f64>() / plain.iter().sum::<f64>();
        assert!(gain < 0.85, "{scheme}: {gain}");
    }
}

#[test]
fn an_outlier_is_clipped_only_if_its_channel_does_not_matter() {
    // Under a scale of 1, which is three quarters of the plain one, the others are exact.
    let mut values: Vec<_> = (0..128).map(|at| (at % 15) as f32 - 7.0).collect();
    values[0] = 10.0;
    let scale = |first: f32, others: f32| {
        let dir = lone(1, &values, &[&[first][..], &[others; 127]].concat());
        dir.convert("in.safetensors", "out.safetensors", &weighted(&dir, "w4a16 w")).unwrap();
        dir.load("out.safetensors")["w_scale"].floats()[0]
    };
    let plain = half::bf16::from_f32(10.0 / 7.5).to_f32();
    assert_eq!([scale(0.0, 1.0), scale(0.0, f32::MAX), scale(0.0, 1e-45)], [1.0; 3]);
    assert_eq!([scale(1e6, 1.0), scale(0.0, 0.0)], [plain; 2]);
}

#[test]
fn a_weight_with_no_entry_is_named_and_quantized_as_usual() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(32));
    dir.save_model("in", &config, &arrays, 2);
    // The head is tied, so the model has no such tensor.
    let entry = f32s(&[32], &importance(32));
    dir.save(IMPORTANCE, &named([(UP, entry.clone()), ("lm_head.weight", entry)]));
    let input = Checkpoint::open(dir.path("in")).unwrap();
    let plan = Plan::new(&input, dir.path("out"), &weighted(&dir, "nvfp4")).unwrap();
    let (count, lacking) = plan.weighted().unwrap();
    assert!((count, lacking.len()) == (1, 6) && lacking.contains(&DOWN));

    dir.convert("in", "out", &weighted(&dir, "nvfp4")).unwrap();
    dir.convert("in", "usual", &to("nvfp4")).unwrap();
    let (out, usual) = (dir.load("out"), dir.load("usual"));
    let changed: Vec<_> = out.keys().filter(|&name| out[name] != usual[name]).cloned().collect();
    assert_eq!(changed, [format!("{UP}_packed"), format!("{UP}_scale")]);
}

#[test]
fn a_file_that_does_not_fit_is_refused() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(32));
    dir.save_model("in", &config, &arrays, 1);
    let nvfp4 = weighted(&dir, "nvfp4 --force");
    dir.refuses("in", "out", &nvfp4, IMPORTANCE);
    dir.write(IMPORTANCE, "GGUF, as llama.cpp writes its own");
    dir.refuses("in", "out", &nvfp4, "GGUF");
    let ending = |last: f32| f32s(&[32], &[&[1.0; 31][..], &[last]].concat());
    for (name, entry, reason) in [
        (UP, f32s(&[48], &[1.0; 48]), "is float32 [48], but must be float32 [32]"),
        (UP, f32s(&[2, 16], &[1.0; 32]), "must be float32 [32]"),
        (UP, weights(&[32], 1), "is bfloat16 [32]"),
        (UP, ending(-1.0), "channel 31 of its model.layers.0.mlp.up_proj.weight is -1"),
        (UP, ending(f32::NAN), "is NaN, but must be finite"),
        (UP, ending(f32::INFINITY), "is inf, but must be finite"),
        ("blk.0.ffn_up.weight", ending(1.0), "names none of the weights"),
    ] {
        dir.save(IMPORTANCE, &named([(name, entry)]));
        dir.refuses("in", "out", &nvfp4, reason);
    }
    dir.save(IMPORTANCE, &named([(UP, ending(1.0))]));
    for words in ["bf16", "fp8-row", "mxfp4", "w8a8", "int4/2x16/f32"] {
        dir.refuses("in", "out.safetensors", &weighted(&dir, words), "needs NVFP4 or int4");
    }
    dir.refuses("in", "out", &weighted(&dir, "nvfp4 --no-search"), "is turned off");
    dir.refuses("in", IMPORTANCE, &nvfp4, "is the importance file");
}

#[test]
fn a_weight_that_is_not_finite_is_still_refused() {
    let mut values = random(4 * 128, 4);
    values[300] = f32::INFINITY;
    let dir = lone(4, &values, &importance(128));
    for words in ["nvfp4 w", "w4a16 w", "w4a16-asym w", "int4-group w"] {
        dir.refuses("in.safetensors", "out.safetensors", &weighted(&dir, words), "300 is inf");
    }
}
