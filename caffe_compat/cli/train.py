"""train or finetune a model"""

import logging
import os
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.ranks.place import Place, given_place
from ..errors import CaffeError
from ..glog import fallback_log, log
from ..proto.definitions import SolverDefinition, comma_separated
from ..solver.signals import Requests
from .flags import (
    add_engine_flags,
    add_settings_flag,
    add_state_flags,
    caffe_flag,
    engine_from,
    positive,
    solver_from,
)

if TYPE_CHECKING:
    from ..engine.ranks.group import Ranks
    from ..solver.solver import Solver

LATEST = "latest"


def add_arguments(parser: ArgumentParser) -> None:
    caffe_flag(parser, "solver", "the solver file", required=True, metavar="FILE")
    help = "a .solverstate to resume from, or `latest` for the newest if there is one"
    caffe_flag(parser, "snapshot", help, metavar="FILE")
    caffe_flag(parser, "weights", "caffemodels to start from", type=comma_separated, metavar="A,B")
    for name, default in ("sigint", "stop"), ("sighup", "snapshot"):
        help = f"what {name.upper()} does (default {default})"
        caffe_flag(
            parser, f"{name}_effect", help, choices=["stop", "snapshot", "none"], default=default
        )
    help = "delete this run's snapshots, but for the newest N and the best"
    parser.add_argument("--keep", type=positive, metavar="N", help=help)
    help = "also write TensorBoard's events here"
    parser.add_argument("--tensorboard", type=Path, metavar="DIR", help=help)
    help = "train in N processes, as on N GPUs (default: one for each GPU of -gpu)"
    parser.add_argument("--ranks", type=positive, metavar="N", help=help)
    add_settings_flag(parser)
    add_state_flags(parser)
    add_engine_flags(parser)


def run(args: Namespace) -> None:
    if args.weights and args.snapshot not in (None, LATEST):
        raise CaffeError("give -snapshot to resume or -weights to finetune, but not both")
    place = given_place()
    if place and place.rank:
        log.setLevel(logging.ERROR)
        fallback_log.setLevel(logging.WARNING)
    effects = {"SIGINT": args.sigint_effect, "SIGHUP": args.sighup_effect, "SIGTERM": "stop"}
    requests = Requests()
    with ExitStack() as stack:
        # Until training starts there is nothing to save, so a signal to stop ends it at once.
        stack.enter_context(
            requests.from_signals({s: e for s, e in effects.items() if e != "stop"})
        )
        definition = solver_from(args)
        if not (place and place.rank):
            stack.enter_context(_claimed(definition))
        solver = _set_up(args, definition, stack.enter_context(_ranks(args, place)))
        solver.requests = requests
        stack.enter_context(requests.from_signals(effects))
        log.info("Starting Optimization")
        with _watched(args, solver) if solver.ranks.is_root else nullcontext():
            solver.solve()
        solver.ranks.gather(None)  # the others go on handling signals until rank 0 is done
    log.info("Optimization Done.")


def _claimed(definition: SolverDefinition) -> AbstractContextManager[None]:
    """So that a second run is refused before it takes any memory from the first."""
    from ..solver.claim import claimed
    from ..solver.names import SnapshotNames

    writes = definition.param.snapshot or definition.param.snapshot_after_train
    return claimed(SnapshotNames(definition)) if writes else nullcontext()


def _ranks(args: Namespace, place: Place | None) -> AbstractContextManager["Ranks"]:
    from ..engine.devices import requested_gpus
    from ..engine.ranks.group import ALONE
    from ..engine.ranks.member import joined

    count = args.ranks or (len(requested_gpus(args.gpu)) if args.gpu else None)
    if place:
        if count and count != place.local_count and args.gpu != "all":
            raise CaffeError(
                f"the flags ask for {count} rank(s) here, but {place.local_count} were started"
            )
        return joined(place) if place.count > 1 else nullcontext(ALONE)
    if not count or count == 1:
        return nullcontext(ALONE)
    from ..engine.ranks.launch import launched

    return launched(count, args.argv)


def _set_up(args: Namespace, definition: SolverDefinition, ranks: "Ranks") -> "Solver":
    from ..solver.latest import latest_snapshot
    from ..solver.solver import Solver
    from ..views.check import log_warnings

    engine = engine_from(args, training=True, solver=definition)
    if ranks.count > 1:
        log.info(f"Training in {ranks.count} ranks, each with a full batch")
    solver = Solver(definition, engine, ranks=ranks, keep=args.keep)
    snapshot, weights = args.snapshot, args.weights or definition.weights()
    if snapshot == LATEST:
        names = solver.snapshots.names
        snapshot = ranks.gather(latest_snapshot(names) if ranks.is_root else None)[0]
        if not snapshot:
            log.info(f"There is no snapshot {names.start}* yet: starting from the beginning.")
    elif snapshot and not os.path.lexists(snapshot) and os.path.lexists(f"{snapshot}.h5"):
        snapshot += ".h5"  # Caffe's own train_full.sh leaves this off
    if snapshot:
        solver.restore(snapshot, spared=weights)
    else:
        solver.finetune(weights)
    if ranks.is_root:
        log_warnings(
            definition,
            [solver.net, *solver.test_nets],
            loads_weights=bool(snapshot or weights),
            keep=args.keep,
            first_iteration=solver.iter,
        )
    return solver


def _watched(args: Namespace, solver: "Solver") -> ExitStack:
    from ..views.monitor.progress import progress_bar

    with ExitStack() as stack:
        if args.tensorboard:
            from ..views.monitor.tensorboard import tensorboard_events

            stack.enter_context(tensorboard_events(solver, args.tensorboard))
        stack.enter_context(progress_bar(solver))
        return stack.pop_all()
