"""Which sizes of its inputs a converted net follows, found by converting at other sizes too.

A module's own arithmetic on sizes is out of the trace's sight, so only its effect can be seen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import CaffeError
from ...graph.exposed import resized
from .builder import Unsupported
from .trace import Trace

Axis = tuple[int, int]  # an input, and one of its axes
_FAR = 128  # at a smaller size, a deep net's last maps may not have grown at all


@dataclass(frozen=True)
class _Verdict:
    is_right: bool  # at each size tried, the net agrees with the module or refuses
    stretches: bool = False  # the same layers serve at a multiple of the example's size


def fitted(following: Trace, axes: Sequence[Axis] = ()) -> Trace:
    """A net that follows the sizes that it can, and refuses all but the example's of the others.

    If `axes` are given, the module is meant for other sizes of these alone.
    """
    examples, is_declared = following.inputs, bool(axes)
    axes = axes or [(i, k) for i, x in enumerate(examples) for k in range(x.ndim)]
    groups = [*((axis,) for axis in axes), *(tuple(x for x in axes if x[1] == k) for _, k in axes)]
    verdicts = {group: _try(following, group, is_declared) for group in dict.fromkeys(groups)}
    fixed = {axis for group, found in verdicts.items() if not found.is_right for axis in group}
    if any(v.stretches and g[0][1] and fixed.isdisjoint(g) for g, v in verdicts.items()):
        return following.fixing(fixed)
    # The image has one size anyway, so do without the layers that only serve to follow another.
    plain = following.again(examples, follows=False)
    if not plain.has_layers_of(following):
        fixed |= {(i, k) for i, k in axes if k > 1 or k == examples[i].ndim - 1 == 1}
    return plain.fixing(fixed)


def _try(trace: Trace, group: Sequence[Axis], is_declared: bool) -> _Verdict:
    axis, stretches = group[0][1], False
    for kind, inputs in _resizings(trace.inputs, group):
        try:
            other: Trace | None = trace.again(inputs)
        except Unsupported:
            other = None
        except Exception:  # a module may refuse a size in any way
            # Weights settle the channels, and the net may well take more batch sizes. But an axis
            # that is declared free and then refused may be broadcast, and so work at one odd size.
            if kind == "far" and (is_declared or axis > 1) and not _refuses(trace, inputs):
                return _Verdict(is_right=False)
            continue
        if other and other.has_layers_of(trace):
            stretches |= kind == "far"
        elif kind == "far" and axis:
            return _Verdict(is_right=False)
        elif not _refuses(trace, inputs):
            # An axis of one item is traced otherwise, though the net may be right for it.
            may_agree = not axis or kind == "small"
            if not (may_agree and _agrees(trace, inputs)):
                return _Verdict(is_right=False)
    return _Verdict(is_right=True, stretches=stretches)


def _resizings(
    examples: Sequence[Tensor], group: Sequence[Axis]
) -> Iterator[tuple[str, list[Tensor]]]:
    """Inputs with these axes far larger, one larger, and smaller, to show any rounding."""
    least = min(examples[i].shape[k] for i, k in group)
    factor, is_batch = max(2, -(-_FAR // least)), not group[0][1]
    changes = {
        "far": lambda n: n + 2 if is_batch else n * factor,
        "near": lambda n: n + 1,
        "small": lambda n: n // 2 - 1,
    }
    generator = torch.Generator().manual_seed(0)
    for kind, change in changes.items():
        inputs = list(examples)
        if change(least) > 0:
            for i, k in group:
                shape = resized(examples[i].shape, k, change(examples[i].shape[k]))
                inputs[i] = torch.randn(shape, generator=generator)
            yield kind, inputs


def _refuses(trace: Trace, inputs: Sequence[Tensor]) -> bool:
    try:
        trace.results(inputs)
    except (CaffeError, RuntimeError):
        return True
    return False


def _agrees(trace: Trace, inputs: Sequence[Tensor]) -> bool:
    try:
        trace.difference(inputs)
    except CaffeError:
        return False
    return True
