"""Times `narrowcast convert` on the CPU. Name `peer`, `copy`, `large` or `many` to run only that.

Files go in the temporary folder, which must be on the disk to be measured and have 20 GiB free.
"""

import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import BINARY, SMOLLM2, Run, download, measure

Command = Callable[[Path], Run]


def ours(source: Path, to: str, output: Path) -> Run:
    return measure(BINARY, "convert", source, output, "--device", "cpu", "--to", *to.split())


def copied(source: Path, output: Path) -> Run:
    return measure("sh", "-c", 'cp -RL "$0" "$1" && sync', source, output)


def race(work: Path, commands: dict[str, Command], rounds: int) -> dict[str, list[Run]]:
    """Runs the commands in turn, each into a new folder, and prints their medians."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            measure("sync")
            runs[name].append(command(work / "out"))
            shutil.rmtree(work / "out")
    for name, found in runs.items():
        seconds, peak = [run.seconds for run in found], max(run.peak_mib for run in found)
        spread = f"{min(seconds):.3f} to {max(seconds):.3f}"
        print(
            f"  {name}: {statistics.median(seconds):.3f} s ({spread}), {peak:.0f} MiB", flush=True
        )
    return runs


def generate(folder: Path, shapes: list[tuple[int, int]]) -> Path:
    """Writes a bfloat16 model with matrices of these shapes."""
    header, end = {}, 0
    for at, (rows, columns) in enumerate(shapes):
        start, end = end, end + 2 * rows * columns
        name = f"model.layers.{at // 3}.self_attn.{'qkv'[at % 3]}_proj.weight"
        header[name] = {"dtype": "BF16", "shape": [rows, columns], "data_offsets": [start, end]}
    normal = np.random.default_rng(0).standard_normal(1 << 24, np.float32)
    data, text = (normal.view(np.uint32) >> 16).astype("<u2").tobytes(), json.dumps(header).encode()
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "llama"}')
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, end, len(data)):
            file.write(data[: end - start])
    return folder


def against_copy(work: Path, source: Path, targets: list[str], rounds: int) -> None:
    commands: dict[str, Command] = {to: partial(ours, source, to) for to in targets}
    race(work, {"cp and sync": partial(copied, source), **commands}, rounds)


def peer(work: Path) -> None:
    source = download(SMOLLM2)
    script = Path(__file__).with_name("quantize_with_compressed_tensors.py")
    commands: dict[str, Command] = {
        "compressed-tensors": lambda out: measure(
            sys.executable, script, source, out, "FP8_DYNAMIC"
        ),
        "fp8-row": partial(ours, source, "fp8-row"),
    }
    runs = race(work, commands, 3)["compressed-tensors"]
    after_imports = statistics.median(float(run.stdout.split()[-1]) for run in runs)
    print(f"  compressed-tensors after its imports: {after_imports:.3f} s")


def copy(work: Path) -> None:
    targets = ["fp16", "fp8-tensor", "fp8-row", "fp8-block", "mxfp8", "mxfp4", "w8a8"]
    targets += ["w4a16 --block 1x64", "w4a16-asym --block 1x64", "nvfp4 --no-search", "nvfp4"]
    against_copy(work, download(SMOLLM2), targets, 5)
    ours(download(SMOLLM2), "nvfp4", work / "nvfp4")
    race(work, {"nvfp4 back to bf16": partial(ours, work / "nvfp4", "bf16")}, 5)


def large(work: Path) -> None:
    """10 GiB, of which one tensor is 4 GiB."""
    source = generate(work / "in", [(32_768, 65_536)] + [(8192, 8192)] * 48)
    against_copy(work, source, ["fp16", "fp8-row", "fp8-tensor", "nvfp4"], 1)


def many(work: Path) -> None:
    for count in [10_000, 100_000]:
        print(f" {count:,} tensors of 32 by 64")
        source = generate(work / str(count), [(32, 64)] * count)
        against_copy(work, source, ["fp16", "fp8-row", "nvfp4"], 3)


def main() -> None:
    parts = {part.__name__: part for part in [peer, copy, large, many]}
    for name in sys.argv[1:] or parts:
        print(name)
        with tempfile.TemporaryDirectory() as work:
            parts[name](Path(work))


if __name__ == "__main__":
    main()
