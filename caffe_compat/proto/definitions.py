"""Nets and solvers as read from files: upgraded, and aware of where each part was written."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import Message

from ..errors import CaffeError, Diagnostic
from ..files import StrPath
from .forks import choice
from .origin import Origin, Source
from .schema import LayerParameter, NetParameter, SolverParameter
from .text.files import override, read_net_or_solver, read_text, use_forward_slashes
from .upgrade import upgrade_net, upgrade_solver

# Those by which a solver names or holds its nets.
NET_FIELDS = ("net", "net_param", "train_net", "train_net_param", "test_net", "test_net_param")
# Caffe 1.0 refuses a solver's `weights` field, but ignores a stage that no layer names.
WEIGHTS_STAGE = "weights="

_M = TypeVar("_M", bound=Message)


@dataclass(frozen=True)
class LayerDefinition:
    param: LayerParameter
    origin: Origin
    fork: str = ""  # whose meaning its type has, once the net is wired
    doubt: Diagnostic | None = None  # if that meaning was only assumed

    def describe(self, cause: str, *field: str | tuple[str, int]) -> Diagnostic:
        """`file:line: layer "name": cause`, at the line of the layer or of one of its fields."""
        origin = self.origin
        for step in field:
            origin = origin.at(step) if isinstance(step, str) else origin.at(*step)
        return Diagnostic(cause, place=replace(origin.place, layer=self.param.name))

    def error(self, cause: str, *field: str | tuple[str, int]) -> CaffeError:
        return CaffeError(self.describe(cause, *field))


class NetDefinition:
    def __init__(self, param: NetParameter, origin: Origin) -> None:
        origins = upgrade_net(param, origin)
        self.param = param
        self.origin = origin
        self.layers = list(map(LayerDefinition, param.layer, origins))
        # What tells forks apart: the user's word, and all the layers of the file. A net that is
        # cut from this one takes both over.
        self.choice, self.whole = choice.get(), self.layers


@dataclass(frozen=True)
class SolverDefinition:
    param: SolverParameter
    origin: Origin

    def error(self, cause: str, *fields: str) -> CaffeError:
        """At the line of the first of these fields that is written."""
        written = {field.name for field, _ in self.param.ListFields()}
        return self.origin.at(next(filter(written.__contains__, fields), fields[0])).error(cause)

    def weights(self) -> list[Path]:
        return [origin.find(name) for origin, name in self.named_weights()]

    def named_weights(self) -> list[tuple[Origin, str]]:
        """The files that the `weights` field names, or else a stage, and where each is named."""
        stated = [(self.origin.at("weights", i), x) for i, x in enumerate(self.param.weights)]
        staged = [
            (self.origin.at("train_state").at("stage", i), stage.removeprefix(WEIGHTS_STAGE))
            for i, stage in enumerate(self.param.train_state.stage)
            if stage.startswith(WEIGHTS_STAGE)
        ]
        return [(at, name) for at, names in stated or staged for name in comma_separated(names)]


def without(message: _M, *fields: str) -> _M:
    """A copy in which these fields are not set."""
    twin = copy.deepcopy(message)
    for field in fields:
        twin.ClearField(field)
    return twin


def comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def read_net(path: StrPath, defers: bool = False) -> NetDefinition:
    """If it `defers`, the caller must raise `origin.deferred` for each layer that it uses."""
    param = NetParameter()
    origin = read_text(path, param, defers)
    use_forward_slashes(param, origin)
    return NetDefinition(param, origin)


def read_definition(
    path: StrPath, as_written: bool = False, defers: bool = False
) -> NetDefinition | SolverDefinition:
    """A net or a solver, whichever the file is. `as_written` keeps the backslashes of paths."""
    param, origin = read_net_or_solver(path, defers)
    if not as_written:
        use_forward_slashes(param, origin)
    if isinstance(param, NetParameter):
        return NetDefinition(param, origin)
    assert isinstance(param, SolverParameter)
    upgrade_solver(param, origin)
    return SolverDefinition(param, origin)


def read_caffemodel(path: StrPath) -> NetDefinition:
    """The whole net that a caffemodel holds. For a fork's, only `read_weights` is safe."""
    from .binary import read_binary  # imports NumPy, which text files can do without

    return NetDefinition(read_binary(path, NetParameter(), "caffemodel"), Origin(Source(str(path))))


def read_solver(path: StrPath, settings: Sequence[str] = ()) -> SolverDefinition:
    """Read a solver file, with `key=value` settings replacing its fields."""
    param = SolverParameter()
    origin = read_text(path, param)
    use_forward_slashes(param, origin)
    upgrade_solver(param, origin)  # first, so that a setting of `type` replaces `solver_type`
    override(param, origin, settings)
    upgrade_solver(param, origin)
    return SolverDefinition(param, origin)
