"""Writes small outputs of a release, and its own reading of them, for later releases to match.

Run as `python fixtures.py PROGRAM FOLDER`, where PROGRAM is that release's narrowcast.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

SCHEMES = [
    "fp8-tensor",
    "fp8-row",
    "fp8-group",
    "fp8-block",
    "int8-row",
    "int4-group",
    "mxfp8",
    "mxfp6",
    "mxfp4",
    "nvfp4",
    "e2m1/2x3/nvfp4",
]


def main(program: str, folder: Path, scratch: Path) -> None:
    def convert(source: Path, output: Path, to: str, *options: str) -> Path:
        subprocess.run(
            [program, "convert", source, output, "--to", to, "--device", "cpu", *options],
            check=True,
        )
        return output

    def weights(*shape: int) -> np.ndarray:
        values: np.ndarray = random.normal(0, 0.02, shape)
        return values.astype(np.float32)

    random = np.random.default_rng(0)
    tensors = {scheme: weights(3, 160) for scheme in SCHEMES}
    tensors["e2m1/2x3/nvfp4"] = weights(3, 7)
    save_file(tensors, file := folder / "schemes.source.safetensors")
    for number, scheme in enumerate(SCHEMES):
        file = convert(file, scratch / f"{number}.safetensors", scheme, "--include", scheme)
    (folder / "schemes.safetensors").write_bytes(file.read_bytes())

    (model := scratch / "model").mkdir()
    (model / "config.json").write_text(json.dumps({"model_type": "llama", "dtype": "float32"}))
    names = [f"model.layers.0.self_attn.{name}_proj.weight" for name in "qk"]
    places = {name: f"model-0000{at + 1}-of-00002.safetensors" for at, name in enumerate(names)}
    for name, shard in places.items():
        save_file({name: weights(2, 32)}, model / shard)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    convert(model, folder / "folder.source.safetensors", "f32")
    convert(model, folder / "folder", "nvfp4")

    for name in ("schemes.safetensors", "folder"):
        convert(folder / name, folder / f"{Path(name).stem}.values.safetensors", "f32")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(sys.argv[2]), Path(temporary))
