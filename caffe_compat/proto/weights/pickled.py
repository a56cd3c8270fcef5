"""The net and weights of a module that torch.save stored whole.

Torch's weights-only loader reads the file. Each class or function that it does not trust is
replaced by a record of how it was called, so nothing that the file names is imported or run.
"""

import zipfile
from collections.abc import Callable
from typing import Any

import torch

from ...errors import CaffeError, excerpt
from ...files import StrPath
from ...glog import log
from ..binary import StoredBlob, parse
from ..schema import LayerParameter, NetParameter
from .stored import Weights


class Record:
    """Stands for an object: the `name` of its class or maker, their arguments, and its state."""

    name = ""
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any) -> "Record":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


# Where a Record would not do: the loader fills only lists and dicts, and calls no instance.
_PLAIN: dict[str, Callable[..., object]] = {
    "builtins.bytes": lambda: b"",
    "builtins.getattr": lambda *_: Record,  # of a method, which is then called
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
}


def load_inert(path: StrPath) -> Any:
    names = []
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins = [(_PLAIN.get(x) or type("Record", (Record,), {"name": x}), x) for x in names]
    with torch.serialization.safe_globals([Record, *stand_ins]):
        return torch.load(path, map_location="cpu", weights_only=True)


def module_weights(loaded: Any, path: StrPath) -> Weights | None:
    """Of the module that was saved: alone, in a checkpoint's dict, or inside another module."""
    pending, seen, found = [loaded], set(), []
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, Record) and item.name in READERS:
            found.append(item)
        elif isinstance(item, Record) and isinstance(item.state, dict):
            pending.append(item.state.get("_modules"))
    if len(found) > 1:
        raise CaffeError(f"{path}: it holds {len(found)} nets, and a weights file may hold one")
    if found and found[0] is not loaded:
        log.warning(f"{path}: it holds more than a Caffe net; only that net is read")
    return READERS[found[0].name](found[0], path) if found else None


def _first_form(net: Record, path: StrPath) -> Weights:
    """0.1.0 and 0.2.0 pickled each layer, with its LayerParameter and its blobs by name."""
    layers = []
    for layer in (each.state for each in net.state["sequence"]):
        param = parse(LayerParameter(), layer["param"].args[1])
        if not layer["phase_is_fixed"]:  # then `train` and `eval` chose its mode
            param.ClearField("phase")
        tensors, blobs = layer["_parameters"] | layer["_buffers"], []
        for spec in (each.state for each in layer["blob_specs"]):
            tensor = tensors.get(spec["name"])
            if tensor is None or tensor.numel() != torch.Size(spec["shape"]).numel():
                cause = f'a blob of layer "{excerpt(param.name)}" was pruned or resized'
                raise CaffeError(f"{path}: {cause}, so it no longer fits the layer's definition")
            blobs.append(_stored(tensor.reshape(spec["shape"])))
        layers.append((param, blobs))
    bare = NetParameter(name=net.state["name"], force_backward=net.state["force_backward"] or None)
    return Weights.of(bare, layers, path)


def _second_form(module: Record, path: StrPath) -> Weights:
    """The net's definition and each layer's blobs, as graph/module_state.py stores them."""
    (definition,), state = module.args, module.state
    if definition["version"] != 1:
        raise CaffeError(f"{path}: a later release wrote it")
    if changed := sorted(state["changed"]):
        cause = f'its layer "{excerpt(changed[0])}" was replaced, changed or given hooks'
        raise CaffeError(f"{path}: {cause}, so only torch.load can open it; then use from_torch")
    net = parse(NetParameter(), definition["net"])
    blobs = [list(map(_stored, own)) for own in state["blobs"]]
    layers = list(zip(net.layer, blobs, strict=True))
    bare = NetParameter(name=net.name, force_backward=net.force_backward or None)
    return Weights.of(bare, layers, path)


def _stored(tensor: torch.Tensor) -> StoredBlob:
    return StoredBlob.of(tensor.detach().to(torch.float32, copy=True).numpy())


# By the name under which a module was pickled.
READERS: dict[str, Callable[[Record, StrPath], Weights]] = {
    "caffe_compat.graph.net.Net": _first_form,
    "caffe_compat.graph.module.restored": _second_form,
}
