"""Times the Python package beside ml_dtypes, gfloat, PyTorch and torchao, in one process.

Every call allocates its result, and every library may use all the cores. It prints a table in Markdown.
"""

import argparse
import functools
from collections.abc import Iterator

import gfloat
import gfloat.formats
import ml_dtypes
import narrowcast
import numpy as np
import torch
from python_peers import Call, median_seconds
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

PEERS = ["ml_dtypes", "gfloat", "PyTorch", "torchao"]
CASTS = {
    "bfloat16": "bfloat16",
    "float8_e4m3fn": "ocp_e4m3",
    "float8_e5m2": "ocp_e5m2",
    "float4_e2m1fn": "ocp_e2m1",
}
# gfloat takes seconds, and many times the input's memory, above this.
GFLOAT_LIMIT = 1 << 20


def operations(size: int) -> Iterator[tuple[str, Call, dict[str, Call]]]:
    """Each operation's name, our call, and those of the peers that have it."""
    call = functools.partial
    x = np.random.default_rng(0).standard_normal(size, np.float32)
    for name, gfloat_name in CASTS.items():
        peers: dict[str, Call] = {"ml_dtypes": call(x.astype, getattr(ml_dtypes, name))}
        if size <= GFLOAT_LIMIT:
            info = getattr(gfloat.formats, f"format_info_{gfloat_name}")
            peers["gfloat"] = call(gfloat.round_ndarray, info, x, sat=True)
        if hasattr(torch, name):
            peers["PyTorch"] = call(torch.from_numpy(x).to, getattr(torch, name))
        yield f"float32 to {name}", call(narrowcast.convert, x, name), peers
    fp8 = narrowcast.convert(x, "e4m3fn")
    tensor = narrowcast.convert(torch.from_numpy(x), "e4m3fn")
    peers = {"ml_dtypes": call(fp8.astype, np.float32), "PyTorch": tensor.float}
    yield "float8_e4m3fn to float32", call(narrowcast.convert, fp8, "float32"), peers
    matrix = torch.from_numpy(x).bfloat16().reshape(-1, 32)
    peers = {"torchao": call(to_mx, matrix, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.EVEN)}
    yield "bfloat16 tensor to mxfp4", call(narrowcast.quantize, matrix, "mxfp4", packed=True), peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[64, 1 << 16, 1 << 24, 1 << 26])
    parser.add_argument("--seconds", type=float, default=0.2, help="the time to give each call")
    arguments = parser.parse_args()
    print(
        f"| Operation | Elements | µs | {' | '.join(PEERS)} |\n| --- |{' --: |' * (2 + len(PEERS))}"
    )
    for size in arguments.sizes:
        for name, call, peers in operations(size):
            ours = median_seconds(call, arguments.seconds)
            ratios = [
                f"{median_seconds(peers[peer], arguments.seconds) / ours:.2f}"
                if peer in peers
                else ""
                for peer in PEERS
            ]
            print(f"| {name} | {size:,} | {ours * 1e6:,.1f} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
