"""The one loop that runs a Graph. It is kept plain enough for torch.fx and torch.compile."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from .graph import Graph, Node

Hook = Callable[[Node], object]
Call = Callable[[Node, list[Any]], Any]


class Store(Protocol):
    """Where values are kept by number: a dict, or a view of blobs that a user can write to."""

    def __getitem__(self, value: int, /) -> Any: ...

    def __setitem__(self, value: int, tensor: Any, /) -> None: ...

    def __delitem__(self, value: int, /) -> None: ...


_S = TypeVar("_S", bound=Store)


def execute(
    graph: Graph,
    values: _S,
    start: int = 0,
    stop: int | None = None,
    *,
    keep: bool = False,
    before: Hook | None = None,
    call: Call | None = None,
    after: Hook | None = None,
) -> _S:
    """Run the nodes from `start` up to `stop`, taking bottoms from `values` and putting tops there.

    Unless told to `keep` them, it drops all but outputs and losses once they have been read.
    `before` is called before a node's bottoms are taken, and `after` once its tops are stored.
    `call` is given each node and its bottoms, and returns the tops in place of its operation.
    """
    for node, spent in graph.steps[start:stop]:
        if before is not None:
            before(node)
        bottoms = [values[value] for value in node.bottoms]
        for i in node.stops:
            bottoms[i] = bottoms[i].detach()
        for value in () if keep else spent:
            del values[value]
        tops = node.operation(*bottoms) if call is None else call(node, bottoms)
        if len(node.tops) == 1 and not isinstance(tops, (tuple, list)):
            values[node.tops[0]] = tops
        else:  # by index, since torch.fx cannot iterate over what a module returns
            for i, value in enumerate(node.tops):
                values[value] = tops[i]
        if after is not None:
            after(node)
    return values
