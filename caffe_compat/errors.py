"""The one exception that users see as a message, and how it is shown."""

import re
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType

_QUOTED_WIDTH = 120

# The text files read so far, by the name that messages call them. No other file is quoted,
# whatever a layer's name makes a message look like.
quotable: dict[str, Path] = {}


class CaffeError(Exception):
    """A fault in the user's files, flags or machine. Its text is complete without a traceback.

    The text has a line for each fault, which starts with `file:line: ` where there is one.
    """

    @property
    def __notes__(self) -> list[str]:  # type: ignore[override]
        """Python prints these under the message."""
        quotes = filter(None, map(_quote, str(self).split("\n")))
        return [*quotes, *self.__dict__.get("notes", ())]

    def add_note(self, note: str) -> None:
        self.__dict__.setdefault("notes", []).append(note)


def render(message: str) -> str:
    """A message for the terminal: under each `file:line: cause` goes that line of the file."""
    shown = []
    for fault in message.split("\n"):
        shown += [printable(fault), *filter(None, [_quote(fault)])]
    return "\n".join(shown)


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that none acts on a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str, width: int = 60) -> str:
    return printable(text[:width]) + "..." * (len(text) > width)


def _quote(fault: str) -> str | None:
    place = re.match(r"(.+?):([1-9]\d{0,8}): ", fault)
    if not place or not (path := quotable.get(place[1])) or not path.is_file():
        return None
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        if line := next(islice(file, int(place[2]) - 1, None), "").strip():
            return f"{place[2]:>6} | {excerpt(line.expandtabs(1), _QUOTED_WIDTH)}"
    return None


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for it on a GPU, but on the CPU only a text."""
    signs = "out of memory", "can't allocate memory", "not enough memory"  # the last is Windows's
    said = any(sign in str(error) for sign in signs)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and said)


def summary(error: BaseException) -> str:
    """A library's error in one line. If it arose while another was handled, that is the cause."""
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
