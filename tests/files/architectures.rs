//! Which architectures are quantized, and which of their layers.

use narrowcast::files::{Checkpoint, Loader, Outcome, Plan};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::*;

const LINEAR: &str = "model.layers.0.self_attn.o_proj";
const EXPERTS: &str = "model.layers.0.mlp.experts";

/// A model, `in`, with a small matrix for each layer.
fn model(kind: &str, layers: &[&str]) -> Scratch {
    let matrix = |(layer, seed)| (format!("{layer}.weight"), weights(&[16, 32], seed));
    saved(kind, layers.iter().zip(0..).map(matrix).collect())
}

fn saved(kind: &str, arrays: Arrays) -> Scratch {
    let dir = Scratch::new();
    dir.save_model("in", &json!({ "model_type": kind, "dtype": "bfloat16" }), &arrays, 1);
    dir
}

/// The layers that get scales, and the config's `ignore` list.
fn quantize(dir: &Scratch, options: &str) -> (Vec<String>, Vec<String>) {
    dir.convert("in", "out", &to(&format!("{options} --force"))).unwrap();
    let names = dir.load("out").into_keys();
    let scaled = names.filter_map(|name| name.strip_suffix(".weight_scale").map(str::to_owned));
    let ignore: Value = dir.json("out/config.json")["quantization_config"]["ignore"].take();
    (scaled.collect(), serde_json::from_value(ignore).unwrap())
}

#[track_caller]
fn assert_has(list: &[String], names: &[&str]) {
    names.iter().for_each(|name| assert!(list.iter().any(|n| n == name), "{name} in {list:?}"));
}

/// Whether the plan is unproven, and its verdicts.
fn said(dir: &Scratch, options: &str) -> (bool, Vec<(Loader, Outcome)>) {
    let input = Checkpoint::open(dir.path("in")).unwrap();
    let plan = Plan::new(&input, dir.path("new"), &to(options)).unwrap();
    (plan.is_unproven(), plan.verdicts().iter().map(|v| (v.loader, v.outcome)).collect())
}

#[test]
fn the_released_and_the_popular_architectures_are_proven() {
    let released = "llama mistral ministral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 olmo \
        olmo2 olmo3 granite cohere cohere2 smollm3 starcoder2 stablelm glm glm4 exaone4 nemotron \
        helium arcee apertus seed_oss ernie4_5 hunyuan_v1_dense gpt_neox gptj opt bloom mixtral \
        qwen2_moe qwen3_moe olmoe deepseek_v2 deepseek_v3 glm4_moe";
    let popular = "qwen3_5 qwen3_5_moe qwen3_next qwen3_vl qwen2_5_vl gemma3 gemma4 mistral3 \
        ministral3 lfm2 llama4 bert distilbert t5 vit whisper";
    for (kinds, scheme) in [(released, "nvfp4"), (popular, "fp8-row")] {
        for kind in kinds.split(' ') {
            let (is_unproven, verdicts) = said(&model(kind, &[LINEAR]), scheme);
            assert!(!is_unproven, "{kind}");
            assert_eq!(verdicts[0], (Loader::Transformers, Outcome::Runs), "{kind}");
        }
    }
}

#[test]
fn an_unknown_architecture_is_taken_only_on_request_and_called_unproven() {
    let dir = model("new", &[LINEAR, "model.vision_encoder.fc"]);
    dir.refuses("in", "out", &to("fp8-row"), "any_architecture");
    assert_eq!(said(&dir, "fp8-row --any-architecture"), (true, vec![]));
    let (scaled, ignore) = quantize(&dir, "fp8-row --any-architecture");
    assert_eq!(scaled, [LINEAR]);
    assert_has(&ignore, &["lm_head", "proj_out"]);
    assert!(!said(&model("llama", &[LINEAR]), "fp8-row --any-architecture").0);
    model("gpt2", &[LINEAR]).refuses("in", "out", &to("fp8-row --any-architecture"), "Conv1D");
}

#[test]
fn heads_stay_dense_whether_or_not_the_file_has_them() {
    let body = "distilbert.transformer.layer.0.ffn.lin1";
    let (scaled, ignore) = quantize(&model("distilbert", &[body, "vocab_transform"]), "fp8-row");
    assert_eq!(scaled, [body]);
    assert_has(&ignore, &["vocab_transform", "vocab_projector", "pre_classifier"]);
    assert_has(&quantize(&model("whisper", &[LINEAR]), "fp8-row").1, &["proj_out"]);
    assert_has(&quantize(&model("gpt_neox", &[LINEAR]), "fp8-row").1, &["embed_out", "lm_head"]);
}

#[test]
fn a_dense_layer_is_listed_under_the_names_that_transformers_gives_it() {
    let layers =
        ["vit.encoder.layer.11.attention.output.dense", "vit.encoder.layer.0.output.dense"];
    let (_, ignore) = quantize(&model("vit", &layers), "fp8-row !*.11.*");
    assert_has(
        &ignore,
        &[layers[0], "vit.layers.11.attention.o_proj", "layers.11.attention.o_proj"],
    );
    assert!(!ignore.iter().any(|name| name.contains("fc2")), "{ignore:?}");
}

#[test]
fn towers_stay_dense_unless_they_are_asked_for_unproven() {
    let (text, tower) = ("language_model.model.layers.0.mlp.down_proj", "vision_tower.0.fc1");
    let dir = model("mistral3", &[text, tower, "multi_modal_projector.linear_1"]);
    for options in ["fp8-row", "fp8-row *", "fp8-row --any-architecture"] {
        let (scaled, ignore) = quantize(&dir, options);
        assert_eq!(scaled, [text]);
        assert_has(&ignore, &[tower, r"re:(.*\.)?vision_tower(\..*)?$"]);
    }
    dir.refuses("in", "new", &to(&format!("fp8-row {tower}.weight")), "any_architecture");
    let options = "fp8-row vision_tower.* --any-architecture";
    let (scaled, ignore) = quantize(&dir, options);
    assert_eq!(scaled, [tower]);
    assert!(!ignore.iter().any(|name| name.contains("vision_tower")), "{ignore:?}");
    assert!(said(&dir, options).0);
}

#[test]
fn t5_is_refused_packed_and_nothing_is_said_of_vllm() {
    let dir = model("t5", &["encoder.block.0.layer.0.SelfAttention.q"]);
    assert_eq!(said(&dir, "fp8-row").1, [(Loader::Transformers, Outcome::Runs)]);
    dir.refuses("in", "out", &to("nvfp4"), "not packed");
}

/// Three experts' stacks, [3, out, in] or transposed, and the matrices that they hold.
fn stacked(is_transposed: bool) -> (Arrays, Arrays) {
    let linear = (format!("{LINEAR}.weight"), weights(&[32, 32], 99));
    let (mut stacks, mut matrices) = (Arrays::from([linear.clone()]), Arrays::from([linear]));
    for (stack, leaves, rows, columns) in [
        ("gate_up_proj", &["gate_proj", "up_proj"][..], 48, 32),
        ("down_proj", &["down_proj"], 32, 48),
    ] {
        let (outputs, mut bytes) = (rows * leaves.len(), Vec::new());
        for expert in 0..3 {
            let whole = weights(&[outputs, columns], (expert + rows) as u64).bytes;
            for (leaf, part) in leaves.iter().zip(whole.chunks(2 * rows * columns)) {
                let name = format!("{EXPERTS}.{expert}.{leaf}.weight");
                matrices.insert(name, array(Dtype::BF16, &[rows, columns], part));
            }
            let place = |at| if is_transposed { at % outputs * columns + at / outputs } else { at };
            bytes.extend((0..outputs * columns).flat_map(|at| &whole[2 * place(at)..][..2]));
        }
        let shape = if is_transposed { [3, columns, outputs] } else { [3, outputs, columns] };
        stacks.insert(format!("{EXPERTS}.{stack}"), array(Dtype::BF16, &shape, bytes));
    }
    (stacks, matrices)
}

#[test]
fn stacked_experts_are_written_as_their_separate_matrices_would_be() {
    let dense = "fp8-row !*.experts.*";
    for (kind, is_transposed, more) in [("qwen3_5_moe", false, None), ("llama4", true, Some(dense))]
    {
        let (stacks, matrices) = stacked(is_transposed);
        let dirs = [saved(kind, stacks), saved(kind, matrices)];
        for options in ["fp8-row", "nvfp4 --for=vllm"].into_iter().chain(more) {
            let [found, expected] = dirs.each_ref().map(|dir| {
                quantize(dir, options);
                dir.load("out")
            });
            assert!(
                found.contains_key(&format!("{EXPERTS}.2.up_proj.weight_scale"))
                    == (options != dense)
            );
            assert!(found == expected, "{kind} in {options}");
        }
    }
}

#[test]
fn llama4_is_not_dequantized_into_matrices_that_transformers_would_drop() {
    let dir = saved("llama4", stacked(true).0);
    quantize(&dir, "fp8-row");
    dir.refuses("out", "back", &to("bf16"), "only in a quantized model");
    dir.convert("out", "back", &to("bf16 --for=vllm")).unwrap();
}

#[test]
fn stacks_that_no_loader_takes_split_stay_dense_and_are_ignored() {
    let stacks = stacked(true).0;
    let dir = saved("gpt_oss", stacks.clone());
    let (scaled, ignore) = quantize(&dir, "fp8-row");
    assert_eq!(scaled, [LINEAR]);
    assert_has(&ignore, &[r"re:(.*\.)?experts(\..*)?$"]);
    let name = format!("{EXPERTS}.gate_up_proj");
    assert!(dir.load("out")[&name] == stacks[&name]);
}

#[test]
fn a_stack_of_an_impossible_shape_is_refused() {
    for shape in [[2, 3, 32], [1 << 40, 0, 32]] {
        let dir = saved("qwen3_5_moe", named([("a.experts.gate_up_proj", weights(&shape, 0))]));
        dir.refuses("in", "out", &to("fp8-row"), "cannot split the experts");
    }
}
