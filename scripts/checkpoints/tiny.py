"""A tiny random model of any architecture that transformers has, and an input for it."""

import inspect
from typing import Any

import torch
import transformers
from transformers import AutoConfig, PreTrainedConfig
from transformers.models.auto import modeling_auto

# An architecture is built as the first of these tasks that it has a class for.
TASKS = [
    "IMAGE_TEXT_TO_TEXT",
    "SPEECH_SEQ_2_SEQ",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "MASKED_LM",
    "CAUSAL_LM",
    "IMAGE_CLASSIFICATION",
    "CTC",
]
# Each size, and the names that configs have for it. Rows hold whole groups of 16.
NAMES = {
    0: "pad_token_id num_kv_shared_layers num_nextn_predict_layers",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers",
    2: """num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers
        num_decoder_layers num_encoder_layers num_attention_heads num_key_value_heads num_heads
        n_head n_heads encoder_attention_heads decoder_attention_heads linear_num_key_heads
        linear_num_value_heads index_n_heads""",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts num_experts_per_tok
        moe_k moe_topk top_k_experts mamba_n_heads mamba_num_heads""",
    16: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state ssm_state_size state_size
        mamba_chunk_size hidden_size_per_layer_input""",
    32: """head_dim d_kv v_head_dim global_head_dim linear_key_head_dim linear_value_head_dim
        q_lora_rank kv_lora_rank moe_intermediate_size mamba_d_head mamba_head_dim index_head_dim""",
    64: """hidden_size d_model n_embd dim embed_dim embedding_size word_embed_proj_dim
        out_hidden_size pooler_hidden_size output_hidden_size vision_output_dim projection_dim
        projector_input_dim projector_output_dim output_proj_dims""",
    96: """intermediate_size ffn_dim d_ff hidden_dim encoder_ffn_dim decoder_ffn_dim ffn_hidden_size
        intermediate_size_mlp shared_expert_intermediate_size shared_intermediate_size
        moe_shared_expert_intermediate_size dense_intermediate_size""",
    128: "vocab_size vocab_size_per_layer_input mamba_d_ssm",
}
SIZES = {name: size for size, names in NAMES.items() for name in names.split()}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"]}
# What the usual sizes miss, or would leave unused, by the type of the config or of a part of it.
CHANGES: dict[str, dict[str, Any]] = {
    "qwen3_next": HYBRID,
    "qwen3_5_text": HYBRID,
    "qwen3_5_moe_text": HYBRID,
    "gemma4": {
        "vision_config": {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
    },
    "gemma4_text": {**SLIDING, "enable_moe_block": True},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "mamba2": {"num_heads": 4},
    "dots1": {"n_shared_experts": 1},
    "codegen": {"n_head": 4},
    "phimoe": {"num_experts_per_tok": 2},
    "whisper": {"max_source_positions": 16},
}
MOST_PARAMETERS = 20_000_000


def class_names(model_type: str, tasks: list[str]) -> list[str]:
    tables = (getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in tasks)
    found = (table[model_type] for table in tables if model_type in table)
    return [name if isinstance(name, str) else name[0] for name in found]


def model_types() -> list[str]:
    return sorted(kind for kind in transformers.CONFIG_MAPPING if class_names(kind, TASKS))


def model_class(model_type: str) -> Any:
    return getattr(transformers, class_names(model_type, TASKS)[0])


def shrunk(usual: Any) -> dict[str, Any]:
    """The arguments that make a tiny config of the same kind as `usual`."""
    arguments: dict[str, Any] = {}
    takes = inspect.signature(type(usual).__init__).parameters
    for key, value in vars(usual).items():
        if isinstance(value, PreTrainedConfig):
            arguments[key] = {"model_type": value.model_type, **shrunk(value)}
        elif key not in takes:
            continue
        elif key in SIZES and not isinstance(value, (list, tuple)):
            arguments[key] = SIZES[key]
        elif key.endswith(("_token_id", "_token_index")) and isinstance(value, int):
            arguments[key] = min(value, 100 + len(arguments) % 28)
    if "qk_rope_head_dim" in arguments:
        arguments.pop("head_dim", None)
    if "Vision" not in type(usual).__name__ and "mrope_section" in source_of(usual):
        rope = dict(getattr(usual, "rope_parameters", None) or {})
        pairs = int(16 * rope.get("partial_rotary_factor", 1))
        if "rope_theta" in rope:
            sections = [pairs // 2, pairs // 4, pairs // 4]
            arguments["rope_parameters"] = {**rope, "mrope_section": sections}
    return {**arguments, **CHANGES.get(usual.model_type, {})}


def source_of(config: Any) -> str:
    with open(inspect.getfile(type(config)), encoding="utf-8") as file:
        return file.read()


def build(model_type: str) -> Any:
    """A model whose matrices all differ, and are large enough for each to change its output."""
    config = AutoConfig.for_model(model_type, **shrunk(AutoConfig.for_model(model_type)))
    with torch.device("meta"):
        count = model_class(model_type)(config).num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    model = model_class(model_type)._from_config(config, dtype=torch.bfloat16)
    for weight in model.parameters():
        if weight.ndim in (2, 3) and weight.is_floating_point():
            weight.data.normal_(std=0.08)
    return model.eval()


def outputs(model: Any) -> Any:
    """The logits for a fixed input. A model that reads text gets only text."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    tokens, name = torch.arange(3, 19)[None], model.main_input_name
    if name == "input_ids":
        inputs = {name: tokens}
    else:
        if name == "pixel_values":
            side = getattr(config, "image_size", 224)
            shape = [3, *(side if isinstance(side, (list, tuple)) else [side, side])]
        else:
            shape = [config.num_mel_bins, 32] if name == "input_features" else [2000]
        noise = torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
        inputs = {name: noise.to(torch.bfloat16)}
    if "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = tokens
    if "use_cache" in takes:
        inputs["use_cache"] = False  # type: ignore[assignment,unused-ignore]
    with torch.no_grad():
        return model(**inputs).logits.float()
