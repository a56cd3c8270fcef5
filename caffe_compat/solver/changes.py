"""How a net and its settings differ from those that a snapshot was trained with."""

import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from ..errors import CaffeError, printable
from ..files import StrPath
from ..glog import log
from ..graph.net import Net
from ..graph.wiring import unsplit
from ..proto.binary import parse
from ..proto.definitions import NET_FIELDS, SolverDefinition, without
from ..proto.schema import (
    LayerParameter,
    NetParameter,
    ResumeState,
    SolverParameter,
    SolverState,
    repeats,
)
from ..proto.weights.files import read_weights
from ..proto.weights.hdf5 import is_hdf5
from ..proto.weights.stored import numbered
from .state import find_model

# These change no weight, or only through the layers. Resuming has its own warning for `type`.
_INCIDENTAL = """
    display debug_info snapshot snapshot_prefix snapshot_format snapshot_diff snapshot_after_train
    solver_mode device_id device_ids layer_wise_reduce weights train_state type solver_type
""".split()  # noqa: SIM905
_MOST_LINES = 20


def training_of(solver: SolverParameter, net: Net, precision: str) -> ResumeState.Training:
    return ResumeState.Training(
        solver=without(solver, *NET_FIELDS, *_INCIDENTAL),
        layer=[without(layer.param, "blobs") for layer in net.sequence],
        precision=precision,
    )


def settings_checksum(solver: SolverParameter, net: Net) -> int:
    solver = without(solver, "max_iter", "display", "snapshot", "snapshot_prefix")
    messages = solver, *(layer.param for layer in net.sequence)
    return zlib.crc32(b"".join(message.SerializeToString() for message in messages))


def warn_of_changes(
    path: StrPath, state: SolverState, solver: SolverDefinition, net: Net, precision: str
) -> None:
    now, saved = training_of(solver.param, net, precision), state.resume
    if saved.HasField("training"):
        was = saved.training.layer
        lines = [*_settings(saved.training, now, solver), *_layers(was, now.layer, net)]
    else:
        lines = list(_layers_of_model(Path(path), state, net))
        if saved.HasField("settings") and saved.settings != settings_checksum(solver.param, net):
            lines.append(f"{solver.origin}: a setting or layer differs; it does not record which")
    if lines:
        log.warning(f"{path} was trained with another net or settings. Going on with these:")
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
    for line in lines:
        log.warning(f"    {printable(line)}")


def _settings(
    was: ResumeState.Training, now: ResumeState.Training, solver: SolverDefinition
) -> Iterator[str]:
    for field, change in _changes(was.solver, now.solver):
        if field != "max_iter" or now.solver.lr_policy == "poly":  # only poly's rates depend on it
            yield f"{solver.origin.at(field)}: {change}"
    if was.precision != now.precision:
        yield f"--precision is {now.precision}, and was {was.precision}"


def _layers(
    was: Sequence[LayerParameter], now: Sequence[LayerParameter], net: Net
) -> Iterator[str]:
    old, new = _by_name(was), _by_name(now)
    places = dict(numbered((layer.name, layer.definition) for layer in net.sequence))
    for key, layer in new.items():
        if key not in old:
            yield str(places[key].describe("it is new"))
        else:
            for field, change in _changes(old[key], layer):
                yield str(places[key].describe(change, field))
    for name, _ in (key for key in old if key not in new):
        yield f'{net.origin}: layer "{name}" is gone'
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield f"{net.origin}: its layers are in another order"


def _by_name(layers: Sequence[LayerParameter]) -> dict[tuple[str, int], LayerParameter]:
    """As if no Split had been inserted, since any edit nearby renames those and their tops."""
    return dict(numbered((layer.name, layer) for _, layer in unsplit(layers)))


def _layers_of_model(path: Path, state: SolverState, net: Net) -> Iterator[str]:
    """Compares with the caffemodel's names and types only, as forks number their options apart.

    An HDF5 model has no types, and is not compared.
    """
    with suppress(CaffeError, DecodeError):
        if not is_hdf5(model := find_model(path, state.learned_net)):
            was = parse(NetParameter(), read_weights(model).skeleton).layer
            if was and all(layer.type for layer in was):
                yield from _layers(_bare(was), _bare(x.param for x in net.sequence), net)


def _bare(layers: Iterable[LayerParameter]) -> list[LayerParameter]:
    return [LayerParameter(name=x.name, type=x.type) for _, x in unsplit(list(layers))]


def _changes(was: Message, now: Message, outer: str = "") -> Iterator[tuple[str, str]]:
    """Each field whose value differs, and how."""
    for field in now.DESCRIPTOR.fields if was != now else ():
        name = field.name
        if field.message_type and not repeats(field):
            inner = _changes(getattr(was, name), getattr(now, name), f"{outer}{name}.")
            yield from ((name, change) for _, change in inner)
        elif (old := _value(was, name)) != (new := _value(now, name)):
            yield name, f"{outer}{name} is {new}, and was {old}"


def _value(message: Message, name: str) -> str:
    field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if not (value if repeats(field) else message.HasField(name)):
        return "not given"
    values = value if repeats(field) else [value]
    return ", ".join(_text(field, each) for each in values)


def _text(field: Any, value: Any) -> str:
    text = io.StringIO()
    text_format.PrintFieldValue(field, value, text, as_utf8=True, as_one_line=True)
    return text.getvalue()
