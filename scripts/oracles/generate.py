"""Regenerates tests/data/oracles from other people's libraries. It never runs narrowcast.

pip install -r scripts/oracles/requirements.txt
python scripts/oracles/generate.py
"""

from collections.abc import Iterable
from itertools import chain

import casts
import inputs
import numpy as np
import schemes


def write(name: str, header: str, rows: Iterable[casts.Row]) -> None:
    lines = ["\t".join(map(str, row)) for row in [header.split(), *rows]]
    (inputs.FOLDER / name).write_text("\n".join(lines) + "\n", newline="\n")
    print(f"{name}: {len(lines) - 1} rows")


def main() -> None:
    # The inputs overflow, and hold NaN, on purpose.
    np.seterr(all="ignore")
    inputs.write_files()
    every_cast = chain(casts.from_astype(), casts.from_gfloat(), casts.from_rationals())
    write("casts.tsv", casts.HEADER, every_cast)
    write("limits.tsv", casts.LIMITS_HEADER, casts.limits())
    write("schemes.tsv", schemes.HEADER, schemes.rows())


if __name__ == "__main__":
    main()
