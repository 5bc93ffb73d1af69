"""Casts distilgpt2 on the GPU and on the CPU, and compares every bit with ml_dtypes."""

import json
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from common import convert, download
from safetensors import deserialize
from safetensors.numpy import load_file

TARGETS = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F8_E4M3": ml_dtypes.float8_e4m3fn}


def main() -> None:
    source = download("distilbert/distilgpt2") / "model.safetensors"
    originals, wrong = load_file(source), 0
    print("| To | Device | Seconds | Peak MiB | Tensors | Values | Tensors that differ |")
    print("| --- " * 7 + "|")
    for dtype, target in TARGETS.items():
        name = np.dtype(target).name
        expected = {key: array.astype(target) for key, array in originals.items()}
        for device in ["gpu", "cpu"]:
            with tempfile.TemporaryDirectory() as work:
                output = Path(work) / "out.safetensors"
                run = convert(source, output, name, "--unscaled", "--device", device, "--json")
                found = dict(deserialize(output.read_bytes()))  # type: ignore[no-untyped-call,unused-ignore]
            assert found.keys() == expected.keys()
            differ = sum(
                found[key] != {"dtype": dtype, "shape": list(array.shape), "data": array.tobytes()}
                for key, array in expected.items()
            )
            wrong += differ
            ran, values = json.loads(run.stdout)["device"], sum(a.size for a in expected.values())
            figures = f"{run.seconds:.2f} | {run.peak_mib:.0f} | {len(found)} | {values:,}"
            print(f"| {name} | {ran} | {figures} | {differ} |", flush=True)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
