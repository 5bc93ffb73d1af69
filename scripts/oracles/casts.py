"""What ml_dtypes, numpy, gfloat and rational arithmetic make of casts."""

from collections.abc import Iterator

import gfloat
import ml_dtypes
import numpy as np
import rational
from inputs import load, sweep
from layouts import (
    E8M0,
    FLOATS,
    INTEGERS,
    NAMED,
    Array,
    bits,
    codes_of,
    digest,
    dtype,
    with_our_nans,
)

HEADER = "oracle from inputs to rounding overflow crc32"
LIMITS_HEADER = "format bits precision emin emax epsilon largest normal subnormal inputs ulp_crc32"
Row = tuple[object, ...]

SEED, FIRST_INDEX = 0x0123_4567_89AB_CDEF, (1 << 33) - 1001
MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "toward_positive": gfloat.RoundMode.TowardPositive,
    "toward_negative": gfloat.RoundMode.TowardNegative,
}
SMALL = [name for name, layout in NAMED.items() if layout.bits <= 16]
WIDE_INPUTS = {
    "float64": "float64.bin",
    "float32": "float32.bin",
    "int64": "int64.bin",
    "uint64": "int64.bin",
    "int32": "int32.bin",
    "uint32": "int32.bin",
}


def random_bits(count: int) -> Array:
    """The hash of stochastic rounding, as docs/formats.md gives it."""
    golden = np.uint32(0x9E3779B1)

    def mix(x: Array) -> Array:
        x = x * np.uint32(0x85EBCA6B)
        x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
        return np.asarray(x ^ x >> 16)

    low, high = np.array([SEED], "u8").view("u4").reshape(2, 1)
    high = high ^ mix(low + golden)
    low = low ^ mix(high + golden)
    high = high ^ mix(low + golden)
    index: Array = np.arange(FIRST_INDEX, FIRST_INDEX + count, dtype="u8")
    x = ((index >> 1).astype("u4") + low) * golden
    both = mix((x ^ x >> 16) + high + (index >> 33).astype("u4"))
    return np.where(index & 1, both >> 16, both & 0xFFFF).astype("i8")


def _with_a_result(source: str, inputs: str, target: str, policy: str) -> Array:
    values = load(source, inputs)
    if "int" in target and policy == "wrap":
        return values[np.isfinite(values)]
    if "int" in target or (target in FLOATS and FLOATS[target].nan is None):
        return values[~np.isnan(values)]
    return values


def _astype(source: str, inputs: str, target: str) -> Row:
    """ml_dtypes and numpy round to nearest even, and overflow to infinity or else to NaN."""
    has_infinity = target.startswith("complex") or (
        target in FLOATS and FLOATS[target].specials == "ieee"
    )
    policy = "wrap" if "int" in target else "ieee" if has_infinity else "nan"
    values = _with_a_result(source, inputs, target, policy)
    # float32 holds every small format, and ml_dtypes does not cast between all pairs of them.
    wide = values.astype("float32") if dtype(source).kind == "V" or "float8" in source else values
    results = wide.astype(dtype(target))
    part = {"complex64": "float32", "complex128": "float64"}.get(target, target)
    results = results.view(dtype(part))
    codes = codes_of(results)
    keeps_payload = source == target or (source, part) == ("bfloat16", "float32")
    if part in ("float64", "float32", "float16", "bfloat16", "float8_e5m2") and not keeps_payload:
        # The one NaN of an fnuz format has no sign.
        negative = np.signbit(results) & (not source.endswith("fnuz"))
        codes = with_our_nans(part, codes, np.isnan(results), negative)
    elif source.endswith("fnuz") and target in FLOATS:
        is_nan = np.isnan(values)
        codes = with_our_nans(target, codes, is_nan, np.zeros_like(is_nan))
    elif target == E8M0:
        codes = np.where(wide == 0, 0, codes)
    in_numpy = all(not hasattr(ml_dtypes, name) for name in (source, target))
    mode = "toward_zero" if "int" in target else "nearest_even"
    oracle = "numpy" if in_numpy else "ml_dtypes"
    return oracle, source, inputs, target, mode, policy, digest(codes, bits(part))


def from_astype() -> Iterator[Row]:
    for target in [*SMALL, E8M0]:
        yield _astype("float32", sweep(target), target)
        yield _astype("float32", "float32.bin", target)
    for source in [*SMALL, E8M0]:
        for target in ["float32", *SMALL]:
            if source != target:
                yield _astype(source, "all", target)
    small = dict.fromkeys(["float16", "int16", "uint16", "int8", "uint8", "bool"], "all")
    for source, inputs in (WIDE_INPUTS | small).items():
        targets = ["float64", "float32", "float16", "complex64", "complex128", "bool"]
        for target in targets + ([] if "float" in source else INTEGERS):
            yield _astype(source, inputs, target)
    # numpy defines a cast to an integer only in range, so these inputs stay under 127.
    for target in INTEGERS[:4]:
        yield _astype("float32", f"sweep:16:{120 << 7}:{(133 << 7) + 124}", target)
    for source, inputs in [("complex64", "float32.bin"), ("complex128", "float64.bin")]:
        for target in ("complex64", "complex128"):
            yield _astype(source, inputs, target)


def from_gfloat() -> Iterator[Row]:
    modes = MODES | {"stochastic": gfloat.RoundMode.StochasticFastest}
    for target, layout in list(FLOATS.items())[1:]:
        info = layout.for_gfloat()
        unsaturated = {"ieee": ["ieee"], "none": []}.get(layout.specials, ["nan"])
        sources = [("float32", sweep(target))] if layout.bits <= 16 else []
        for source, inputs in [*sources, ("float64", "float64.bin")]:
            values = _with_a_result(source, inputs, target, "clamp").astype("float64")
            random = random_bits(len(values))
            for mode, rounding in modes.items():
                # Above the largest value gfloat stays stochastic, which only clamping hides.
                policies = ["clamp"] if mode == "stochastic" else [*unsaturated, "clamp"]
                for policy in policies[: 1 if len(values) > 100_000 else 2]:
                    rounded = gfloat.round_ndarray(
                        info, values, rounding, policy == "clamp", random, 16
                    )
                    is_nan = np.isnan(rounded)
                    codes = gfloat.encode_ndarray(info, np.where(is_nan, 0, rounded))
                    codes = with_our_nans(target, codes, is_nan, np.signbit(values))
                    yield "gfloat", source, inputs, target, mode, policy, digest(codes, layout.bits)


def from_rationals() -> Iterator[Row]:
    for source, inputs in WIDE_INPUTS.items():
        for target in [*NAMED, "int4", *INTEGERS]:
            is_float = target in NAMED
            policies = ["ieee", "nan", "saturate", "clamp"] if is_float else ["wrap", "saturate"]
            # An integer needs no rounding to another, and float64 alone tries every policy.
            modes = list(MODES) if is_float or "float" in source else ["nearest_even"]
            policies = policies[:1] if is_float and source != "float64" else policies
            cast = rational.to_float if is_float else rational.to_integer
            for policy in policies if source != target else []:
                values = _with_a_result(source, inputs, target, policy).tolist()
                for mode in modes:
                    codes = np.array([cast(value, target, mode, policy) for value in values], "u8")
                    crc = digest(codes, bits(target))
                    yield "rational", source, inputs, target, mode, policy, crc


def limits() -> Iterator[Row]:
    """`finfo` of each float format, and `spacing` of its values under the largest."""
    for name in [*NAMED, E8M0]:
        info = ml_dtypes.finfo(dtype(name))  # type: ignore[no-untyped-call]
        inputs = WIDE_INPUTS.get(name, "all")
        values = load(name, inputs)
        sizes = np.abs(values[np.abs(values.astype("float64")) < float(info.max)])
        ulps = np.spacing(sizes).astype("float64")
        shape = info.bits, info.nmant + 1, info.minexp, info.maxexp - 1
        ends = info.eps, info.max, info.smallest_normal, info.smallest_subnormal
        yield name, *shape, *map(float, ends), inputs, digest(codes_of(ulps), 64)
