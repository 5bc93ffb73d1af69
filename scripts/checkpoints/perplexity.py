"""Quantizes a model in each way, runs it in transformers, and prints its KL and perplexity.

KL is the mean divergence, in nats, of each next token's distribution from the original model's.
The text is the first 4,096 tokens of Python's own `pydoc_data.topics`, in windows of 512.
Importance is measured on other text: the Apache License.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
from common import ROOT, SMOLLM2, convert, download, measure
from importance import mean_squares
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOWS, WINDOW = 8, 512
# What follows `--to`, and llm-compressor's preset for the same layout and activations.
# 128 does not divide SmolLM2's rows of 576.
ROWS = {
    "w8a8": "W8A8",
    "fp8-tensor": None,
    "fp8-row": "FP8_DYNAMIC",
    "fp8-group --block 1x64": None,
    # Its FP8_BLOCK folder of this model fails in transformers.
    "fp8-block": None,
    "mxfp8": "MXFP8A16",
    "mxfp4": "MXFP4A16",
    "nvfp4 --no-search": "NVFP4A16",
    "nvfp4": "NVFP4A16",
    "nvfp4 --importance": "NVFP4A16",
    "w4a16 --block 1x64": "W4A16:64",
    "w4a16 --block 1x64 --importance": "W4A16:64",
    "w4a16-asym --block 1x64": "W4A16_ASYM:64",
    "w4a16-asym --block 1x64 --importance": "W4A16_ASYM:64",
}


class Score(NamedTuple):
    kl: float
    perplexity: float

    def __str__(self) -> str:
        return f"{self.kl:.4f} | {self.perplexity:.2f}"


def load(folder: Path) -> Any:
    loaded: Any = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    model, faults = loaded
    if any(faults.values()):
        raise ValueError(f"{faults}")
    # The first call decompresses the weights. Most CPUs are far faster in float32 after it.
    model(torch.zeros(1, 4, dtype=torch.long))
    for parameter in model.parameters():
        parameter.data = parameter.float() if parameter.is_floating_point() else parameter.data
    return model


class Original:
    """A model before quantization, and its predictions on the text."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        text = " ".join(topics[name] for name in sorted(topics))[:60_000]
        self.windows = self.tokens(text)[: WINDOWS * WINDOW].view(WINDOWS, WINDOW)
        self.model = load(folder)
        self.predictions = self.predict(self.model)

    def tokens(self, text: str) -> torch.Tensor:
        return torch.tensor(self.tokenizer(" ".join(text.split()))["input_ids"])

    def predict(self, model: Any) -> list[torch.Tensor]:
        """For each window, the log probabilities of the token that follows each but the last."""
        return [model(window[None]).logits[0, :-1].log_softmax(-1) for window in self.windows]

    def score(self, predictions: list[torch.Tensor]) -> Score:
        kl = loss = 0.0
        for window, own, other in zip(self.windows, self.predictions, predictions, strict=True):
            kl += float((own.exp() * (own - other)).sum(-1).mean())
            loss += float(torch.nn.functional.nll_loss(other, window[1:]))
        return Score(kl / WINDOWS, math.exp(loss / WINDOWS))

    def compare(self, folder: Path) -> Score:
        return self.score(self.predict(load(folder)))

    def write_importance(self, path: Path) -> None:
        tokens = self.tokens((ROOT / "LICENSE-APACHE").read_text())
        save_file(mean_squares(self.model, tokens), path)


def mib(folder: Path) -> str:
    return f"{(folder / 'model.safetensors').stat().st_size / 2**20:.0f}"


def row(original: Original, source: Path, work: Path, name: str) -> tuple[str, Score]:
    """The size and the score of what narrowcast writes."""
    importance, words = work / "importance.safetensors", name.split()
    if "--importance" in words:
        words.insert(words.index("--importance") + 1, str(importance))
        if not importance.exists():
            original.write_importance(importance)
    convert(source, work / "out", *words)
    return mib(work / "out"), original.compare(work / "out")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help="such as 'nvfp4 --no-search'")
    parser.add_argument("--model", default=SMOLLM2)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has llmcompressor")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    source = download(arguments.model)
    original = Original(source)
    best = original.score(original.predictions)
    print(f"Python {sys.version.split()[0]}\n")
    print("| `--to` | MiB | KL | Perplexity | llm-compressor's preset | KL | Perplexity |")
    print(f"{'| --- ' * 7}|\n| The original | {mib(source)} | {best} | | | |")
    with tempfile.TemporaryDirectory() as folder:
        work, peers = Path(folder), {}
        if arguments.peer:
            presets = {preset for name in arguments.rows if (preset := ROWS.get(name))}
            script = Path(__file__).with_name("quantize_with_llm_compressor.py")
            measure(arguments.peer, script, source, work, *presets)
            peers = {p: f"`{p}` | {original.compare(work / p)}" for p in presets}
        for name in arguments.rows:
            size, score = row(original, source, work, name)
            peer = peers.get(ROWS.get(name) or "", "| |")
            print(f"| `{name}` | {size} | {score} | {peer} |", flush=True)
            if not score.perplexity < 4 * best.perplexity:
                sys.exit(f"{name} ruined the model")


if __name__ == "__main__":
    main()
