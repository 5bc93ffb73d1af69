"""Quantizes a model with llm-compressor's `model_free_ptq`, once for each of its presets given.

Usage: SOURCE WORK PRESET[:GROUP_SIZE]... Each output is the folder of that name in WORK.
"""

import sys
from pathlib import Path

from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import model_free_ptq


def main() -> None:
    source, work, *names = sys.argv[1:]
    for name in names:
        preset, _, group_size = name.partition(":")
        scheme = preset_name_to_scheme(preset, ["Linear"])
        if group_size and scheme.weights:
            scheme.weights.group_size = int(group_size)
        ignore = ["lm_head", "re:.*embed.*"]
        model_free_ptq(
            source, Path(work) / name, scheme, ignore=ignore, max_workers=1, device="cpu"
        )


if __name__ == "__main__":
    main()
