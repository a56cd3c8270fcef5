"""The experiments in a log: each a solver, one net, and what else it takes to run them again."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...errors import CaffeError
from ...proto.definitions import NET_FIELDS, NetDefinition, without
from ...proto.schema import TEST, TRAIN, NetParameter, NetState, SolverParameter
from ...proto.upgrade import upgrade_solver
from .merge import merge_nets
from .scan import Start, read_starts


@dataclass
class Experiment:
    solver: SolverParameter  # which names no net
    net: NetParameter
    start: Start

    def remarks(self) -> Iterator[str]:
        """What the files cannot hold."""
        start = self.start
        if start.snapshot:
            yield f"It resumed from a snapshot that the log lacks: give -snapshot {start.snapshot}"
        elif start.weights:
            names = ",".join(dict.fromkeys(start.weights))
            yield f"It was fine-tuned from weights that the log lacks: give -weights {names}"
        if start.ranks > 1:
            yield (
                f"It ran on {start.ranks} GPUs or ranks, each with a full batch: give as many with "
                f"-gpu or --ranks, or multiply iter_size by {start.ranks}"
            )
        if start.precision != "fp32":
            yield f"It ran with --precision {start.precision}"
        if self.solver.random_seed < 0 and not start.snapshot:
            yield "It had no random_seed, so another run draws other weights, crops and masks"
        if start.trained and not start.solved:
            yield "A script stepped it, and the log lacks any weights or data that the script gave"

    def repeats(self, earlier: "Experiment") -> bool:
        """Whether it is that one again, or only goes on with it."""
        if not self.start.snapshot and list(self.remarks()) != list(earlier.remarks()):
            return False
        overruled = ("weights", "random_seed") if self.start.snapshot else ()  # which it replaces
        ours, theirs = (without(each.solver, *overruled) for each in (self, earlier))
        same_ranks = self.start.ranks == earlier.start.ranks
        return ours == theirs and self.net == earlier.net and same_ranks


def recover(path: str) -> list[Experiment]:
    """In the log's order. Starts that failed before training count only if none got further."""
    starts, found = read_starts(path), list[Experiment]()
    for start in [start for start in starts if start.trained] or starts[-1:]:
        experiment = _experiment(start)
        if not any(map(experiment.repeats, found)):
            found.append(experiment)
    return found


def _experiment(start: Start) -> Experiment:
    solver = SolverParameter()
    upgrade_solver(solver, start.solver.parse(solver))
    net, states = merge_nets([_net(start, index) for index in range(1 + len(solver.test_iter))])
    solver = without(solver, *NET_FIELDS, "train_state", "test_state")
    if states[0] != NetState(phase=TRAIN):
        solver.train_state.CopyFrom(states[0])
    if any(state != NetState(phase=TEST) for state in states[1:]):
        solver.test_state.extend(states[1:])
    # Caffe 1.0 has no such field, so none is added. In our logs, -weights may have overruled it.
    if solver.weights and start.weights:
        solver.weights[:] = dict.fromkeys(start.weights)
    if solver.random_seed < 0 and start.seed is not None and not start.snapshot:
        solver.random_seed = start.seed
    return Experiment(solver, net, start)


def _net(start: Start, index: int) -> NetParameter:
    if index not in start.nets:
        role = f"test net (#{index - 1})" if index else "training net"
        cause = f"the log lacks this solver's {role}; did the run fail before making it?"
        raise CaffeError(f"{start.solver.log}:{start.solver.line}: {cause}")
    net = NetParameter()
    NetDefinition(net, start.nets[index].parse(net))  # which upgrades it
    if not net.state.HasField("phase"):  # before July 2014
        net.state.phase = TEST if index else TRAIN
    return net
