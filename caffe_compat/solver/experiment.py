"""The solver and its nets in the log, as Caffe prints them, so that a log can be run again."""

import copy
import logging

from google.protobuf.message import Message

from ..glog import experiment_log
from ..graph.state import is_included
from ..proto.data_paths import locate_data_paths
from ..proto.definitions import NetDefinition, SolverDefinition
from ..proto.schema import NetParameter, NetState
from ..proto.text.as_values import to_plain
from ..proto.text.syntax import prototxt
from .nets import net_states


def log_experiment(
    solver: SolverDefinition, definitions: list[NetDefinition], precision: str, ranks: int
) -> None:
    if not experiment_log.isEnabledFor(logging.INFO):
        return
    _log_parameters("solver", solver.param)
    for index, state in enumerate(net_states(solver, definitions)):
        role = f"test net (#{index - 1})" if index else "training net"
        experiment_log.info(f"Creating {role} from {definitions[index].origin.source.name}")
        _log_parameters("net", _as_run(definitions[index], state))
    experiment_log.info(f"Solver scaffolding done, for {precision} in {ranks} rank(s).")


def _log_parameters(kind: str, param: Message) -> None:
    text = prototxt.dump(to_plain(param)).rstrip()
    experiment_log.info(f"Initializing {kind} from parameters: \n{text}")


def _as_run(definition: NetDefinition, state: NetState) -> NetParameter:
    """The layers of this state. Data found beside the net is named from the working directory."""
    net = copy.deepcopy(definition.param)
    net.state.CopyFrom(state)
    for index, layer in reversed(list(enumerate(definition.layers))):
        if not is_included(layer, state):
            del net.layer[index]
    locate_data_paths(net, definition.origin)
    return net
