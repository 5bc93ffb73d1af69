"""The formats as the oracles see them, and how their codes are packed and digested."""

import zlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import gfloat
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Float:
    """A signed float format. `nan` is the code written for +NaN."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str
    nan: int | None

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    def for_gfloat(self) -> gfloat.FormatInfo:
        ieee = self.specials == "ieee"
        return gfloat.FormatInfo(
            "format",
            self.bits,
            self.mantissa_bits + 1,
            bias=self.bias,
            is_signed=True,
            domain=gfloat.Domain.Extended if ieee else gfloat.Domain.Finite,
            has_nz=self.specials != "fnuz",
            num_high_nans=2**self.mantissa_bits - 1 if ieee else int(self.specials == "fn"),
            has_subnormals=True,
            is_twos_complement=False,
        )


NAMED = {
    "float64": Float(11, 52, 1023, "ieee", 0x7FF8 << 48),
    "float32": Float(8, 23, 127, "ieee", 0x7FC00000),
    "float16": Float(5, 10, 15, "ieee", 0x7E00),
    "bfloat16": Float(8, 7, 127, "ieee", 0x7FC0),
    "float8_e5m2": Float(5, 2, 15, "ieee", 0x7F),
    "float8_e4m3": Float(4, 3, 7, "ieee", 0x7C),
    "float8_e3m4": Float(3, 4, 3, "ieee", 0x78),
    "float8_e4m3fn": Float(4, 3, 7, "fn", 0x7F),
    "float8_e5m2fnuz": Float(5, 2, 16, "fnuz", 0x80),
    "float8_e4m3fnuz": Float(4, 3, 8, "fnuz", 0x80),
    "float8_e4m3b11fnuz": Float(4, 3, 11, "fnuz", 0x80),
    "float6_e2m3fn": Float(2, 3, 1, "none", None),
    "float6_e3m2fn": Float(3, 2, 3, "none", None),
    "float4_e2m1fn": Float(2, 1, 1, "none", None),
}
CUSTOM = {
    "custom:e6m5": Float(6, 5, 31, "ieee", 0x7F0),
    "custom:e3m0:none": Float(3, 0, 3, "none", None),
    "custom:e3m3:fn:bias=-2": Float(3, 3, -2, "fn", 0x3F),
    "custom:e8m2:fnuz": Float(8, 2, 128, "fnuz", 0x400),
}
FLOATS = NAMED | CUSTOM
E8M0 = "float8_e8m0fnu"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def bits(name: str) -> int:
    return (
        FLOATS[name].bits if name in FLOATS else 4 if name == "int4" else 8 * dtype(name).itemsize
    )


def codes_of(values: Array) -> Array:
    return np.ascontiguousarray(values).view(f"u{min(values.itemsize, 8)}")


def nan_code(name: str, negative: bool) -> int:
    layout = FLOATS[name]
    assert layout.nan is not None
    return layout.nan | (layout.sign_bit if negative and name != "bfloat16" else 0)


def with_our_nans(name: str, codes: Array, is_nan: Array, negative: Array) -> Array:
    """Libraries agree on which results are NaN, but each writes its own NaN code."""
    codes = codes.copy()
    for sign in (False, True):
        if (chosen := is_nan & (negative == sign)).any():
            codes[chosen] = nan_code(name, sign)
    return codes


def digest(codes: Array, width: int) -> str:
    """The CRC-32 of codes of `width` bits, packed as in memory."""
    codes = codes.reshape(-1)
    if width < 8:
        rows = np.unpackbits(codes.astype("u1")[:, None], axis=1, count=width, bitorder="little")
        packed = np.packbits(rows, bitorder="little")
    else:
        packed = codes.astype(f"<u{next(n for n in (1, 2, 4, 8) if 8 * n >= min(width, 64))}")
    return f"{zlib.crc32(packed.tobytes()):08x}"
