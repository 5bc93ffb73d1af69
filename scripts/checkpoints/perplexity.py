"""Converts SmolLM2 to each scheme, loads it in transformers and prints a table of perplexities.

The text is the first 4,096 tokens of Python's own `pydoc_data.topics`, in windows of 512.
"""

import math
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from common import SCHEMES, SMOLLM2, convert, download
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOWS, WINDOW = 8, 512


def perplexity(folder: Path) -> float:
    text = " ".join(" ".join(topics[name] for name in sorted(topics))[:60_000].split())
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    tokens = torch.tensor(tokenizer(text)["input_ids"][: WINDOWS * WINDOW]).view(WINDOWS, 1, WINDOW)
    loaded: Any = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    model, faults = loaded
    if any(faults.values()):
        raise ValueError(f"{faults}")
    with torch.no_grad():
        # The first call decompresses the weights. Most CPUs are far faster in float32 after it.
        model(tokens[0, :, :4])
        for parameter in model.parameters():
            parameter.data = parameter.float() if parameter.is_floating_point() else parameter.data
        losses = [float(model(window, labels=window).loss) for window in tokens]
    return math.exp(sum(losses) / WINDOWS)


def row(name: str, folder: Path) -> float:
    size, found = (folder / "model.safetensors").stat().st_size / 2**20, perplexity(folder)
    print(f"| {name} | {size:.0f} | {found:.2f} |", flush=True)
    return found


def main() -> None:
    source = download(SMOLLM2)
    print(f"Python {sys.version.split()[0]}\n\n| Scheme | MiB | Perplexity |\n| --- | --- | --- |")
    original = row("bfloat16", source)
    with tempfile.TemporaryDirectory() as work:
        for scheme in sys.argv[1:] or SCHEMES:
            # 128 does not divide this model's rows of 576.
            options = ["--block", "1x64"] if scheme == "fp8-group" else []
            convert(source, Path(work) / "out", scheme, *options)
            if not row(" ".join([scheme, *options]), Path(work) / "out") < 2 * original:
                sys.exit(f"{scheme} ruined the model")


if __name__ == "__main__":
    main()
