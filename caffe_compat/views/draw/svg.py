"""A diagram as SVG."""

import unicodedata
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from math import ceil

from .diagram import FAMILIES, Box, Diagram
from .layout import Point, Size, lay_out

MARGIN, PADDING, LINE_HEIGHT, HEADING = 20, 6, 14, 32
INK, EDGE = "#1f2328", "#6b7480"
# The font's size, and the rest of the style. Attributes survive where a style sheet is stripped.
ROLES = {
    "heading": (15, 'font-weight="bold" text-anchor="start"'),
    "name": (12, 'font-weight="bold"'),
    "type": (11, ""),
    "folded": (11, ""),
    "shape": (11, 'fill="#525a66"'),
}


def as_svg(diagram: Diagram, sideways: bool = False) -> str:
    """It runs from top to bottom or, if `sideways`, from left to right."""

    def turned(pair: Point) -> Point:
        return pair[::-1] if sideways else pair

    sizes = [_size(box) for box in diagram.boxes]
    layout = lay_out(list(map(turned, sizes)), diagram.edges)
    width, height = turned(layout.size)
    title, top = diagram.name, MARGIN + HEADING * bool(diagram.name)
    full_width = ceil(max(width, _width("heading", title)) + 2 * MARGIN)
    full_height = ceil(top + height + MARGIN)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{full_width}" height="{full_height}" '
        f'viewBox="0 0 {full_width} {full_height}" fill="{INK}" text-anchor="middle" '
        'font-family="Helvetica, Arial, Liberation Sans, sans-serif">',
        '<marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" orient="auto" markerWidth="6" '
        f'markerHeight="6"><path d="M0 0L8 4L0 8z" fill="{EDGE}"/></marker>',
        f'<rect width="{full_width}" height="{full_height}" fill="white"/>',
        _text("heading", title, MARGIN, MARGIN + 12),
        f'<g transform="translate({(full_width - width) / 2:.1f} {top})">',
        f'<g fill="none" stroke="{EDGE}" stroke-width="1.2" marker-end="url(#arrow)">',
    ]
    for route in layout.routes:
        steps = (
            command + " ".join("{:.1f},{:.1f}".format(*turned(point)) for point in points)
            for command, points in _steps(route)
        )
        parts.append(f'<path d="{" ".join(steps)}"/>')
    parts.append("</g>")
    parts += map(_box, diagram.boxes, map(turned, layout.centres), sizes)
    return "\n".join([*parts, "</g>", "</svg>", ""])


def _steps(route: list[Point]) -> Iterator[tuple[str, list[Point]]]:
    yield "M", route[:1]
    for (x0, y0), (x1, y1) in pairwise(route):
        if abs(x1 - x0) > 0.1:
            end = y1 - 6  # so that the arrow's head sits on a straight piece
            yield "C", [(x0, (y0 + end) / 2), (x1, (y0 + end) / 2), (x1, end)]
        if y1 > y0 + 0.1:
            yield "L", [(x1, y1)]


def _box(box: Box, centre: Point, size: Size) -> str:
    (x, y), (width, height) = centre, size
    _, fill, stroke = FAMILIES[box.family]
    top, radius = y - height / 2, 5 if box.layers else height / 2
    texts = (
        _text(role, text, x, top + PADDING + LINE_HEIGHT * (i + 0.78))
        for i, (role, text) in enumerate(box.lines())
    )
    return (
        f"<g><title>{escape(box.tooltip())}</title>"
        f'<rect x="{x - width / 2:.1f}" y="{top:.1f}" width="{width}" height="{height}" '
        f'rx="{radius:g}" fill="{fill if box.layers else "white"}" stroke="{stroke}"/>'
        f"{''.join(texts)}</g>"
    )


def _text(role: str, text: str, x: float, y: float) -> str:
    size, style = ROLES[role]
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" {style}>{escape(text)}</text>'


def _size(box: Box) -> Size:
    lines = box.lines()
    width = max(_width(*line) for line in lines) + PADDING * (3 if box.layers else 5)
    return max(ceil(width), 60), LINE_HEIGHT * len(lines) + 2 * PADDING


def _width(role: str, text: str) -> float:
    """An estimate on the generous side, since the viewer chooses the font."""
    size, style = ROLES[role]
    return sum(map(_ems, text)) * size * (1.08 if "bold" in style else 1)


def _ems(char: str) -> float:
    if char in "MWmw@%…" or unicodedata.east_asian_width(char) in "WF":
        return 1
    return 0.33 if char in " ,./:fijlrt" else 0.74 if char.isupper() else 0.59
