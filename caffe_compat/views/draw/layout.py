"""Placing the boxes of a graph in rows, so that its edges all run one way and round the boxes.

This is Sugiyama's method: rank, order each row, then find coordinates. The edges that leave one
box and pass whole rows share a straight lane, so a label that many losses read costs one line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from .ordering import Link, neighbours, order_rows
from .spacing import spread

Point = tuple[float, float]
Size = tuple[float, float]

PORT_GAP, ROW_GAP, MOST_ROW_GAP = 18, 24, 90


@dataclass
class Layout:
    """The rows run along x, and follow each other along y."""

    size: Size
    centres: list[Point]
    routes: list[list[Point]]  # between two points of unequal x, a route bends


def lay_out(sizes: Sequence[Size], edges: Sequence[tuple[int, int]]) -> Layout:
    """Edges go from an earlier box to a later one."""
    ranks = _ranks(len(sizes), edges)
    spans = [range(rank, rank + 1) for rank in ranks]
    lanes: dict[int, int] = {}  # of a box: the item that stands for it in later rows
    for source, target in sorted(edges, key=lambda edge: -ranks[edge[1]]):
        if ranks[target] > ranks[source] + 1 and source not in lanes:
            lanes[source] = len(spans)
            spans.append(range(ranks[source] + 1, ranks[target]))
    links: list[Link] = list(lanes.items())
    links += [(a if ranks[b] == ranks[a] + 1 else lanes[a], b) for a, b in edges]

    # A lane, and a box that only starts one, look best at the side.
    read_at_once = {a for a, b in edges if ranks[b] == ranks[a] + 1}
    rows = order_rows(spans, links, aside={*lanes, *lanes.values()} - read_at_once)
    widths = [width for width, _ in sizes] + [0.0] * len(lanes)
    xs = spread(rows, links, widths)
    tops, bottoms = _row_limits(sizes, spans, links, xs)
    centres = [(xs[box], (tops[rank] + bottoms[rank]) / 2) for box, rank in enumerate(ranks)]
    leaving = _ports(links, xs, widths)
    entering = _ports([(b, a) for a, b in links], xs, widths)

    def route(source: int, target: int) -> list[Point]:
        first, last = ranks[source], ranks[target]
        after, before = (target, source) if last == first + 1 else (lanes[source],) * 2
        start, end = leaving[source, after], entering[target, before]
        lane = [(xs[after], tops[first + 1]), (xs[after], bottoms[last - 1])]
        return [
            (start, centres[source][1] + sizes[source][1] / 2),
            (start, bottoms[first]),
            *(lane if last > first + 1 else []),
            (end, tops[last]),
            (end, centres[target][1] - sizes[target][1] / 2),
        ]

    width = max(x + width / 2 for x, width in zip(xs, widths, strict=True))
    return Layout((width, bottoms[-1]), centres, [route(*edge) for edge in edges])


def _ranks(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """As early as can be, but a branch with an input of its own ends just above its reader."""
    ranks, loose = [0] * count, [True] * count
    readers: list[list[int]] = [[] for _ in ranks]
    for source, target in sorted(edges):
        ranks[target] = max(ranks[target], ranks[source] + 1)
        readers[source].append(target)
    for source, target in sorted(edges):
        loose[target] &= loose[source] and len(readers[source]) == 1
    for box in reversed(range(count)):
        if loose[box] and readers[box]:
            ranks[box] = min(ranks[reader] for reader in readers[box]) - 1
    return ranks


def _row_limits(
    sizes: Sequence[Size], spans: Sequence[range], links: Sequence[Link], xs: Sequence[float]
) -> tuple[list[float], list[float]]:
    """Where each row begins and ends. Edges that go far sideways get more room to bend in."""
    heights = [0.0] * max(span.stop for span in spans)
    gaps = [0.0] * len(heights)
    for (_, height), span in zip(sizes, spans, strict=False):
        heights[span.start] = max(heights[span.start], height)
    for a, b in links:
        gap = min(ROW_GAP + abs(xs[a] - xs[b]) / 10, MOST_ROW_GAP)
        gaps[spans[b].start] = max(gaps[spans[b].start], gap)
    bottoms = list(accumulate(map(sum, zip(gaps, heights, strict=True))))
    return [bottom - height for bottom, height in zip(bottoms, heights, strict=True)], bottoms


def _ports(
    links: Sequence[Link], xs: Sequence[float], widths: Sequence[float]
) -> dict[Link, float]:
    """The x at which each link meets its first item: evenly spread, and straight if it can be."""
    ports: dict[Link, float] = {}
    for item, others in neighbours(links).items():
        others.sort(key=xs.__getitem__)
        in_line = (i for i, other in enumerate(others) if abs(xs[other] - xs[item]) < 1)
        middle = next(in_line, (len(others) - 1) / 2)
        step = min(PORT_GAP, 0.35 * widths[item] / max(middle, len(others) - 1 - middle, 1))
        ports |= {(item, other): xs[item] + step * (i - middle) for i, other in enumerate(others)}
    return ports
