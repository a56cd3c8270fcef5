"""Fitting comments to a message that may have changed since they were read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .syntax.comments import Comments, Key
from .syntax.strings import quote
from .syntax.tree import Plain, folded, listed


def fitted(plain: Plain, comments: Comments) -> tuple[Plain, Comments]:
    """Copies of the two. A commented field that is gone is left behind, commented out."""
    names = {folded(name): name for name in plain}
    values = {name: list(listed(value)) for name, value in plain.items()}
    result, left = replace(comments, fields={}), list[str]()
    for key, own in comments.fields.items():
        name = names.get(key[0], "")
        index = next(_places(name, values.get(name, []), key, comments), None)
        if index is None:
            left += own.commented_out() if own else ()
            continue
        if isinstance(values[name][index], dict):
            values[name][index], own = fitted(values[name][index], own)
        result.fields[key[0], index] = own
    result.last = [*left, *result.last]
    ordered = _in_written_order(list(plain), comments)
    return {x: values[x] if isinstance(plain[x], list) else values[x][0] for x in ordered}, result


def _places(name: str, values: list[Any], key: Key, comments: Comments) -> Iterator[int]:
    """Where a field's value now is. In a list that has lost some, a name is known by its text."""
    if len(values) < comments.order.count(key[0]) and all(isinstance(x, str) for x in values):
        written = comments.fields[key].written.partition(": ")[2]
        yield from (i for i, value in enumerate(values) if written in (value, quote(value)))
    elif key[1] < len(values):
        yield key[1]


def _in_written_order(names: list[str], comments: Comments) -> list[str]:
    """A comment above a field may speak of the next ones too. New fields keep their places."""
    if not any(own.above for own in comments.fields.values()):
        return names
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(comments.order))}
    known = iter(sorted((x for x in names if folded(x) in ranks), key=lambda x: ranks[folded(x)]))
    return [next(known) if folded(name) in ranks else name for name in names]
