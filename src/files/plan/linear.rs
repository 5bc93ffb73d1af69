//! What a model's names say of its layers.

use serde_json::Value;

use crate::files::tensor::Tensor;

/// The layer that gives a language model's logits.
pub const HEAD: &str = "lm_head";

/// Layers that vLLM fuses into one matrix, in this order, with one scale for the whole tensor.
const FUSED: &[&[&str]] = &[
    &["q_proj", "k_proj", "v_proj"],
    &["gate_proj", "up_proj"],
    &["query", "key", "value"],
    &["in_proj_qkv", "in_proj_z"],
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
    // A draft model stays dense, and is loaded apart from the experts of the main one.
    let layer = layer(tensor).filter(|layer| !layer.starts_with("mtp."))?;
    let (parent, numbered) = layer.split_once(".experts.")?;
    Some((parent, numbered.split_once('.')?.1))
}

/// Whether it is a routed expert's weight.
pub fn is_expert(tensor: &Tensor) -> bool {
    expert(tensor).is_some()
}
