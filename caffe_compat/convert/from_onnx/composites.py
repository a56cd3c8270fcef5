"""Putting back the layers that our export recorded, in place of the operators that spell them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from google.protobuf import text_format
from onnx import ModelProto, NodeProto, helper
from torch import Tensor
from torch.overrides import wrap_torch_function

from ...graph.memory import FLOAT_BYTES, stored_values
from ...graph.net import Net
from ...proto.definitions import NetDefinition
from ...proto.origin import Origin, Source
from ...proto.schema import TEST, LayerParameter, NetParameter, NetState
from ...rng.stream import RandomStream
from ..onnx.composites import KEY, TYPES, VERSION, Composite, bare
from ..target import Target
from ..tracing.builder import Blob, Builder, operation
from .ends import needed
from .operators import OPERATORS
from .values import Budget, has_graphs


@dataclass(eq=False)
class Restored:
    layer: LayerParameter
    blobs: Sequence[np.ndarray]  # in any shape of the right size
    source: str
    net: Net | None = None  # it alone, set up for its first bottoms

    @property
    def node(self) -> NodeProto:
        """What stands for it in the graph."""
        layer = self.layer
        return helper.make_node(layer.type, layer.bottom, layer.top, layer.name, domain=KEY)

    def set_up(self, shapes: Sequence[Sequence[int]]) -> Net:
        param, names = NetParameter(), [f"bottom {i}" for i in range(len(shapes))]
        options = {"shape": [{"dim": shape} for shape in shapes]}
        param.layer.add(name="bottoms", type="Input", top=names, input_param=options)
        param.layer.append(self.layer)
        param.layer[1].bottom[:] = names
        definition = NetDefinition(param, Origin(Source(self.source)))
        net = Net(definition, NetState(phase=TEST), RandomStream(0))
        Budget.for_tensors().spend(FLOAT_BYTES * (stored_values(net) + sum(map(prod, net.shapes))))
        net.initialize(unfilled=net.sequence)
        for blob, values in zip(net.sequence[-1].blobs, self.blobs, strict=True):
            blob.copy_(torch.tensor(values).reshape(blob.shape))
        return net


@wrap_torch_function(lambda restored, *bottoms: bottoms)
def recorded_layer(restored: Restored, *bottoms: Tensor) -> list[Tensor]:
    net = restored.net = restored.net or restored.set_up([x.shape for x in bottoms])
    values = net.evaluate(dict(zip(net.inputs.values(), map(torch.clone, bottoms), strict=True)))
    return [values[top] for top in net.nodes[-1].tops]


@operation("recorded_layer")
def _recorded_layer(net: Builder, restored: Restored, *bottoms: Blob) -> list[Blob]:
    layer, shapes = restored.layer, [tuple(x.shape) for x in net.result]
    options = {x.name: value for x, value in layer.ListFields() if x.name.endswith("_param")}
    first = net.add(layer.type, *bottoms, shape=shapes[0], **options)
    net.hold(*(restored.net.sequence[-1].blobs if restored.net else ()))
    others = [Blob(net.new_name(f"{first.name}.{i}"), x) for i, x in enumerate(shapes[1:], 1)]
    net.layers[-1].top.extend(top.name for top in others)
    return [first, *others]


def recorded(
    model: ModelProto, constants: Mapping[str, np.ndarray], source: str
) -> Iterator[Restored]:
    """The layers in the model's record whose blobs it still holds."""
    if any(map(has_graphs, model.graph.node)):  # no export has loops, whose cost nothing bounds
        return
    for entry in (json.loads(x.value) for x in model.metadata_props if x.key == KEY):
        # A later release's record is passed over, since the operators say the same.
        for each in entry["layers"] if entry["version"] == VERSION else ():
            composite, layer = Composite(**each), LayerParameter()
            try:
                text_format.Parse(composite.layer, layer)
            except text_format.ParseError:
                continue
            if layer.type in TYPES and all(x in constants for x, _ in composite.blobs):
                blobs = [
                    constants[x].T if turned else constants[x] for x, turned in composite.blobs
                ]
                yield Restored(bare(layer), blobs, source)


def with_restored(
    model: ModelProto, found: Sequence[Restored], target: Target
) -> tuple[list[NodeProto], dict[str, Restored]]:
    """The nodes to run, and the layers that some of them stand for, by their first tops.

    A layer that the target lacks is left as operators, if those can be read.
    """
    nodes, fed = list(model.graph.node), {x.name for x in model.graph.input}
    made, restored = {name for node in nodes for name in node.output}, {}
    for each in found:
        tops, bottoms = each.layer.top, each.layer.bottom
        if not (tops and bottoms and fed.isdisjoint(tops) and set(bottoms) - fed <= made):
            continue  # the model was cut here
        if target.obstacles(each.layer) and made.issuperset(tops):
            spelling = (nodes[i].op_type for i in needed(nodes, tops, set(bottoms)))
            if all(kind in (*OPERATORS, "Shape") for kind in spelling):
                continue
        made.update(tops)
        restored[tops[0]] = each
    nodes[:0] = (each.node for each in restored.values())
    return [nodes[i] for i in needed(nodes, (x.name for x in model.graph.output), fed)], restored
