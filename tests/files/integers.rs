//! W4A16 and W8A8: integers under 16-bit scales, with and without zero points.

use narrowcast::files::Outcome::{Fails, Runs};
use narrowcast::files::{Checkpoint, Error};
use narrowcast::{Block, Format, Quantized, Rounding};
use safetensors::Dtype::{BF16, F16, F32, I8, I32, I64};
use serde_json::json;

use crate::layouts::{assert_reads, codes, compressed, dense, model, nibble};
use crate::loaders::{config, models, outcomes};
use crate::schemes::check;
use crate::support::*;

/// Words of `bits`-bit integers, where `at` gives each integer of the word at a row and column.
fn words(shape: [usize; 2], bits: usize, at: impl Fn(usize, usize, usize) -> Option<i32>) -> Array {
    let word = |index: usize| {
        let offset =
            |lane| at(index / shape[1], index % shape[1], lane).map(|n| n + (1 << (bits - 1)));
        (0..32 / bits).map(|lane| (offset(lane).unwrap_or(0) as u32) << (lane * bits)).sum::<u32>()
    };
    array(
        I32,
        &shape,
        (0..shape[0] * shape[1]).flat_map(|i| word(i).to_le_bytes()).collect::<Vec<_>>(),
    )
}

/// The arrays of the tensor `w`, as compressed-tensors packs them.
pub fn in_words(whole: &Quantized) -> Arrays {
    let (scheme, grid) = (whole.scheme, whole.scheme.scales_shape(whole.shape));
    let [rows, columns, scale_rows, groups] =
        [whole.shape.rows, whole.shape.columns, grid.rows, grid.columns].map(|n| n as usize);
    let bits = scheme.element.bits() as usize;
    let per_word = 32 / bits;
    let code = |at| match bits {
        4 => i32::from((nibble(&whole.codes, at) << 4) as i8 >> 4),
        _ => i32::from(whole.codes[at] as i8),
    };
    let packed = words([rows, columns.div_ceil(per_word)], bits, |row, word, lane| {
        let column = word * per_word + lane;
        (column < columns).then(|| code(row * columns + column))
    });
    let blocks: Vec<_> =
        whole.scales.chunks(if scheme.has_zero_points() { 4 } else { 2 }).collect();
    let dtype = if scheme.scale.to_string().starts_with("bf16") { BF16 } else { F16 };
    let scales: Vec<_> = blocks.iter().flat_map(|block| [block[0], block[1]]).collect();
    let mut arrays = named([
        ("w_packed", packed),
        ("w_scale", array(dtype, &[scale_rows, groups], scales)),
        ("w_shape", array(I64, &[2], bytemuck::cast_slice(&[rows as i64, columns as i64]))),
    ]);
    if scheme.has_zero_points() {
        let zero_points =
            words([scale_rows.div_ceil(per_word), groups], bits, |word, group, lane| {
                let block = blocks.get((word * per_word + lane) * groups + group)?;
                Some(i16::from_le_bytes([block[2], block[3]]).into())
            });
        arrays.insert("w_zero_point".into(), zero_points);
    }
    arrays
}

#[test]
fn words_that_slabs_share_match_the_whole_tensor() {
    for (name, rows, columns) in [
        ("w4a16-asym", 21, 50_048),
        ("int4/1x999/f16+zero", 2, 1_048_579),
        ("int8/1x32/bf16+zero", 11, 70),
        ("int4/3x7/f16", 10, 24),
        ("int4/1xall/bf16", 2, 1_048_584),
    ] {
        check(name, Rounding::NearestEven, rows, columns);
    }
}

#[test]
fn words_are_copied_between_lone_files() {
    let dir = Scratch::new();
    let arrays = [("a", &[11, 203][..]), ("b", &[2, 3, 40]), ("c", &[]), ("d", &[4, 4])];
    dir.save("0.safetensors", &named(arrays.map(|(name, shape)| (name, weights(shape, 1)))));
    dir.convert("0.safetensors", "1.safetensors", &to("w4a16-asym a c b=w4a16")).unwrap();
    dir.convert("1.safetensors", "2.safetensors", &to("w8a8 d")).unwrap();
    let (mut first, second) = (dir.load("1.safetensors"), dir.load("2.safetensors"));
    first.remove("d");
    assert_eq!((first.len(), &first["b_packed"].shape[..]), (11, &[2, 3, 5][..]));
    assert!(first.iter().all(|(name, array)| second[name] == *array));
    assert_eq!((second["d"].dtype, second["d_scale"].dtype), (I8, BF16));
}

#[test]
fn folders_have_scales_that_the_model_holds_exactly() {
    const LAYER: &str = "model.layers.0.mlp.up_proj.weight";
    for (dtype, scales) in [("bfloat16", BF16), ("float16", F16), ("float32", BF16)] {
        let (dir, (config, arrays)) = (Scratch::new(), llama(256));
        dir.save_model("source", &config, &arrays, 2);
        dir.convert("source", "in", &to(dtype)).unwrap();
        for scheme in ["w4a16", "w4a16-asym", "w8a8"] {
            dir.convert("in", "out", &to(&format!("{scheme} --force"))).unwrap();
            assert_eq!(dir.load("out")[&format!("{LAYER}_scale")].dtype, scales);
            assert_eq!(dir.json("out/config.json")["torch_dtype"], dtype);
            dir.convert("out", "back", &to(&format!("{dtype} --force"))).unwrap();
            dir.convert("in", "fake", &to(&format!("{scheme} --force --fake-quant"))).unwrap();
            assert!(dir.load("fake") == dir.load("back"), "{scheme} of {dtype}");

            // With no record in the headers, the config must say the same.
            dir.save_model("bare", &dir.json("out/config.json"), &dir.load("out"), 3);
            dir.convert("bare", "again", &to(&format!("{dtype} --force"))).unwrap();
            assert!(dir.load("again") == dir.load("back"), "{scheme} of {dtype}, by its config");
            let kinds = |folder| {
                let opened = Checkpoint::open(dir.path(folder)).unwrap();
                opened.tensors().iter().find(|t| t.name() == LAYER).unwrap().stored_as()
            };
            assert_eq!(kinds("bare"), kinds("out"));
        }
    }
}

#[test]
fn the_config_describes_integers() {
    let dir = models(128, "bfloat16");
    let group = |options: &str| {
        dir.convert("dense", "out", &to(&format!("{options} --force"))).unwrap();
        config(&dir, "out")["config_groups"]["group_0"].clone()
    };
    for (scheme, symmetric) in [("w4a16", true), ("w4a16-asym", false)] {
        let weights = json!({
            "strategy": "group", "group_size": 128, "type": "int", "num_bits": 4,
            "symmetric": symmetric, "dynamic": false,
        });
        let found = group(scheme);
        assert_eq!((&found["format"], &found["weights"]), (&json!("pack-quantized"), &weights));
        assert!(found["input_activations"].is_null());
    }
    let found = group("w8a8");
    assert_eq!(found["format"], "int-quantized");
    assert_eq!(
        found["input_activations"],
        json!({ "strategy": "token", "type": "int", "num_bits": 8, "symmetric": true, "dynamic": true })
    );
}

#[test]
fn loaders_take_whole_groups_and_some_experts() {
    let dir = models(128, "bfloat16");
    for (input, options, expected) in [
        ("dense", "w4a16-asym *.o_proj=w8a8", [Runs, Runs]),
        ("moe", "w4a16", [Runs, Runs]),
        ("moe", "w4a16-asym", [Fails, Runs]),
        ("moe", "w8a8", [Fails, Runs]),
        ("moe", "w8a8 *.experts=w4a16", [Runs, Runs]),
    ] {
        assert_eq!(outcomes(&dir, input, "out", options).unwrap(), expected, "{options}");
    }
    dir.refuses("dense", "out", &to("int8/1x64/bf16"), "no loader takes a model folder");

    let ragged = models(192, "float16");
    let Err(Error::Unloadable(why)) = outcomes(&ragged, "dense", "out", "w4a16") else { panic!() };
    assert_eq!(why.blocks, [Block::new(1, 64), Block::new(1, 32)]);
    assert_says(&why.to_string(), "would work: `block: 1x64`, `block: 1x32`");
    assert_eq!(outcomes(&ragged, "dense", "out", "int4/1x64/bf16").unwrap(), [Runs, Runs]);
}

#[test]
fn other_makers_zero_points_are_subtracted() {
    let (packed, scales) = (codes(10 * 8, 4), random(20, 5));
    let zero_point = |scale: usize| (scale * 7 % 16) as i32 - 8;
    let in_words = words([2, 2], 4, |word, group, lane| {
        (word * 8 + lane < 10).then(|| zero_point((word * 8 + lane) * 2 + group))
    });
    let plain = array(I8, &[10, 2], (0..20).map(|at| zero_point(at) as u8).collect::<Vec<_>>());
    let with = |zero_points: Option<Array>, symmetric: &[bool]| {
        let weights = |symmetric| json!({ "num_bits": 4, "type": "int", "strategy": "group", "group_size": 8, "symmetric": symmetric });
        let mut config = compressed("pack-quantized", weights(symmetric[0]));
        config["config_groups"]["group_1"] = json!({ "weights": weights(symmetric[1]) });
        let mut arrays = named([
            ("a.weight_packed", array(I32, &[10, 2], packed.clone())),
            ("a.weight_scale", array(F32, &[10, 2], cast(&scales, Format::FLOAT32))),
        ]);
        arrays.extend(zero_points.map(|array| ("a.weight_zero_point".to_owned(), array)));
        model(config, &arrays)
    };
    let value =
        |at| (i32::from(nibble(&packed, at)) - 8 - zero_point(at / 8)) as f32 * scales[at / 8];
    for (zero_points, symmetric) in [(in_words, [false, true]), (plain, [false, false])] {
        assert_reads(&with(Some(zero_points), &symmetric), "a.weight", dense(&[10, 16], value));
    }
    for (zero_points, symmetric, reason) in [
        (None, false, "a.weight_zero_point is missing"),
        (Some(array(I32, &[1, 4], [0; 16])), false, "not the zero points"),
        (Some(array(I32, &[2, 2], [0; 16])), true, "how a.weight_zero_point is to be applied"),
    ] {
        with(zero_points, &[symmetric; 2]).refuses("in", "out", &to("f32"), reason);
    }
}
