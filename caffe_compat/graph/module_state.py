"""What is stored of the module that `to_torch` gives: its pickle, and older state dicts.

A pickle has the layers' definitions and the tensors, and none of this package's classes. Only a
submodule that a user has replaced or changed is pickled whole. proto/weights/pickled.py reads the
same form, without running it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ..errors import CaffeError
from ..glog import log
from ..layers.base import Layer
from ..layers.data import BatchSource, ResumableSource
from ..layers.normalization import BatchNorm
from ..proto.definitions import NetDefinition, without
from ..proto.origin import Origin, Source
from ..proto.schema import LayerParameter, NetParameter, NetState
from ..proto.weights.keyed import JOINED, unjoin
from ..rng.stream import RandomStream
from .module_parts import Averages, JoinedScale, choose_averaging
from .net import Net

VERSION = 1
# A module's attributes that are stored apart, or that the net sets by itself.
_UNCOMPARED = "_parameters", "_buffers", "_modules", "training", "inplace", "blobs", "host", "train"


def upgrade(
    state: dict[str, Tensor], prefix: str, keys: Mapping[Layer, str], layers: nn.ModuleDict
) -> None:
    """Rewrite a state dict for these submodules. Up to 0.2.0, each layer had its own blobs."""
    unjoin(state, prefix)
    for layer, key in keys.items():
        module, stem = layers._modules.get(key), f"{prefix}{key}."
        for i, name in enumerate(layer.op_tensors() if f"{stem}blob0" in state else ()):
            if f"{stem}blob{i}" in state:
                state[stem + name] = state.pop(f"{stem}blob{i}")
        sums = [stem + name for name in ("mean", "variance", "factor")]
        has_sums = hasattr(module, "running_mean") and all(name in state for name in sums)
        if has_sums and isinstance(layer, BatchNorm):
            averages = layer.finished_averages(*map(state.pop, sums))
            state.update({stem + name: value for name, value in averages.items()})
        for marker, empty in module.named_buffers() if isinstance(module, JoinedScale) else ():
            state[stem + marker] = empty
            for name in (name for name in ("weight", "bias") if stem + name in state):
                state[f"{prefix}{marker.removeprefix(JOINED)}.{name}"] = state.pop(stem + name)


def fingerprint(module: nn.Module) -> list[object]:
    """Differs once a user has changed anything about a submodule but its mode and its values."""
    is_layer = isinstance(module, Layer)  # whose attributes change as it reads its data
    return [
        (
            type(each),
            {name: tensor.shape for name, tensor in _tensors(each).items() if not is_layer},
            {
                name: repr(value)
                for name, value in vars(each).items()
                if name not in _UNCOMPARED and (name.endswith("hooks") or not is_layer)
            },
        )
        for each in module.modules()
    ]


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    own = module._parameters | module._buffers
    return {name: tensor for name, tensor in own.items() if tensor is not None}


def stored(module: Any) -> tuple[tuple[dict[str, Any]], dict[str, Any]]:
    """The argument of `net_of`, and the state for `put_back`."""
    plan, layers = module._plan, dict(module.layers.items())
    net, stream = plan.net, plan.net.sequence[0].context.noise.stream
    changed = {
        key for key, each in layers.items() if fingerprint(each) != plan.fingerprints.get(key)
    }
    for site in (node.operation for node in plan.graph.nodes):
        if site.scale_key and changed & {site.key, site.scale_key}:  # one refers to the other
            changed |= {site.key, site.scale_key}
    kept = {key: each for key, each in layers.items() if key not in changed}
    param = NetParameter(name=net.name, force_backward=net.force_backward or None)
    for layer in net.sequence:
        phase = () if layer.phase_is_fixed else ("phase",)
        param.layer.append(without(layer.param, "include", "exclude", "blobs", *phase))
    definition = {
        "version": VERSION,
        "net": param.SerializeToString(),
        "file": net.origin.source.name,
        "phase": next((x.param.phase for x in net.sequence if not x.phase_is_fixed), 0),
        "forks": [layer.definition.fork for layer in net.sequence],
        "seed": stream.seed if stream.chosen else None,
        "batches": {x.context.index: x.shapes for x in net.sequence if isinstance(x, BatchSource)},
    }
    own = {name: value for name, value in module.__getstate__().items() if name != "_plan"}
    return (definition,), {
        "own": own | {"_modules": own["_modules"] | {"layers": None}},
        "keys": list(layers),
        "changed": {key: layers[key] for key in changed}
        | dict.fromkeys(plan.fingerprints.keys() - layers),
        "parts": {key: [(_tensors(x), x.training) for x in m.modules()] for key, m in kept.items()},
        "blobs": [_blobs(kept.get(key)) for key in plan.keys.values()],
        "data": {key: _progress(each) for key, each in kept.items() if isinstance(each, Layer)},
        "stream": stream.state,
    }


def _blobs(module: Any) -> list[Tensor]:
    return list(module.blobs) if module else []


def _progress(layer: Layer) -> tuple[list[list[float]], dict[str, int] | None]:
    return layer.carried(), vars(layer.position) if isinstance(layer, ResumableSource) else None


def net_of(definition: Mapping[str, Any]) -> Net:
    """With empty blobs. If its data cannot be opened, its data layers become Inputs."""
    if definition["version"] != VERSION:
        raise CaffeError("this module was saved by a later release of caffe-compat")
    param, state = NetParameter.FromString(definition["net"]), NetState(phase=definition["phase"])
    origin, stream = Origin(Source(definition["file"])), RandomStream(definition["seed"])
    written = NetDefinition(param, origin)
    for index, fork in enumerate(definition.get("forks", ())):
        written.layers[index] = replace(written.layers[index], fork=fork)
    try:
        net = Net(written, state, stream)
    except CaffeError as absence:
        for index, shapes in definition["batches"].items():
            old = param.layer[index]
            new = LayerParameter(
                name=old.name, type="Input", top=old.top, loss_weight=old.loss_weight
            )
            for shape in shapes:
                new.input_param.shape.add(dim=shape)
            old.CopyFrom(new)
        net = Net(written, state, stream)
        log.warning(f"{absence}\nThe module is loaded without its data: give it the batches.")
    net.initialize(unfilled=set(net.sequence))
    return net


def put_back(module: Any, state: Mapping[str, Any]) -> None:
    plan, layers = module._plan, module.layers
    made = layers._modules | state["changed"]
    for key in made.keys() & state["parts"]:
        for part, (tensors, mode) in zip(made[key].modules(), state["parts"][key], strict=True):
            part.training = mode
            for name, tensor in tensors.items():
                setattr(part, name, tensor)
        if isinstance(made[key].blobs, Averages):
            choose_averaging(made[key])
            plan.fingerprints[key] = fingerprint(made[key])
    for key in made.keys() & state["data"]:
        carried, position = state["data"][key]
        made[key].resume(carried)
        if position:
            made[key].seek(type(made[key].position)(**position))
    layers._modules.clear()
    layers._modules.update({key: made[key] for key in state["keys"] if key in made})
    vars(module).update(state["own"], _modules=state["own"]["_modules"] | {"layers": layers})
    layers.training = module.training
    plan.net.sequence[0].context.noise.stream.state = state["stream"]
