"""Prints the resident kernels beside a device copy and PyTorch, and the host path beside its trip.

It takes a prebuilt narrowcast binary, and needs PyTorch with CUDA and NVIDIA's Vulkan driver;
torchao adds the MX and NVFP4 peers. It stops in time, having printed each row as it came, and
leaves out torch.compile where that would cost later rows. To try it with no GPU:
--torch-device cpu --shape 64x4096.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import python_peers as peers
import torch
from cases import E2M1, E2M3, E4M3, E5M2, SCHEMES, Case, Shape, bench, duration

F32, BF16 = "float32", "bfloat16"
# A row without torch.compile is allowed this many seconds.
ROW_SECONDS = 5


def cases(shape: Shape) -> Iterator[Case]:
    """The most telling first, as the last may find the time spent."""
    first = [(F32, E4M3), (BF16, "fp8-row")]
    for source, to in [*first, (BF16, "mxfp8"), (F32, BF16), (BF16, E4M3), (BF16, "nvfp4")]:
        yield Case("large", source, to, shape)
    yield from (Case("host", source, to, shape) for source, to in [*first, (E4M3, BF16)])
    for kind in ["host", "small"]:
        yield from (Case(kind, source, to, (1, 4096)) for source, to in first)
    yield from (Case("small", BF16, to, (512, 4096)) for to in ["fp8-tensor", "nvfp4"])

    pairs = [(E4M3, BF16), (E4M3, F32), (BF16, F32), ("float16", F32), (E2M1, F32)]
    pairs += [(source, BF16) for source in SCHEMES]
    pairs += [(BF16, to) for to in ["mxfp4", "fp8-group", "fp8-tensor", "fp8-block"]]
    pairs += [(BF16, "int8-row"), (BF16, "int4-group")]
    pairs += [(F32, to) for to in ["float16", E5M2, E2M3, E2M1]]
    yield from (Case("large", source, to, shape) for source, to in pairs)
    for source, to in [*first, (BF16, "mxfp4")]:
        yield Case("large", source, to, shape, round_trip=True)
    yield Case("large", BF16, E4M3, shape, "stochastic")
    yield Case("wide", F32, "int8", shape, "toward_zero")
    for columns in [80, 96, 5001]:
        yield Case("rows", BF16, "fp8-row", (max(shape[0] * shape[1] // columns, 1), columns))
    for options, pairs in {
        "--count-losses": first,
        "--scaling 4.5": [(BF16, "fp8-tensor"), (BF16, "nvfp4")],
        "--scaling delayed": [(BF16, "fp8-tensor"), (BF16, "nvfp4")],
        "--data quantized": [(BF16, "fp8-row"), (BF16, "nvfp4")],
        "--data bfloat16": [(F32, "fp8-row")],
    }.items():
        yield from (Case("large", source, to, shape, options=options) for source, to in pairs)


def line(options: argparse.Namespace, case: Case, compiled: bool) -> str:
    path = "host" if case.kind == "host" else "resident"
    ours, *unchecked = bench(options.binary, case, "--device", options.device, "--path", path)
    seconds, device = ours["seconds"], options.torch_device
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    if case.kind == "host":
        times = {"unchecked": unchecked[0]["seconds"], "bare transfer": ours["copy_seconds"]}
        others = peers.torch_trips(case, device)
    else:
        source = torch.empty(ours["bytes"] // 2, dtype=torch.uint8, device=device).random_()
        copy = torch.empty_like(source)
        times = {"copy shader": ours["copy_seconds"]}
        times["device copy"] = peers.median_seconds(lambda: copy.copy_(source), 0.2, wait)
        others = peers.torch_peers(case, device, compiled)
    if case.kind == "small":
        times["bare dispatch"] = ours["dispatch_seconds"]
    failure = ""
    try:
        for name, call in others if peers.has_peers(case) else []:
            times[name] = peers.median_seconds(call, 0.2, wait)
    except Exception as error:  # noqa: BLE001, as a peer that fails must not cost the other rows
        failure = f"; a peer failed: {str(error).strip().partition(chr(10))[0][:200]}"
    beside = ", ".join(f"{theirs / seconds:.2f}x {name}" for name, theirs in times.items())
    return (
        f"{case!s:<60} {duration(seconds):>9} {ours['bytes'] / seconds / 1e9:7.1f} GB/s  "
        f"{beside}{failure}  [{ours['device']}]"
    )


def run(options: argparse.Namespace, rows: list[Case], end: float, done: list[bool]) -> None:
    for case in rows:
        has_time = end - time.monotonic() > ROW_SECONDS * (len(rows) - len(done))
        try:
            print(line(options, case, compiled=has_time), flush=True)
            done.append(True)
        except subprocess.CalledProcessError:
            print(f"{case}: narrowcast failed", flush=True)
            done.append(False)
        # The binary needs the memory that PyTorch has cached.
        peers.normal.cache_clear()
        torch.cuda.empty_cache()


def shape_of(text: str) -> Shape:
    rows, columns = map(int, text.split("x"))
    return rows, columns


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--device", help="narrowcast's adapter; default: NVIDIA, or else any")
    parser.add_argument("--torch-device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--shape", type=shape_of, default=(32768, 8192), metavar="ROWSxCOLS")
    parser.add_argument("--seconds", type=float, default=450, help="when to stop")
    options = parser.parse_args()
    on_cuda = options.torch_device == "cuda"
    if on_cuda and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device; --torch-device cpu tries the script without")
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not a file")
    options.binary = options.binary.resolve()
    options.device = options.device or ("NVIDIA" if on_cuda else "gpu")
    print(
        f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if on_cuda else 'the CPU'}"
    )
    print("Each ratio is the other's time over narrowcast's.", flush=True)

    # On a thread of its own, even a compiler that hangs cannot outlast the limit.
    done: list[bool] = []
    rows, end = list(cases(options.shape)), start + options.seconds
    worker = threading.Thread(target=run, args=(options, rows, end, done), daemon=True)
    worker.start()
    worker.join(end - time.monotonic())
    total = len(rows)
    print(f"{sum(done)} of {total} rows in {time.monotonic() - start:.0f} s", flush=True)
    if worker.is_alive():
        os._exit(0 if done and all(done) else 1)
    sys.exit(0 if sum(done) == total else 1)


if __name__ == "__main__":
    main()
