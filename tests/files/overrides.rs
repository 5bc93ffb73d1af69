//! Several targets in one run, patterns that name modules, and llm-compressor's names.

use std::collections::BTreeMap;

use narrowcast::files::Outcome::{Fails, Garbage, Runs};
use narrowcast::files::{Checkpoint, Override};
use narrowcast::{Scheme, Target};
use safetensors::Dtype;
use serde_json::json;

use crate::loaders::{config, models, outcomes};
use crate::support::*;

fn llama_folder() -> Scratch {
    let (dir, (config, arrays)) = (Scratch::new(), llama(128));
    dir.save_model("in", &config, &arrays, 2);
    dir
}

/// The layers in each format or scheme of the output, by the first word of their own names.
fn stored(dir: &Scratch, output: &str, options: &str) -> String {
    dir.convert("in", output, &to(&format!("{options} --force"))).unwrap();
    let mut layers = BTreeMap::<_, Vec<_>>::new();
    for tensor in Checkpoint::open(dir.path(output)).unwrap().tensors() {
        let leaf = tensor.name().rsplit('.').nth(1).unwrap().split('_').next().unwrap();
        layers.entry(tensor.stored_as()).or_default().push(leaf.to_owned());
    }
    layers.values_mut().for_each(|names| names.sort());
    let lines = layers.iter().map(|(kind, names)| format!("{kind}: {}", names.join(" ")));
    lines.collect::<Vec<_>>().join("; ")
}

#[test]
fn each_tensor_gets_the_last_target_that_takes_it() {
    let dir = llama_folder();
    for (options, expected) in [
        (
            "nvfp4 *.self_attn=fp8-row",
            "bfloat16: embed norm; fp8-row: k o q v; nvfp4: down gate up",
        ),
        (
            "nvfp4 model=fp8-row *.mlp=mxfp4 *.down_proj=bf16 !*.o_proj",
            "bfloat16: down embed norm o; fp8-row: k q v; mxfp4: gate up",
        ),
        (
            "fp16 model=fp8-row *.mlp=f32",
            "float16: embed norm; float32: down gate up; fp8-row: k o q v",
        ),
        (
            "mxfp8 *.mlp *.o_proj=fp8-row",
            "bfloat16: embed k norm q v; fp8-row: o; mxfp8: down gate up",
        ),
        (
            "mxfp8 *.v_proj.weight=fp8-row",
            "bfloat16: embed norm; fp8-row: k q v; mxfp8: down gate o up",
        ),
    ] {
        assert_eq!(stored(&dir, "out", options), expected);
        assert_eq!(stored(&dir, "lone.safetensors", options), expected);
    }
    let alone = stored(&dir, "out", "mxfp8 *.v_proj=fp8-row --for=transformers");
    assert_eq!(alone, "bfloat16: embed norm; fp8-row: v; mxfp8: down gate k o q up");
}

#[test]
fn a_mixed_model_holds_what_each_scheme_gives_alone() {
    let dir = llama_folder();
    for (output, options) in
        [("a", "nvfp4"), ("b", "fp8-tensor"), ("mix", "nvfp4 *.mlp=fp8-tensor")]
    {
        dir.convert("in", output, &to(options)).unwrap();
    }
    let part =
        |folder, mlp| dir.load(folder).into_iter().filter(move |(n, _)| n.contains("mlp") == mlp);
    assert!(dir.load("mix") == part("a", false).chain(part("b", true)).collect());
    dir.convert("mix", "back", &to("bf16")).unwrap();
    dir.convert("in", "fake", &to("nvfp4 *.mlp=fp8-tensor --fake-quant")).unwrap();
    assert!(dir.load("fake") == dir.load("back"));
}

#[test]
fn each_scheme_is_a_config_group() {
    let dir = llama_folder();
    dir.convert("in", "out", &to("nvfp4 *.down_proj=fp8-row model.embed_tokens=f32")).unwrap();
    let found = config(&dir, "out");
    assert_eq!(found["format"], "mixed-precision");
    let groups = &found["config_groups"];
    assert_eq!(groups["group_0"]["targets"], json!(["Linear"]));
    assert_eq!(groups["group_0"]["format"], "nvfp4-pack-quantized");
    assert_eq!(
        groups["group_1"]["targets"],
        json!(["model.layers.0.mlp.down_proj", "layers.0.mlp.down_proj"])
    );
    assert_eq!(groups["group_1"]["weights"]["strategy"], "channel");
    assert_eq!(dir.load("out")["model.embed_tokens.weight"].dtype, Dtype::F32);
    assert_eq!(dir.json("out/config.json")["torch_dtype"], "bfloat16");

    dir.convert("in", "half", &to("fp16 *.mlp=fp8-row")).unwrap();
    assert_eq!(dir.json("half/config.json")["torch_dtype"], "float16");
    assert_eq!(config(&dir, "half")["format"], "float-quantized");
}

#[test]
fn mixed_models_get_their_verdicts() {
    let dir = models(128, "bfloat16");
    for (input, options, expected) in [
        ("dense", "nvfp4 lm_head=fp8-row", [Runs, Runs]),
        ("dense", "fp8-block *.k_proj=e4m3fn/64x64/f32 --for=transformers", [Runs, Fails]),
        ("moe", "nvfp4 *.experts=fp8-row", [Runs, Runs]),
        ("moe", "fp8-row *.o_proj=nvfp4 !*.experts", [Runs, Runs]),
        ("moe", "nvfp4 *.o_proj=fp8-row !*.experts", [Fails, Runs]),
    ] {
        assert_eq!(outcomes(&dir, input, "out", options).unwrap(), expected, "{options}");
    }
    dir.refuses("moe", "out", &to("fp8-row *.experts.1=mxfp4"), "as it reads the first");

    let mut arrays = dir.load("moe");
    arrays.extend(arrays.clone().into_iter().map(|(n, a)| (n.replace("layers.0", "layers.2"), a)));
    dir.save_model("deep", &dir.json("moe/config.json"), &arrays, 1);
    for (by_layer, expected) in [
        ("fp8-row model.layers.2=mxfp4", Fails),
        ("w4a16 model.layers.2.mlp=w4a16-asym --for=vllm", Garbage),
    ] {
        assert_eq!(outcomes(&dir, "deep", "out", by_layer).unwrap(), [expected, Runs]);
    }
}

#[test]
fn an_override_that_does_nothing_is_refused() {
    let dir = llama_folder();
    for (options, reason) in [
        ("nvfp4 *.attention=fp8-row", "`override: *.attention` matches no tensor"),
        ("nvfp4 model.lay=fp8-row", "matches no tensor"),
        ("nvfp4 *.norm=fp8-row", "`override: *.norm=fp8-row` converts no tensor"),
        ("nvfp4 *.mlp=fp8-row !*.mlp", "converts no tensor"),
        ("nvfp4 *.q_proj=fp8-row *.k_proj=mxfp8", "*.q_proj=fp8-row` converts no tensor"),
        ("nvfp4 model.embed_tokens=fp8-row", "not every loader takes model.embed_tokens.weight"),
        ("bf16 *.mlp=int8-row", "no loader takes a model folder in int8-row"),
        ("nvfp4 *.mlp=e4m3fn", "an unscaled cast"),
    ] {
        dir.refuses("in", "out", &to(options), reason);
    }
    for (text, reason) in [("a", "GLOB=TARGET"), ("=bf16", "GLOB=TARGET"), ("a=bf17", "unknown")] {
        assert_says(&text.parse::<Override>().unwrap_err().to_string(), reason);
    }
    assert_eq!("a=b=mxfp4".parse::<Override>().unwrap().pattern, "a=b");
}

#[test]
fn a_pattern_means_modules_only_if_it_matches_no_tensor() {
    let dir = Scratch::new();
    let names = ["a1", "b1.weight", "b1.bias", "b10.weight"];
    dir.save("in.safetensors", &names.map(|n| (n.to_owned(), weights(&[2], 0))).into());
    for (pattern, expected) in [("*1", &["a1"][..]), ("b1", &["b1.bias", "b1.weight"])] {
        let options = to(&format!("f32 {pattern} --force"));
        dir.convert("in.safetensors", "out.safetensors", &options).unwrap();
        let mut found = dir.load("out.safetensors");
        found.retain(|_, array| array.dtype == Dtype::F32);
        assert_eq!(found.keys().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_names_of_llm_compressor_are_known() {
    for (name, scheme) in [
        ("FP8_DYNAMIC", Scheme::FP8_ROW),
        ("fp8-dynamic", Scheme::FP8_ROW),
        ("FP8_BLOCK", Scheme::FP8_BLOCK),
        ("NVFP4A16", Scheme::NVFP4),
        ("MXFP4A16", Scheme::MXFP4),
        ("mxfp8a16", Scheme::MXFP8),
    ] {
        assert_eq!(name.parse::<Target>().unwrap(), Target::Scheme(scheme));
    }
    for (name, nearest) in [("W4A8", "w4a16"), ("w8a16", "w8a8"), ("MXFP4xFP8", "mxfp4")] {
        let error = name.parse::<Target>().unwrap_err().to_string();
        assert_says(&error, &format!("does not write; the nearest is {nearest}"));
    }
}
