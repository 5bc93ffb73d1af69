//! Lone files to scaled schemes and back.

use narrowcast::files::Options;
use narrowcast::{Quantized, Rounding, Scheme, Shape, Target};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::*;

/// Checks the codes, scales, fake quantization and way back against the calls on whole slices.
pub fn check(name: &str, rounding: Rounding, rows: usize, columns: usize) {
    let (dir, values) = (Scratch::new(), random(rows * columns, 3));
    let shape = Shape::new(rows as u64, columns as u64);
    let scheme = name.parse::<Scheme>().unwrap().rounding(rounding).seed(11);
    let about = format!("{name} on {shape}");
    dir.write(
        "w.npy",
        npy(1, "<f4", false, &format!("({rows}, {columns})"), bytemuck::cast_slice(&values)),
    );
    let searches = scheme.can_search() && rounding == Rounding::NearestEven;
    let mut whole = Quantized::new(scheme.search(searches), shape).unwrap();
    let losses = narrowcast::quantize(&values, &mut whole).unwrap();

    let mut options = Options::to(Target::Scheme(scheme));
    assert_eq!(dir.convert("w.npy", "q.safetensors", &options).unwrap().total(), losses, "{about}");
    let found = dir.load("q.safetensors");
    if found.contains_key("w_shape") {
        assert!(found == crate::integers::in_words(&whole), "{about}");
    } else {
        assert!(found.get("w").or(found.get("w_packed")).unwrap().bytes == whole.codes, "{about}");
        assert!(found["w_scale"].bytes == whole.scales, "scales of {about}");
    }

    let mut expected = vec![0f32; values.len()];
    narrowcast::dequantize(&whole, &mut expected).unwrap();
    if let Some(global) = found.get("w_global_scale") {
        assert_eq!(global, &f32s(&[1], &[1.0 / whole.tensor_scale]));
        let scale = |&k: &u8| float8::F8E4M3::from_bits(k).to_f32() / global.floats()[0];
        whole.scales = whole.scales.iter().flat_map(|k| scale(k).to_le_bytes()).collect();
        whole.scheme = whole.scheme.search(false).scale(narrowcast::Scale::F32);
        narrowcast::dequantize(&whole, &mut expected).unwrap();
    }
    options.fake_quant = true;
    dir.convert("w.npy", "fake.bin", &options).unwrap();
    assert!(dir.read("fake.bin") == f32s(&[], &expected).bytes, "fake {about}");
    dir.convert("q.safetensors", "back.safetensors", &to("f32")).unwrap();
    assert!(
        dir.load("back.safetensors") == named([("w", f32s(&[rows, columns], &expected))]),
        "{about} back"
    );
    assert!(dir.metadata("back.safetensors").is_empty());
}

#[test]
fn every_preset_matches_the_whole_tensor() {
    for (name, _) in Scheme::PRESETS {
        check(name, Rounding::NearestEven, 3, 5);
        check(name, Rounding::Stochastic, 531, 301);
    }
    check("e3m4/2x7/pow2", Rounding::TowardZero, 9, 20);
    check("e5m2/1x16/floor", Rounding::NearestEven, 9, 20);
}

#[test]
fn blocks_that_span_pieces_match_the_whole_tensor() {
    for (name, rows, columns) in [
        ("fp8-tensor", 1100, 1001),
        ("fp8-block", 131, 8201),
        ("e2m1/allx3/nvfp4", 1100, 1001),
        ("e2m3/1xall/e8m0", 2, 1_048_577),
        ("int4/2x1000/f32", 3, 1_048_577),
    ] {
        check(name, Rounding::Stochastic, rows, columns);
    }
}

#[test]
fn rows_longer_than_a_piece_match_the_whole_tensor() {
    check("nvfp4", Rounding::NearestEven, 2, 1_048_577);
    check("mxfp6", Rounding::Stochastic, 2, 1_048_577);
}

#[test]
fn the_layout_is_that_of_compressed_tensors() {
    use Dtype::{F8_E4M3, F32, I8, U8};
    let dir = Scratch::new();
    dir.save("in.safetensors", &named([("w", weights(&[130, 256], 0))]));
    let layouts: [(_, &[(_, _, &[usize])]); 10] = [
        ("fp8-tensor", &[("w", F8_E4M3, &[130, 256]), ("w_scale", F32, &[1])]),
        ("fp8-row", &[("w", F8_E4M3, &[130, 256]), ("w_scale", F32, &[130, 1])]),
        ("fp8-group", &[("w", F8_E4M3, &[130, 256]), ("w_scale", F32, &[130, 2])]),
        ("fp8-block", &[("w", F8_E4M3, &[130, 256]), ("w_scale", F32, &[2, 2])]),
        ("mxfp8", &[("w", F8_E4M3, &[130, 256]), ("w_scale", U8, &[130, 8])]),
        ("mxfp4", &[("w_packed", U8, &[130, 128]), ("w_scale", U8, &[130, 8])]),
        (
            "nvfp4",
            &[
                ("w_global_scale", F32, &[1]),
                ("w_packed", U8, &[130, 128]),
                ("w_scale", F8_E4M3, &[130, 16]),
            ],
        ),
        ("mxfp6", &[("w_packed", U8, &[24_960]), ("w_scale", U8, &[130, 8])]),
        ("int4-group", &[("w_packed", U8, &[16_640]), ("w_scale", F32, &[130, 2])]),
        ("int8-row", &[("w", I8, &[130, 256]), ("w_scale", F32, &[130, 1])]),
    ];
    for (scheme, expected) in layouts {
        dir.convert("in.safetensors", "out.safetensors", &to(&format!("{scheme} --force")))
            .unwrap();
        let found = dir.load("out.safetensors");
        let found: Vec<_> =
            found.iter().map(|(name, a)| (name.as_str(), a.dtype, &a.shape[..])).collect();
        assert_eq!(found, expected);
        let metadata = dir.metadata("out.safetensors");
        let record =
            json!({ "version": 1, "tensors": { "w": { "scheme": scheme, "shape": [130, 256] } } });
        assert_eq!(serde_json::from_str::<Value>(&metadata["narrowcast"]).unwrap(), record);
        assert_eq!(metadata["format"], "pt");
    }
}

#[test]
fn only_linear_weights_are_quantized_by_default() {
    let dir = Scratch::new();
    let linear = ["h.0.attn.in_proj_weight", "h.0.mlp.gate_proj.weight", "h.0.output.dense.weight"];
    let others = [
        "lm_head.weight",
        "model.embed_tokens.weight",
        "h.0.mlp.gate.weight",
        "h.0.router.weight",
        "wte.weight",
        "h.0.A_log",
    ];
    let mut input: Arrays =
        linear.iter().chain(&others).map(|&name| (name.into(), weights(&[2, 4], 0))).collect();
    input.extend(named([
        ("h.0.ln.weight", weights(&[4], 0)),
        ("h.0.none.weight", weights(&[0, 4], 0)),
    ]));
    dir.save("in.safetensors", &input);
    let scaled = |options: &str| {
        dir.convert("in.safetensors", "out.safetensors", &to(options)).unwrap();
        let names = dir.load("out.safetensors").into_keys();
        names.filter_map(|name| Some(name.strip_suffix("_scale")?.to_owned())).collect::<Vec<_>>()
    };
    assert_eq!(scaled("fp8-row"), linear);
    assert_eq!(scaled("fp8-row *.ln.* wte.weight --force"), ["h.0.ln.weight", "wte.weight"]);
}

#[test]
fn schemes_mix_in_a_file_and_convert_to_each_other() {
    let dir = Scratch::new();
    dir.save(
        "in.safetensors",
        &named([("a", weights(&[3, 33], 0)), ("b", weights(&[2, 3, 40], 1))]),
    );
    dir.convert("in.safetensors", "1.safetensors", &to("nvfp4 a")).unwrap();
    dir.convert("1.safetensors", "2.safetensors", &to("fp8-row b")).unwrap();
    let (first, second) = (dir.load("1.safetensors"), dir.load("2.safetensors"));
    for part in ["a_packed", "a_scale", "a_global_scale"] {
        assert_eq!(first[part], second[part]);
    }
    dir.convert("2.safetensors", "direct.safetensors", &to("mxfp8")).unwrap();
    dir.convert("2.safetensors", "dense.safetensors", &to("f32")).unwrap();
    dir.convert("dense.safetensors", "indirect.safetensors", &to("mxfp8 *")).unwrap();
    assert_eq!(dir.load("direct.safetensors"), dir.load("indirect.safetensors"));
    assert_eq!(dir.load("direct.safetensors")["b"].shape, [2, 3, 40]);
}

#[test]
fn what_cannot_be_scaled_or_restored_is_refused() {
    let dir = Scratch::new();
    for (scheme, bad) in
        [("fp8-row", f32::NAN), ("fp8-tensor", f32::INFINITY), ("nvfp4 --fake-quant", f32::NAN)]
    {
        let mut values = vec![1.0; 1100 * 1000];
        values[900_000] = bad;
        dir.save("in.safetensors", &named([("w", f32s(&[1100, 1000], &values))]));
        dir.refuses(
            "in.safetensors",
            "out.safetensors",
            &to(scheme),
            &format!("w: element 900000 is {bad}"),
        );
    }
    dir.save("in.safetensors", &named([("w", array(Dtype::F64, &[1, 1], 1e300f64.to_le_bytes()))]));
    dir.refuses("in.safetensors", "out.safetensors", &to("fp8-row"), "inf in float32");

    dir.save(
        "in.safetensors",
        &named([("w", f32s(&[1, 1], &[1e6])), ("w_scale", f32s(&[], &[2.0]))]),
    );
    dir.refuses("in.safetensors", "out.safetensors", &to("fp8-row"), "w_scale, which is another");
    dir.refuses("in.safetensors", "out.npy", &to("fp8-row w"), "cannot hold the scales");

    dir.save("in.safetensors", &named([("w", f32s(&[1, 1], &[1e6]))]));
    dir.convert("in.safetensors", "q.safetensors", &to("fp8-row")).unwrap();
    dir.refuses("q.safetensors", "out.safetensors", &to("fp16"), "overflows float16");
    let mut huge = dir.load("q.safetensors");
    huge.insert("w_scale".into(), f32s(&[1, 1], &[1e38]));
    let record = dir.metadata("q.safetensors").remove("narrowcast").unwrap();
    dir.write("q.safetensors", serialize(&huge, &[("narrowcast", &record)]));
    dir.refuses("q.safetensors", "out.safetensors", &to("f32"), "beyond float32");
    for (old, new, reason) in [
        (":1,", ":2,", "layout version is 2"),
        ("[1,1]", "[1,2]", "which is not [1, 2] in fp8-row"),
        ("fp8-row", "mxfp8", "w_scale is float32"),
        ("fp8-row", "fp7", "unknown scheme"),
        ("\"w\"", "\"v\"", "v is missing"),
    ] {
        dir.write("q.safetensors", serialize(&huge, &[("narrowcast", &record.replace(old, new))]));
        dir.refuses("q.safetensors", "out.safetensors", &to("f32"), reason);
    }
}
