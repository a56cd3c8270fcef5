"""The names of a converted net's blobs and layers."""

from collections.abc import Collection, Mapping
from itertools import count

from ...proto.schema import NetParameter
from ..target import Target


def claim(name: str, taken: set[str]) -> str:
    """Take the name, with a number after it if need be."""
    choices = (f"{name}_{i}" if i > 1 else name for i in count(1))
    name = next(choice for choice in choices if choice not in taken)
    taken.add(name)
    return name


def name_blobs(
    net: NetParameter, labels: Mapping[str, str], outputs: Mapping[str, str]
) -> list[str]:
    """Name each as the source does its last value, and return the names of the outputs.

    `labels` are by the tops as they were before any worked in place, and `outputs` as they are.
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
                names[top] = claim(name, taken)
    for layer in net.layer:
        layer.bottom[:] = [names[name] for name in layer.bottom]
        layer.top[:] = [names[name] for name in layer.top]
    for top, name in outputs.items():
        if top in inputs and top != name:  # the model only passes it on
            names[top] = claim(name, taken)
            net.layer.add(name=name, type="Split", bottom=[top], top=[names[top]])
    return [names[top] for top in outputs]


def name_layers(net: NetParameter, outputs: Collection[str], target: Target) -> None:
    """OpenCV finds an output by its layer's name, and calls a Convolution by its top's."""
    if target.name != "opencv":
        return
    tops = ((top, layer) for layer in net.layer for top in layer.top)
    owners = {top: layer for top, layer in tops if top in outputs or layer.type == "Convolution"}
    taken = {*owners, *(layer.name for layer in net.layer)}
    for layer in net.layer:
        if owners.get(layer.name, layer) is not layer:
            layer.name = claim(layer.name, taken)
    for name in outputs:
        owners[name].name = name
