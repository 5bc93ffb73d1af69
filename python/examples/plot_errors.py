"""Plots the error of each format and scheme on one layer of a real model.

pip install matplotlib safetensors huggingface_hub
python plot_errors.py errors.png
"""

import argparse

import matplotlib.pyplot as plt
import narrowcast
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Plots each format's and scheme's error on a layer."
    )
    parser.add_argument("picture")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tensor", default="model.layers.10.mlp.down_proj.weight")
    arguments = parser.parse_args()
    with safe_open(hf_hub_download(arguments.model, "model.safetensors"), "numpy") as file:
        weight = narrowcast.convert(file.get_tensor(arguments.tensor), "float32")

    small = [
        name for name in narrowcast.FORMATS if name.startswith(("float8", "float6_", "float4"))
    ]
    # e8m0 has no sign, as it is only for scales.
    formats = {name: narrowcast.round_trip(weight, name) for name in small if "e8m0" not in name}
    schemes = {name: narrowcast.fake_quantize(weight, name) for name in narrowcast.SCHEMES}
    schemes["nvfp4, searched"] = narrowcast.fake_quantize(weight, "nvfp4", search=True)

    _, axes = plt.subplots(figsize=(7, 7), layout="constrained")
    for label, results in [("A plain cast", formats), ("A scaled scheme", schemes)]:
        errors = {
            name: float(100 * np.linalg.norm(result - weight) / np.linalg.norm(weight))
            for name, result in results.items()
        }
        names = sorted(errors, key=lambda name: -errors[name])
        axes.bar_label(axes.barh(names, [errors[name] for name in names], label=label), fmt=" %.2f")
    axes.set(xscale="log", xlabel="Relative RMS error, %", title=arguments.tensor)
    axes.margins(x=0.12)
    axes.legend()
    plt.savefig(arguments.picture)


if __name__ == "__main__":
    main()
