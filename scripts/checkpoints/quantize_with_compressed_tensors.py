"""The peer: quantizes a model folder with compressed-tensors, with no calibration.

Usage: IN OUT PRESET. It prints the seconds that it took after its imports.
"""

import sys
import time
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from transformers import LlamaForCausalLM


def blocks(weight: Any, arguments: Any) -> Any:
    """The weight, with the values that share a scale along its last axis."""
    if arguments.strategy == "tensor":
        return weight.reshape(1, -1)
    if arguments.strategy == "block":
        rows, columns = arguments.block_structure
        return weight.unfold(0, rows, rows).unfold(1, columns, columns).flatten(2)
    return weight.unflatten(1, (-1, arguments.group_size or weight.shape[1]))


def quantize(model: Any, preset: str, output: Path) -> None:
    config = QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    with torch.no_grad():
        for layer in model.modules():
            if hasattr(layer, "weight_scale"):
                arguments, outer = layer.quantization_scheme.weights, None
                values = blocks(layer.weight, arguments)
                least, greatest = values.amin(-1), values.amax(-1)
                if hasattr(layer, "weight_global_scale"):
                    outer = generate_gparam(least.min(), greatest.max())
                    layer.weight_global_scale.copy_(outer)
                scale, zero_point = calculate_qparams(least, greatest, arguments, outer)
                layer.weight_scale.copy_(scale)
                if not arguments.symmetric:
                    layer.weight_zero_point.copy_(zero_point)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(output)
    compressor.update_config(str(output))


def main() -> None:
    source, output, preset = sys.argv[1:]
    start = time.perf_counter()
    quantize(LlamaForCausalLM.from_pretrained(source), preset, Path(output))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
