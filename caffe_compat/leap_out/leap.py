"""A leap-out from files to files."""

import copy
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from ..data.feed import Position
from ..engine.arena import Arena
from ..engine.devices import CPU
from ..engine.engine import Engine
from ..errors import CaffeError
from ..glog import log
from ..graph.net import Net
from ..graph.weights import blob_holders
from ..layers.base import Layer
from ..layers.fillers import fill
from ..layers.normalization import BatchNorm
from ..proto.comments import comments_of
from ..proto.data_paths import locate_data_paths
from ..proto.definitions import WEIGHTS_STAGE, NetDefinition, SolverDefinition
from ..proto.origin import suggestion
from ..proto.schema import FillerParameter, SolverState
from ..proto.text.files import write_text
from ..proto.text.syntax.comments import Comments
from ..rng.stream import RandomStream
from ..solver.nets import TRAIN_FIELDS, build_nets, net_definitions
from ..solver.rules import make_update
from ..solver.snapshot import SnapshotWriter
from ..solver.state import load_snapshot
from . import edits
from .channels import Change, follow


@dataclass(frozen=True)
class Leap:
    widen: dict[str, int] = field(default_factory=dict)
    insert: dict[str, int | None] = field(default_factory=dict)  # after these, at these widths
    reinit: bool = False
    freeze: bool = False


class _Trained:
    """A train net with its history, on the CPU."""

    def __init__(
        self, solver: SolverDefinition, nets: list[NetDefinition], seed: int | None
    ) -> None:
        self.net = build_nets(solver, nets, RandomStream(seed))[0]
        self.arena = Arena(self.net, Engine(CPU, tuned=False), make_update(solver).history_slots)

    def arrays(self, layer: Layer, index: int) -> list[Tensor]:
        """A blob's weights and then each slot of its history."""
        blob, shape = layer.storage[index], layer.blob_specs[index].shape
        buffers = self.arena.weights, *self.arena.history
        return [self.arena.view(flat, blob).view(shape) for flat in buffers]


def leap_out(solver: SolverDefinition, snapshot: Path, leap: Leap, folder: Path) -> Path:
    """Write a larger net, its solver and its snapshot to a new folder. Returns the solverstate."""
    if folder.exists() and any(folder.iterdir()):
        raise CaffeError(f"{folder} is not empty; choose another --out")
    definitions = net_definitions(solver)
    trained = _Trained(solver, definitions, seed=0)
    state = load_snapshot(snapshot, trained.net, trained.arena)
    _check_names(trained.net, leap)
    seed = solver.param.random_seed + state.iter if solver.param.random_seed >= 0 else None
    files, before = list(dict.fromkeys(definitions)), _probe(trained.net)

    # A layer is inserted at the width of its bottom, and then widened like any other.
    for after in leap.insert:
        for definition in files:
            edits.insert(definition, trained.net, after)
        trained = _carried(trained, _Trained(solver, definitions, seed), {}, leap)
    widths = leap.widen | {edits.inserted_name(a): n for a, n in leap.insert.items() if n}
    widths = {name: width for name, width in widths.items() if edits.widen(files, name, width)}
    if not widths and not leap.insert:
        raise CaffeError("nothing would change: give --widen with a new width, or --insert")
    changes = {} if leap.reinit else follow(trained.net, widths)
    larger = _carried(trained, _Trained(solver, definitions, seed), changes, leap)
    if not leap.reinit:
        _check_same_function(before, _probe(larger.net))
    if leap.freeze:
        _freeze(trained.net, larger, files, set(map(edits.inserted_name, leap.insert)))
    if state.iter >= solver.param.max_iter:
        log.warning(
            f"The snapshot is at max_iter; to train on, raise it in {folder}/solver.prototxt"
        )
    return _write(solver, definitions, larger, state, folder)


def _check_names(net: Net, leap: Leap) -> None:
    names = [layer.name for layer in net.sequence]
    for name in *leap.widen, *leap.insert:
        if names.count(name) != 1:
            cause = "has several layers" if name in names else "has no layer"
            raise net.origin.error(
                f'the train net {cause} "{name}"{suggestion(name, set(names) - {name})}'
            )


@torch.no_grad()
def _carried(old: _Trained, new: _Trained, changes: dict[Layer, Change], leap: Leap) -> _Trained:
    """Give the freshly filled `new` all that `old` has learned."""
    sources = blob_holders(old.net)
    for key, layer in blob_holders(new.net).items():
        source = sources.get(key)
        if source is None:
            if not leap.reinit:
                weight = layer.storage[0]
                weight.copy_(torch.eye(len(weight)).view(weight.shape))
        elif source in changes or _shapes(source) == _shapes(layer):
            change = changes.get(source)
            if change:
                _ready_new_units(layer, source, new.net.noise.stream)
            for index in range(len(layer.blob_specs)):
                for was, now in zip(
                    old.arrays(source, index), new.arrays(layer, index), strict=True
                ):
                    change.embed(layer, index, was, now) if change else now.copy_(was)
    return new


def _shapes(layer: Layer) -> list[tuple[int, ...]]:
    return [spec.shape for spec in layer.blob_specs]


def _ready_new_units(layer: Layer, source: Layer, stream: RandomStream) -> None:
    first = layer.blob_specs[0]
    if isinstance(layer, BatchNorm) and not layer.scale_bias:
        layer.blobs[1].copy_(source.blobs[2])  # a variance of 1 until they have their own
    elif layer.param.type in edits.WIDENABLE and first.filler.type == "constant":
        # Units that start alike stay alike, and those that start at zero never wake.
        noise = fill(FillerParameter(type="xavier"), first.shape, stream)
        layer.blobs[0].copy_(torch.from_numpy(noise))


@torch.no_grad()
def _probe(net: Net) -> Tensor:
    """The loss on the first batch, without dropout, and leaving the net as it was."""
    # Without the layers that have no tops, so that no HDF5Output writes.
    net = Net.of(copy.deepcopy(net.changed(node for node in net.nodes if node.tops)))
    net.noise.stream.state = RandomStream(0).state
    for layer in net.sequence:
        layer.training = isinstance(layer, BatchNorm)
    for layer in net.data_layers:
        layer.seek(Position())
    loss = net.loss(net.evaluate({}))
    return torch.zeros(()) if loss is None else loss


def _check_same_function(before: Tensor, after: Tensor) -> None:
    if not torch.allclose(after, before, rtol=1e-3, atol=1e-5):
        raise CaffeError(
            f"this change cannot keep the net's function: its loss goes from {before:g} to "
            f"{after:g}. --reinit makes it regardless"
        )


def _freeze(old: Net, new: _Trained, files: list[NetDefinition], inserted: set[str]) -> None:
    sources, frozen = blob_holders(old), {}
    for key, layer in blob_holders(new.net).items():
        if layer.name not in inserted and _shapes(sources[key]) == _shapes(layer):
            frozen[layer.name] = len(layer.blob_specs)
            for index in range(len(layer.blob_specs)):
                for history in new.arrays(layer, index)[1:]:
                    history.zero_()  # or momentum would move it further
    for definition in files:
        edits.freeze(definition, frozen)


def _write(
    solver: SolverDefinition,
    nets: list[NetDefinition],
    trained: _Trained,
    state: SolverState,
    folder: Path,
) -> Path:
    param, (train, *tests) = copy.deepcopy(solver.param), nets
    for name in *TRAIN_FIELDS, "test_net", "test_net_param", "weights":
        param.ClearField(name)
    if stages := param.train_state.stage:
        stages[:] = [stage for stage in stages if not stage.startswith(WEIGHTS_STAGE)]
    files = {train: "net.prototxt"} | {
        n: f"test_net_{i}.prototxt" for i, n in enumerate(tests) if n is not train
    }
    param.net, param.snapshot_prefix = str(folder / "net.prototxt"), str(folder / "leap")
    param.test_net.extend(str(folder / files[net]) for net in tests if net is not train)
    for outdated in ("training", "settings", "written") if state.HasField("resume") else ():
        state.resume.ClearField(outdated)

    writer = SnapshotWriter(SolverDefinition(param, solver.origin), trained.net, trained.arena)
    writer.claim()
    for definition, name in files.items():
        message = copy.deepcopy(definition.param)
        message.ClearField("layer")
        message.layer.extend(layer.param for layer in definition.layers)
        locate_data_paths(message, definition.origin)
        write_text(folder / name, message, comments_of(definition))
    write_text(folder / "solver.prototxt", param, _solver_comments(solver))
    writer.write(state)  # last, so that a folder with a solverstate is complete
    writer.finish()
    return next(folder.glob("leap_iter_*.solverstate*"))


def _solver_comments(solver: SolverDefinition) -> Comments:
    """Less those of the nets that it holds, which get files of their own."""
    comments = comments_of(solver)
    comments.fields = {k: x for k, x in comments.fields.items() if not k[0].endswith("netparam")}
    return comments
