"""Quantizing with scales."""

import math
from dataclasses import dataclass

import numpy as np

from ._arrays import (
    Array,
    Bytes,
    Format,
    Losses,
    Rounding,
    Shape,
    as_given,
    conversion,
    extend_signs,
    name_of,
    read,
    writable,
)
from ._casts import convert


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor's codes and scales. Its last axis is its columns, and the others together its rows."""

    codes: Array
    """The elements, in the tensor's shape. If `packed`, they are flat bytes instead."""
    scales: Array
    """One for each block, as a matrix."""
    tensor_scale: float
    """NVFP4's outer scale, which multiplies every other. It is 1 in other schemes."""
    shape: Shape
    scheme: str
    zero_points: Array = None
    """For an asymmetric scheme, each block's code for 0, as int16."""
    packed: bool = False
    """Whether codes of under 8 bits share bytes, with the first in the lowest bits."""


def quantize(
    x: Array,
    scheme: str,
    *,
    rounding: Rounding = "nearest_even",
    seed: int = 0,
    search: bool = False,
    packed: bool = False,
    device: str = "cpu",
    losses: Losses | None = None,
) -> Quantized:
    """Quantizes `x`. Scales are applied in float32, so float64 and integers are rounded to it first.

    Args:
        scheme: One of `SCHEMES`, or "ELEMENT/BLOCK/SCALE" as in "e5m2/1x64/f32".
        search: Whether each block of NVFP4 takes the scale with the least error.
        packed: Whether to pack the codes, as files and GPUs do.

    The other options are `convert`'s.
    """
    values, format, shape, allocate = read(x)
    values, format = _narrowed(values, format, losses)
    operation = conversion("quantize", scheme, format, rounding, None, search)
    matrix = _matrix(shape)
    name, element, scale_format, has_zero_points, blocks, packed_bytes = operation.layout(*matrix)
    codes, output = allocate("uint8", (packed_bytes,)) if packed else allocate(element, shape)
    scales, scale_bytes = allocate(scale_format, blocks)
    stored = np.empty(2 * scale_bytes.size, np.uint8) if has_zero_points else scale_bytes
    counts, tensor_scale = operation.quantize(
        values, output, stored, matrix, packed, seed, str(device)
    )
    if element == "int4" and not packed:
        extend_signs(codes, output)
    zero_points = None
    if has_zero_points:
        zero_points, zero_point_bytes = allocate("int16", blocks)
        scale_bytes.view(np.int16)[:], zero_point_bytes.view(np.int16)[:] = (
            stored.view(np.int16).reshape(-1, 2).T
        )
    if losses is not None:
        losses._add(counts)
    return Quantized(codes, scales, tensor_scale, shape, name, zero_points, packed)


def dequantize(
    q: Quantized,
    to: Format = "float32",
    *,
    out: Array = None,
    device: str = "cpu",
    losses: Losses | None = None,
) -> Array:
    """Multiplies codes by their scales, into the float format `to`. The options are `convert`'s."""
    if not isinstance(q, Quantized):
        raise TypeError(f"dequantize takes what quantize gives, not {type(q).__name__}")
    operation, shape = (
        conversion("dequantize", q.scheme, name_of(to), "nearest_even", None, False),
        tuple(q.shape),
    )
    _, element, scale_format, has_zero_points, blocks, packed_bytes = operation.layout(
        *_matrix(shape)
    )
    codes = (
        _part("codes", q.codes, "uint8", (packed_bytes,))
        if q.packed
        else _part("codes", q.codes, element, shape)
    )
    scales = _part("scales", q.scales, scale_format, blocks)
    if q.tensor_scale != 1 and scale_format != "float8_e4m3fn":
        raise ValueError(f"{q.scheme} has no tensor scale, so it must be 1")
    if has_zero_points != (q.zero_points is not None):
        raise ValueError(f"{q.scheme} has {'' if has_zero_points else 'no '}zero points")
    if has_zero_points:
        halves = [scales, _part("zero_points", q.zero_points, "int16", blocks)]
        scales = np.stack([half.view(np.int16) for half in halves], 1).ravel().view(np.uint8)
    if out is None:
        out, output = read(q.codes)[3](operation.output, shape)
    else:
        output = writable(out, operation.output, shape, q.codes, q.scales)
    counts = operation.dequantize(
        codes, output, (scales, q.tensor_scale), _matrix(shape), q.packed, str(device)
    )
    if losses is not None:
        losses._add(counts)
    return out


def fake_quantize(
    x: Array,
    scheme: str,
    *,
    rounding: Rounding = "nearest_even",
    seed: int = 0,
    search: bool = False,
    out: Array = None,
    device: str = "cpu",
    losses: Losses | None = None,
) -> Array:
    """Quantizes `x` and gives it back in its own dtype, or in float32 if it held integers.

    The options are `quantize`'s and `convert`'s.
    """
    values, held, shape, allocate = read(x)
    values, format = _narrowed(values, held, losses)
    operation = conversion("fake_quantize", scheme, format, rounding, None, search)
    is_double = held == "float64"
    if out is not None:
        output = writable(out, held if is_double else format, shape, x)
    if out is None or is_double:
        result, output = allocate(format, shape)
    counts, _ = operation.quantize(values, output, None, _matrix(shape), False, seed, str(device))
    if losses is not None:
        losses._add(counts)
    if is_double:
        result = convert(result, held, out=out)
    return as_given(x, result) if out is None else out


def _matrix(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def _narrowed(values: Bytes, format: str, losses: Losses | None) -> tuple[Bytes, str]:
    """The values and their format, rounded to float32 if a scheme does not take them as they are."""
    if not format.startswith(("float64", "int", "uint", "bool")):
        return values, format
    lost = Losses()
    narrow = convert(values.view(format), "float32", losses=lost)
    if losses is not None:
        # Quantizing counts the NaNs itself.
        losses._add((lost.overflowed, lost.became_zero, 0, 0))
    return narrow.view(np.uint8), "float32"


def _part(what: str, array: Array, format: str, shape: Shape) -> Bytes:
    """The bytes of one of a `Quantized`'s arrays, which its owner may have replaced."""
    raw, held, found, _ = read(array)
    are_codes = held == ("int8" if format == "int4" else "uint8") and raw.size == math.prod(shape)
    if held != format and not are_codes:
        raise TypeError(f"the {what} are {held}, and the scheme has {format}")
    if found != shape:
        raise ValueError(f"the {what} have the shape {found}, and should have {shape}")
    return raw
