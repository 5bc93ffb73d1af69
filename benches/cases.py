"""What the benchmarks time, and how they call the narrowcast binary."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCHEMES = [
    *["fp8-tensor", "fp8-row", "fp8-group", "fp8-block", "int8-tensor", "int8-row", "int4-group"],
    *["mxfp8", "mxfp6", "mxfp4", "nvfp4"],
]
ROUNDINGS = ["nearest_away", "toward_zero", "toward_positive", "toward_negative", "stochastic"]
E4M3, E5M2, E2M3, E2M1 = "float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float4_e2m1fn"

Shape = tuple[int, int]
SIZES: list[Shape] = [(1, 64), (1, 4096), (256, 4096), (16384, 4096)]
# An odd length that fits the cache, one that does not, and the default of `narrowcast bench`.
CAST_SIZES: list[Shape] = [(1, 1_000_003), (1, 10_000_019), (4096, 4096)]
# Very short rows, very long ones, odd ones, and the largest activations.
AWKWARD: list[Shape] = [(262_144, 32), (2, 4_194_304), (2003, 1001), (16384, 8192)]


@dataclass(frozen=True)
class Case:
    """One operation on one shape."""

    kind: str
    source: str
    target: str
    shape: Shape
    rounding: str = "nearest_even"
    round_trip: bool = False
    # More options for `narrowcast bench`, such as "--scaling delayed".
    options: str = ""

    @property
    def elements(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def operation(self) -> str:
        mode = "" if self.rounding == "nearest_even" else f" {self.rounding}"
        pair = f"{self.source} to {self.target}{' and back' * self.round_trip}"
        return f"{pair}{mode} {self.options}".rstrip()

    def __str__(self) -> str:
        return f"{self.kind}: {self.operation} {self.shape[0]}x{self.shape[1]}"


def all_cases() -> Iterator[Case]:
    """Every kind of operation at every size, and the first of each kind at awkward ones."""
    small = ["bfloat16", "float16", E4M3, E5M2, E2M3, E2M1]
    wide = (
        "float64 float32, float32 float64, float64 float16, int64 float32, int64 float64, "
        "int32 float32, int8 float32, int32 float16, float32 int32, float32 int8, float64 int64, "
        "float64 int32, int64 int32, int32 int64, int16 uint8, float32 bool, bool float32, "
        "float32 complex64, complex128 complex64"
    )
    across = [("bfloat16", to) for to in [E4M3, E5M2, E2M1, "float16"]]
    across += [("float16", E4M3), ("float16", "bfloat16"), (E4M3, "bfloat16"), (E4M3, E5M2)]
    for shape in [*SIZES, *CAST_SIZES]:
        yield from (Case("narrowing", "float32", to, shape) for to in small)
        yield from (Case("widening", source, "float32", shape) for source in small)
        yield from (Case("narrow", source, to, shape) for source, to in across)
    for shape in SIZES:
        for to in ["bfloat16", E4M3]:
            yield from (Case("rounding", "float32", to, shape, mode) for mode in ROUNDINGS)
            yield Case("round-trip", "float32", to, shape, round_trip=True)
        for to in [E4M3, "fp8-row", "mxfp4"]:
            yield Case("round-trip", "bfloat16", to, shape, round_trip=True)
        for source, to in map(str.split, wide.split(", ")):
            # numpy and PyTorch cut toward zero on the way to an integer.
            cuts = source.startswith("float") and "int" in to
            yield Case("wide", source, to, shape, "toward_zero" if cuts else "nearest_even")
        yield from (Case("quantize", "bfloat16", to, shape) for to in SCHEMES)
        yield from (Case("quantize", "float32", to, shape) for to in ["fp8-row", "mxfp8"])
        yield Case("quantize", "float16", "fp8-row", shape)
        yield Case("quantize", "bfloat16", "nvfp4", shape, "stochastic")
        yield from (Case("dequantize", source, "bfloat16", shape) for source in SCHEMES)
    for shape in AWKWARD:
        yield from (Case("quantize", "bfloat16", to, shape) for to in ["fp8-row", "mxfp4"])
        yield Case("dequantize", "fp8-row", "bfloat16", shape)


def bench(binary: Path, case: Case, *options: str, threads: int = 0) -> list[dict[str, Any]]:
    """The rows that `narrowcast bench` gives for a case. No threads means all of them."""
    command = [str(binary), "bench", "--json", "--from", case.source, "--to", case.target]
    command += ["--shape", f"{case.shape[0]}x{case.shape[1]}", "--rounding", case.rounding]
    command += [*["--round-trip"] * case.round_trip, *case.options.split(), *options]
    rows: list[dict[str, Any]] = json.loads(output_of(command, threads))
    return rows


def output_of(command: list[str], threads: int = 0) -> str:
    """What a command prints. Its errors go to the terminal."""
    environment = {**os.environ, "RAYON_NUM_THREADS": str(threads)}
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def duration(seconds: float) -> str:
    """Three or four digits, with a unit."""
    unit, size = next((u, s) for u, s in [("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= s)
    return f"{seconds / (size or 1e-9):.4g} {unit}"
