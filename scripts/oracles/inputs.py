"""The inputs that the tables name. `tests/oracles.rs` reads the same descriptions."""

import random
from pathlib import Path

import numpy as np
from layouts import FLOATS, Array, bits, codes_of, dtype

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "data" / "oracles"
SHAPES = {"weights.bin": (136, 288), "ranges.bin": (256, 32)}


def load(source: str, description: str) -> Array:
    """`all` is every code. `sweep:SHIFT:FIRST:LAST` is each `n << SHIFT` and the codes beside it,
    positive and then negative. Anything else is a file of codes."""
    if description.endswith(".bin"):
        return np.fromfile(FOLDER / description, dtype(source))
    if description == "all":
        codes = np.arange(2 if source == "bool" else 1 << bits(source))
    else:
        shift, first, last = map(int, description.split(":")[1:])
        sign = 1 << (bits(source) - 1)
        on = np.arange(first, last + 1) << shift
        positive = (on[:, None] + np.arange(-1, 2)).reshape(-1) % sign
        codes = np.concatenate([positive, positive + sign])
    return codes.astype(f"u{dtype(source).itemsize}").view(dtype(source))


def sweep(target: str) -> str:
    """float32 on and beside every value and tie of `target`, and some way past both ends."""
    layout = FLOATS.get(target)
    kept = layout.mantissa_bits + 1 if layout else 2
    low, high = 0, 256
    if layout and layout.exponent_bits < 8:
        low = 127 - layout.bias - kept - 2
        high = 127 - layout.bias + (1 << layout.exponent_bits) + 1
    return f"sweep:{23 - kept}:{low << kept}:{(high << kept) - 1}"


def _beside(values: list[float], name: str) -> Array:
    on = np.array(values).astype(name)
    edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], name)
    ends = np.array([np.finfo(name).max, np.finfo(name).smallest_subnormal], name)
    around = [np.nextafter(on, -edges[2]), on, np.nextafter(on, edges[2])]
    return np.concatenate([*around, edges, ends, -ends])


def _float_ties(dice: random.Random) -> list[float]:
    """Values and ties of every float format, and of the integers."""
    ties = []
    for layout in list(FLOATS.values())[1:]:
        info, m = layout.for_gfloat(), layout.mantissa_bits
        top = int(info.code_of_max)
        for code in [0, 1, (1 << m) - 1, top - 1, top, *dice.sample(range(top), min(top, 16))]:
            field, mantissa = divmod(code, 1 << m)
            significand = mantissa + (1 << m if field else 0) + dice.choice([0, 0.5, 0.5, 0.5])
            ties.append(significand * 2.0 ** (max(field, 1) - layout.bias - m))
    for width in (0, 1, 3, 4, 7, 8, 15, 16, 31, 32, 52, 63, 64, 70):
        ties += [2.0**width + step for step in (-1, -0.5, 0, 0.5)] * 2
        ties += [dice.getrandbits(width) + 0.5 for _ in range(3)]
    return [tie * dice.choice([-1, 1]) for tie in ties]


def _integer_ties(dice: random.Random, width: int) -> Array:
    """Integers on and beside the ties of each float precision, and the powers of two."""
    ties = [1 << bit for bit in range(width)]
    for precision in (2, 3, 4, 5, 8, 11, 24, 53):
        for _ in range(24 if precision < width else 0):
            tie = 1 << precision | dice.getrandbits(precision) | 1
            ties.append(tie << dice.randrange(width - precision))
    beside = [(tie + step) * dice.choice([-1, 1]) for tie in ties for step in (-1, 0, 1)]
    return np.array([0, *(value % (1 << width) for value in beside)], f"u{width // 8}")


def _tensor(dice: random.Random, name: str, row_binades: float) -> Array:
    """bfloat16 whose rows, and groups of 16 within them, have many different maxima."""
    rows, columns = SHAPES[name]
    values = []
    for _ in range(rows):
        row = 2 ** dice.uniform(-row_binades, row_binades)
        for _ in range(columns // 16):
            size = row * 2 ** dice.uniform(-2, 0)
            values += [size * (dice.random() - dice.random()) for _ in range(16)]
    return np.array(values, "float32").astype(dtype("bfloat16"))


def write_files() -> None:
    dice = random.Random(1)
    files = {
        "float64.bin": _beside(_float_ties(dice), "float64"),
        "float32.bin": _beside(_float_ties(dice), "float32"),
        "int64.bin": _integer_ties(dice, 64),
        "int32.bin": _integer_ties(dice, 32),
        "weights.bin": _tensor(dice, "weights.bin", 3),
        "ranges.bin": _tensor(dice, "ranges.bin", 100),
    }
    for name, values in files.items():
        # An even length, so that the floats also read as complex numbers.
        codes_of(values[len(values) % 2 :]).tofile(FOLDER / name)
