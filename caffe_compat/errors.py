"""Faults as values, the one exception that carries them to the user, and how they are shown."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import Literal

Severity = Literal["error", "warning", "note"]

_QUOTED_WIDTH = 120
_JOINERS = "\u200c\u200d"  # unseen, but part of the spelling of Persian, Hindi and emoji


@dataclass(frozen=True)
class Place:
    """A file, or the flag that overrode it, with any line and layer."""

    file: str
    line: int = 0
    text: str = field(default="", compare=False)  # of that line
    layer: str | None = None

    def __str__(self) -> str:
        layer = "" if self.layer is None else f': layer "{printable(self.layer)}"'
        return self.file + f":{self.line}" * bool(self.line) + layer


@dataclass(frozen=True)
class Diagnostic:
    """Something to tell the user. As text it is `file:line: cause`, and then its hint."""

    cause: str
    hint: str = ""  # starts with the punctuation that joins it to the cause
    place: Place | None = None
    severity: Severity = field(default="error", compare=False)

    @classmethod
    def of(cls, message: object) -> "Diagnostic":
        return message if isinstance(message, Diagnostic) else cls(str(message))

    def __str__(self) -> str:
        return (f"{self.place}: " if self.place else "") + self.cause + self.hint

    def hinting(self, *hints: str) -> "Diagnostic":
        return replace(self, hint="".join([self.hint, *hints]))

    def escaped(self) -> "Diagnostic":
        """On one line, whatever the names in it hold."""
        place = self.place and replace(self.place, file=printable(self.place.file))
        return replace(self, cause=printable(self.cause), hint=printable(self.hint), place=place)

    def moved(self, old: str, new: str) -> "Diagnostic":
        """As it reads once the files in one folder are in another."""
        place = self.place and replace(self.place, file=self.place.file.replace(old, new))
        cause, hint = (text.replace(old, new) for text in (self.cause, self.hint))
        return replace(self, cause=cause, hint=hint, place=place)

    def quote(self) -> list[str]:
        """The line of the file that it is about, if there is one."""
        if not self.place or not (text := self.place.text.strip()):
            return []
        return [f"{self.place.line:>6} | {excerpt(text.expandtabs(1), _QUOTED_WIDTH)}"]

    def shown(self) -> str:
        """For the terminal."""
        return "\n".join([*map(printable, str(self).split("\n")), *self.quote()])


class CaffeError(Exception):
    """Faults in the user's files, flags or machine, each given as a Diagnostic or as a cause.

    Its text has a line for each, and is complete without a traceback.
    """

    @property
    def faults(self) -> list[Diagnostic]:
        return list(map(Diagnostic.of, self.args))

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))

    def shown(self) -> str:
        return "\n".join(fault.shown() for fault in self.faults)

    @property
    def __notes__(self) -> list[str]:  # type: ignore[override]
        """Python prints these under the message."""
        quotes = (line for fault in self.faults for line in fault.quote())
        return [*quotes, *self.__dict__.get("notes", ())]

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [f"CaffeError: {self.shown()}", *self.__dict__.get("notes", ())]

    def add_note(self, note: str) -> None:
        self.__dict__.setdefault("notes", []).append(note)


def line_error(path: object, number: int, line: str, cause: str) -> CaffeError:
    """At a line of a list, such as one of images."""
    return CaffeError(Diagnostic(cause, place=Place(str(path), number, line)))


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that none acts on a terminal."""
    return "".join(x if x.isprintable() or x in _JOINERS else ascii(x)[1:-1] for x in text)


def excerpt(text: str, width: int = 60) -> str:
    return printable(text[:width]) + "..." * (len(text) > width)


def is_out_of_memory(error: BaseException) -> bool:
    """By its text, since PyTorch's CPU allocator and Triton both raise a bare RuntimeError."""
    signs = "out of memory", "can't allocate memory", "not enough memory"  # the last is Windows's
    said = any(sign in str(error) for sign in signs)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and said)


def summary(error: BaseException) -> str:
    """A library's error in one line. Of a chain of errors, it gives the one that came first."""
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    return excerpt(f"{type(error).__name__}: {error}".strip().split("\n")[0], 200)


def import_extra(module: str, extra: str, package: str | None = None) -> ModuleType:
    """Import a module that only an optional extra installs."""
    try:
        return import_module(module)
    except ImportError:
        hint = f"pip install {package or module.partition('.')[0]}, or install the extra [{extra}]"
        raise CaffeError(f"this needs {module}: {hint}") from None
