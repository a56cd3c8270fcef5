"""What Caffe runs without complaint, but is surely not meant: the part that lies in a solver."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from ..errors import Diagnostic
from ..graph.definition_faults import cited
from ..graph.graph import Graph
from ..graph.memory import FLOAT_BYTES, in_units, learnable_values, stored_values
from ..graph.stand_in import StandIn
from ..layers.base import Layer
from ..layers.data import BatchSource, HDF5Data, ImageSource
from ..proto.definitions import SolverDefinition
from ..proto.weights.hdf5 import open_hdf5


def idle_settings(solver: SolverDefinition, policies: Collection[str]) -> Iterator[Diagnostic]:
    """Settings that do nothing, or not when they say. `policies` are the valid lr_policy names."""
    param = solver.param
    for field in "base_lr", "max_iter":
        if not param.HasField(field):
            yield solver.origin.describe(f"{field} is missing, so nothing will be learned")
    if param.lr_policy in ("step", "multistep", "exp") and not param.HasField("gamma"):
        cause = f'"{param.lr_policy}" has no gamma, so the rate will drop to 0; add gamma: 0.1'
        yield solver.origin.at("lr_policy").describe(cause)
    if param.lr_policy != "multistep":
        if param.stepvalue and param.lr_policy in policies:
            cause = f'lr_policy "{param.lr_policy}" ignores stepvalue; only "multistep" reads it'
            yield solver.origin.at("stepvalue").describe(cause)
        return
    if not param.stepvalue:
        cause = '"multistep" has no stepvalue, so the rate never drops'
        yield solver.origin.at("lr_policy").describe(cause)
    for i, (before, value) in enumerate(pairwise(param.stepvalue), 1):
        if value <= before:
            cause = f"stepvalue {value} is out of order, after {before}"
            hint = ", so its drop comes straight after that one; list them in rising order"
            yield solver.origin.at("stepvalue", i).describe(cause + hint)


def uncovered_tests(solver: SolverDefinition, nets: Sequence[Graph]) -> Iterator[Diagnostic]:
    train, *tests = nets
    # Beside a true test, one on a sample of the training set is as it should be.
    sampled = set(map(_source, train.sequence)) if len(tests) > 1 else set()
    for i, (net, passes) in enumerate(zip(tests, solver.param.test_iter, strict=False)):
        layer = next((x for x in net.sequence if isinstance(x, BatchSource | StandIn)), None)
        if not layer or _source(layer) in sampled or not (records := _records(layer)):
            continue
        if passes * (batch := layer.options.batch_size) < records:
            yield solver.origin.at("test_iter", i).describe(
                f"test_iter {passes} times batch_size {batch} "
                f"covers {passes * batch:,} of the {records:,} test records of "
                f"{cited(layer.definition)}; set test_iter: {-(-records // batch)}"
            )


def _source(layer: Layer) -> str:
    return getattr(getattr(layer, "options", None), "source", "")


def _records(layer: Layer) -> int | None:
    if isinstance(layer, ImageSource):
        return layer.feed.source.size
    if isinstance(layer, HDF5Data):
        count = 0
        for path in layer.rows.paths:
            with open_hdf5(path) as file:
                count += len(file.get(layer.param.top[0], ()))
        return count
    return layer.records if isinstance(layer, StandIn) else None


def crowded_disk(
    solver: SolverDefinition,
    folder: Path,
    slots: int,
    net: Graph,
    keep: int | None,
    first_iteration: int = 0,
) -> Iterator[Diagnostic]:
    """If the run's snapshots will not fit in `folder`. Each weight has `slots` of history."""
    param, folder = solver.param, folder.absolute()
    every, count = param.snapshot, 0
    if every > 0:
        count = max(param.max_iter // every - first_iteration // every, 0)
    count += param.snapshot_after_train and not (count and param.max_iter % every == 0)
    if keep:
        count = min(count, keep + 2)  # with the best, and the one being written
    history = learnable_values(net) * slots
    size = FLOAT_BYTES * (stored_values(net) * (1 + param.snapshot_diff) + history)
    free = shutil.disk_usage(next(x for x in (folder, *folder.parents) if x.exists())).free
    if count * size > free:
        fits = free // size - 2
        remedy = f"raise snapshot, or train with --keep {min(fits, 5)}" if fits > 0 else "free some"
        yield solver.origin.at("snapshot" if every else "snapshot_prefix").describe(
            f"{count:,} snapshot(s) of {in_units(size)} need {in_units(count * size)} of disk "
            f"space, but {folder} has {in_units(free)} free; {remedy}"
        )
