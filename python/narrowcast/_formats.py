"""Facts about formats."""

from dataclasses import dataclass

import numpy as np

from . import _native
from ._arrays import Array, Format, as_given, name_of, read
from ._casts import convert

FORMATS: tuple[str, ...] = tuple(_native.names()[0])
"""The full name of each named format."""
SCHEMES: tuple[str, ...] = tuple(_native.names()[1])
"""The name of each preset."""


@dataclass(frozen=True)
class FloatInfo:
    """A float format's layout and limits, under numpy's names."""

    name: str
    bits: int
    nexp: int
    """The exponent's bits."""
    nmant: int
    """The mantissa's bits, without the leading one."""
    bias: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    has_infinity: bool
    has_nan: bool
    has_negative_zero: bool


def finfo(format: Format) -> FloatInfo:
    """Describes a float format, which may be a custom one."""
    return FloatInfo(**_native.finfo(name_of(format)))


def ulp(x: Array, format: Format) -> Array:
    """The gap between the format's values around each element of `x`, as float64.

    It is the least positive value at 0, and NaN for infinity and NaN.
    """
    # Rounding toward zero keeps a large integer in its binade.
    values, _, shape, allocate = read(convert(x, "float64", rounding="toward_zero"))
    gaps, output = allocate("float64", shape)
    _native.ulps(name_of(format), values.view(np.float64), output.view(np.float64))
    return as_given(x, gaps)
