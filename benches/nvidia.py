"""Prints the resident kernels beside a device copy, eager PyTorch and torch.compile.

It takes a prebuilt narrowcast binary, and needs PyTorch with CUDA and NVIDIA's Vulkan driver;
torchao adds the MX and NVFP4 peers. It stops in time, having printed each row as it came. To try
it with no GPU: --torch-device cpu --shape 64x4096.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import python_peers as peers
import torch
from cases import E4M3, E5M2, Case, Shape, bench, duration


def cases(shape: Shape) -> list[Case]:
    """The most telling first, as the last may find the time spent."""
    pairs = [("float32", E4M3), ("bfloat16", "fp8-row"), ("bfloat16", "mxfp8")]
    pairs += [("float32", "bfloat16"), ("bfloat16", E4M3), ("bfloat16", "nvfp4")]
    pairs += [("bfloat16", to) for to in ["mxfp4", "fp8-group", "fp8-tensor", "fp8-block"]]
    pairs += [("bfloat16", "int8-row"), ("float32", "float16"), ("float32", E5M2)]
    pairs += [(source, "bfloat16") for source in [E4M3, "fp8-row", "mxfp4"]]
    small = [Case("small", source, to, (1, 4096)) for source, to in pairs[:2]]
    large = [Case("large", source, to, shape) for source, to in pairs]
    return large[:6] + small + large[6:]


def line(options: argparse.Namespace, case: Case) -> str:
    ours = bench(options.binary, case, "--device", options.device, "--path", "resident")[0]
    seconds, device = ours["seconds"], options.torch_device
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    source = torch.empty(ours["bytes"] // 2, dtype=torch.uint8, device=device).random_()
    copy = torch.empty_like(source)
    times = {"copy shader": ours["copy_seconds"]}
    times["device copy"] = peers.median_seconds(lambda: copy.copy_(source), 0.2, wait)
    if case.kind == "small":
        times["bare dispatch"] = ours["dispatch_seconds"]
    failure = ""
    try:
        for name, call in peers.torch_peers(case, device, compiled=True):
            times[name] = peers.median_seconds(call, 0.2, wait)
    except Exception as error:  # noqa: BLE001, as a peer that fails must not cost the other rows
        failure = f"; a peer failed: {str(error).strip().partition(chr(10))[0][:200]}"
    beside = ", ".join(f"{theirs / seconds:.2f}x {name}" for name, theirs in times.items())
    return (
        f"{case!s:<48} {duration(seconds):>9} {ours['bytes'] / seconds / 1e9:7.1f} GB/s  "
        f"{beside}{failure}  [{ours['device']}]"
    )


def run(options: argparse.Namespace, done: list[bool]) -> None:
    for case in cases(options.shape):
        try:
            print(line(options, case), flush=True)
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
    worker = threading.Thread(target=run, args=(options, done), daemon=True)
    worker.start()
    worker.join(options.seconds - (time.monotonic() - start))
    total = len(cases(options.shape))
    print(f"{sum(done)} of {total} rows in {time.monotonic() - start:.0f} s", flush=True)
    if worker.is_alive():
        os._exit(0 if done and all(done) else 1)
    sys.exit(0 if sum(done) == total else 1)


if __name__ == "__main__":
    main()
