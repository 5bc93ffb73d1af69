from collections.abc import Callable
from typing import Any

from ._arrays import Bytes, Counts

__version__: str

class Conversion:
    output: str
    def __init__(
        self, verb: str, target: str, values: str, rounding: str, overflow: str | None, search: bool
    ) -> None: ...
    def layout(
        self, rows: int, columns: int
    ) -> tuple[str, str, str, bool, tuple[int, int], int]: ...
    def cast(self, input: Bytes, output: Bytes, seed: int, device: str) -> Counts: ...
    def quantize(
        self,
        input: Bytes,
        output: Bytes,
        scales: Bytes | None,
        matrix: tuple[int, int],
        is_packed: bool,
        seed: int,
        device: str,
        /,
    ) -> tuple[Counts, float]: ...
    def dequantize(
        self,
        codes: Bytes,
        output: Bytes,
        scales: tuple[Bytes, float],
        matrix: tuple[int, int],
        is_packed: bool,
        device: str,
        /,
    ) -> Counts: ...

def format(name: str) -> tuple[str, int]: ...
def names() -> tuple[list[str], list[str]]: ...
def finfo(name: str) -> dict[str, Any]: ...
def ulps(name: str, values: Any, gaps: Any) -> None: ...
def command(line: list[str]) -> int: ...
def report(line: list[str], device: str, tick: Callable[[int, int], None]) -> bytes: ...
