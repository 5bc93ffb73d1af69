//! What a model's names say of its layers, and what loaders accept quantized.

use serde_json::Value;

use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Error, Result};
use crate::files::message::{Message, Setting, message};
use crate::files::tensor::Tensor;

/// The values of `model_type` whose matrices we can tell apart by name.
/// `scripts/checkpoints/architectures.py` loads each in transformers.
const ARCHITECTURES: &str = "llama mistral ministral qwen2 qwen3 gemma gemma2 gemma3_text phi \
    phi3 olmo olmo2 olmo3 granite cohere cohere2 smollm3 starcoder2 \
    stablelm glm glm4 exaone4 nemotron helium arcee apertus seed_oss \
    ernie4_5 hunyuan_v1_dense gpt_neox gptj opt bloom mixtral qwen2_moe \
    qwen3_moe olmoe deepseek_v2 deepseek_v3 glm4_moe";

/// Models that keep their matrices transposed, in Conv1D layers.
const CONV1D: &[&str] = &["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];

/// Layers that vLLM fuses into one matrix, in this order, with one scale for the whole tensor.
const FUSED: &[&[&str]] = &[
    &["q_proj", "k_proj", "v_proj"],
    &["gate_proj", "up_proj"],
    &["w1", "w3"],
    &["q_a_proj", "kv_a_proj_with_mqa"],
];

const NOT_LINEAR: &[&str] = &[
    "wte",
    "wpe",
    "shared",
    "head",
    "lm_head",
    "classifier",
    "score",
    "qa_outputs",
    "pooler",
    "cls",
    "gate",
    "shared_expert_gate",
    "router",
    // vLLM's draft layers read this projection as a dense one, whatever the config says.
    "eh_proj",
];

/// The tensor's layer: its name without `.weight`.
pub fn layer(tensor: &Tensor) -> Option<&str> {
    tensor.name().strip_suffix(".weight")
}

/// Whether it is a matrix of weights, and not of an embedding, a head, a norm or a router.
pub fn is_linear(tensor: &Tensor) -> bool {
    let name = tensor.name().to_ascii_lowercase();
    let is_weight = name.rsplit_once('.').is_none_or(|(_, last)| last.contains("weight"));
    let is_special = |part: &str| {
        let has_word = ["embed", "norm", "bias"].iter().any(|word| part.contains(word));
        has_word || NOT_LINEAR.contains(&part) || part.split('_').any(|word| word == "emb")
    };
    // A bare `output` is the head in Meta's checkpoints, but a part of each layer in BERT's.
    let is_head = name == "output.weight";
    tensor.axes().len() == 2 && is_weight && !is_head && !name.split('.').any(is_special)
}

/// What the tensors that vLLM fuses into one matrix have in common.
pub fn fused_group(tensor: &Tensor) -> Option<(&str, usize)> {
    let layer = layer(tensor)?;
    let (parent, leaf) = layer.rsplit_once('.').unwrap_or(("", layer));
    Some((parent, FUSED.iter().position(|group| group.contains(&leaf))?))
}

/// The rows of each fused layer that the tensor holds, but for the last of the fused matrix.
pub fn leading_fused_rows(tensor: &Tensor, config: &Value) -> Vec<u64> {
    let rows = tensor.shape().rows;
    match layer(tensor).and_then(|layer| layer.rsplit('.').next()) {
        Some("gate_up_proj") => vec![rows / 2],
        Some("qkv_proj" | "query_key_value") => {
            let count = |key: &str| config[key].as_u64().filter(|n| (1..=rows).contains(n));
            let queries = count("num_attention_heads").unwrap_or(1);
            let keys = count("num_key_value_heads").unwrap_or(queries);
            let head = rows / keys.saturating_mul(2).saturating_add(queries);
            vec![queries * head, keys * head]
        }
        Some(leaf) if FUSED.iter().any(|group| group[..group.len() - 1].contains(&leaf)) => {
            vec![rows]
        }
        _ => Vec::new(),
    }
}

/// For a routed expert's weight, the layer that holds the experts, and the matrix's own name.
pub fn expert(tensor: &Tensor) -> Option<(&str, &str)> {
    let (parent, numbered) = layer(tensor)?.split_once(".experts.")?;
    Some((parent, numbered.split_once('.')?.1))
}

/// Whether it is a routed expert's weight.
pub fn is_expert(tensor: &Tensor) -> bool {
    expert(tensor).is_some()
}

/// Whether a loader takes this tensor quantized, in a model with `config`.
pub fn is_loadable(tensor: &Tensor, config: &Value) -> bool {
    let is_own_head = tensor.name() == "lm_head.weight" && config["tie_word_embeddings"] == false;
    layer(tensor).is_some() && (is_linear(tensor) || is_own_head)
}

/// The config of a model that loaders take quantized.
pub fn quantizable_config(input: &Checkpoint) -> Result<&Value> {
    let why = match input.config().map(|config| (config, config["model_type"].as_str())) {
        Some((config, Some(kind))) if ARCHITECTURES.split(' ').any(|known| known == kind) => {
            return Ok(config);
        }
        Some((_, Some(kind))) if CONV1D.contains(&kind) => {
            format!(
                "{kind} stores its weights transposed, in Conv1D layers, and no loader takes \
                 those quantized"
            )
        }
        Some((_, Some(kind))) => format!(
            "no loader is known to take the architecture {kind} quantized (those known are {})",
            ARCHITECTURES.replace(' ', ", ")
        ),
        Some((_, None)) => "its config.json has no model_type".to_owned(),
        None => "it has no config.json".to_owned(),
    };
    Err(Error::refused(message![
        format!("cannot quantize {}: {why}; cast it, or use ", input.path.display()),
        Setting::FakeQuant
    ]))
}
