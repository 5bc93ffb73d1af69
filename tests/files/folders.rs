//! Model folders.

use std::fs;

use narrowcast::files::{Checkpoint, Plan};
use safetensors::Dtype;
use serde_json::json;

use crate::support::*;

fn saved(width: usize, shards: usize) -> Scratch {
    let (dir, (config, arrays)) = (Scratch::new(), llama(width));
    dir.save_model("in", &config, &arrays, shards);
    dir
}

#[test]
fn a_folder_keeps_its_shards_and_small_files() {
    let dir = saved(64, 3);
    let kept = ["pooling/config.json", "tokenizer.json", "tokenizer.model"];
    let left = [
        ".git",
        "consolidated.safetensors",
        "onnx",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
    ];
    for name in kept.iter().chain(&left) {
        let inner = [(".git", "/HEAD"), ("onnx", "/model.onnx")]
            .into_iter()
            .find(|(folder, _)| folder == name);
        dir.write(&format!("in/{name}{}", inner.unwrap_or_default().1), name);
    }
    let input = Checkpoint::open(dir.path("in")).unwrap();
    let plan = Plan::new(&input, dir.path("out"), &to("f32")).unwrap();
    assert_eq!(plan.left_out().iter().map(|left| &left.name).collect::<Vec<_>>(), left);
    assert_eq!(dir.list(""), ["in"]);

    dir.convert("in", "out", &to("f32")).unwrap();
    assert_eq!(dir.list(""), ["in", "out"]);
    kept.iter().for_each(|name| assert_eq!(dir.read(&format!("out/{name}")), name.as_bytes()));
    left.iter().for_each(|name| assert!(!dir.path("out").join(name).exists()));
    let widened = llama(64).1.into_iter().map(|(name, a)| (name, f32s(&a.shape, &a.floats())));
    assert_eq!(dir.load("out"), widened.collect());
    assert_eq!(
        dir.json("out/config.json"),
        json!({ "model_type": "llama", "torch_dtype": "float32", "rms_norm_eps": 1e-5 })
    );

    dir.convert("in", "merged.safetensors", &to("f32")).unwrap();
    assert_eq!(dir.load("merged.safetensors"), dir.load("out"));
    // No loader computes in fp8, and a few widened tensors don't make the model's dtype.
    for options in ["e4m3 --unscaled --force", "f32 *norm* --force"] {
        dir.convert("in", "out", &to(options)).unwrap();
        assert_eq!(dir.json("out/config.json")["torch_dtype"], "bfloat16");
    }
}

#[test]
fn each_scheme_gets_its_config_and_index_and_reads_back_by_the_config_alone() {
    let dir = saved(128, 3);
    for (scheme, format, strategy, activations) in [
        ("fp8-tensor", "float-quantized", "tensor", json!("token")),
        ("fp8-row", "float-quantized", "channel", json!("token")),
        ("fp8-group", "float-quantized", "group", json!(null)),
        ("fp8-block", "float-quantized", "block", json!("group")),
        ("mxfp8", "mxfp8-quantized", "group", json!(null)),
        ("mxfp4", "mxfp4-pack-quantized", "group", json!(null)),
        ("nvfp4", "nvfp4-pack-quantized", "tensor_group", json!(null)),
    ] {
        dir.convert("in", scheme, &to(&format!("{scheme} !*.o_proj.*"))).unwrap();
        let config = &dir.json(&format!("{scheme}/config.json"))["quantization_config"];
        let group = &config["config_groups"]["group_0"];
        assert_eq!(
            (&config["format"], &group["weights"]["strategy"]),
            (&json!(format), &json!(strategy))
        );
        assert_eq!(group["input_activations"]["strategy"], activations);
        assert_ne!(group["input_activations"]["dynamic"], false);
        assert_eq!(
            config["ignore"],
            json!([
                "model.embed_tokens",
                "embed_tokens",
                "model.layers.0.self_attn.o_proj",
                "layers.0.self_attn.o_proj",
                "lm_head",
                "qa_outputs",
                "score"
            ])
        );

        dir.convert(scheme, "by-record", &to("f32 --force")).unwrap();
        let (mut map, mut size) = (serde_json::Map::new(), 0);
        for shard in (0..3).map(|shard| shard_name(shard, 3)) {
            let arrays = dir.load(&format!("{scheme}/{shard}"));
            dir.save(&format!("{scheme}/{shard}"), &arrays);
            size += arrays.values().map(|array| array.bytes.len()).sum::<usize>();
            map.extend(arrays.into_keys().map(|name| (name, json!(shard))));
        }
        let index =
            json!({ "metadata": { "total_size": size, "total_parameters": 7 }, "weight_map": map });
        assert_eq!(dir.json(&format!("{scheme}/{INDEX}")), index);
        dir.convert(scheme, "by-config", &to("f32 --force")).unwrap();
        assert!(dir.load("by-config") == dir.load("by-record"), "{scheme}");
        assert!(dir.load("by-config").keys().eq(llama(128).1.keys()));
    }
    // What is left out of a new scheme is dense, in the model's dtype.
    dir.convert("nvfp4", "mixed", &to("fp8-row !*.mlp.*")).unwrap();
    assert_eq!(dir.load("mixed")["model.layers.0.mlp.up_proj.weight"].dtype, Dtype::BF16);
}

#[test]
fn fused_layers_share_their_global_scale_across_shards() {
    let dir = Scratch::new();
    let layers = [
        ("0.q_proj", 1.0, 3.0),
        ("0.k_proj", 3.0, 3.0),
        ("0.v_proj", 2.0, 3.0),
        ("0.o_proj", 4.0, 4.0),
        ("0.gate_proj", 5.0, 6.0),
        ("0.up_proj", 6.0, 6.0),
        ("1.q_proj", 7.0, 7.0),
        ("e.0.w1", 9.0, 9.0),
        ("e.0.w3", 8.0, 9.0),
        ("e.0.w2", 1.0, 1.0),
        ("e.1.w1", 2.0, 2.0),
        ("2.q_a_proj", 1.0, 5.0),
        ("2.kv_a_proj_with_mqa", 5.0, 5.0),
    ];
    let arrays =
        layers.map(|(name, own, _)| (format!("{name}.weight"), f32s(&[1, 16], &[own; 16])));
    for shards in [1, 4, 13] {
        let (input, output) = (format!("in{shards}"), format!("out{shards}"));
        dir.save_model(&input, &llama(16).0, &arrays.clone().into(), shards);
        dir.convert(&input, &output, &to("nvfp4")).unwrap();
        let found = dir.load(&output);
        for (name, _, shared) in layers {
            let global = found[&format!("{name}.weight_global_scale")].floats();
            assert_eq!(global, [1.0 / (shared / 2688.0f32)], "{name} in {shards} shards");
        }
    }
}

#[test]
fn what_no_loader_takes_is_refused() {
    let dir = saved(96, 1);
    dir.refuses("in", "out", &to("int8-row"), "no loader takes a model folder in int8-row");
    dir.refuses("in", "out", &to("fp8-group"), "rows of whole groups");
    dir.refuses("in", "out", &to("fp8-row model.embed_tokens.weight"), "no linear layer");
    dir.refuses("in", "out", &to("fp8-row *embed*"), "no tensor is selected");
    // Activations in groups would crash on these rows, but the weights alone load.
    dir.convert("in", "blocks", &to("fp8-block")).unwrap();
    let config = dir.json("blocks/config.json");
    assert!(
        config["quantization_config"]["config_groups"]["group_0"]["input_activations"].is_null()
    );

    for (config, reason) in [
        (r#"{"model_type":"gpt2"}"#, "Conv1D"),
        (r#"{"model_type":"new"}"#, "architecture new"),
        ("{}", "no model_type"),
    ] {
        dir.write("in/config.json", config);
        dir.refuses("in", "out", &to("fp8-row"), reason);
    }
    fs::remove_file(dir.path("in/config.json")).unwrap();
    dir.refuses("in", "out", &to("fp8-row"), "no config.json");
    for options in ["fp16 --force", "int4-group --fake-quant --force"] {
        dir.convert("in", "out", &to(options)).unwrap();
        assert_eq!(dir.list("out"), [".narrowcast.json", "model.safetensors"]);
    }
}

#[test]
fn a_wrong_index_is_refused() {
    let dir = saved(16, 2);
    dir.save("outside.safetensors", &named([("x", weights(&[1], 0))]));
    let index = dir.json(&format!("in/{INDEX}"));
    for (tensor, shard, reason) in [
        ("x", "../outside.safetensors", "outside the folder"),
        ("x", "..\\outside.safetensors", "outside the folder"),
        ("x", dir.path("outside.safetensors").to_str().unwrap(), "outside the folder"),
        ("x", "gone.safetensors", "which is missing"),
        ("x", "config.json", "not safetensors"),
    ] {
        let mut wrong = index.clone();
        wrong["weight_map"][tensor] = json!(shard);
        dir.write(&format!("in/{INDEX}"), wrong.to_string());
        dir.refuses("in", "out", &to("f32"), reason);
    }
    dir.write(&format!("in/{INDEX}"), index.to_string());
    let shard = format!("in/{}", shard_name(1, 2));
    let whole = dir.read(&shard);
    dir.write(&shard, &whole[..whole.len() - 1]);
    dir.refuses("in", "out", &to("f32"), "00002.safetensors: it is truncated");
    fs::remove_file(dir.path(&format!("in/{INDEX}"))).unwrap();
    dir.refuses("in", "out", &to("f32"), "no model.safetensors.index.json");
    fs::remove_file(dir.path(&shard)).unwrap();
    dir.refuses("in", "out", &to("f32"), "is one shard");
}

#[test]
fn a_config_and_an_index_keep_their_order_and_their_spelling() {
    let dir = saved(16, 2);
    let kept = r#"
    "z": [
      1e-05,
      1.0,
      -0,
      2.2250738585072011e-308,
      123456789012345678901234567890,
      Infinity,
      "\u0000NaN",
      [],
      {}
    ],
    "a": "\u00e9 \\""#;
    let config = format!("{{\n  \"dtype\": \"bfloat16\",\n  \"b\": {{{kept}\n  }}\n}}\n");
    dir.write("in/config.json", &config);
    let places = &dir.json(&format!("in/{INDEX}"))["weight_map"];
    let index = format!("{{\"weight_map\": {places}, \"metadata\": {{{kept}}}}}");
    dir.write(&format!("in/{INDEX}"), index);
    dir.convert("in", "out", &to("fp16")).unwrap();
    let text = |name: &str| String::from_utf8(dir.read(&format!("out/{name}"))).unwrap();
    assert_eq!(text("config.json"), config.replace("bfloat16", "float16"));
    let start = format!("{{\n  \"metadata\": {{{kept},\n    \"total_size\": ");
    assert!(text(INDEX).starts_with(&start), "{}", text(INDEX));

    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    dir.write(
        &format!("in/{INDEX}"),
        format!("{{\"weight_map\": {places}, \"metadata\": {deep}}}"),
    );
    dir.refuses("in", "other", &to("fp16"), "nested deeper");
}

#[test]
fn a_config_survives_as_python_and_windows_write_it() {
    let dir = saved(16, 1);
    let config = "\u{FEFF}{\r\n\"z\": [-Infinity, NaN, \"a \\\" NaN\", 0.30000000000000004],\r\n\
                  \"text_config\": {\"dtype\": \"bfloat16\"}, \"dtype\": \"bfloat16\"}";
    dir.write("in/config.json", config);
    dir.convert("in", "out", &to("fp16")).unwrap();
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let found = String::from_utf8(dir.read("out/config.json")).unwrap();
    assert_eq!(squeezed(&found), squeezed(&config[3..].replace("bfloat16", "float16")));
    for (config, reason) in
        [(&b"[]"[..], "invalid JSON"), (b"{\"a\": 1,}", "line 1"), (b"\xFF\xFE{\0}\0", "UTF-8")]
    {
        dir.write("in/config.json", config);
        dir.refuses("in", "other", &to("fp16"), reason);
    }
}

#[cfg(unix)]
#[test]
fn a_cache_of_links_is_followed_but_private_files_are_not() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let dir = saved(16, 2);
    dir.write("in/tokenizer.json", "{}");
    dir.write("secret", "key");
    dir.write("ordinary", "");
    dir.convert("in", "expected", &to("fp16")).unwrap();
    fs::create_dir(dir.path("blobs")).unwrap();
    for (number, name) in dir.list("in").iter().enumerate() {
        let (link, blob) = (dir.path("in").join(name), dir.path(&format!("blobs/{number}")));
        fs::rename(&link, &blob).unwrap();
        fs::set_permissions(&blob, fs::Permissions::from_mode(0o444)).unwrap();
        symlink(format!("../blobs/{number}"), link).unwrap();
    }
    symlink("../secret", dir.path("in/notes.txt")).unwrap();
    symlink(".", dir.path("in/loop")).unwrap();
    dir.convert("in", "out", &to("fp16")).unwrap();
    assert_eq!(dir.snapshot("out"), dir.snapshot("expected"));
    let mode = |name: &str| dir.path(name).symlink_metadata().unwrap().permissions().mode();
    dir.list("out")
        .iter()
        .for_each(|name| assert_eq!(mode(&format!("out/{name}")), mode("ordinary")));
    assert_eq!(mode("out"), mode("blobs"));
    dir.refuses("in", "blobs", &to("fp16 --force"), "contains the input");
    symlink("../blobs/gone", dir.path("in/vocab.json")).unwrap();
    dir.refuses("in", "new", &to("fp16"), "it links to ../blobs/gone, which is missing");
}

#[test]
fn loaders_are_told_of_bare_names() {
    let (dir, matrix) = (Scratch::new(), weights(&[2, 32], 0));
    let arrays = named([("h.experts.0.w2.weight", matrix.clone()), ("h.o.weight", matrix)]);
    dir.save_model("in", &json!({ "model_type": "mixtral" }), &arrays, 1);
    dir.convert("in", "out", &to("mxfp4 !h.o.*")).unwrap();
    let config = dir.json("out/config.json");
    assert_eq!(
        config["quantization_config"]["ignore"],
        json!(["h.o", r"re:.*\.h\.o$", "lm_head", "qa_outputs", "score"])
    );
}

#[test]
fn unscaled_fp8_beside_our_quantized_tensors_reads_back() {
    let dir = saved(32, 1);
    dir.convert("in", "fp8", &to("e4m3 --unscaled")).unwrap();
    dir.convert("fp8", "scaled", &to("mxfp4")).unwrap();
    let embedding = |input: &str| {
        dir.convert(input, "out", &to("f32 --force")).unwrap();
        dir.load("out").remove("model.embed_tokens.weight").unwrap()
    };
    assert_eq!(embedding("scaled"), embedding("fp8"));
}
