"""What the checkpoint scripts share: the command, and small models to give it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("NARROWCAST", str(ROOT / "target" / "release" / "narrowcast"))
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCHEMES = ["fp8-tensor", "fp8-row", "fp8-group", "fp8-block", "mxfp8", "mxfp4", "nvfp4"]


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    stdout: str


# A child's peak starts at its parent's size, so a small process is put between us and the command.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[2:])
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
open(sys.argv[1], "w").write(f"{seconds} {peak}")
sys.exit(status)
"""


def measure(*command: object) -> Run:
    """Runs a command, which must succeed."""
    with tempfile.NamedTemporaryFile("r") as figures:
        wrapper = [sys.executable, "-S", "-c", MEASURE, figures.name, *map(str, command)]
        done = subprocess.run(wrapper, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip())
        seconds, peak = map(float, figures.read().split())
    return Run(seconds, peak / 2 ** (20 if sys.platform == "darwin" else 10), done.stdout)


def convert(source: Path, output: Path, to: str, *options: object) -> Run:
    return measure(BINARY, "convert", source, output, "--to", to, "--force", *options)


def download(model: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def tiny_model(model_type: str, **changes: int) -> Any:
    """A random model of two layers, whose rows hold whole groups of 128."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {
        "vocab_size": 320,
        "hidden_size": 256,
        "intermediate_size": 384,
        "ffn_dim": 384,
        "word_embed_proj_dim": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "head_dim": 64,
        "moe_intermediate_size": 128,
        "shared_expert_intermediate_size": 128,
        "num_experts": 4,
        "num_local_experts": 4,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "n_group": 1,
        "topk_group": 1,
        "first_k_dense_replace": 1,
        "q_lora_rank": 128,
        "kv_lora_rank": 128,
        "pad_token_id": 0,
        **changes,
    }
    usual = AutoConfig.for_model(model_type)
    known = {*usual.to_dict(), *usual.attribute_map}
    config = AutoConfig.for_model(model_type, **{k: v for k, v in sizes.items() if k in known})
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call,unused-ignore]
