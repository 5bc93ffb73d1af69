"""Finds what the names in an architecture's files do not say, from its classes in transformers."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn import Linear
from transformers.conversion_mapping import get_model_conversion_mapping


def template(name: str) -> str:
    return re.sub(r"\b\d+\b", "#", name)


def fingerprint(matrix: Any) -> tuple[float, ...]:
    return (*matrix.shape, *matrix.flatten()[:8].to(torch.bfloat16).tolist())


def stored_layers(model: Any, folder: Path) -> Iterator[tuple[str, str]]:
    """The name of each matrix's layer in the file, and in the model. Its values identify it."""
    owners: dict[tuple[float, ...], str] = {}
    for name, weight in model.state_dict().items():
        if name.endswith(".weight") and weight.ndim == 2:
            owners.setdefault(fingerprint(weight), name.removesuffix(".weight"))
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith(".weight") and (owner := owners.get(fingerprint(weight))):
            yield name.removesuffix(".weight"), owner


def task_models(model: Any) -> Iterator[Any]:
    """The model, and the others that take its config, with no weights."""
    yield model
    for name, other in vars(sys.modules[type(model).__module__]).items():
        is_task = re.search("For[A-Z]|LMHead", name) or other is type(model.base_model)
        if is_task and getattr(other, "config_class", None) is type(model.config):
            # Some tasks need settings that this config lacks.
            with suppress(Exception), torch.device("meta"):
                built = other(model.config)
                yield built


def heads(model: Any) -> Iterator[str]:
    """The linear layers outside the base model, in any task. A file may lack any of them."""
    for task in task_models(model):
        body = {id(module) for module in task.base_model.modules()}
        tied = {name.removesuffix(".weight") for name in task.all_tied_weights_keys}
        for name, module in task.named_modules():
            is_head = id(module) not in body or name in tied or re.search("pooler|lm_head", name)
            if isinstance(module, Linear) and is_head:
                yield from [name] if name == template(name) else []


def towers(model: Any) -> list[str]:
    """The parts of a multimodal model that lie beside its language model."""
    text = model.config.get_text_config()
    if "text_config" not in model.config.sub_configs:
        return []
    parts = dict(model.base_model.named_children())
    is_text = {name: getattr(part, "config", None) is text for name, part in parts.items()}
    if not any(is_text.values()):
        return []
    has_linear = {n: any(isinstance(m, Linear) for m in p.modules()) for n, p in parts.items()}
    return [name for name in parts if has_linear[name] and not is_text[name] and name != "lm_head"]


def experts(model: Any) -> str:
    """How stacked experts lie, if transformers also takes a matrix for each of them."""
    if any(type(module).__name__ == "Llama4TextExperts" for module in model.modules()):
        return "in-out"
    rules = get_model_conversion_mapping(model)
    sources = [source for rule in rules for source in rule.source_patterns]
    takes_matrices = any(re.search(r"experts\\?\.\*\\?\.gate_proj", source) for source in sources)
    is_stacked = any(name.endswith(".experts.gate_up_proj") for name in model.state_dict())
    return "out-in" if takes_matrices and is_stacked else ""


def renaming(stored: str, loaded: str) -> str:
    """The parts in which two names differ, as `old=new`."""
    old, new = template(stored).split("."), template(loaded).split(".")
    for end in (-1, 0):
        while min(len(old), len(new)) > 1 and old[end] == new[end]:
            del old[end], new[end]
    return f"{'.'.join(old)}={'.'.join(new)}"


def describe(model: Any, folder: Path) -> dict[str, str]:
    """The columns of the table for `model`, which is saved in `folder`."""
    prefix, beside = model.base_model_prefix, towers(model)
    on_top, not_linear, renamed = set(heads(model)), set(), set()
    for stored, loaded in stored_layers(model, folder):
        if set(loaded.split(".")) & set(beside):
            if not set(stored.split(".")) & set(beside):
                beside.append(stored.removeprefix(f"{prefix}.").split(".")[0])
        elif not isinstance(model.get_submodule(loaded), Linear):
            last = template(stored).rsplit("#.", 1)[-1]
            not_linear.add(last if "#" in template(stored) else stored.rsplit(".", 1)[-1])
        elif stored != loaded:
            renamed.add(renaming(stored, loaded))
            on_top.update([stored] if loaded in on_top else [])
    lists = {"heads": on_top, "towers": beside, "not_linear": not_linear, "renamed": renamed}
    columns = {column: " ".join(sorted(set(names))) for column, names in lists.items()}
    return {"prefix": prefix, "experts": experts(model), **columns}
