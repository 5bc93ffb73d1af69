"""Files and model folders. Each function gives what the command prints with `--json`."""

import json
import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import Format, Overflow, Rounding, name_of

Path: TypeAlias = "str | os.PathLike[str]"
Patterns: TypeAlias = str | Sequence[str]
Progress: TypeAlias = bool | Callable[[int, int], None] | None
Report: TypeAlias = dict[str, Any]


def convert_checkpoint(
    src: Path,
    dst: Path,
    to: Format,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    overrides: Mapping[str, Format] | None = None,
    block: str | None = None,
    rounding: Rounding = "nearest_even",
    overflow: Overflow | None = None,
    seed: int = 0,
    fake_quant: bool = False,
    search: bool = True,
    importance: "Path | None" = None,
    loader: str | None = None,
    unscaled: bool = False,
    any_architecture: bool = False,
    source: Format = None,
    variant: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    device: str = "cpu",
    progress: Progress = None,
) -> Report:
    """Converts a safetensors, npy or raw file, or a model folder, to a format or a scheme.

    The output appears whole or not at all, also after Ctrl-C. A folder's finished shards then wait
    in a hidden folder, from which the same call resumes. Each option is that of
    `narrowcast convert`, where `loader` is `--for` and `source` is `--from`.

    Args:
        include: Names or globs of the tensors to convert, in place of the default ones.
        overrides: Another target for the tensors that each glob matches.
        block: Another block for the scheme, such as "1x64".
        progress: Whether to show a bar, or a function of the elements done and their total.
            By default there is a bar on a terminal and in a notebook.

    Returns:
        The sizes, each tensor's relative error, and which loaders run the output.

    Raises:
        ValueError: The input is invalid, or the conversion is refused. Nothing has been written.
        OSError: A file cannot be read or written.
    """
    flags = {
        "to": name_of(to),
        "include": include,
        "exclude": exclude,
        "override": [f"{glob}={name_of(target)}" for glob, target in (overrides or {}).items()],
        "block": block,
        "rounding": rounding,
        "overflow": overflow,
        "seed": int(np.uint64(operator.index(seed))),
        "fake-quant": bool(fake_quant),
        "no-search": not search,
        "importance": importance,
        "for": loader,
        "unscaled": bool(unscaled),
        "any-architecture": bool(any_architecture),
        "variant": variant,
        "dry-run": bool(dry_run),
        "force": bool(force),
        "device": str(device),
    }
    return _report("convert", [src, dst], flags, source, progress)


def inspect(
    path: Path,
    to: Format | Sequence[Format] = (),
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    block: str | None = None,
    source: Format = None,
    variant: str | None = None,
    progress: Progress = None,
) -> Report:
    """Gives each tensor's range, and what each format or scheme in `to` would lose."""
    targets = [name_of(target) for target in (to if isinstance(to, (list, tuple)) else [to])]
    flags = {
        "to": targets,
        "include": include,
        "exclude": exclude,
        "block": block,
        "variant": variant,
    }
    return _report("inspect", [path], flags, source, progress)


def compare(
    a: Path,
    b: Path,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    source: Format = None,
    variant: str | None = None,
    progress: Progress = None,
) -> Report:
    """Gives the error of each tensor of `b` against the original `a`, quantized or not."""
    return _report(
        "compare",
        [a, b],
        {"include": include, "exclude": exclude, "variant": variant},
        source,
        progress,
    )


def _report(
    command: str, paths: list[Path], flags: Mapping[str, Any], source: Format, progress: Progress
) -> Report:
    line = ["narrowcast", command, "--json"]
    if source is not None:
        line.append(f"--from={name_of(source)}")
    for flag, value in flags.items():
        if value is True:
            line.append(f"--{flag}")
        elif value is not None and value is not False:
            values = [value] if isinstance(value, (str, int, os.PathLike)) else value
            line += [f"--{flag}={each}" for each in values]
    line += ["--", *(os.fspath(path) for path in paths)]
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    bar = _Bar(is_wanted=progress is True)
    try:
        text = _native.report(
            line, flags.get("device", "cpu"), progress if callable(progress) else bar.show
        )
    except ValueError as error:
        if not os.path.lexists(paths[0]):
            raise FileNotFoundError(str(error)) from None
        raise
    finally:
        bar.clear()
    report: Report = json.loads(text)
    return report


class _Bar:
    """A line on `sys.stderr`, which a notebook shows too."""

    WIDTH = 40

    def __init__(self, is_wanted: bool) -> None:
        self.is_wanted, self.shown = is_wanted, ""

    def show(self, done: int, total: int) -> None:
        share = min(done / max(total, 1), 1)
        line = f"[{'#' * int(share * self.WIDTH):{self.WIDTH}}] {share:4.0%}"
        if self.is_wanted and line != self.shown:
            self.shown = line
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.shown:
            print(f"\r{' ' * len(self.shown)}\r", end="", file=sys.stderr, flush=True)
