"""A net's definition with its weights: what each step of a conversion takes and gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..errors import CaffeError, Diagnostic
from ..graph.memory import require_memory
from ..graph.net import Net
from ..graph.outline import InputShapes, Outline, partial_outline
from ..graph.state import is_included, merged_state
from ..graph.weights import matches, misfits
from ..load import initialize_from
from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.schema import TEST, LayerParameter, NetParameter, NetState
from ..proto.weights.stored import Weights
from .samples import scramble


@dataclass(frozen=True)
class Model:
    definition: NetDefinition
    weights: Weights | None

    def layers(self, phase: int = TEST) -> list[LayerDefinition]:
        state = merged_state(self.definition.param.state, NetState(phase=phase))
        return [layer for layer in self.definition.layers if is_included(layer, state)]

    def with_layers(self, layers: Iterable[LayerDefinition]) -> "Model":
        """With copies of these layers, which are then present in every state."""
        layers, old = list(layers), self.definition.param
        kept = {
            name: getattr(old, name) for name in ("name", "force_backward") if old.HasField(name)
        }
        param = NetParameter(layer=[layer.param for layer in layers], **kept)
        definition = NetDefinition(param, self.definition.origin)
        for layer in param.layer:
            layer.ClearField("include")
            layer.ClearField("exclude")
        definition.layers = list(map(LayerDefinition, param.layer, (x.origin for x in layers)))
        definition.choice, definition.whole = self.definition.choice, self.definition.whole
        return Model(definition, self.weights)

    def outlines(self, phase: int = TEST, given: InputShapes | None = None) -> Iterator[Outline]:
        """The net under each guess at absent data that suits it and the weights; at least one."""
        best = partial_outline(self.definition, NetState(phase=phase), given, runs_python=True)
        if not (faults := self._faults(best)):
            yield best
        others = [net for net in best.alternatives if not self._faults(net)]
        if faults and not others:
            raise CaffeError(*best.assumptions, *faults)
        yield from others

    def _faults(self, net: Outline) -> list[Diagnostic]:
        weights = self.weights
        return net.faults or (misfits(matches(net, weights), weights.path) if weights else [])

    def net(self, phase: int = TEST, fills: bool = True) -> Net:
        """With its weights. Lacking those, with its fillers' if it `fills`, or else random ones."""
        net = Net.of(next(self.outlines(phase)))
        require_memory([net])
        if self.weights or fills:
            net.noise.stream.chosen = False  # no user's seed, so replaced fillers need not run
            initialize_from(net, [self.weights] if self.weights else [])
        else:
            net.initialize(unfilled=set(net.sequence))
            scramble(net)
        return net


def is_data_layer(param: LayerParameter) -> bool:
    """Whether it reads or makes its tops, which an Input layer is given."""
    return not param.bottom and param.type not in ("Input", "Parameter", "DummyData")


def values(blob: Tensor) -> np.ndarray:
    return blob.detach().numpy()
