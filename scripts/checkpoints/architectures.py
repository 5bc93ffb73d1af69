"""Writes src/files/plan/architectures.tsv, and proves its rows in transformers.

    python scripts/checkpoints/architectures.py describe VLLM_WHEEL [MODEL_TYPE...]
    cargo build --release
    python scripts/checkpoints/architectures.py prove VLLM_WHEEL [MODEL_TYPE...]

`describe` adds an untried row for each architecture of which a tiny model runs. `prove` quantizes
that model, and records the result. With no model types, each goes on from where it stopped.
"""

import argparse
import csv
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import tiny
import transformers
import vllm_selection
from common import BINARY, ROOT
from describe import describe, task_models
from transformers import AutoModel, AutoModelForCausalLM, logging

TABLE = ROOT / "src/files/plan/architectures.tsv"
COLUMNS = [
    "model_type",
    "proof",
    "vllm",
    "prefix",
    "experts",
    "heads",
    "towers",
    "not_linear",
    "renamed",
]
# transformers applies scales in bfloat16. A layer loaded wrongly gives 0.3 or more.
TOLERANCE, GARBAGE = 0.05, 0.3
Row = dict[str, str]


class WrongError(Exception):
    """The model loads, but is not the one that was written."""


def read_table() -> dict[str, Row]:
    lines = [line for line in TABLE.read_text().splitlines() if not line.startswith("#")]
    rows = csv.DictReader(lines, COLUMNS, restval="", delimiter="\t")
    return {row["model_type"]: row for row in rows}


def write_table(table: dict[str, Row]) -> None:
    version = transformers.__version__
    lines = [f"# Written by scripts/checkpoints/architectures.py, from transformers {version}."]
    lines += ["# " + "\t".join(COLUMNS)]
    lines += ["\t".join(table[kind][c] for c in COLUMNS).rstrip() for kind in sorted(table)]
    TABLE.write_text("\n".join(lines) + "\n")


def convert(source: Path, output: Path, to: str, *options: str) -> Any:
    shutil.rmtree(output, ignore_errors=True)
    command = [BINARY, "convert", str(source), str(output), "--to", to, "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)


def load(folder: Path, kind: Any = AutoModelForCausalLM) -> tuple[Any, list[str]]:
    """The model, and the names that it lacks or has no place for."""
    written = (folder / "config.json").read_text()
    config = json.loads(written)
    # Rounded activations would hide a small fault in the weights.
    for group in config.get("quantization_config", {}).get("config_groups", {}).values():
        group["input_activations"] = None
    (folder / "config.json").write_text(json.dumps(config))
    model, faults = kind.from_pretrained(folder, output_loading_info=True)
    (folder / "config.json").write_text(written)
    return model, sorted(str(name) for names in faults.values() for name in names)


def logits(folder: Path, strict: bool = True) -> Any:
    model, faults = load(folder)
    if strict and faults:
        raise WrongError(f"{faults}")
    return tiny.outputs(model)


def compare(what: str, found: Any, expected: Any, tolerance: float = TOLERANCE) -> None:
    error, size = float((found.float() - expected.float()).norm()), float(expected.float().norm())
    if not error <= tolerance * size:
        # A smaller error may be rounding that the model has amplified, so it proves nothing.
        kind = ValueError if error < GARBAGE * size else WrongError
        raise kind(f"{what} is off by {error / size:.3f}")


def quantize(source: Path, output: Path, scheme: str, *options: str) -> list[str]:
    """Returns the names of what was quantized."""
    report = convert(source, output, scheme, "--any-architecture", *options)
    return [tensor["name"] for tensor in report["tensors"] if tensor["action"] == "quantize"]


def check(source: Path, kind: Any, scheme: str, row: Row) -> list[str]:
    """Quantizes, and holds each weight and the output against those of the dequantized twin."""
    output, back = source.with_name("quantized"), source.with_name("back")
    quantized = quantize(source, output, scheme, "--for", "transformers")
    model, faults = load(output, kind)
    if faults:
        raise WrongError(f"missing or unexpected: {faults}")
    found = tiny.outputs(model)
    if row["experts"] == "in-out":
        # transformers takes these experts as matrices only from a folder that calls itself quantized.
        convert(output, back, "bf16", "--for", "vllm")
        config = json.loads((output / "config.json").read_text())
        config["quantization_config"]["ignore"] = ["re:.*"]
        (back / "config.json").write_text(json.dumps(config))
    else:
        convert(output, back, "bf16")
    twin, faults = load(back, kind)
    if faults:
        raise WrongError(f"missing or unexpected in the twin: {faults}")
    # The input reaches no tower, so only its weights can show a fault there.
    weights = model.state_dict()
    for name, weight in twin.state_dict().items():
        compare(name, weights[name], weight)
    compare("the output", found, tiny.outputs(twin))
    return quantized


def check_names(source: Path, kind: Any, name: str) -> None:
    """With one layer quantized, the config must name all the others as each class calls them."""
    output = source.with_name("quantized")
    quantize(source, output, "fp8-row", "--for", "transformers", "--include", name)
    has_base = kind.config_class in transformers.MODEL_MAPPING
    for each in (kind, AutoModel) if has_base else (kind,):
        if wrong := [fault for fault in load(output, each)[1] if "weight_scale" in fault]:
            raise ValueError(f"{each.__name__} with one layer quantized: {wrong}")


def prove(row: Row, work: Path) -> tuple[str, str]:
    """The row's proof, and the reason for any part that failed."""
    model, source = tiny.build(row["model_type"]), work / "dense"
    kind = type(model)
    model.save_pretrained(source)
    quantized = check(source, kind, "fp8-row", row)
    if row["vllm"]:
        try:
            vllm_selection.check(work / "quantized")
        except ValueError as error:
            raise WrongError(f"vLLM: {error}") from error
    check_names(source, kind, min((n for n in quantized if ".experts." not in n), key=len))
    if row["experts"]:
        # Published files stack these experts. Only the original can show that they were split wrongly.
        source = work / "stacked"
        model.save_pretrained(source, save_original_format=False)
        if not any(".experts.0." in name for name in check(source, kind, "fp8-row", row)):
            raise WrongError("the stacked experts stay dense")
        split = tiny.outputs(load(work / "back", kind)[0])
        compare("the output with split experts", split, tiny.outputs(model), 0.15)
    try:
        check(source, kind, "nvfp4", row)
    except AttributeError as error:
        # The model's own code reads a layer's `weight`, which a packed layer does not have.
        if "'weight'" not in str(error):
            raise
        return "unpacked", str(error)
    return "all", ""


def add_row(model_type: str, registry: str, work: Path) -> Row:
    model = tiny.build(model_type)
    if not tiny.outputs(model).isfinite().all():
        raise ValueError("its output is not finite")
    model.save_pretrained(work)
    names = [type(task).__name__ for task in task_models(model)]
    served = any(f'\n    "{name}": (' in registry for name in names)
    known = {"model_type": model_type, "proof": "untried", "vllm": "vllm" if served else ""}
    return {**known, **describe(model, work)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["describe", "prove"])
    parser.add_argument("wheel", type=Path)
    parser.add_argument("model_types", nargs="*")
    arguments = parser.parse_args()
    logging.set_verbosity_error()  # type: ignore[no-untyped-call,unused-ignore]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call,unused-ignore]
    vllm_selection.install(arguments.wheel)
    registry = ZipFile(arguments.wheel).read("vllm/model_executor/models/registry.py").decode()
    table, describes = read_table(), arguments.stage == "describe"
    absent = [kind for kind in tiny.model_types() if kind not in table]
    untried = [kind for kind, row in table.items() if row["proof"] == "untried"]
    if not describes and (tried := set(arguments.model_types) - set(untried)):
        # The command refuses what its table says will not run, so a proof needs a fresh row.
        parser.error(f"describe these, and build, first: {' '.join(sorted(tried))}")
    for kind in arguments.model_types or (absent if describes else untried):
        row, why = None if describes else table[kind], ""
        with tempfile.TemporaryDirectory() as work:
            try:
                if row:
                    row["proof"], why = prove(row, Path(work))
                else:
                    row = add_row(kind, registry, Path(work))
            except Exception as error:  # noqa: BLE001
                why = f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"
                if row:
                    row["proof"] = "wrong" if isinstance(error, WrongError) else "fails"
        if row:
            write_table({**read_table(), kind: row})
        print(kind, row["proof"] if row else "has no tiny model", why, flush=True)
    proven = sum(row["proof"] in ("all", "unpacked") for row in read_table().values())
    print(f"{proven} architectures are proven")


if __name__ == "__main__":
    main()
