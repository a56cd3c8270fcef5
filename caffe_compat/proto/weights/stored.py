"""Weights in memory, whichever file they came from."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from google.protobuf.message import DecodeError

from ...errors import CaffeError
from ...files import StrPath
from ...glog import log
from ..binary import StoredBlob, parse
from ..origin import Origin, Source
from ..schema import LayerParameter, NetParameter
from ..upgrade import upgrade_net

_T = TypeVar("_T")


@dataclass(frozen=True)
class StoredLayer:
    name: str
    blobs: Sequence[StoredBlob]


@dataclass(frozen=True)
class Weights:
    layers: Sequence[StoredLayer]
    path: StrPath
    skeleton: bytes = b""  # a caffemodel of these layers, less its blobs' values
    has_module_keys: bool = False  # the names are keys of a `to_torch` state dict
    # With module keys: each blob's name in the state dict, by layer.
    blob_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_in_order: bool = True  # False if only the net knows the order of some layer's blobs

    @classmethod
    def of(
        cls,
        net: NetParameter,
        layers: Iterable[tuple[LayerParameter, Sequence[StoredBlob]]],
        path: StrPath,
    ) -> "Weights":
        """From a NetParameter without layers, and each LayerParameter with its blobs."""
        skeleton, stored = copy.deepcopy(net), []
        for param, blobs in layers:
            skeleton.layer.append(param)
            skeleton.layer[-1].ClearField("blobs")
            skeleton.layer[-1].blobs.extend(blob.header() for blob in blobs)
            stored.append(StoredLayer(param.name, blobs))
        return cls(stored, path, skeleton.SerializeToString())

    def holders(self) -> list[StoredLayer]:
        return [layer for layer in self.layers if layer.blobs]

    def parts(self) -> tuple[NetParameter, list[tuple[LayerParameter, Sequence[StoredBlob]]]]:
        """The net without its layers, and each layer with its blobs, in today's syntax."""
        try:
            net = parse(NetParameter(), self.skeleton)
            if net.layers or net.input:
                upgrade_net(net, Origin(Source(str(self.path))))
        except (DecodeError, CaffeError):
            log.warning(f"{self.path}: its layers are a fork's; only names and blobs are kept")
            net = NetParameter()
        if not net.layer:
            for layer in self.holders():
                net.layer.add(name=layer.name).blobs.add()
        holders, params = iter(self.holders()), list(net.layer)
        net.ClearField("layer")
        return net, [(param, next(holders).blobs if param.blobs else ()) for param in params]


def numbered(named: Iterable[tuple[str, _T]]) -> Iterator[tuple[tuple[str, int], _T]]:
    """Key by name and occurrence, so that layers of one name pair off in order."""
    seen: Counter[str] = Counter()
    for name, item in named:
        yield (name, seen[name]), item
        seen[name] += 1
