//! Reading other makers' quantized checkpoints. The expected values are worked out here.

use narrowcast::Format;
use safetensors::Dtype::{BF16, F8_E4M3, F8_E8M0, I32, I64, U8};
use serde_json::{Value, json};

use crate::support::*;

pub fn codes(len: usize, seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u8(..0x7F) | random.u8(..2) << 7).collect()
}

fn fp8(code: u8) -> f32 {
    float8::F8E4M3::from_bits(code).to_f32()
}

pub fn nibble(bytes: &[u8], at: usize) -> u8 {
    bytes[at / 2] >> (at % 2 * 4) & 15
}

fn fp4(bytes: &[u8], at: usize) -> f32 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(nibble(bytes, at) & 7)];
    if nibble(bytes, at) < 8 { magnitude } else { -magnitude }
}

pub fn dense(shape: &[usize], value: impl Fn(usize) -> f32) -> Array {
    f32s(shape, &(0..shape.iter().product()).map(value).collect::<Vec<_>>())
}

/// A folder whose scales are never in the shard of their codes.
pub fn model(quantization: Value, arrays: &Arrays) -> Scratch {
    let (dir, config) =
        (Scratch::new(), json!({ "model_type": "llama", "quantization_config": quantization }));
    dir.save_model("in", &config, arrays, arrays.len());
    dir
}

#[track_caller]
pub fn assert_reads(dir: &Scratch, name: &str, expected: Array) {
    dir.convert("in", "out", &to("f32 --force")).unwrap();
    assert!(dir.load("out") == named([(name, expected)]), "found {:?}", dir.load("out").keys());
    assert_eq!(dir.json("out/config.json"), json!({ "model_type": "llama", "dtype": "float32" }));
    let shards = dir.list("out").into_iter().filter(|name| name.ends_with(".safetensors"));
    assert_eq!(
        json!({ name: shards.collect::<String>() }),
        dir.json(&format!("out/{INDEX}"))["weight_map"]
    );
}

pub fn compressed(format: &str, weights: Value) -> Value {
    let groups = json!({ "group_0": { "targets": ["Linear"], "weights": weights } });
    json!({ "quant_method": "compressed-tensors", "format": format, "config_groups": groups })
}

#[test]
fn deepseek_blocks_come_from_the_config() {
    let config = json!({ "quant_method": "fp8", "weight_block_size": [128, 128] });
    // Dividing 1030 by 9 or 130 by 2 would give other blocks. Pieces start inside blocks too.
    let (codes, exponents) = (codes(1030 * 130, 0), (118..136).collect::<Vec<u8>>());
    let scales: Vec<_> = exponents.iter().map(|&e| (f32::from(e) - 127.0).exp2()).collect();
    for stored in [
        f32s(&[9, 2], &scales),
        array(BF16, &[9, 2], cast(&scales, Format::BFLOAT16)),
        array(F8_E8M0, &[9, 2], exponents),
    ] {
        let weight = array(F8_E4M3, &[1030, 130], codes.clone());
        let dir =
            model(config.clone(), &named([("a.weight", weight), ("a.weight_scale_inv", stored)]));
        let value = |at: usize| fp8(codes[at]) * scales[at / 130 / 128 * 2 + at % 130 / 128];
        assert_reads(&dir, "a.weight", dense(&[1030, 130], value));

        dir.convert("in", "rows", &to("fp8-row")).unwrap();
        dir.convert("out", "rows-of-dense", &to("fp8-row")).unwrap();
        assert!(dir.load("rows") == dir.load("rows-of-dense"));
        assert_eq!(
            dir.json("rows/config.json")["quantization_config"]["format"],
            "float-quantized"
        );
    }
}

#[test]
fn gpt_oss_is_transposed() {
    // The larger one takes two pieces, which meet inside a block of the second expert.
    for [experts, outputs, inputs] in [[3, 5, 64], [2, 1100, 512]] {
        let blocks = codes(experts * outputs * inputs / 2, 1);
        let scales: Vec<_> =
            codes(blocks.len() / 16, 2).iter().map(|code| 120 + code % 16).collect();
        let arrays = named([
            ("up_blocks", array(U8, &[experts, outputs, inputs / 32, 16], blocks.clone())),
            ("up_scales", array(U8, &[experts, outputs, inputs / 32], scales.clone())),
        ]);
        let value = |at: usize| {
            let (expert, input, output) =
                (at / outputs / inputs, at / outputs % inputs, at % outputs);
            let stored = (expert * outputs + output) * inputs + input;
            fp4(&blocks, stored) * (f32::from(scales[stored / 32]) - 127.0).exp2()
        };
        let dir = model(json!({ "quant_method": "mxfp4" }), &arrays);
        assert_reads(&dir, "up", dense(&[experts, inputs, outputs], value));
    }
}

#[test]
fn modelopt_multiplies_and_compressed_tensors_divides() {
    let (packed, scales) = (codes(48, 3), [0x38, 0x41, 0x7E, 0x01, 0x55, 0x2B]);
    let parts = |codes, outer, input| {
        named([
            (codes, array(U8, &[3, 16], packed.clone())),
            ("a.weight_scale", array(F8_E4M3, &[3, 2], scales)),
            (outer, f32s(&[], &[0.3])),
            (input, f32s(&[], &[5.0])),
        ])
    };
    let times = dense(&[3, 32], |at| fp4(&packed, at) * (fp8(scales[at / 16]) * 0.3));
    let arrays = parts("a.weight", "a.weight_scale_2", "a.input_scale");
    let dir = model(json!({ "quant_method": "modelopt", "quant_algo": "NVFP4" }), &arrays);
    assert_reads(&dir, "a.weight", times.clone());
    let dir = model(Value::Null, &arrays);
    dir.write(
        "in/hf_quant_config.json",
        r#"{"quantization": {"quant_algo": "NVFP4", "group_size": 16}}"#,
    );
    assert_reads(&dir, "a.weight", times);
    assert!(!dir.path("out/hf_quant_config.json").exists());

    let weights = json!({ "num_bits": 4, "strategy": "tensor_group", "group_size": 16 });
    let arrays = parts("a.weight_packed", "a.weight_global_scale", "a.input_global_scale");
    let dir = model(compressed("nvfp4-pack-quantized", weights), &arrays);
    assert_reads(
        &dir,
        "a.weight",
        dense(&[3, 32], |at| fp4(&packed, at) * (fp8(scales[at / 16]) / 0.3)),
    );
}

#[test]
fn compressed_tensors_int4_is_offset() {
    let (packed, scales) = (codes(16, 4), [0.5, 2.0, 3.0, 0.25]);
    let weights = json!({ "num_bits": 4, "type": "int", "strategy": "group", "group_size": 8 });
    let arrays = named([
        ("a.weight_packed", array(I32, &[2, 2], packed.clone())),
        ("a.weight_scale", f32s(&[2, 2], &scales)),
        ("a.weight_shape", array(I64, &[2], bytemuck::cast_slice(&[2i64, 16]))),
    ]);
    let dir = model(compressed("pack-quantized", weights), &arrays);
    assert_reads(
        &dir,
        "a.weight",
        dense(&[2, 16], |at| (f32::from(nibble(&packed, at)) - 8.0) * scales[at / 8]),
    );
}

#[test]
fn comfyui_is_known_by_each_of_its_markers() {
    let (dir, codes) = (Scratch::new(), codes(6, 5));
    let (weight, scale) =
        (("m.a.weight", array(F8_E4M3, &[2, 3], codes.clone())), f32s(&[], &[0.3]));
    let old = named([
        weight.clone(),
        ("m.a.scale_weight", scale.clone()),
        ("m.scaled_fp8", array(F8_E4M3, &[0], [])),
    ]);
    let new = named([weight, ("m.a.weight_scale", scale)]);
    let forms = |format: &str| {
        let (about, mut marked) = (json!({ "format": format }), new.clone());
        let text = about.to_string();
        marked.insert("m.a.comfy_quant".into(), array(U8, &[text.len()], text));
        let listed = json!({ "layers": { "m.a": about } }).to_string();
        [serialize(&marked, &[]), serialize(&new, &[("_quantization_metadata", &listed)])]
    };
    for file in forms("float8_e4m3fn").into_iter().chain([serialize(&old, &[])]) {
        dir.write("in.safetensors", file);
        dir.convert("in.safetensors", "out.safetensors", &to("f32 --force")).unwrap();
        assert_eq!(
            dir.load("out.safetensors"),
            named([("m.a.weight", dense(&[2, 3], |at| fp8(codes[at]) * 0.3))])
        );
        assert!(dir.metadata("out.safetensors").is_empty());
    }
    for file in forms("mxfp8") {
        dir.write("in.safetensors", file);
        dir.refuses("in.safetensors", "x.safetensors", &to("f32"), "ComfyUI's \"mxfp8\"");
    }
}

#[test]
fn names_alone_identify_no_layout() {
    let dir = Scratch::new();
    let (fp8, ints) = (array(F8_E4M3, &[2, 2], [0x38; 4]), array(I32, &[1, 1], [0; 4]));
    for (codes, stored, scale) in [
        ("a.weight", &fp8, "a.weight_scale"),
        ("a.weight", &fp8, "a.weight_scale_inv"),
        ("a.weight", &fp8, "a.scale_weight"),
        ("a.weight", &fp8, "a.scale"),
        ("w", &fp8, "w_scale"),
        ("a.weight", &weights(&[2, 2], 0), "a.weight_scale"),
        ("a.qweight", &ints, "a.scales"),
        ("a.weight", &ints, "a.scales"),
        ("a.weight", &ints, "a.weight.absmax"),
        ("up_blocks", &ints, "up_scales"),
        ("weight", &ints, "scale"),
        ("w", &ints, "Scale"),
        ("a.weight", &ints, "a.w_scale"),
        ("a.weight", &ints, "a.weights_scaling_factor"),
        ("a.weight", &ints, "a.per_channel_scale"),
        ("a.weight", &ints, "a.weight_amax"),
        ("a.weight", &ints, "a.weight_sf"),
        ("a.qdata", &ints, "a.scale"),
        ("a.up", &ints, "a.up_global_scale"),
    ] {
        dir.save("in.safetensors", &named([(codes, stored.clone()), (scale, f32s(&[1], &[2.0]))]));
        dir.refuses(
            "in.safetensors",
            "out.safetensors",
            &to("bf16"),
            "a layout that we cannot read",
        );
    }
    let powers = array(F8_E8M0, &[1], [127]);
    dir.save("in.safetensors", &named([("a.weight", ints.clone()), ("a.exponents", powers)]));
    dir.refuses("in.safetensors", "out.safetensors", &to("bf16"), "how a.exponents is");
    // Swin keeps integers beside a scale that is none of theirs.
    let swin = [("a.relative_position_index", ints), ("a.logit_scale", f32s(&[1], &[2.0]))];
    dir.save("in.safetensors", &named(swin));
    dir.convert("in.safetensors", "swin.safetensors", &to("bf16")).unwrap();
    // These are weights of their own, before and after a plain cast. An activation's scale is not.
    let names = ["logit_scale", "norm.scale", "norm.weight", "layer_scale", "attn.k_scale"];
    dir.save("in.safetensors", &names.map(|name| (name.to_owned(), f32s(&[1], &[2.0]))).into());
    dir.convert("in.safetensors", "fp8.safetensors", &to("e4m3")).unwrap();
    assert_eq!(dir.load("fp8.safetensors")["attn.k_scale"], f32s(&[1], &[2.0]));
    assert_eq!(dir.load("fp8.safetensors")["logit_scale"].dtype, F8_E4M3);
    dir.convert("fp8.safetensors", "back.safetensors", &to("f32")).unwrap();
    assert_eq!(dir.load("back.safetensors"), dir.load("in.safetensors"));
}

#[test]
fn a_shard_whose_scales_lie_in_another_is_refused_alone() {
    let (dir, codes) = (Scratch::new(), array(F8_E4M3, &[4, 8], [0x38; 32]));
    let arrays = named([("a.weight", codes), ("a.weight_scale", f32s(&[1], &[2.0]))]);
    dir.save_model("in", &json!({ "quantization_config": { "quant_method": "fp8" } }), &arrays, 2);
    let shard = format!("in/{}", shard_name(0, 2));
    dir.refuses(&shard, "out.safetensors", &to("f32"), "give its folder");
    dir.convert("in", "out.safetensors", &to("f32")).unwrap();
    assert_eq!(dir.load("out.safetensors")["a.weight"].floats(), [2.0; 32]);
}

#[test]
fn a_config_that_does_not_explain_the_scales_is_refused() {
    let weight = ("a.weight", array(F8_E4M3, &[4, 8], [0x38; 32]));
    let with = |name, shape: &[usize]| named([weight.clone(), (name, dense(shape, |_| 1.0))]);
    let blocks = json!({ "quant_method": "fp8", "weight_block_size": [2, 2] });
    let floats = |weights| compressed("float-quantized", weights);
    let channel = json!({ "num_bits": 8, "strategy": "channel" });
    let mut rotated = floats(channel.clone());
    rotated["transform_config"] = json!({ "config_groups": {} });
    let mut two = floats(json!({ "num_bits": 8, "strategy": "group", "group_size": 4 }));
    two["config_groups"]["group_1"] =
        json!({ "weights": { "num_bits": 8, "strategy": "group", "group_size": 5 } });
    let mut zero_points = with("a.weight_scale", &[4, 1]);
    zero_points.insert("a.weight_zero_point".into(), array(F8_E4M3, &[4, 1], [0, 0, 1, 0]));
    for (config, arrays, reason) in [
        (json!({ "quant_method": "awq" }), with("b", &[1]), "quant_method is \"awq\""),
        (blocks.clone(), with("b", &[1]), "its scales are missing"),
        (blocks.clone(), with("a.weight_scale_inv", &[4, 2]), "take float [2, 4]"),
        (
            json!({ "quant_method": "fp8", "weight_block_size": [0, 2] }),
            with("b", &[1]),
            "weight_block_size",
        ),
        (floats(channel.clone()), with("a.weight_scale", &[1, 4]), "take float [4, 1]"),
        (floats(channel), zero_points, "a.weight_zero_point"),
        (
            floats(json!({ "num_bits": 8, "strategy": "tensor", "symmetric": false })),
            with("a.weight_scale", &[1]),
            "group_0",
        ),
        (rotated, with("a.weight_scale", &[4, 1]), "transform_config"),
        (two, with("a.weight_scale", &[4, 2]), "several of its schemes"),
        (
            json!({ "quant_method": "modelopt", "quant_algo": "W4A8_AWQ" }),
            with("b", &[1]),
            "W4A8_AWQ",
        ),
    ] {
        model(config, &arrays).refuses("in", "out", &to("bf16"), reason);
    }
    let mut arrays = with("a.weight_scale_inv", &[2, 4]);
    arrays.insert("b".into(), weights(&[1], 0));
    model(blocks, &arrays).refuses(
        "in",
        "out",
        &to("f32 b"),
        "a.weight is quantized and not selected",
    );
}

#[test]
fn packed_integers_are_cropped_to_their_shape() {
    // The last two take several pieces: of whole rows, and of parts of a row.
    for (bits, rows, columns) in [(4, 3, 13), (8, 3, 13), (4, 50, 3421), (4, 2, 1_048_579)] {
        let words = usize::div_ceil(columns * bits, 32);
        let (packed, scales) = (codes(rows * words * 4, 6), random(rows, 7));
        let with_shape = |shape: [usize; 2]| {
            let weights = json!({ "num_bits": bits, "type": "int", "strategy": "channel" });
            let arrays = named([
                ("a.weight_packed", array(I32, &[rows, words], packed.clone())),
                ("a.weight_scale", f32s(&[rows, 1], &scales)),
                (
                    "a.weight_shape",
                    array(I64, &[2], bytemuck::cast_slice(&shape.map(|n| n as i64))),
                ),
            ]);
            model(compressed("pack-quantized", weights), &arrays)
        };
        let value = |at: usize| {
            let stored = at / columns * words * 32 / bits + at % columns;
            let code = if bits == 4 { nibble(&packed, stored) } else { packed[stored] };
            (f32::from(code) - (1 << (bits - 1)) as f32) * scales[at / columns]
        };
        assert_reads(&with_shape([rows, columns]), "a.weight", dense(&[rows, columns], value));
        for wrong in [[rows + 1, columns], [rows, columns + 8], [rows, columns - 8]] {
            with_shape(wrong).refuses("in", "out", &to("f32"), "a.weight_shape says");
        }
    }
}

#[test]
fn deepseek_v4_has_fp8_blocks_and_fp4_experts() {
    let config = json!({ "quant_method": "fp8", "weight_block_size": [128, 128] });
    let (codes, exponents) = (codes(256 * 64, 8), [120, 125, 130, 127, 119, 121, 122, 123]);
    let scale = |at: usize| (f32::from(exponents[at]) - 127.0).exp2();
    let blocks = named([
        ("a.weight", array(F8_E4M3, &[256, 64], codes.clone())),
        ("a.scale", array(F8_E8M0, &[2, 1], &exponents[..2])),
    ]);
    let values = dense(&[256, 64], |at| fp8(codes[at]) * scale(at / 64 / 128));
    assert_reads(&model(config.clone(), &blocks), "a.weight", values);
    let expert = named([
        ("a.weight", array(safetensors::Dtype::I8, &[4, 32], &codes[..128])),
        ("a.scale", array(F8_E8M0, &[4, 2], exponents)),
    ]);
    let values = dense(&[4, 64], |at| fp4(&codes, at) * scale(at / 32));
    assert_reads(&model(config, &expert), "a.weight", values);
}

#[test]
fn comfyui_lists_layers_with_or_without_their_prefix() {
    let (dir, codes, prefix) = (Scratch::new(), codes(6, 9), "model.diffusion_model.");
    for (in_list, in_file) in [("", prefix), (prefix, ""), (prefix, prefix)] {
        let layer = |name| (format!("{in_list}{name}"), json!({ "format": "float8_e4m3fn" }));
        let layers: serde_json::Map<_, _> = ["a", "dense", "gone"].map(layer).into_iter().collect();
        let prefixed = |arrays: Arrays| -> Arrays {
            arrays.into_iter().map(|(name, array)| (format!("{in_file}{name}"), array)).collect()
        };
        let plain = ("dense.weight", f32s(&[1], &[3.0]));
        let arrays = prefixed(named([
            ("a.weight", array(F8_E4M3, &[2, 3], codes.clone())),
            ("a.weight_scale", f32s(&[], &[0.3])),
            ("dense.weight_scale", f32s(&[], &[1.0])),
            plain.clone(),
        ]));
        let listed = json!({ "layers": layers }).to_string();
        dir.write("in.safetensors", serialize(&arrays, &[("_quantization_metadata", &listed)]));
        dir.convert("in.safetensors", "out.safetensors", &to("f32 --force")).unwrap();
        let scaled = ("a.weight", dense(&[2, 3], |at| fp8(codes[at]) * 0.3));
        assert_eq!(dir.load("out.safetensors"), prefixed(named([scaled, plain])));
    }
}

#[test]
fn modelopt_nvfp4_that_may_be_tiled_is_refused() {
    let config = json!({ "quant_method": "modelopt", "quant_algo": "NVFP4" });
    let arrays = named([
        ("a.weight", array(U8, &[128, 32], codes(4096, 0))),
        ("a.weight_scale", array(F8_E4M3, &[128, 4], codes(512, 1))),
        ("a.weight_scale_2", f32s(&[], &[0.3])),
    ]);
    let dir = Scratch::new();
    dir.save_model("in", &json!({ "quantization_config": config }), &arrays, 1);
    let header = [("quantization_config", &*config.to_string())];
    dir.write("in/model.safetensors", serialize(&arrays, &header));
    dir.refuses("in", "out", &to("f32"), "may be tiled");
}

#[test]
fn nothing_of_the_old_quantization_is_left() {
    let mut arrays = named([("a.weight", array(F8_E4M3, &[1, 2], [0x38; 2]))]);
    let scales = "a.weight_scale_inv a.activation_scale a.qscale_act a.input_quantizer._amax \
                  e.down_proj_input_scale attn.k_scale attn.prob_scale";
    arrays.extend(scales.split(' ').map(|name| (name.to_owned(), f32s(&[], &[2.0]))));
    let keys = ["quantization_config", "quantization_format", "modelspec.hash_sha256", "license"];
    let dir = Scratch::new();
    dir.save_model("in", &json!({ "quantization_config": { "quant_method": "fp8" } }), &arrays, 1);
    dir.write("in/model.safetensors", serialize(&arrays, &keys.map(|key| (key, "x"))));
    dir.convert("in", "out", &to("f32")).unwrap();
    assert_eq!(dir.load("out"), named([("a.weight", f32s(&[1, 2], &[2.0; 2]))]));
    assert_eq!(dir.metadata("out/model.safetensors").into_keys().collect::<Vec<_>>(), ["license"]);
}

#[test]
fn mistral_scales_lie_beside_the_weight() {
    let codes = codes(6, 4);
    let arrays = named([
        ("wq.weight", array(F8_E4M3, &[2, 3], codes.clone())),
        ("wq.qscale_weight", array(BF16, &[], cast(&[0.375], Format::BFLOAT16))),
        ("wq.qscale_act", f32s(&[], &[5.0])),
    ]);
    let dir = model(json!({ "quant_method": "fp8", "weight_block_size": null }), &arrays);
    assert_reads(&dir, "wq.weight", dense(&[2, 3], |at| fp8(codes[at]) * 0.375));
}

#[test]
fn modelopt_may_quantize_only_the_kv_cache() {
    let config =
        json!({ "quant_method": "modelopt", "quant_algo": null, "kv_cache_quant_algo": "FP8" });
    let weight = weights(&[2, 3], 5);
    let mut arrays =
        named([("k_proj.weight", weight.clone()), ("k_proj.k_scale", f32s(&[], &[5.0]))]);
    let beside = model(Value::Null, &arrays);
    beside.write("in/hf_quant_config.json", json!({ "quantization": config }).to_string());
    for dir in [model(config.clone(), &arrays), beside] {
        assert_reads(&dir, "k_proj.weight", f32s(&[2, 3], &weight.floats()));
    }
    arrays.insert("v_proj.weight".to_owned(), array(F8_E4M3, &[2, 3], codes(6, 6)));
    model(config, &arrays).refuses("in", "out", &to("f32"), "its scales are missing");
}
