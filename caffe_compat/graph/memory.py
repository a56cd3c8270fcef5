"""Refusing, before anything is allocated, a net that cannot fit in this machine's memory.

The need is a lower bound, and the room an upper one, so that nothing that would fit is refused.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from math import prod
from pathlib import Path

import torch

from ..layers.base import Layer
from ..layers.data import BatchSource
from ..layers.sources import BufferedSource
from ..proto.binary import describe
from .graph import Graph
from .passes import downstream

FLOAT_BYTES = 4
# Where a container sees its own limit, under each version of Linux's cgroups.
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_VIEWS = "Crop", "Dropout", "Flatten", "Permute", "Reshape", "Slice", "Split"


def require_memory(
    nets: Sequence[Graph], history_slots: int | None = None, keeps_tops: bool = False
) -> None:
    """With `history_slots`, the first net is to be trained. `keeps_tops` is as in load_net."""
    room, trained = machine_memory(), None if history_slots is None else nets[0]
    # Every layer is filled on the host, before it shares its blobs or moves to a device.
    filled = FLOAT_BYTES * sum(stored_values(net) for net in nets)
    copies = 1 if history_slots is None else 2 + history_slots
    weights = FLOAT_BYTES * copies * learnable_values(nets[0])
    tops = {net: FLOAT_BYTES * _peak_values(net, net is trained, keeps_tops) for net in nets}
    net = max(tops, key=tops.__getitem__)
    running = weights + tops[net]
    need = filled if running <= room or torch.accelerator.is_available() else max(filled, running)
    if need <= room:
        return
    cause = (
        f"the net needs at least {in_units(need)} of memory, but there are only {in_units(room)}"
    )
    if max(filled, weights) > tops[net] or need == filled:
        blobs = ((x, spec.shape) for each in nets for x in each.sequence for spec in x.blob_specs)
        layer, shape = max(blobs, key=lambda blob: prod(blob[1]))
        raise layer.error(f"{cause}. Its largest weights, {describe(shape)}, are this layer's")
    value = max(range(len(net.shapes)), key=lambda v: prod(net.shapes[v]))
    largest = f'"{net.names[value]}", {describe(net.shapes[value])}'
    source = net.sequence[0]
    field = (source.options_name, "batch_size") if isinstance(source, BatchSource) else ()
    remedy = "Use a smaller batch" + ", and make up for it with iter_size" * (net is trained)
    raise source.error(f"{cause}. Its largest top is {largest}. {remedy}", *field)


def stored_values(net: Graph) -> int:
    """As in a caffemodel, where each layer has its own copy of what it shares."""
    return sum(prod(spec.shape) for layer in net.sequence for spec in layer.blob_specs)


def learnable_values(net: Graph) -> int:
    return sum(learnable.blob.numel() for learnable in net.learnables)


def _peak_values(net: Graph, training: bool, keeps_tops: bool) -> int:
    """The most that a forward pass holds at once, if every layer that could work in place did."""
    keeping: Collection[Layer] = _keeping_for_backward(net) if training else ()
    buffer: dict[int, int] = {}  # of each value
    holders: Counter[int | None] = Counter()
    held = peak = sum(
        prod(s) for x in net.sequence if isinstance(x, BufferedSource) for s in x.shapes
    )
    for node in net.nodes:
        layer = node.layer
        first = buffer[node.bottoms[0]] if node.bottoms else None
        alone = layer.param.top == layer.param.bottom if keeps_tops else holders[first] == 1
        reuses = layer.param.type in _VIEWS or (layer.caffe_runs_in_place and alone)
        for top in node.tops:
            buffer[top] = first if reuses and first is not None else top
            held += prod(net.shapes[top]) * (buffer[top] == top)
            holders[buffer[top]] += 1
        peak = max(peak, held)
        for value in () if keeps_tops or layer in keeping else node.bottoms:
            holders[buffer[value]] -= 1
            held -= prod(net.shapes[buffer[value]]) * (not holders[buffer[value]])
    return peak


def _keeping_for_backward(net: Graph) -> set[Layer]:
    learning = {layer for each in net.learnables if each.lr_mult for layer, _ in each.users}
    reached = (x.layer for x in downstream(net, lambda node: node.layer in learning, net.blocked))
    return {x for x in reached if x.caffe_backward_reads and (x in learning or not x.blob_specs)}


def machine_memory() -> int:
    """What this process could have at most: memory and swap, within any limit set on it."""
    try:
        import resource

        sizes, swap = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")], 0
    except (ImportError, AttributeError):
        return sys.maxsize  # Windows grows its swap, and itself refuses what it cannot provide
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_bytes()))
    with suppress(OSError):
        swaps = re.findall(r"SwapTotal: *(\d+) kB", Path("/proc/meminfo").read_text("ascii"))
        swap = 1024 * sum(map(int, swaps))
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([min(sizes) + swap, *(x for x in limits if x != resource.RLIM_INFINITY)])


def in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 999e6 else f"{size / 1e6:.3g} MB"
