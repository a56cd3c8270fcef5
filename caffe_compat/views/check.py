"""All that is wrong with a net or a solver, found without its data and without running it."""

from collections.abc import Callable, Iterable, Sequence

from ..errors import CaffeError, Diagnostic
from ..files import StrPath
from ..glog import log
from ..graph.definition_faults import is_loss
from ..graph.graph import Graph
from ..graph.memory import require_memory
from ..graph.outline import InputShapes, Outline, partial_outline
from ..graph.state import is_included, merged_state
from ..graph.weights import check_savable, matches, misfits, no_match, sharing_faults, unfilled
from ..lint import net_warnings, solver_warnings
from ..lint.findings import Findings, first_few
from ..lint.hazards import hazards
from ..lint.statistics import zero_factors
from ..proto.definitions import NetDefinition, SolverDefinition, without
from ..proto.schema import TEST, TRAIN, NetState, enum_name
from ..proto.weights.files import read_weights
from ..solver.names import SnapshotNames
from ..solver.nets import check_settings, net_definitions, net_states
from ..solver.policies import POLICIES, Schedule
from ..solver.rules import RULES, make_update


def log_warnings(
    solver: SolverDefinition,
    nets: Sequence[Graph],
    loads_weights: bool,
    keep: int | None = None,
    first_iteration: int = 0,
) -> None:
    """Log, for a run about to start, the warnings of `check` that its Solver has not."""
    kinds = [
        *net_warnings.by_kind(nets[0], nets[1:], loads_weights),
        solver_warnings.idle_settings(solver, POLICIES),
        solver_warnings.uncovered_tests(solver, nets),
        _crowded_disk(solver, nets[0], keep, first_iteration),
    ]
    for warnings in kinds:
        for warning in first_few(warnings):
            log.warning(warning)


def _history_slots(solver: SolverDefinition) -> int:
    """Unlike `make_update`, this does not refuse a solver with faults."""
    return RULES[solver.param.type].history_slots if solver.param.type in RULES else 1


def _crowded_disk(
    solver: SolverDefinition, net: Graph, keep: int | None, first_iteration: int = 0
) -> list[Diagnostic]:
    folder, slots = SnapshotNames(solver).folder, _history_slots(solver)
    return list(solver_warnings.crowded_disk(solver, folder, slots, net, keep, first_iteration))


class Checker:
    """Adds to `findings`. The first of the nets that it checks together may be a train net."""

    def __init__(
        self,
        findings: Findings,
        weights: Sequence[StrPath],
        input_shapes: InputShapes,
        runs_python: bool = False,
    ) -> None:
        self.findings, self.weights, self.input_shapes = findings, weights, input_shapes
        self.runs_python = runs_python

    def check_net(self, definition: NetDefinition, state: NetState) -> None:
        """In the state's phase, or without one in each phase that the net is written for."""
        phases = [state.phase] if state.HasField("phase") else _phases(definition, state)
        states = [merged_state(state, NetState(phase=phase)) for phase in phases]
        trained = TRAIN in phases
        nets = self._check_nets([definition] * len(phases), states, 1 if trained else None)
        self._check_room(nets[0], history_slots=1 if trained else None)

    def check_solver(self, solver: SolverDefinition, keep: int | None = None) -> None:
        findings, param = self.findings, solver.param
        for check in check_settings, make_update, Schedule:
            with findings.noting():
                check(solver)
        self._warn(solver_warnings.idle_settings(solver, POLICIES))
        with findings.noting():
            self.weights = self.weights or solver.weights()
        definitions = None
        with findings.noting():
            definitions = net_definitions(solver)
        if not definitions:  # a fault in its test nets should not hide those of its train net
            untested = without(param, "test_iter", "test_net", "test_net_param", "test_state")
            solver = SolverDefinition(untested, solver.origin)
            definitions = net_definitions(solver)
        nets = self._check_nets(definitions, net_states(solver, definitions), param.iter_size)
        with findings.noting():
            self._warn(solver_warnings.uncovered_tests(solver, nets))
        self._check_room(nets[0], _history_slots(solver))
        if param.snapshot or param.snapshot_after_train:
            self._warn(_whatever_the_data(nets[0], lambda net: _crowded_disk(solver, net, keep)))
            if not nets[0].guessed:
                check_savable(nets[0], SnapshotNames(solver).hdf5, param.snapshot_diff)

    def _check_nets(
        self, definitions: list[NetDefinition], states: list[NetState], iter_size: int | None
    ) -> list[Outline]:
        """The first is trained if there is an `iter_size`."""
        nets = [
            partial_outline(definition, state, self.input_shapes, self.runs_python)
            for definition, state in zip(definitions, states, strict=True)
        ]
        train, tests = (None, nets) if iter_size is None else (nets[0], nets[1:])
        self._add_faults(nets, [enum_name(state, "phase") for state in states])
        self._warn(x for net in nets for x in hazards(net, iter_size if net is train else None))
        for warnings in net_warnings.by_kind(train, tests, bool(self.weights)):
            with self.findings.noting():
                self._warn(warnings)
        for test in tests if train else ():
            for layer, fault in sharing_faults(test, nets[0]).items():
                if not any(net.rests_on_guess(layer.name) for net in (nets[0], test)):
                    self.findings.add("error", [fault])
        with self.findings.noting():
            self._check_weights(nets)
        return nets

    def _add_faults(self, nets: Sequence[Outline], phases: Sequence[str]) -> None:
        """A layer is blamed in one net only, since its fault may read differently in each."""
        places: set[object] = set()
        for net, phase in zip(nets, phases, strict=True):
            new = [fault for fault in net.faults if _place(fault) not in places]
            places.update(map(_place, new))
            doubt = ". The data's shape was a guess; give --input-shape to be sure, and to go on"
            self.findings.add("warning", [x.hinting(doubt) for x in new if x in net.doubts])
            others = [other for other, its in zip(nets, phases, strict=True) if its != phase]
            shared = {_place(fault) for other in others for fault in other.faults}
            for fault in (fault for fault in new if fault not in net.doubts):
                is_own = bool(others) and _place(fault) not in shared
                self.findings.add("error", [fault.hinting(f" (in the {phase} phase)" * is_own)])
            self.findings.add("note", net.assumptions)

    def _check_weights(self, nets: Sequence[Outline]) -> None:
        models = [read_weights(path) for path in self.weights]
        for model in models:
            found = [matches(net, model) for net in nets]
            if not any(found) and all(net.learnables and net.is_whole for net in nets):
                raise no_match(nets[0], model)
            for net, matched in zip(nets, found, strict=True):
                for layer, blobs in matched.items():
                    faults = misfits({layer: blobs}, model.path)
                    if faults and not net.rests_on_guess(layer.name):
                        fault = faults[0].hinting("; to train it afresh, rename it")
                        self.findings.add("error", [fault])
            self._warn(zero_factors(found[0], model.path))
        cause = "not in the weights, so it will be left as its fillers make it"
        self._warn(x.definition.describe(cause) for x in unfilled(nets[0], models) if models)

    def _check_room(self, net: Outline, history_slots: int | None) -> None:
        """Only a warning, since the net may be meant for another machine."""

        def shortage(variant: Graph) -> list[Diagnostic]:
            try:
                require_memory([variant], history_slots)
            except CaffeError as error:
                return error.faults
            return []

        if net.is_whole:
            self._warn(_whatever_the_data(net, shortage))

    def _warn(self, warnings: Iterable[Diagnostic]) -> None:
        self.findings.add("warning", first_few(warnings))


def _whatever_the_data(
    net: Outline, warnings: Callable[[Graph], list[Diagnostic]]
) -> list[Diagnostic]:
    """A net's warnings, unless some other guess at its data is free of them."""
    found = warnings(net)
    return found if found and all(warnings(x) for x in net.alternatives if not x.faults) else []


def _place(fault: Diagnostic) -> object:
    """Its line and layer. One that is about no layer stands for itself."""
    return fault.place if fault.place and fault.place.layer is not None else fault


def _phases(definition: NetDefinition, state: NetState) -> list[int]:
    """The phases that a net is written for, as its losses, rules and inputs show."""
    train, test = (
        {id(x): x for x in definition.layers if is_included(x, merged)}
        for phase in (TRAIN, TEST)
        for merged in [merged_state(definition.param.state, state, NetState(phase=phase))]
    )
    learns = any(is_loss(x) or any(x.param.loss_weight) for x in train.values())
    meant = [(TRAIN, train)] if learns or train.keys() - test.keys() else []
    meant += [(TEST, test)] if not learns or train.keys() != test.keys() else []
    fed = [phase for phase, layers in meant if any(not x.param.bottom for x in layers.values())]
    return fed or [meant[0][0]]
