"""Checks `--for comfyui`, and the reading of ComfyUI's files, against comfy-kitchen on the CPU."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from comfy_kitchen.tensor import QuantizedTensor, TensorCoreFP8Layout, TensorCoreNVFP4Layout
from common import convert
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]

LAYER = "double_blocks.0.img_attn.proj."
FORMATS: dict[str, tuple[str, Any]] = {
    "fp8-tensor": ("float8_e4m3fn", TensorCoreFP8Layout),
    "nvfp4": ("nvfp4", TensorCoreNVFP4Layout),
}
# The last one is Flux's widest layer, with fewer rows.
SHAPES = [(16, 16), (128, 64), (272, 2064), (1040, 48), (400, 15360)]


def as_comfyui_loads(stored: Tensors, shape: tuple[int, int]) -> Any:
    """The layer's weight as a tensor of comfy-kitchen's, in the layout that its marker names."""
    marked = json.loads(stored[LAYER + "comfy_quant"].numpy().tobytes())["format"]
    layout = dict(FORMATS.values())[marked]
    scales = {"scale": stored[LAYER + "weight_scale"]}
    if marked == "nvfp4":
        scales = {"scale": stored[LAYER + "weight_scale_2"], "block_scale": scales["scale"]}
    parameters = layout.Params(**scales, orig_dtype=torch.float32, orig_shape=shape)
    return QuantizedTensor(stored[LAYER + "weight"], layout.__name__, parameters)


def as_comfyui_saves(weight: torch.Tensor, scheme: str) -> Tensors:
    name, layout = FORMATS[scheme]
    stored = QuantizedTensor.from_float(weight, layout.__name__).state_dict(LAYER + "weight")
    marker = torch.tensor(list(json.dumps({"format": name}).encode()), dtype=torch.uint8)
    return {**stored, LAYER + "comfy_quant": marker}


def dequantized(work: Path, stored: Tensors) -> torch.Tensor:
    save_file(stored, work / "stored.safetensors")
    convert(work / "stored.safetensors", work / "dense.safetensors", "f32")
    return load_file(work / "dense.safetensors")[LAYER + "weight"]


def check(work: Path, scheme: str, shape: tuple[int, int]) -> bool:
    weight = torch.randn(shape) * torch.rand(shape[0], 1)
    save_file({LAYER + "weight": weight}, work / "in.safetensors")
    convert(work / "in.safetensors", work / "out.safetensors", scheme, "--for", "comfyui")
    ours, theirs = load_file(work / "out.safetensors"), as_comfyui_saves(weight, scheme)
    arrays = [
        {name: (a.dtype, a.shape) for name, a in side.items() if "comfy_quant" not in name}
        for side in (ours, theirs)
    ]
    values = [as_comfyui_loads(side, shape).dequantize() for side in (ours, theirs)]
    errors = [float((side - weight).norm() / weight.norm()) for side in values]
    checks = {
        "arrays": arrays[0] == arrays[1],
        "it reads ours": torch.equal(values[0], dequantized(work, ours)),
        "we read its": torch.equal(values[1], dequantized(work, theirs)),
        "error": errors[0] <= 1.001 * errors[1],
    }
    failed = ", ".join(name for name, passed in checks.items() if not passed)
    print(f"{scheme} {shape}: error {errors[0]:.2%}, its own {errors[1]:.2%}: {failed or 'ok'}")
    return not failed


def check_padded(work: Path) -> bool:
    """comfy-kitchen pads a matrix to multiples of 16, and only the bias says by how much."""
    shape = (139, 80)
    stored = as_comfyui_saves(torch.randn(shape), "nvfp4") | {LAYER + "bias": torch.zeros(139)}
    theirs = as_comfyui_loads(stored, shape).dequantize()
    same: bool = torch.equal(theirs, dequantized(work, stored))
    print(f"nvfp4 {shape}, padded: {'ok' if same else 'differs'}")
    return same


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        passed = [check(work, scheme, shape) for scheme in FORMATS for shape in SHAPES]
        sys.exit(0 if all([*passed, check_padded(work)]) else 1)


if __name__ == "__main__":
    main()
