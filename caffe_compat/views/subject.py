"""The net that a summary or a drawing is of."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..files import StrPath
from ..graph.graph import Graph, Node
from ..graph.state import is_included, merged_state
from ..proto.definitions import NetDefinition, read_definition
from ..proto.schema import TRAIN, LayerParameter, NetState
from ..solver.nets import net_definitions, net_states


@dataclass(frozen=True)
class Subject:
    definition: NetDefinition
    state: NetState
    runs_python: bool = False  # whether the code of its Python layers is trusted

    def layers(self) -> list[LayerParameter]:
        """As they were written, without the Splits that a net inserts."""
        return [layer.param for layer in self.definition.layers if is_included(layer, self.state)]

    def nodes(self, graph: Graph) -> list[Node]:
        """The node of each of those layers."""
        nodes = iter(graph.nodes)
        return [
            next(x for x in nodes if (x.definition.param.name, x.type) == (layer.name, layer.type))
            for layer in self.layers()
        ]


def read_subject(
    path: StrPath,
    phase: str | None = None,
    level: int | None = None,
    stages: Sequence[str] = (),
    runs_python: bool = False,
) -> Subject:
    """A net, or a solver's train net or first test net. What is given overrides the files."""
    definition = read_definition(path)
    if isinstance(definition, NetDefinition):
        net, state = definition, merged_state(NetState(phase=TRAIN), definition.param.state)
    else:
        nets, index = net_definitions(definition), int(phase == "TEST")
        if index == len(nets):
            raise definition.error("it has no test net", "test_iter")
        net, state = nets[index], net_states(definition, nets)[index]
    state = merged_state(state, NetState(phase=phase, level=level, stage=stages))
    return Subject(net, state, runs_python)
