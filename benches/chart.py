"""Draws rows that run.py logged as an SVG chart, and prints those of smaller sizes as a table."""

import argparse
import json
from pathlib import Path
from typing import Any

from cases import E2M1, E4M3, E5M2, SIZES

SHOWN = [
    *(f"float32 to {to}" for to in ["bfloat16", "float16", E4M3, E5M2, E2M1]),
    f"bfloat16 to {E4M3}",
    f"{E4M3} to float32",
    *(
        f"bfloat16 to {to}"
        for to in ["fp8-row", "fp8-block", "int8-row", "mxfp8", "mxfp4", "nvfp4"]
    ),
    *(f"{source} to bfloat16" for source in ["int8-row", "mxfp4"]),
]
LEFT, WIDTH, STEP, TOP = 190, 480, 30, 46
OURS, PEER, INK = "#1f6fb2", "#d98a1f", "#222"

Row = dict[str, Any]


def rates(row: Row) -> tuple[float, float, float, str]:
    """Billions of elements a second: ours, the copy's and the fastest peer's, with its name."""
    rows, columns = row["case"]["shape"]
    peer = min(row["peers"], key=row["peers"].get)
    ours, copy, theirs = (
        rows * columns / seconds / 1e9
        for seconds in [row["seconds"], row["limit"], row["peers"][peer]]
    )
    return ours, copy, theirs, peer


def svg(rows: list[Row], title: str) -> str:
    scale = WIDTH / max(max(rates(row)[:3]) for row in rows)
    width, height = LEFT + WIDTH + 110, TOP + STEP * len(rows) + 6
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'font-family="sans-serif" font-size="12" fill="{INK}">'
        ),
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="10" y="17" font-weight="bold">{title}</text>',
        (
            f'<text x="10" y="35"><tspan fill="{OURS}">■</tspan> narrowcast   '
            f'<tspan fill="{PEER}">■</tspan> fastest peer   | a loop that only moves the bytes</text>'
        ),
    ]
    for at, row in enumerate(rows):
        (ours, copy, theirs, peer), y = rates(row), TOP + STEP * at
        parts.append(
            f'<text x="{LEFT - 8}" y="{y + 15}" text-anchor="end">{row["operation"]}</text>'
        )
        for top, rate, color, name in [(y, ours, OURS, ""), (y + 12, theirs, PEER, f" {peer}")]:
            end = LEFT + rate * scale
            parts.append(f'<path d="M{LEFT} {top}H{end:.0f}v11H{LEFT}z" fill="{color}"/>')
            # A label goes past the copy's mark rather than through it.
            label = f"{rate:.{1 if rate >= 1 else 2}f}{name}"
            crossed = 0 <= (copy - rate) * scale < 6 * len(label) + 6
            x = (LEFT + copy * scale if crossed else end) + 4
            parts.append(f'<text x="{x:.0f}" y="{top + 9}" font-size="10">{label}</text>')
        parts.append(f'<path d="M{LEFT + copy * scale:.0f} {y}v23" stroke="{INK}"/>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("chart", type=Path)
    parser.add_argument("--device", default="1 thread", help="the rows to draw")
    options = parser.parse_args()
    logged = {
        (row["operation"], tuple(row["case"]["shape"])): row
        for row in map(json.loads, options.log.read_text().splitlines())
        if row["interface"] == "cpu" and row["device"] == options.device
    }
    title = f"Billions of elements a second: 64 Mi elements, {options.device}"
    options.chart.write_text(svg([logged[name, SIZES[3]] for name in SHOWN], title), "utf-8")
    for name in SHOWN:
        found = [rates(logged[name, shape]) for shape in SIZES[1:3]]
        cells = [
            f"{ours:.1f} | {ours / copy:.2f} | {ours / peer:.1f}" for ours, copy, peer, _ in found
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
