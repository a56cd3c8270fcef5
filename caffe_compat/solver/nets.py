"""The train net and the test nets that a solver file names."""

import copy

from ..errors import Diagnostic
from ..glog import log
from ..graph.memory import require_memory
from ..graph.net import Net
from ..graph.state import merged_state
from ..lint.hazards import hazards
from ..proto.definitions import NetDefinition, SolverDefinition, read_net
from ..proto.schema import TEST, TRAIN, NetState, is_repeated
from ..rng.stream import RandomStream
from .rules import make_update

TRAIN_FIELDS = ("net", "net_param", "train_net", "train_net_param")


def check_settings(solver: SolverDefinition) -> None:
    for field in "average_loss", "iter_size":
        if getattr(solver.param, field) < 1:
            raise solver.error(f"{field} must be at least 1", field)


def net_definitions(solver: SolverDefinition, defers: bool = False) -> list[NetDefinition]:
    """The train net's and then each test net's. One that serves several is the same object."""
    param = solver.param
    given = list(filter(param.HasField, TRAIN_FIELDS))
    if len(given) != 1:
        cause = f"give exactly one of {', '.join(TRAIN_FIELDS)}"
        raise solver.error(cause, given[-1] if given else "net")
    (train,) = _definitions(solver, given[0], defers)
    tests = [
        x for name in ("test_net_param", "test_net") for x in _definitions(solver, name, defers)
    ]
    if given[0] in ("net", "net_param"):
        tests += [train] * (len(param.test_iter) - len(tests))
    if param.test_iter and not tests:
        cause = f"there is no net to test; add test_net, or write net in place of {given[0]}"
        raise solver.error(cause, "test_iter")
    if len(param.test_iter) != len(tests):
        cause = f"give one test_iter for each of {len(tests)} test net(s)"
        raise solver.error(cause, "test_iter", "test_net", "test_net_param")
    if len(param.test_state) not in (0, len(tests)):
        cause = f"give one test_state for each of {len(tests)} test net(s), or none"
        raise solver.error(cause, "test_state")
    if tests and param.test_interval <= 0:
        raise solver.error("test nets need a positive test_interval", "test_interval", "test_iter")
    if min(param.test_iter, default=0) < 0:
        raise solver.error("test_iter cannot be negative", "test_iter")
    return [train, *tests]


def net_states(solver: SolverDefinition, definitions: list[NetDefinition]) -> list[NetState]:
    """The state of each of those nets, or of the first few."""
    param = solver.param
    wanted = [(TRAIN, param.train_state)]
    wanted += [(TEST, state) for state in param.test_state or [NetState()] * len(definitions)]
    return [
        merged_state(NetState(phase=phase), net.param.state, state)
        for net, (phase, state) in zip(definitions, wanted, strict=False)
    ]


def build_nets(
    solver: SolverDefinition, definitions: list[NetDefinition], stream: RandomStream
) -> list[Net]:
    """Those nets in their states, filled in order."""
    param, states = solver.param, net_states(solver, definitions)
    nets = [Net(net, states[index], stream, index) for index, net in enumerate(definitions)]
    require_memory(nets, make_update(solver).history_slots)
    warnings: dict[Diagnostic, None] = {}
    for net in nets:
        net.initialize()
        warnings |= dict.fromkeys(hazards(net, param.iter_size if net is nets[0] else None))
    for warning in warnings:
        log.warning(warning)
    return nets


def _definitions(solver: SolverDefinition, field: str, defers: bool) -> list[NetDefinition]:
    value = getattr(solver.param, field)
    definitions = []
    for i, item in enumerate(value if is_repeated(solver.param, field) else [value]):
        origin = solver.origin.at(field, i)
        if isinstance(item, str):
            definitions.append(read_net(origin.find(item), defers))
        else:
            definitions.append(NetDefinition(copy.deepcopy(item), origin))
    return definitions
