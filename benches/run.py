"""Times every kind of operation, interface and size beside its limit and its fastest peer.

Rows are sorted by `score`, which is 1 where a row just meets its target:

  cpu       twice the fastest peer on as many threads, or 0.9 of a copy, whichever is nearer
  scalar    twice the fastest Rust crate's scalar conversion
  resident  0.9 of a copy shader from float32, else 0.8; up to 4,096 elements, 1.2 bare dispatches
  host      with the cross-check, 1.2 times the time without; without it, no target
  command   1.5 times `cp` and `sync` of the input
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import python_peers as peers
import torch
from cases import SCHEMES, Case, all_cases, bench, duration, output_of

ROOT = Path(__file__).resolve().parent.parent
INTERFACES = ["cpu", "scalar", "resident", "host", "command"]


@dataclass
class Row:
    """One case through one interface. Times are seconds."""

    case: Case
    interface: str
    device: str
    seconds: float
    limit: float
    allowed: float | None
    peers: dict[str, float] = field(default_factory=dict)

    @property
    def score(self) -> float:
        return self.allowed / self.seconds if self.allowed else float("inf")

    def __str__(self) -> str:
        peer = min(self.peers, key=self.peers.__getitem__, default=None)
        beside = f"{self.peers[peer] / self.seconds:6.2f}x {peer}" if peer else ""
        score = f"{self.score:5.2f}" if self.allowed else "    -"
        return (
            f"{score}  {self.case!s:<66} {self.interface:<14} {self.device[:20]:<20} "
            f"{duration(self.seconds):>9} {self.case.elements / self.seconds / 1e9:6.2f} G/s "
            f"{self.limit / self.seconds:5.2f} of limit {beside}"
        )


def build(*target: str) -> Path:
    """Builds one executable in release mode, and says where it is."""
    cargo = ["cargo", "build", "--release", "--quiet", "--message-format=json-render-diagnostics"]
    lines = output_of([*cargo, f"--manifest-path={ROOT / 'Cargo.toml'}", *target]).splitlines()
    built = [message for message in map(json.loads, lines) if message.get("executable")]
    return Path(next(m["executable"] for m in built if m["target"]["name"] == target[-1]))


class Runner:
    """Times cases with the options of the command line."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.binary, self.crates = build("--bin", "narrowcast"), build("--bench", "peers")
        self.budget = options.milliseconds / 1000

    def ours(self, case: Case, device: str, path: str, threads: int = 0) -> list[dict[str, Any]]:
        options = [
            "--device",
            device,
            "--path",
            path,
            f"--milliseconds={self.options.milliseconds}",
        ]
        return bench(self.binary, case, *options, threads=threads)

    def rust(self, case: Case) -> dict[str, float]:
        if not peers.has_peers(case) or case.round_trip:
            return {}
        arguments = [case.source, case.target, case.elements, self.options.milliseconds]
        times: dict[str, float] = json.loads(output_of([str(self.crates), *map(str, arguments)]))
        return times

    def torch(self, case: Case, device: str) -> dict[str, peers.Call]:
        if not peers.has_peers(case):
            return {}
        return dict(peers.torch_peers(case, device, case.elements >= self.options.compile_from))

    def on_cpu(self, case: Case, interfaces: list[str]) -> Iterator[Row]:
        rivals = self.rust(case)
        scalar = rivals.pop("narrowcast", None)
        if scalar and "scalar" in interfaces:
            loops = {name: time for name, time in rivals.items() if "slice" not in name}
            limit = self.ours(case, "cpu", "cpu", 1)[0]["copy_seconds"]
            yield Row(case, "scalar", "1 thread", scalar, limit, min(loops.values()) / 2, loops)
        if "cpu" not in interfaces:
            return
        numpy = dict(peers.numpy_peer(case)) if peers.has_peers(case) else {}
        # Nobody uses threads on small inputs.
        for threads in self.options.threads if case.elements > 4096 else [1]:
            torch.set_num_threads(threads)
            calls, rounds = numpy | self.torch(case, "cpu"), []
            # The sides take turns, and the round with the median ratio counts, because a shared
            # machine's memory changes speed from one second to the next.
            for _ in range(self.options.rounds):
                run = self.ours(case, "cpu", "cpu", threads)[0]
                times = {n: peers.median_seconds(call, self.budget) for n, call in calls.items()}
                rounds.append((run["seconds"] / min(times.values(), default=1), run, times))
            _, run, times = sorted(rounds, key=lambda it: it[0])[len(rounds) // 2]
            ours, limit = run["seconds"], run["copy_seconds"]
            # A peer that threads slow down keeps its time on fewer.
            rivals |= {name: min(time, rivals.get(name, time)) for name, time in times.items()}
            allowed = max(limit / 0.9, min(rivals.values(), default=0) / 2)
            device = f"{threads} thread{'s' * (threads > 1)}"
            yield Row(case, "cpu", device, ours, limit, allowed, dict(rivals))

    def resident(self, case: Case) -> Iterator[Row]:
        for ours in self.ours(case, self.options.device, "resident"):
            is_small, is_plain = case.elements <= 4096, case.target not in SCHEMES
            limit = ours["dispatch_seconds" if is_small else "copy_seconds"]
            share = 1 / 1.2 if is_small else 0.9 if case.source == "float32" and is_plain else 0.8
            calls = self.torch(case, "cuda") if torch.cuda.is_available() else {}
            rivals = {
                name: peers.median_seconds(call, self.budget, torch.cuda.synchronize)
                for name, call in calls.items()
            }
            yield Row(
                case, "resident", ours["device"], ours["seconds"], limit, limit / share, rivals
            )

    def host(self, case: Case) -> Iterator[Row]:
        rows = {row["checked"]: row for row in self.ours(case, self.options.device, "host")}
        for checked, ours in rows.items():
            allowed = 1.2 * rows[False]["seconds"] if checked else None
            name = "host, checked" if checked else "host"
            yield Row(case, name, ours["device"], ours["seconds"], ours["copy_seconds"], allowed)

    def command(self, case: Case) -> Iterator[Row]:
        dtype = {"float32": "F32", "bfloat16": "BF16"}.get(case.source)
        if dtype is None or case.kind not in ["narrowing", "quantize"] or case.elements % 4:
            return
        values = peers.normal(case.shape, "cpu").to(getattr(torch, case.source))
        tensor = {"dtype": dtype, "shape": case.shape, "data_offsets": [0, values.nbytes]}
        header = json.dumps({"layer.weight": tensor}).encode().ljust(248)
        with tempfile.TemporaryDirectory() as folder:
            source, output = (f"{folder}/{name}.safetensors" for name in ["in", "out"])
            with open(source, "wb") as file:
                file.write(len(header).to_bytes(8, "little") + header)
                values.view(torch.uint8).numpy().tofile(file)
                os.fsync(file.fileno())

            def seconds(*commands: list[str]) -> float:
                def call() -> None:
                    for command in commands:
                        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
                    os.remove(output)

                return peers.median_seconds(call, self.budget)

            convert = [str(self.binary), "convert", source, output, "--to", case.target]
            ours = seconds([*convert, "--rounding", case.rounding, "--device=cpu", "--include=*"])
            limit = seconds(["cp", source, output], ["sync", output])
        yield Row(case, "command", "CPU", ours, limit, 1.5 * limit)

    def rows(self, case: Case) -> Iterator[Row]:
        interfaces = self.options.interface or INTERFACES
        if {"cpu", "scalar"} & set(interfaces):
            yield from self.on_cpu(case, interfaces)
        others = {"resident": self.resident, "host": self.host, "command": self.command}
        for name, rows in others.items():
            if name in interfaces:
                yield from rows(case)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("filters", nargs="*", help="regular expressions that a case must all match")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--interface", action="append", choices=INTERFACES, help="default: all")
    parser.add_argument("--device", default="auto", help="the GPU; auto skips a software one")
    parser.add_argument("--threads", type=int, action="append", help="default: 1, and all")
    parser.add_argument("--milliseconds", type=int, default=100, help="for each timing")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side, on the CPU")
    parser.add_argument(
        "--compile-from", type=int, default=4096, metavar="N", help="elements for torch.compile"
    )
    parser.add_argument("--log", type=Path, help="append each row to this file, as a line of JSON")
    options = parser.parse_args()
    options.threads = sorted(set(options.threads or [1, os.cpu_count() or 1]))
    cases = [c for c in all_cases() if all(re.search(f, str(c)) for f in options.filters)]
    if not cases:
        parser.error("no case matches; --list alone names them all")
    if options.list:
        print(*cases, sep="\n")
        return
    runner, rows = Runner(options), []
    for done, case in enumerate(cases):
        if sys.stderr.isatty():
            print(f"\r\x1b[K{done}/{len(cases)} {case}", end="", file=sys.stderr)
        for row in runner.rows(case):
            rows.append(row)
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(asdict(row) | {"operation": case.operation}), file=log)
    print("\r\x1b[K" * sys.stderr.isatty(), end="", file=sys.stderr)
    print(*sorted(rows, key=lambda row: row.score), sep="\n")
    print(f"{sum(row.score >= 1 for row in rows)} of {len(rows)} rows meet their targets")


if __name__ == "__main__":
    main()
