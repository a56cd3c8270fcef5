"""The order within each row of a drawing, chosen so that few edges cross."""

from bisect import bisect_right, insort
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean

Link = tuple[int, int]  # from an item to one that starts in a later row
Rows = list[list[int]]

SWEEPS = 3
PATIENCE = 500_000  # places in all rows, past which the first order will do


def neighbours(links: Iterable[Link]) -> dict[int, list[int]]:
    """The items that each one's links lead to."""
    found: dict[int, list[int]] = {}
    for item, other in links:
        found.setdefault(item, []).append(other)
    return found


def order_rows(spans: Sequence[range], links: Sequence[Link], aside: Collection[int]) -> Rows:
    """Each item is in the rows of its span. Ties put those `aside` all left or all right.

    Items keep their order for as long as they share rows, so a lane can be straight.
    """
    members: Rows = [[] for _ in range(max(span.stop for span in spans))]
    for item, span in enumerate(spans):
        for rank in span:
            members[rank].append(item)
    gaps: list[list[Link]] = [[] for _ in members[1:]]
    for link in links:
        gaps[spans[link[1]].start - 1].append(link)
    orders = _orders(members, gaps, aside)
    if sum(map(len, spans)) > PATIENCE:
        return next(orders)
    best, fewest = members, None
    for rows in orders:
        count = _crossings(rows, gaps)
        if fewest is None or count < fewest:
            best, fewest = rows, count
        if not count:
            break
    return best


def _orders(members: Rows, gaps: list[list[Link]], aside: Collection[int]) -> Iterator[Rows]:
    """Sweeps down and up, starting from the file's order."""
    upwards = [[(b, a) for a, b in gap] for gap in reversed(gaps)]
    for side in 1, -1:
        rows = [sorted(row, key=lambda item: side * (item in aside)) for row in members]
        for _ in range(SWEEPS):
            yield (rows := _sweep(rows, gaps))
            yield (rows := _sweep(rows[::-1], upwards)[::-1])


def _sweep(rows: Rows, gaps: list[list[Link]]) -> Rows:
    """Sort each row by the mean place of its items' neighbours in the row before."""
    done = [rows[0]]
    for row, gap in zip(rows[1:], gaps, strict=True):
        places: dict[int, float] = {item: place for place, item in enumerate(done[-1])}
        for item, others in neighbours((b, a) for a, b in gap).items():
            places.setdefault(item, fmean(places[other] for other in others))
        place = -1.0
        for item in row:  # one without neighbours stays beside the item before it
            place = places.setdefault(item, place)
        done.append(sorted(row, key=places.__getitem__))
    return done


def _crossings(rows: Rows, gaps: list[list[Link]]) -> int:
    count = 0
    for upper, lower, gap in zip(rows, rows[1:], gaps, strict=False):
        above, below = ({item: place for place, item in enumerate(row)} for row in (upper, lower))
        lanes = [(item, item) for item in above.keys() & below.keys()]
        ends: list[int] = []
        for _, end in sorted((above[a], below[b]) for a, b in gap + lanes):
            count += len(ends) - bisect_right(ends, end)
            insort(ends, end)
    return count
