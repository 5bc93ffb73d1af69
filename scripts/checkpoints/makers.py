"""Checks that checkpoints from each maker's own package dequantize to what that package gives.

It needs compressed-tensors, transformers, nvidia-modelopt and comfy-kitchen. Name makers to check
only those.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from common import convert, tiny_model
from quantize_with_compressed_tensors import quantize
from safetensors.torch import load_file, save_file

Tensors = dict[str, Any]
# Each case is a name, a path and the tensors that the maker reads from it.
Cases = Iterator[tuple[str, Path, Tensors]]


def folder(work: Path, quantization: dict[str, Any], tensors: Tensors) -> Path:
    (work / "config.json").write_text(json.dumps({"quantization_config": quantization}))
    save_file({name: t.contiguous() for name, t in tensors.items()}, work / "model.safetensors")
    return work


def compressed_tensors(work: Path) -> Cases:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig, dequantize

    presets = "FP8 FP8_DYNAMIC FP8_BLOCK MXFP8A16 MXFP4A16 NVFP4A16 W8A8 W8A16 W4A16"
    made = [(preset, "bfloat16", False) for preset in presets.split()]
    made += [("W4A16_ASYM", dtype, False) for dtype in ("bfloat16", "float16", "float32")]
    # It must also read our own folders as we do.
    made += [(p, d, True) for p in ("W4A16", "W4A16_ASYM", "W8A8") for d in ("bfloat16", "float16")]
    for preset, dtype, is_ours in made:
        case = f"{preset} in {dtype}" + (", by narrowcast" if is_ours else "")
        model = tiny_model("llama").to(getattr(torch, dtype))
        if is_ours:
            model.save_pretrained(work / "dense")
            convert(work / "dense", work / case, preset)
        else:
            quantize(model, preset, work / case)
        config = json.loads((work / case / "config.json").read_text())["quantization_config"]
        scheme: Any = next(iter(QuantizationConfig.model_validate(config).config_groups.values()))
        compressor: Any = BaseCompressor.get_value_from_registry(config["format"])
        stored, expected = load_file(work / case / "model.safetensors"), {}
        for layer in (n.removesuffix("weight_scale") for n in stored if n.endswith("weight_scale")):
            parts = {n.removeprefix(layer): t for n, t in stored.items() if n.startswith(layer)}
            if preset == "NVFP4A16":
                # Its decompressor rounds `k / global scale` to bfloat16; ask for float32.
                from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8

                rows, half = parts["weight_packed"].shape
                codes = unpack_fp4_from_uint8(parts["weight_packed"], rows, 2 * half, torch.float32)
                scales, outer = parts["weight_scale"].float(), parts["weight_global_scale"]
                weight = dequantize(codes, scales, args=scheme.weights, global_scale=outer)
            else:
                weight = compressor.decompress(parts, scheme)["weight"]
            expected[layer + "weight"] = weight
        yield case, work / case, expected


def deepseek(work: Path) -> Cases:
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    quantizer: Any = type("Quantizer", (), {"quantization_config": FineGrainedFP8Config()})
    operations: Any = (Fp8Quantize, Fp8Dequantize)
    stored = operations[0](quantizer).convert({"a.weight": [torch.randn(256, 384)]})
    codes, scales = stored["a.weight"], stored["a.weight_scale_inv"]
    expected = {"a.weight": operations[1](quantizer)._dequantize_one(codes, scales)}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    yield "fp8 blocks", folder(work, config, stored), expected


def gpt_oss(work: Path) -> Cases:
    from transformers.integrations import mxfp4

    blocks = torch.randint(256, (3, 1440, 30, 16), dtype=torch.uint8)
    scales = torch.randint(110, 140, blocks.shape[:-1], dtype=torch.uint8)
    module: Any = mxfp4
    expected = {"up": module.convert_moe_packed_tensors(blocks, scales)}
    stored = {"up_blocks": blocks, "up_scales": scales}
    yield "mxfp4", folder(work, {"quant_method": "mxfp4"}, stored), expected


def modelopt(work: Path) -> Cases:
    # ModelOpt 0.49 still decorates with this, which PyTorch 2.16 no longer has.
    vars(torch.jit).setdefault("script", lambda function: function)
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    packed, scales, outer = NVFP4QTensor.quantize(torch.randn(96, 256), 16)
    weight = packed.dequantize(scale=scales, double_scale=outer, block_sizes={-1: 16})
    stored = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": outer}
    config = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    yield "NVFP4", folder(work, config, stored), {"weight": weight}


def comfyui(work: Path) -> Cases:
    from comfy_kitchen.tensor import TensorCoreFP8Layout as Layout

    codes, parameters = Layout.quantize(torch.randn(96, 256))
    stored = {f"a.weight{k}": t for k, t in Layout.state_dict_tensors(codes, parameters).items()}
    layers = json.dumps({"layers": {"a": {"format": "float8_e4m3fn"}}})
    save_file(stored, work / "comfy.safetensors", {"_quantization_metadata": layers})
    yield "fp8", work / "comfy.safetensors", {"a.weight": Layout.dequantize(codes, parameters)}


def main() -> None:
    torch.manual_seed(0)
    makers = {m.__name__: m for m in [compressed_tensors, deepseek, gpt_oss, modelopt, comfyui]}
    wrong = 0
    for maker in sys.argv[1:] or makers:
        with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as out:
            for name, path, expected in makers[maker](Path(work)):
                (dtype,) = {tensor.dtype for tensor in expected.values()}
                convert(path, Path(out) / "dense.safetensors", str(dtype), "--device", "cpu")
                found = load_file(Path(out) / "dense.safetensors")
                assert all(found[key].shape == tensor.shape for key, tensor in expected.items())
                differ = sum(int((found[key] != tensor).sum()) for key, tensor in expected.items())
                total = sum(tensor.numel() for tensor in expected.values())
                print(f"{maker}, {name}: {differ} of {total} values differ in {dtype}", flush=True)
                wrong += differ
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
