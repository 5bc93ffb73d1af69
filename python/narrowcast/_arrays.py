"""Taking numpy arrays, torch tensors and plain numbers to flat bytes, and making results."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from . import _native

Array: TypeAlias = Any
"""A numpy array or a CPU torch tensor. An input may also be a list or a number."""
Format: TypeAlias = Any
"""A name such as "e4m3fn" or "custom:e6m5", or a dtype of numpy, ml_dtypes or torch."""
Rounding: TypeAlias = Literal[
    "nearest_even",
    "nearest_away",
    "toward_zero",
    "toward_positive",
    "toward_negative",
    "stochastic",
]
Overflow: TypeAlias = Literal["ieee", "nan", "saturate", "clamp", "wrap", "error"]

Bytes: TypeAlias = "np.ndarray[Any, np.dtype[np.uint8]]"
Counts: TypeAlias = tuple[int, int, int, int]
Shape: TypeAlias = tuple[int, ...]
Allocator: TypeAlias = Callable[[str, Shape], tuple[Array, Bytes]]
"""Makes an array of a format in the input's library, and gives its bytes too."""

_BYTE = np.dtype(np.uint8)


@dataclass
class Losses:
    """What conversions lost. Each call that is given one as `losses=` adds its counts."""

    overflowed: int = 0
    """Values beyond the range, whether they were clamped or became infinite or NaN."""
    became_zero: int = 0
    nan: int = 0
    """Values that were NaN, or lay in a block that held NaN or infinity."""

    def _add(self, counts: Counts) -> None:
        self.overflowed += counts[0]
        self.became_zero += counts[1]
        self.nan += counts[2]


def name_of(format: Format) -> str:
    """A format's name, from a name or a dtype."""
    return format if isinstance(format, str) else _name_of_dtype(format)


@functools.cache
def _name_of_dtype(dtype: Any) -> str:
    if dtype is None:
        raise TypeError("give a format, as a name such as 'bf16' or a dtype")
    is_torch = type(dtype).__module__ == "torch"
    name = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
    if name not in _native.names()[0]:
        raise TypeError(f"narrowcast has no format for the dtype {name}")
    return name


@functools.lru_cache(maxsize=1024)
def conversion(
    verb: str, target: Format, values: str, rounding: str, overflow: str | None, search: bool
) -> _native.Conversion:
    """Parses an operation's names, once for all the calls that use them."""
    return _native.Conversion(verb, name_of(target), values, rounding, overflow, search)


def read(x: Array) -> tuple[Bytes, str, Shape, Allocator]:
    """The bytes, the format and the shape of `x`. Only what is not contiguous or native is copied."""
    allocate: Allocator = _numpy_empty
    if type(x) is not np.ndarray:
        if _is_tensor(x):
            return _tensor_bytes(x), _name_of_dtype(x.dtype), tuple(x.shape), _torch_empty
        if isinstance(x, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask; pass x.filled(...)")
        x = np.asarray(x)
    dtype = x.dtype
    name = _name_of_dtype(dtype)
    if not dtype.isnative:
        x = x.astype(dtype.newbyteorder("="))
    return x.ravel().view(_BYTE), name, x.shape, allocate


def writable(out: Array, format: str, shape: Shape, *inputs: Array) -> Bytes:
    """The bytes of an `out=`, which must fit the result and be apart from the inputs."""
    if _is_tensor(out):
        dtype, fits = (
            _torch_dtype(format),
            out.is_contiguous() and not (out.requires_grad or out.is_neg() or out.is_conj()),
        )
    elif isinstance(out, np.ndarray):
        dtype, fits = _numpy_dtype(format), out.flags.c_contiguous and out.flags.writeable
    else:
        raise TypeError(f"out must be a numpy array or a torch tensor, not {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out has the dtype {out.dtype}, and the result has {dtype}")
    if tuple(out.shape) != shape:
        raise ValueError(f"out has the shape {tuple(out.shape)}, and the result has {shape}")
    if not fits:
        raise ValueError("out must be writable and C-contiguous, and must not require gradients")
    output = read(out)[0]
    if any(np.shares_memory(output, _memory(x)) for x in inputs):
        raise ValueError("out overlaps the input; give it memory of its own")
    if _is_tensor(out):
        # Autograd must learn that a tensor which it may have saved has changed.
        sys.modules["torch"].autograd.graph.increment_version(out)
    return output


def extend_signs(result: Array, output: Bytes) -> None:
    """Makes the int4 codes in `output` whole int8s, if `result` is a tensor: torch has no int4."""
    if _is_tensor(result):
        output <<= 4
        signed = output.view(np.int8)
        signed >>= 4


def as_given(x: Array, result: Array) -> Array:
    """A number gives a numpy scalar, as in numpy's own functions."""
    return result[()] if isinstance(x, (int, float, complex, np.generic)) else result


def _is_tensor(x: Array) -> bool:
    # A program that has not imported torch has no tensors, and should not wait for that import.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def _memory(x: Array) -> Any:
    """A numpy array over the memory of `x`, with no copy."""
    if not _is_tensor(x):
        return x if isinstance(x, np.ndarray) else np.empty(0)
    torch = sys.modules["torch"]
    words = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
    return _as_numpy(x.detach().resolve_conj().resolve_neg().view(words[x.element_size()]))


def _as_numpy(tensor: Any) -> Any:
    # On the tensor itself, `numpy` would forbid its owner ever to resize it.
    return sys.modules["torch"].from_dlpack(tensor).numpy()


def _tensor_bytes(x: Any) -> Bytes:
    torch = sys.modules["torch"]
    if x.device.type != "cpu":
        raise ValueError(f"this tensor is on {x.device}; pass x.cpu(), and move the result back")
    if x.layout != torch.strided or x.is_nested:
        raise TypeError("this tensor is sparse or nested; pass a dense one")
    _name_of_dtype(x.dtype)
    dense = x.detach().resolve_conj().resolve_neg().contiguous()
    flat: Bytes = _as_numpy(dense.as_strided((dense.numel(),), (1,)).view(torch.uint8))
    return flat


@functools.lru_cache(maxsize=1024)
def _numpy_dtype(format: str) -> Any:
    name, width = _native.format(format)
    return np.dtype(getattr(ml_dtypes, name, None) or getattr(np, name, f"u{width}"))


@functools.lru_cache(maxsize=1024)
def _torch_dtype(format: str) -> Any:
    torch, (name, width) = sys.modules["torch"], _native.format(format)
    codes = getattr(torch, f"uint{8 * width}", None)
    # torch.int4 is a placeholder, with no operations.
    return torch.int8 if name == "int4" else getattr(torch, name, codes)


def _numpy_empty(format: str, shape: Shape) -> tuple[Array, Bytes]:
    array = np.empty(shape, _numpy_dtype(format))
    return array, array.ravel().view(_BYTE)


def _torch_empty(format: str, shape: Shape) -> tuple[Array, Bytes]:
    tensor = sys.modules["torch"].empty(shape, dtype=_torch_dtype(format), device="cpu")
    return tensor, _tensor_bytes(tensor)
