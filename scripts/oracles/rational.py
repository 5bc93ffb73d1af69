"""Casts in exact rational arithmetic: scale to the step, round to an integer, apply the policy."""

import math
from fractions import Fraction
from functools import cache

import gfloat
from layouts import FLOATS, bits, nan_code


def _round(value: Fraction, mode: str) -> int:
    match mode:
        case "nearest_even":
            return round(value)
        case "nearest_away":
            return math.trunc(value + Fraction(1 if value > 0 else -1, 2))
        case "toward_zero":
            return math.trunc(value)
        case "toward_positive":
            return math.ceil(value)
        case _:
            return math.floor(value)


def to_integer(value: float, target: str, mode: str, policy: str) -> int:
    size = 1 << bits(target)
    least = 0 if target.startswith("u") else -size // 2
    rounded = value if math.isinf(value) else _round(Fraction(value), mode)
    if policy == "saturate":
        rounded = min(max(rounded, least), least + size - 1)
    return int(rounded) % size


@cache
def _largest(target: str) -> tuple[int, Fraction]:
    info = FLOATS[target].for_gfloat()
    return info.code_of_max, Fraction(gfloat.decode_float(info, info.code_of_max).fval)


def to_float(value: float, target: str, mode: str, policy: str) -> int:
    """`value` may also be an int of any size."""
    layout, negative = FLOATS[target], math.copysign(1, value) < 0
    if math.isnan(value):
        return nan_code(target, negative)
    sign = layout.sign_bit if negative else 0
    top_code, top = _largest(target)
    largest, infinity = sign | top_code, sign | (top_code + 1)
    nan = largest if layout.nan is None else nan_code(target, negative)
    column = ["ieee", "nan", "saturate", "clamp"].index(policy)
    if math.isinf(value):
        if layout.specials == "ieee":
            return [infinity, infinity, infinity, largest][column]
        return [nan, nan, largest, largest][column]

    exact, emin = Fraction(value), 1 - layout.bias
    binade = exact.numerator.bit_length() - exact.denominator.bit_length() if exact else emin
    binade = max(binade, emin)
    step = Fraction(2) ** (binade - layout.mantissa_bits)
    steps = abs(_round(exact / step, mode))
    if steps * step <= top:
        code = ((binade - emin) << layout.mantissa_bits) + steps
        return code if code == 0 and layout.specials == "fnuz" else sign | code
    outward = "toward_negative" if negative else "toward_positive"
    if mode.startswith("toward") and mode != outward:
        return largest
    if layout.specials == "ieee":
        return [infinity, nan, largest, largest][column]
    return [nan if mode == outward else largest, nan, largest, largest][column]
