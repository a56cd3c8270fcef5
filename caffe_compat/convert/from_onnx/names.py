"""Giving a converted net's blobs the names of the model's tensors."""

from collections.abc import Mapping
from itertools import count

from ...proto.schema import NetParameter


def name_blobs(net: NetParameter, labels: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """`labels` are by the tops as they were before any worked in place, and `outputs` as they are.

    A blob that is overwritten takes the name of its last value.
    """
    inputs = {top: top for layer in net.layer if layer.type == "Input" for top in layer.top}
    wanted: dict[str, str] = {}
    for layer in net.layer:
        for top in layer.top:
            if name := labels.get(layer.name if top in layer.bottom else top):
                wanted[top] = name
    tops = {top: top for layer in net.layer for top in layer.top}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for claims in inputs, outputs, wanted, tops:
        for top, name in claims.items():
            if top not in names:
                choices = (f"{name}_{i}" if i > 1 else name for i in count(1))
                names[top] = next(choice for choice in choices if choice not in taken)
                taken.add(names[top])
    for layer in net.layer:
        layer.bottom[:] = [names[name] for name in layer.bottom]
        layer.top[:] = [names[name] for name in layer.top]
    for top, name in outputs.items():
        if top in inputs and top != name:  # the model only passes it on
            net.layer.add(name=name, type="Split", bottom=[top], top=[name])
