"""The nets that a training script stands for."""

from collections.abc import Sequence
from dataclasses import replace

from ...errors import CaffeError
from ...files import StrPath
from ...glog import log
from ...graph.memory import require_memory
from ...graph.net import Net
from ...graph.outline import InputShapes, outline
from ...graph.weights import share_weights
from ...load import load_weights
from ...proto.definitions import SolverDefinition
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
    outlines = [outline(*net, shapes, runs_python=True) for net in pairs]
    for net in outlines:
        if any(net.rests_on_guess(layer.name) for layer in net.sequence if layer.blob_specs):
            cause = "the sizes of the net's weights depend on this data; give --input-shape C,H,W"
            raise CaffeError(replace(net.assumptions[0], hint=f", and {cause}"))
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
