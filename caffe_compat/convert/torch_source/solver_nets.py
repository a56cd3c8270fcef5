"""The nets that a training script stands for."""

from collections.abc import Sequence
from dataclasses import replace

from ...errors import CaffeError
from ...files import StrPath
from ...glog import log
from ...graph.memory import require_memory
from ...graph.net import Net
from ...graph.outline import InputShapes, Outline, outline
from ...graph.stand_in import StandIn
from ...graph.weights import share_weights
from ...layers.python import Python
from ...load import load_weights
from ...proto.definitions import NetDefinition, SolverDefinition
from ...proto.schema import NetState
from ...proto.weights.files import read_weights
from ...rng.stream import RandomStream
from ...solver.nets import check_settings, net_definitions, net_states
from ...solver.policies import Schedule


def solver_nets(
    solver: SolverDefinition, weights: Sequence[StrPath], shapes: InputShapes
) -> dict[str, Net]:
    """As `train`, then `test` or `test0`, `test1`, ... The data may be absent if sizes are sure."""
    check_settings(solver)
    Schedule(solver)
    definitions = net_definitions(solver)
    states = net_states(solver, definitions)
    pairs = zip(definitions, states, strict=True)
    outlines = [_outline(*net, shapes) for net in pairs]
    for net in outlines:
        if any(net.rests_on_guess(layer.name) for layer in net.sequence if layer.blob_specs):
            raise _ask_for_shapes(net)
    for assumption in dict.fromkeys(line for net in outlines for line in net.assumptions):
        log.warning(assumption)
    train, *tests = nets = list(map(Net.of, outlines))
    require_memory(nets)
    # One stream runs through all the nets, as in `train`, so that data layers get the same seeds.
    state = RandomStream(max(solver.param.random_seed, 0)).state
    for each in nets:
        each.noise.stream.state = state
        each.initialize()
        state = each.noise.stream.state
    for each in tests:
        share_weights(each, train)
    load_weights(nets, [read_weights(path) for path in weights])
    numbers = range(len(tests)) if len(tests) > 1 else [""]
    return {"train": train} | {f"test{n}": net for n, net in zip(numbers, tests, strict=False)}


def _outline(definition: NetDefinition, state: NetState, shapes: InputShapes) -> Outline:
    """With a stand-in for each Python data layer, whose code serves only to show its shapes."""
    net = outline(definition, state, shapes, runs_python=True)
    python = (x for x in net.nodes if isinstance(x.layer, Python) and not x.layer.blob_specs)
    shown = {net.names[top]: net.shapes[top] for x in python if not x.bottoms for top in x.tops}
    return outline(definition, state, {**shapes, **shown}, runs_python=True) if shown else net


def _ask_for_shapes(net: Outline) -> CaffeError:
    layer = next(x for x in net.sequence if isinstance(x, StandIn) and x.guessed)
    form = "C,H,W" if layer.options else "TOP=N,C,H,W for each top"
    cause = f"the sizes of the net's weights depend on this data; give --input-shape {form}"
    if layer.reasons:
        return CaffeError(replace(layer.reasons[0], hint=f", and {cause}"))
    return layer.error(cause)
