"""Makes the file that `narrowcast convert --importance` takes, from a language model and a text.

Under each linear layer's weight, it holds the mean square of each of the layer's input channels.
"""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.core_model_loading import revert_weight_conversion

WINDOW = 512


def mean_squares(model: Any, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    """The keys are the names that the weights have in the model's files."""
    sums: dict[str, torch.Tensor] = {}
    counts: Counter[str] = Counter()

    def add(name: str, _layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        rows = inputs[0].flatten(end_dim=-2).double()
        sums[name] = sums.get(name, 0) + rows.square().sum(dim=0)
        counts[name] += len(rows)

    hooks = [
        layer.register_forward_pre_hook(partial(add, f"{name}.weight"))
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear)
    ]
    with torch.no_grad():
        for window in tokens.to(model.device).split(WINDOW):
            model(window[None])
    for hook in hooks:
        hook.remove()
    means = {name: (sums[name] / count).float().cpu() for name, count in counts.items() if count}
    return dict(revert_weight_conversion(model, means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("text", type=Path, help="a UTF-8 file of text like what the model will see")
    parser.add_argument("output", type=Path, help="the .safetensors file to make")
    parser.add_argument("--tokens", type=int, default=8192, help="how many to run, at most")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists")
    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.text.read_text("utf-8"))["input_ids"][: max(arguments.tokens, 0)]
    if not tokens:
        parser.error("there are no tokens to run")
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=arguments.dtype, device_map=arguments.device
    )
    found = mean_squares(model, torch.tensor(tokens))
    save_file(found, arguments.output)
    print(f"Wrote {arguments.output}: {len(found)} weights, from {len(tokens)} tokens")


if __name__ == "__main__":
    main()
