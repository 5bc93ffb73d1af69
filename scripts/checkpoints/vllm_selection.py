"""Runs vLLM's own choice of a scheme for each layer of a folder, with no GPU and no kernels.

The modules that choose are imported from the official wheel. All the others are stand-ins.
"""

import importlib
import importlib.abc
import importlib.machinery
import json
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock
from zipfile import ZipFile

from safetensors import safe_open

QUANTIZATION = "vllm.model_executor.layers.quantization"
CT = f"{QUANTIZATION}.compressed_tensors"
FP8_UTILS = f"{QUANTIZATION}.utils.fp8_utils"
REAL = (CT, FP8_UTILS, f"{QUANTIZATION}.utils.config_utils")
FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
PROJECTIONS = ["gate_proj", "up_proj", "down_proj"]
# These are base classes or tested with isinstance, so a mock will not do.
CLASSES = ("Base", "Method", "Config", "Attention", "Experts", "Embedding", "Head", "Parameter")


class Anything:
    packed_modules_mapping = FUSED
    moe = MagicMock()

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass


class StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        is_class = name[0].isupper() and name.endswith(CLASSES)
        value: Any = type(name, (Anything,), {}) if is_class else MagicMock(name=name)
        if name == "current_platform":
            value.is_rocm.return_value = value.is_xpu.return_value = False
            value.get_device_capability.return_value.to_int.return_value = 90
        elif name.startswith("select_"):
            value.return_value = (MagicMock(), MagicMock())
        elif name == "get_tensor_model_parallel_world_size":
            value.return_value = 1
        setattr(self, name, value)
        return value


class Wheel(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, path: Path) -> None:
        self.zip = ZipFile(path)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name.split(".")[0] != "vllm":
            return None
        stem = name.replace(".", "/")
        is_package = f"{stem}.py" not in self.zip.namelist()
        origin = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        return importlib.machinery.ModuleSpec(name, self, origin=origin, is_package=is_package)

    def create_module(self, spec: Any) -> ModuleType:
        is_real = spec.name.startswith(REAL) and ".transform" not in spec.name
        return ModuleType(spec.name) if is_real else StandIn(spec.name)

    def exec_module(self, module: Any) -> None:
        if not isinstance(module, StandIn):
            origin = module.__spec__.origin
            exec(compile(self.zip.read(origin), origin, "exec"), module.__dict__)  # noqa: S102


def install(wheel: Path) -> None:
    """Makes `vllm` importable from `wheel`, and fails if the stand-ins no longer fit it."""
    sys.meta_path.insert(0, Wheel(wheel))
    importlib.import_module(f"{CT}.compressed_tensors")
    importlib.import_module(FP8_UTILS)


def layers(folder: Path) -> dict[str, tuple[int, bool]]:
    """The rows of each matrix but the embedding and the routers, and whether it has scales."""
    found = {}
    with safe_open(folder / "model.safetensors", "pt") as file:  # type: ignore[no-untyped-call,unused-ignore]
        names = list(file.keys())
        for name in names:
            layer, _, last = name.rpartition(".")
            if last in ("weight", "weight_packed") and layer.endswith(("_proj", "lm_head")):
                rows = file.get_slice(name).get_shape()[0]
                found[layer] = (rows, f"{layer}.weight_scale" in names)
            elif last == "down_proj" and layer.endswith(".experts"):
                # vLLM asks about a stack of experts by the name of the first.
                found[f"{layer}.0.{last}"] = (0, False)
    return found


def group_of(layer: str, described: dict[str, Any]) -> Any:
    """The config group that names the layer, or else the first."""
    groups = list(described["config_groups"].values())
    return next((group for group in groups if layer in group["targets"]), groups[0])


def check(folder: Path) -> None:
    """Raises what vLLM would, or ValueError if it would expect other tensors than there are."""
    ct, fp8 = sys.modules[f"{CT}.compressed_tensors"], sys.modules[FP8_UTILS]
    described = json.loads((folder / "config.json").read_text())["quantization_config"]
    config = ct.CompressedTensorsConfig.from_config(described)
    found = layers(folder)
    for name, (rows, is_quantized) in found.items():
        parent, _, leaf = name.rpartition(".")
        weights = group_of(name, described)["weights"]
        block = weights.get("block_structure")
        if ".experts." in name:
            experts = ct.RoutedExperts()
            experts.moe_config = MagicMock()
            for projection in PROJECTIONS:
                setattr(experts, f"ckpt_{projection}_name", projection)
            prefix = parent.rpartition(".")[0]
            method = ct.CompressedTensorsMoEMethod.get_moe_method(config, experts, prefix)
            expects_scales = "Unquantized" not in type(method).__name__
            if block and expects_scales and leaf == "gate_proj":
                fp8.validate_fp8_block_shape_moe(rows, block)
        else:
            fused = next((whole for whole, parts in FUSED.items() if leaf in parts), None)
            layer = ct.ParallelLMHead() if name == "lm_head" else ct.LinearBase()
            whole = f"{parent}.{fused}" if fused else name
            expects_scales = bool(config.get_scheme(layer, whole))
            if expects_scales:
                chosen = config.get_scheme_dict(layer, whole)["weights"]
                if chosen != type(chosen).model_validate(weights):
                    raise ValueError(f"vLLM reads {name} in another group's scheme")
            if block and expects_scales and fused:
                sizes = [found[f"{parent}.{part}"][0] for part in FUSED[fused]]
                fp8.validate_fp8_block_shape(SimpleNamespace(), 1, sum(sizes), 1, sizes, block)
        if expects_scales != is_quantized:
            raise ValueError(f"{name} is not stored as vLLM expects")
