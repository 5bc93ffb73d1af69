//! What is written for transformers and vLLM, and what is said of them.

use narrowcast::Scheme;
use narrowcast::files::Outcome::{Fails, Garbage, Runs};
use narrowcast::files::{Checkpoint, Error, Loader, Outcome, Plan, Result};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::*;

const EXPERT: &str = "model.layers.0.mlp.experts.0";

/// A dense model, `dense`, and one with two experts as well, `moe`. Matrices are square.
pub fn models(width: usize, dtype: &str) -> Scratch {
    let attention =
        ["q", "k", "v", "o"].map(|name| format!("model.layers.0.self_attn.{name}_proj"));
    let others = ["lm_head", "model.embed_tokens", "model.layers.1.eh_proj"].map(str::to_owned);
    let experts = (0..2).flat_map(|expert| {
        ["gate", "up", "down"]
            .map(|name| format!("model.layers.0.mlp.experts.{expert}.{name}_proj"))
    });
    let matrix = |(name, seed)| (format!("{name}.weight"), weights(&[width, width], seed));
    let all: Vec<_> =
        attention.into_iter().chain(others).chain(experts).zip(0..).map(matrix).collect();
    let config = json!({ "model_type": "glm4_moe", "dtype": dtype, "tie_word_embeddings": false });
    let dir = Scratch::new();
    dir.save_model("dense", &config, &all[..7].iter().cloned().collect(), 2);
    dir.save_model("moe", &config, &all.into_iter().collect(), 3);
    dir
}

/// What transformers and vLLM do with the output.
pub fn outcomes(dir: &Scratch, input: &str, output: &str, options: &str) -> Result<Vec<Outcome>> {
    let input = Checkpoint::open(dir.path(input))?;
    let plan = Plan::new(&input, dir.path(output), &to(options))?;
    Ok(plan.verdicts().iter().map(|verdict| verdict.outcome).collect())
}

pub fn config(dir: &Scratch, folder: &str) -> Value {
    dir.json(&format!("{folder}/config.json"))["quantization_config"].clone()
}

#[test]
fn each_loader_gets_its_verdict() {
    let (whole, ragged, half) =
        (models(128, "bfloat16"), models(96, "bfloat16"), models(32, "float16"));
    for (dir, input, options, expected) in [
        (&whole, "dense", "fp16", [Runs, Runs]),
        (&whole, "dense", "fp8-block", [Runs, Runs]),
        (&whole, "dense", "nvfp4", [Runs, Runs]),
        (&whole, "dense", "fp8-group", [Runs, Fails]),
        (&whole, "dense", "fp8-row !*.k_proj.*", [Runs, Fails]),
        (&ragged, "dense", "fp8-block", [Runs, Fails]),
        (&half, "dense", "mxfp4", [Fails, Runs]),
        (&half, "dense", "fp8-row", [Runs, Runs]),
        (&whole, "moe", "fp8-tensor", [Runs, Runs]),
        (&whole, "moe", "fp8-block", [Fails, Runs]),
        (&whole, "moe", "nvfp4 !*.experts.*", [Fails, Runs]),
        (&whole, "moe", "fp8-row !*.experts.*", [Runs, Runs]),
        (&whole, "moe", "fp8-tensor --for=transformers", [Runs, Fails]),
        (&whole, "moe", "mxfp8", [Fails, Runs]),
        (&whole, "moe", "nvfp4 --for=vllm", [Garbage, Runs]),
        (&whole, "moe", "nvfp4 --for=transformers", [Runs, Runs]),
    ] {
        assert_eq!(outcomes(dir, input, "out", options).unwrap(), expected, "{input} {options}");
    }
    whole.write("dense/config.json", r#"{"model_type":"new"}"#);
    assert_eq!(outcomes(&whole, "dense", "out", "fp16").unwrap(), []);
}

#[test]
fn a_refusal_names_what_works() {
    let dir = models(128, "bfloat16");
    let Err(Error::Unloadable(refusal)) = outcomes(&dir, "moe", "out", "nvfp4") else { panic!() };
    assert_eq!(
        refusal.schemes,
        [Scheme::FP8_TENSOR, Scheme::FP8_ROW, Scheme::MXFP4, Scheme::W4A16]
    );
    assert_eq!(refusal.loaders, [Loader::Transformers, Loader::Vllm]);
    for (input, options, reason) in [
        ("moe", "nvfp4", "transformers would compute garbage"),
        ("moe", "fp8-group", "would work: `target: fp8-tensor`, `target: fp8-row`"),
        ("moe", "mxfp8 --for=transformers", "`loader: vllm`"),
        ("moe", "fp8-row !*.experts.1.*", "all of a layer's experts or none"),
        ("moe", "fp8-row !*.down_proj.* --for=vllm", "only some of an expert's matrices"),
        ("moe", "mxfp4 !*.down_proj.*", "drops the dense matrices"),
        ("dense", "fp8-group --for=vllm", "vLLM will not run it"),
    ] {
        dir.refuses(input, "out", &to(options), reason);
    }
    dir.refuses("dense", "x.safetensors", &to("fp16 --for=vllm"), "loads model folders");
    models(96, "bfloat16").refuses("moe", "out", &to("fp8-block"), "ends in part of a block");
}

#[test]
fn a_fused_checkpoint_needs_whole_blocks_in_each_part() {
    for (keys, vllm) in [(2, Runs), (1, Fails)] {
        let config =
            json!({ "model_type": "phi3", "num_attention_heads": 4, "num_key_value_heads": keys });
        let qkv = weights(&[(4 + 2 * keys) * 64, 128], 0);
        let dir = Scratch::new();
        dir.save_model("in", &config, &named([("model.attn.qkv_proj.weight", qkv)]), 1);
        assert_eq!(outcomes(&dir, "in", "out", "fp8-block").unwrap(), [Runs, vllm]);
    }
}

#[test]
fn fused_layers_share_an_fp8_scale_which_experts_repeat_for_each_row() {
    // These tensors take more than one piece.
    let dir = models(384, "bfloat16");
    let source = dir.load("moe");
    let scale = |layers: &[String]| {
        let values = layers.iter().flat_map(|layer| source[&format!("{layer}.weight")].floats());
        values.fold(0f32, |amax, value| amax.max(value.abs())) / 448.0
    };
    let [q, k, v, o] = ["q", "k", "v", "o"].map(|n| format!("model.layers.0.self_attn.{n}_proj"));
    let groups =
        [vec![q, k, v], vec![o], vec![format!("{EXPERT}.gate_proj"), format!("{EXPERT}.up_proj")]];
    for (options, shape, strategy) in [
        ("fp8-tensor --force", &[384, 1][..], "channel"),
        ("fp8-tensor --force --for=transformers", &[1], "tensor"),
    ] {
        dir.convert("moe", "out", &to(options)).unwrap();
        let found = dir.load("out");
        for group in &groups {
            let expected = f32s(shape, &vec![scale(group); shape[0]]);
            group
                .iter()
                .for_each(|l| assert_eq!(found[&format!("{l}.weight_scale")], expected, "{l}"));
        }
        assert_eq!(
            config(&dir, "out")["config_groups"]["group_0"]["weights"]["strategy"],
            strategy
        );
    }
}

#[test]
fn only_experts_written_for_transformers_have_a_global_scale_of_one() {
    let dir = models(32, "bfloat16");
    for loader in ["transformers", "vllm"] {
        dir.convert("moe", loader, &to(&format!("nvfp4 --for={loader}"))).unwrap();
        let found = dir.load(loader);
        let globals: Vec<_> =
            found.iter().filter(|(name, _)| name.ends_with("global_scale")).collect();
        assert_eq!(globals.len(), 10);
        for (name, global) in globals {
            let is_unit = loader == "transformers" && name.contains("experts");
            assert_eq!(global.floats() == [1.0], is_unit, "{name} for {loader}");
        }
    }
}

#[test]
fn a_quantized_head_is_a_target_and_the_draft_projection_stays_dense() {
    let dir = models(32, "bfloat16");
    for (options, targets) in [
        ("fp8-row --force", json!(["Linear"])),
        ("fp8-row * --force", json!(["Linear", "lm_head"])),
    ] {
        dir.convert("dense", "out", &to(options)).unwrap();
        let config = config(&dir, "out");
        assert_eq!(config["config_groups"]["group_0"]["targets"], targets);
        assert!(config["ignore"].as_array().unwrap().contains(&json!("model.layers.1.eh_proj")));
        assert_eq!(dir.load("out")["model.layers.1.eh_proj.weight"].dtype, Dtype::BF16);
    }
    dir.refuses("dense", "new", &to("fp8-row model.layers.1.eh_proj.weight"), "draft projection");
}

#[test]
fn a_lone_quantized_file_never_poses_as_a_models_weights() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(32));
    dir.save_model("in", &config, &arrays, 1);
    dir.save_model("other", &config, &arrays, 1);
    for output in
        ["model", "model-00001-of-00002", "diffusion_pytorch_model", "other/model", "other/q"]
    {
        let output = format!("{output}.safetensors");
        dir.refuses("in", &output, &to("fp8-row --force"), "for its folder's weights");
    }
    assert_eq!(outcomes(&dir, "in", "model-fp8.safetensors", "fp8-row").unwrap(), [Fails, Fails]);
    for options in ["fp16", "nvfp4 --fake-quant"] {
        assert_eq!(outcomes(&dir, "in", "model.safetensors", options).unwrap(), []);
    }
}

#[test]
fn a_comfyui_file_does_not_lose_its_markers() {
    let dir = Scratch::new();
    let arrays = named([
        ("a.weight", array(Dtype::F8_E4M3, &[1, 32], [0x38; 32])),
        ("a.scale_weight", f32s(&[], &[2.0])),
        ("scaled_fp8", array(Dtype::F8_E4M3, &[0], [])),
    ]);
    dir.save("in.safetensors", &arrays);
    dir.refuses("in.safetensors", "out.safetensors", &to("nvfp4"), "ComfyUI");
    dir.convert("in.safetensors", "out.safetensors", &to("bf16")).unwrap();
    assert_eq!(dir.load("out.safetensors")["a.weight"].floats(), [2.0; 32]);
}

#[test]
fn formats_that_pytorch_cannot_read_are_named() {
    let dir = Scratch::new();
    for (columns, format, expected) in
        [(3, "e2m1", &[Fails, Fails][..]), (4, "e2m3", &[Fails, Fails]), (4, "e2m1", &[])]
    {
        let arrays = named([("w.weight", f32s(&[4, columns], &vec![1.0; 4 * columns]))]);
        dir.save_model("in", &llama(1).0, &arrays, 1);
        let found = outcomes(&dir, "in/model.safetensors", "out.safetensors", format).unwrap();
        assert_eq!(found, expected, "{columns} columns of {format}");
        dir.refuses("in", "out", &to(format), "PyTorch");
    }
}

#[test]
fn fake_quantization_is_quantizing_and_converting_back() {
    let dir = models(128, "bfloat16");
    let folders = [
        "fp8-tensor",
        "fp8-row *",
        "fp8-block",
        "mxfp4",
        "w4a16",
        "w4a16-asym",
        "w8a8",
        "nvfp4 --for=vllm",
        "nvfp4 --for=transformers",
    ];
    let files = Scheme::PRESETS.iter().map(|(name, _)| (*name, "q.safetensors"));
    for (options, quantized) in folders.map(|options| (options, "q")).into_iter().chain(files) {
        let (fake, back) = (format!("fake-{quantized}"), format!("back-{quantized}"));
        dir.convert("moe", quantized, &to(&format!("{options} --force"))).unwrap();
        dir.convert(quantized, &back, &to("bf16 --force")).unwrap();
        dir.convert("moe", &fake, &to(&format!("{options} --force --fake-quant"))).unwrap();
        assert!(dir.load(&fake) == dir.load(&back), "{options} to {quantized}");
    }
}

#[test]
fn fake_quantization_skips_what_quantizing_skips_unless_it_is_named() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(64));
    let part = named([("linear.weight", weights(&[8, 64], 1))]);
    dir.save_model("in", &config, &arrays, 1);
    dir.save_model("in/part", &json!({}), &part, 1);
    let embedding = "model.embed_tokens.weight";
    dir.convert("in", "globbed", &to("mxfp4 * --fake-quant")).unwrap();
    assert!(dir.load("globbed")[embedding] == arrays[embedding] && dir.load("globbed") != arrays);
    assert!(dir.load("globbed/part") == part);
    let options = to(&format!("mxfp4 {embedding} part/linear.weight --fake-quant"));
    dir.convert("in", "named", &options).unwrap();
    assert!(dir.load("named")[embedding] != arrays[embedding] && dir.load("named/part") != part);
}
