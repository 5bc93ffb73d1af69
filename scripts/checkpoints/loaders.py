"""Checks what narrowcast says of each loader against that loader.

    python scripts/checkpoints/loaders.py VLLM_WHEEL [REGEX...]

Small random models are converted by default, and for each loader alone. transformers runs each
output beside its dequantized twin, and vLLM chooses a scheme for each layer. What narrowcast will
write for neither is put together here, and neither may run it. Regular expressions select cases.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import vllm_selection
from architectures import TOLERANCE, logits
from common import SCHEMES, convert, tiny_model
from transformers import logging

# Each model's type, dtype and changes to the usual sizes.
MODELS: dict[str, tuple[str, Any, dict[str, int]]] = {
    "dense": ("llama", torch.bfloat16, {}),
    "fp16": ("llama", torch.float16, {}),
    "f32": ("llama", torch.float32, {}),
    "narrow-heads": ("llama", torch.bfloat16, {"num_key_value_heads": 1}),
    "ragged": ("llama", torch.bfloat16, {"intermediate_size": 320}),
    "experts": ("qwen3_moe", torch.bfloat16, {}),
    "ragged-experts": ("qwen3_moe", torch.bfloat16, {"moe_intermediate_size": 192}),
}
PARTS_OF_EXPERTS = [
    "*.experts.*",
    "*.1.mlp.experts.*",
    "*.experts.*.down_proj.*",
    "*.experts.1.*",
    "*.experts.*.gate_proj.*",
]
INTEGERS = ["w4a16", "w4a16-asym", "w8a8"]
CASES = [
    *((model, scheme) for model in ("dense", "fp16", "f32", "experts") for scheme in INTEGERS),
    *(("ragged", f"w4a16-asym --block {block}") for block in ("1x64", "1x32", "1xall")),
    *(("experts", f"w4a16 --exclude {part}") for part in PARTS_OF_EXPERTS),
    ("experts", "w8a8 --exclude *.experts.*"),
    ("dense", "nvfp4 --override *.v_proj=fp8-row --override lm_head=fp8-row"),
    ("dense", "w4a16 --override model.layers.0=w8a8 --override *.down_proj=w4a16-asym"),
    ("dense", "fp16 --override *.mlp=w4a16 --override *.1.self_attn=fp8-block"),
    ("dense", "mxfp4 --override *.o_proj=bf16 --override model.embed_tokens=f32"),
    ("experts", "fp8-row --override *.experts=w4a16"),
    ("experts", "w4a16-asym --override *.experts=fp8-row"),
    ("experts", "fp8-row --override *.o_proj=nvfp4 --override *.experts=bf16"),
    ("experts", "w4a16 --override *.1.mlp.experts=int4/1x64/bf16"),
    ("experts", "w4a16 --override *.1.mlp.experts=fp8-row"),
    *((model, scheme) for model in ("dense", "experts") for scheme in SCHEMES),
    *(("fp16", scheme) for scheme in ("fp8-row", "mxfp8", "mxfp4", "nvfp4")),
    *(("f32", scheme) for scheme in ("fp8-block", "nvfp4")),
    *((model, "fp8-block") for model in ("narrow-heads", "ragged", "ragged-experts")),
    ("ragged", "fp8-group"),
    ("dense", "fp8-row --exclude *.k_proj.*"),
    ("dense", "fp8-row --include lm_head.weight --include *_proj.weight"),
    ("dense", "nvfp4 --include lm_head.weight"),
    *(
        ("experts", f"{scheme} --exclude {part}")
        for scheme in ("fp8-row", "mxfp4")
        for part in PARTS_OF_EXPERTS
    ),
    *(("experts", f"{scheme} --exclude *.experts.*") for scheme in ("fp8-block", "mxfp8", "nvfp4")),
]


def in_transformers(folder: Path, twin: Path) -> str:
    expected = logits(twin)
    try:
        # A missing weight is left random, and the model runs all the same.
        found = logits(folder, strict=False)
    except Exception:  # noqa: BLE001
        return "fails"
    return "runs" if (found - expected).norm() < TOLERANCE * expected.norm() else "garbage"


def observe(folder: Path) -> dict[str, str]:
    twin = folder.with_name("twin")
    shutil.rmtree(twin, ignore_errors=True)
    convert(folder, twin, json.loads((folder / "config.json").read_text())["dtype"])
    try:
        vllm_selection.check(folder)
        vllm = "runs"
    except (AssertionError, AttributeError, KeyError, RuntimeError, ValueError):
        vllm = "fails"
    return {"transformers": in_transformers(folder, twin), "vllm": vllm}


def assemble(source: Path, output: Path, scheme: str, options: list[str]) -> None:
    """Makes the folder that narrowcast refuses, from a lone file and another model's config."""
    convert(source.with_name("dense"), output, scheme)
    described = json.loads((output / "config.json").read_text())["quantization_config"]
    lone = source.with_name("lone.safetensors")
    convert(source, lone, scheme, *options)
    lone.replace(output / "model.safetensors")
    found = vllm_selection.layers(output)
    described["ignore"] = [name for name, (_, has_scales) in found.items() if not has_scales]
    config = json.loads((source / "config.json").read_text())
    (output / "config.json").write_text(json.dumps({**config, "quantization_config": described}))


def check(source: Path, words: str) -> tuple[bool, str]:
    (scheme, *options), output = words.split(), source.with_name("output")
    lines, agrees = [], True
    for only in ([], ["--for", "transformers"], ["--for", "vllm"]):
        shutil.rmtree(output, ignore_errors=True)
        try:
            report = json.loads(convert(source, output, scheme, *options, *only, "--json").stdout)
        except RuntimeError as error:
            if "the model is not written" not in str(error):
                raise
            continue
        said = {verdict["loader"]: verdict["outcome"] for verdict in report["loaders"]}
        seen = observe(output)
        # With no kernels, vLLM's garbage cannot be told from its failure.
        wrong = said["transformers"] != seen["transformers"]
        wrong |= (said["vllm"] == "runs") != (seen["vllm"] == "runs")
        agrees &= not wrong
        lines.append(" ".join([*only, f"{seen}", *([f"but it said {said}"] if wrong else [])]))
        # The choice of a loader changes what is written only for experts in these schemes.
        if not only and (scheme != "fp8-tensor" or "experts" not in source.name):
            break
    if not lines:
        assemble(source, output, scheme, options)
        seen = observe(output)
        return "runs" not in seen.values(), f"refused for both, {seen}"
    return agrees, "; ".join(lines)


def main() -> None:
    logging.set_verbosity_error()  # type: ignore[no-untyped-call,unused-ignore]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call,unused-ignore]
    vllm_selection.install(Path(sys.argv[1]))
    cases = [case for case in CASES if all(re.search(w, " ".join(case)) for w in sys.argv[2:])]
    failures = 0
    with tempfile.TemporaryDirectory() as work:
        for name, (model_type, dtype, sizes) in MODELS.items():
            tiny_model(model_type, **sizes).to(dtype).save_pretrained(Path(work, name))
        for name, words in cases:
            agrees, line = check(Path(work, name), words)
            failures += not agrees
            print(f"{'ok   ' if agrees else 'WRONG'} {name}, {words}: {line}", flush=True)
    print(f"{len(cases) - failures} of {len(cases)} cases agree")
    sys.exit(failures > 0 or not cases)


if __name__ == "__main__":
    main()
