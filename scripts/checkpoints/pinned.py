"""Writes src/files/plan/pinned.tsv: the names that transformers and diffusers keep in float32."""

import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import diffusers
import transformers
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

TABLE = Path(__file__).parents[2] / "src/files/plan/pinned.tsv"
LOOSE, STRICT = "_keep_in_fp32_modules", "_keep_in_fp32_modules_strict"


def classes(package: ModuleType, files: str) -> Iterator[Any]:
    """The classes of each of the package's modules that pins a name."""
    root = Path(str(package.__file__)).parent
    for path in sorted(root.glob(files)):
        if re.search(rf"{LOOSE}\w* = [\[{{]", path.read_text()):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            members = vars(importlib.import_module(name)).values()
            yield from (m for m in members if isinstance(m, type) and m.__module__ == name)


def spellings(model_type: str, name: str) -> Iterator[str]:
    """The name, and the names in a checkpoint that transformers renames to hold it."""
    yield name
    for rule in get_checkpoint_conversion_mapping(model_type) or []:
        if any(name in target.replace("\\", "") for target in rule.target_patterns):
            sources = (re.sub(r"[\\^$]", "", source) for source in rule.source_patterns)
            yield from (source for source in sources if re.fullmatch(r"[\w.]+", source))


def rows() -> Iterator[tuple[str, str, str]]:
    for model in classes(transformers, "models/*/modeling_*.py"):
        if model_type := getattr(getattr(model, "config_class", None), "model_type", None):
            for attribute, when in ((LOOSE, "unless-bf16"), (STRICT, "always")):
                for name in getattr(model, attribute, None) or []:
                    yield from ((model_type, when, s) for s in spellings(model_type, name))
    for model in classes(diffusers, "models/**/*.py"):
        yield from ((model.__name__, "always", name) for name in getattr(model, LOOSE, None) or [])


def main() -> None:
    table: dict[tuple[str, str], set[str]] = {}
    for model, when, name in rows():
        assert re.fullmatch(r"[\w.]+", name), f"{model} pins {name}, which is no plain text"
        table.setdefault((model, when), set()).add(name)
    versions = f"transformers {transformers.__version__} and diffusers {diffusers.__version__}"
    lines = [f"# Written by scripts/checkpoints/pinned.py, from {versions}."]
    lines += ["\t".join([*key, " ".join(sorted(table[key]))]) for key in sorted(table)]
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
