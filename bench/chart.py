"""Draws docs/performance.svg from the first table of docs/performance.md. scripts/generate runs it."""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
CHART = PAGE.with_suffix(".svg")

_WIDTH, _MARGIN, _BARS_FROM, _LONGEST_BAR = 720, 20, 200, 450
_HEAD, _BAR, _GAP = 56, 18, 14
_COLOURS = ("#0969da", "#d4760a")  # one for each column of figures


def _first_table(page: str) -> tuple[list[str], dict[str, list[int]]]:
    """Its headings, and each system's figures."""
    if not (table := re.search(r"(^\|.*\n){3,}", page, re.MULTILINE)):
        raise ValueError(f"{PAGE.name} has no table to draw.")
    headings, _, *rows = ([cell.strip() for cell in line.strip("| ").split("|")] for line in table[0].splitlines())
    for name, *cells in rows:
        if len(cells) != len(_COLOURS) or not all(re.fullmatch(r"\d[\d,]*", cell) for cell in cells):
            raise ValueError(f"The row {name!r} of {PAGE.name} must hold {len(_COLOURS)} whole numbers; got {cells}.")
    return headings, {name: [int(cell.replace(",", "")) for cell in cells] for name, *cells in rows}


def _text(x: int, y: int, words: str, bold: bool = False, anchor: str = "start") -> str:
    weight = "bold" if bold else "normal"
    return f'<text x="{x}" y="{y}" font-weight="{weight}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def draw(page: str) -> str:
    (title, *loads), systems = _first_table(page)
    most = max(map(max, systems.values()))
    parts = [_text(_BARS_FROM - 10, 32, title, bold=True, anchor="end")]
    for column, (load, colour) in enumerate(zip(loads, _COLOURS, strict=True)):
        x = _BARS_FROM + 130 * column
        parts += _box(x, 21, 12, 12, colour), _text(x + 18, 32, load)
    y = _HEAD
    for name, rates in systems.items():
        parts.append(_text(_BARS_FROM - 10, y + _BAR + 4, name, bold=name.startswith("Jobgate"), anchor="end"))
        for rate, colour in zip(rates, _COLOURS, strict=True):
            length = round(_LONGEST_BAR * rate / most)
            parts += _box(_BARS_FROM, y, length, _BAR - 2, colour), _text(_BARS_FROM + length + 6, y + 13, f"{rate:,}")
            y += _BAR
        y += _GAP
    height = y - _GAP + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
        ' role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        # An image cannot see the colour of the page around it, so it brings a background of its own.
        '<rect width="100%" height="100%" rx="8" fill="#f6f8fa"/>',
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text()))
