"""Converting each element alone."""

from . import _native
from ._arrays import (
    Array,
    Bytes,
    Format,
    Losses,
    Overflow,
    Rounding,
    as_given,
    conversion,
    extend_signs,
    name_of,
    read,
    writable,
)


def convert(
    x: Array,
    to: Format,
    *,
    rounding: Rounding = "nearest_even",
    overflow: Overflow | None = None,
    seed: int = 0,
    source: Format = None,
    out: Array = None,
    device: str = "cpu",
    losses: Losses | None = None,
) -> Array:
    """Converts `x` to the format `to`, with one rounding.

    A format that the array's library has no dtype for comes back as its codes, in unsigned integers.
    The exception is int4 in torch, which comes as int8.

    Args:
        rounding: How to round. "stochastic" follows `seed` and each element's index.
        overflow: What a value out of range becomes. The default is "ieee", or "wrap" for integers.
        source: The format whose codes `x` holds, if that is not its dtype.
        out: A C-contiguous array of the result's shape and dtype, to write into.
        device: "cpu", or "gpu" or an adapter's name for the shaders, which the CPU cross-checks.
        losses: Has what was lost added to it.

    Raises:
        ValueError: A name is unknown, or an element has no value in `to`, as NaN has none in fp4.
    """
    return _cast("convert", x, to, rounding, overflow, seed, source, out, device, losses)


def round_trip(
    x: Array,
    via: Format,
    *,
    rounding: Rounding = "nearest_even",
    overflow: Overflow | None = None,
    seed: int = 0,
    out: Array = None,
    device: str = "cpu",
    losses: Losses | None = None,
) -> Array:
    """Rounds `x` to the format `via`, and gives it back in its own dtype.

    The options are `convert`'s, but an array of integers saturates by default.
    """
    return _cast("round_trip", x, via, rounding, overflow, seed, None, out, device, losses)


def _cast(
    verb: str,
    x: Array,
    to: Format,
    rounding: str,
    overflow: str | None,
    seed: int,
    source: Format,
    out: Array,
    device: str,
    losses: Losses | None,
) -> Array:
    values, format, shape, allocate = read(x)
    if source is not None:
        format = _of_codes(values, format, source)
    elif verb == "round_trip" and overflow is None and "int" in format:
        # 255 rounds to 256 in fp8, which must not come back as 0.
        overflow = "saturate"
    cast = conversion(verb, to, format, rounding, overflow, False)
    if out is None:
        result, output = allocate(cast.output, shape)
    else:
        result, output = out, writable(out, cast.output, shape, x)
    counts = cast.cast(values, output, seed, str(device))
    if cast.output == "int4":
        extend_signs(result, output)
    if losses is not None:
        losses._add(counts)
    return result if shape or out is not None else as_given(x, result)


def _of_codes(codes: Bytes, held: str, source: Format) -> str:
    name, width = _native.format(name_of(source))
    if held not in (name, f"uint{8 * width}", f"int{8 * width}"):
        raise TypeError(f"codes of {name} come in uint{8 * width}, and these are {held}")
    if held == "uint8" and name not in ("uint8", "int8", "bool"):
        bits = 4 if name == "int4" else _native.finfo(name)["bits"]
        if int(codes.max(initial=0)) >> bits:
            raise ValueError(f"these bytes hold more than one code of {name}; are they packed?")
    return name
