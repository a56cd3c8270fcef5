"""Where the items of a drawing go along their rows."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

from scipy.optimize import linprog
from scipy.sparse import coo_array

from .ordering import Link, Rows, neighbours

Distances = dict[tuple[int, int], float]  # from an item to the next in a row
Sum = dict[int, float]  # a multiple of each of some variables

GAP = 18
MOST_TO_BALANCE = 4000  # items and links; the time to balance grows as their square
# What a pixel costs: of slant in a link, off the middle of a box's neighbours, and of width.
SLANT_IN_CHAIN, SLANT, SLANT_TO_LANE, OFF_CENTRE, WIDTH = 6.0, 2.0, 1.0, 0.4, 1.5


def spread(rows: Rows, links: Sequence[Link], widths: Sequence[float]) -> list[float]:
    """The x of each item's centre. A lane has no width."""
    least = {
        (a, b): (widths[a] + widths[b]) / 2 + GAP
        for a, b in sorted({pair for row in rows for pair in pairwise(row)})
    }
    if len(widths) + len(links) > MOST_TO_BALANCE:
        return _packed(least, widths)
    return _balanced(least, widths, links, [row[-1] for row in rows])


def _packed(least: Distances, widths: Sequence[float]) -> list[float]:
    """All as far left as they go, with the first of each row on one line."""
    xs = [max(widths) / 2] * len(widths)
    to_the_left = neighbours((b, a) for a, b in least)
    for item in TopologicalSorter(to_the_left).static_order():
        for other in to_the_left.get(item, ()):
            xs[item] = max(xs[item], xs[other] + least[other, item])
    return xs


def _balanced(
    least: Distances, widths: Sequence[float], links: Sequence[Link], rightmost: Sequence[int]
) -> list[float]:
    """At the lowest cost, by linear programming."""
    # The variables are each x, then the right edge, then how far each wish is missed.
    edge = len(widths)
    costs = [0.0] * edge + [WIDTH]
    limits: list[tuple[Sum, float]] = []  # a sum, and the most that it may be
    limits += [({a: 1, b: -1}, -distance) for (a, b), distance in least.items()]
    limits += [({item: 1, edge: -1}, -widths[item] / 2) for item in rightmost]
    for terms, cost in _wishes(links, widths):
        for sign in 1, -1:
            limits.append(({i: sign * k for i, k in terms.items()} | {len(costs): -1}, 0))
        costs.append(cost)
    entries = [(k, row, i) for row, (terms, _) in enumerate(limits) for i, k in terms.items()]
    factors, *places = zip(*entries, strict=True)
    bounds = [(width / 2, None) for width in widths] + [(0, None)] * (len(costs) - edge)
    solution = linprog(costs, coo_array((factors, places)), [x for _, x in limits], bounds=bounds)
    return solution.x[:edge].tolist()


def _wishes(links: Sequence[Link], widths: Sequence[float]) -> Iterator[tuple[Sum, float]]:
    """Sums that should be zero, each with the cost of its not being."""
    below, above = neighbours(links), neighbours((b, a) for a, b in links)
    for a, b in links:
        in_chain = widths[a] and len(below[a]) == len(above[b]) == 1
        cost = SLANT_IN_CHAIN if in_chain else SLANT if widths[a] and widths[b] else SLANT_TO_LANE
        yield {a: 1, b: -1}, cost
    for item, others in *below.items(), *above.items():
        if widths[item] and len(others) > 1:
            yield {item: 1.0} | dict.fromkeys(others, -1 / len(others)), OFF_CENTRE
