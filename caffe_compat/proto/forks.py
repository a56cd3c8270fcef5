"""Which forks there are, which of their fields a message sets, and which the user has chosen."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from google.protobuf.message import Message

from ..errors import CaffeError, excerpt
from ..files import StrPath
from .origin import suggestion
from .schema import ADDED, repeats

BVLC = "bvlc"
HOMES = {BVLC: "BVLC/caffe", **ADDED.homes}

_PACKAGE = __name__.partition(".")[0] + ".forks."
_HOLD_LAYERS_OR_BLOBS = ("NetParameter", "LayerParameter", "V1LayerParameter", "BlobProto")


class Choice(NamedTuple):
    """What is known, besides a net's text, of the forks that it was written for."""

    forks: tuple[str, ...] = ()
    weights: tuple[StrPath, ...] = ()


NO_CHOICE = Choice()
choice = ContextVar("choice", default=NO_CHOICE)


@contextmanager
def choosing(forks: str | Sequence[str] | None, weights: Iterable[StrPath] = ()) -> Iterator[None]:
    """For the nets that are read meanwhile. What is left out stays as it was."""
    names = (forks,) if isinstance(forks, str) else tuple(forks or ())
    for name in names:
        if name.lower() not in HOMES:
            hint = suggestion(name, HOMES) or f"; the forks are {', '.join(HOMES)}"
            raise CaffeError(f'there is no fork "{excerpt(name)}"{hint}')
    outer = choice.get()
    new = Choice(tuple(map(str.lower, names)) or outer.forks, tuple(weights) or outer.weights)
    token = choice.set(new)
    try:
        yield
    finally:
        choice.reset(token)


def import_from_forks(module: str) -> None:
    """Import this module of each fork that has one, so that it registers what it brings."""
    for fork in ADDED.homes:
        if find_spec(name := f"{_PACKAGE}{fork}.{module}"):
            import_module(name)


def fork_defining(kind: type) -> str:
    module = kind.__module__
    return module.removeprefix(_PACKAGE).partition(".")[0] if module.startswith(_PACKAGE) else BVLC


def titled(forks: Iterable[str]) -> str:
    return " or ".join(f"{fork} ({HOMES[fork]})" for fork in sorted(forks))


class ForkField(NamedTuple):
    """A field of a fork that a message sets, or one of Caffe's that it sets to a fork's value."""

    path: tuple[str, ...]
    forks: Collection[str] = ()
    is_accepted: bool = False  # without anything that honours it

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def is_honoured_by(self, kind: type) -> bool:
        """If `honours`, in this class or a base, lists it or a block around it.

        A block stands only for the members that it has in the fork of the class that lists it.
        """
        for each in kind.__mro__:
            listed = vars(each).get("honours", ())
            in_block = any(self.name.startswith(f"{block}.") for block in listed)
            if self.name in listed or (in_block and fork_defining(each) in self.forks):
                return True
        return False

    def unsupported(self, where: str = "") -> str:
        return f"{self.name} is from the fork {titled(self.forks)}, and is not supported{where}"


def fork_fields(message: Message, outer: tuple[str, ...] = ()) -> Iterator[ForkField]:
    """At any depth, but not in the layers of a net or the nets of a solver."""
    for field, value in message.ListFields():
        path, values = (*outer, field.name), value if repeats(field) else [value]
        names = [field.full_name]
        if enum := field.enum_type:
            names += [f"{enum.full_name}.{enum.values_by_number[x].name}" for x in values]
        names = [name for name in names if name in ADDED.owners]
        is_accepted = ADDED.accepted.issuperset(names)
        if names:
            yield ForkField(path, ADDED.owners[names[-1]], is_accepted)
        block = field.message_type
        if block and block.name not in _HOLD_LAYERS_OR_BLOBS and not (names and is_accepted):
            for inner in values:
                yield from fork_fields(inner, path)
