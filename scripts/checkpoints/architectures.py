"""Quantizes a small random model of each architecture, and runs it in transformers.

Its logits must be those of the same folder after narrowcast has dequantized it, and no weight may
be missing or unexpected. With no arguments, this takes every architecture that narrowcast lists.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from common import ROOT, SCHEMES, convert, tiny_model
from transformers import AutoModelForCausalLM, logging

# transformers 5.27 applies no other scales to experts.
EXPERT_SCHEMES = ["fp8-tensor", "fp8-row", "mxfp4", "nvfp4"]
# transformers applies scales in bfloat16. A layer loaded wrongly gives 0.3 or more.
TOLERANCE = 0.05


def listed() -> list[str]:
    source = (ROOT / "src/files/plan/linear.rs").read_text()
    return re.findall(r"\w+", source.split("const ARCHITECTURES")[1].split('"')[1])


def logits(folder: Path, strict: bool = True) -> Any:
    config = json.loads((folder / "config.json").read_text())
    if "quantization_config" in config:
        # Rounded activations would hide a small fault in the weights.
        for group in config["quantization_config"]["config_groups"].values():
            group["input_activations"] = None
        (folder / "config.json").write_text(json.dumps(config))
    loaded: Any = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    model, faults = loaded
    if strict and any(faults.values()):
        raise ValueError(f"{faults}")
    with torch.no_grad():
        return model(torch.arange(1, 33)[None], use_cache=False).logits.float()


def check(model_type: str, work: Path) -> str:
    tiny_model(model_type).save_pretrained(work / "dense", max_shard_size="500KB")
    has_experts = ".experts." in (work / "dense/model.safetensors.index.json").read_text()
    errors = []
    for scheme in EXPERT_SCHEMES if has_experts else SCHEMES:
        shutil.rmtree(work / "quantized", ignore_errors=True)
        convert(work / "dense", work / "quantized", scheme, "--for", "transformers")
        convert(work / "quantized", work / "back", "bf16", "--device", "cpu")
        expected = logits(work / "back")
        error = float((logits(work / "quantized") - expected).norm() / expected.norm())
        if not error < TOLERANCE:
            raise ValueError(f"{scheme}: the logits are off by {error:.3f}")
        errors.append(f"{scheme} {error:.4f}")
    return ", ".join(errors)


def main() -> None:
    logging.set_verbosity_error()  # type: ignore[no-untyped-call,unused-ignore]
    failed = []
    for model_type in sys.argv[1:] or listed():
        with tempfile.TemporaryDirectory() as work:
            try:
                print(f"{model_type}: {check(model_type, Path(work))}", flush=True)
            except Exception as error:  # noqa: BLE001
                print(f"{model_type}: FAILED: {str(error)[:300]}", flush=True)
                failed.append(model_type)
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
