"""Where in which file a message or field was written."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from ..errors import CaffeError, Diagnostic, Place
from ..glog import log
from .text.syntax import form_of
from .text.syntax.comments import Comments
from .text.syntax.tree import Block, folded

# (field name, index among its repeats), from the top of the file down.
FieldPath = tuple[tuple[str, int], ...]


@dataclass
class Source:
    """A text file. Messages keep no positions, so the text is parsed again if a line is needed."""

    name: str
    text: str = ""
    # Top-level fields that a flag replaced, each with that flag.
    overrides: dict[str, str] = field(default_factory=dict)
    # By layer, faults in its type and options that reading left to whoever uses the layer.
    deferred: dict[FieldPath, list[Diagnostic]] = field(default_factory=dict)

    def line(self, path: FieldPath) -> int | None:
        return self._lines.get(tuple((folded(name), index) for name, index in path))

    def place(self, line: int) -> Place:
        return Place(self.name, line, "".join(self._texts[line - 1 : line]))

    @cached_property
    def _texts(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _lines(self) -> dict[FieldPath, int]:
        return dict(_lines_in(form_of(self.name).parse(self.text).root, ())) if self.text else {}


def _lines_in(block: Block, outer: FieldPath) -> Iterator[tuple[FieldPath, int]]:
    repeats: dict[str, int] = {}
    for written in block.fields:
        name = folded(written.name)
        for value in written.values:
            repeats[name] = index = repeats.get(name, -1) + 1
            path = (*outer, (name, index))
            # In YAML, a lone block starts a line below its name.
            yield path, written.line if len(written.values) == 1 else value.line
            if isinstance(value, Block):
                yield from _lines_in(value, path)


@dataclass(frozen=True)
class Origin:
    source: Source
    path: FieldPath = ()
    merged: tuple["Origin", ...] = ()  # of any layers that have become part of this one

    def at(self, name: str, index: int = 0) -> "Origin":
        return Origin(self.source, (*self.path, (name, index)))

    @property
    def place(self) -> Place:
        """The line of the field or, if it was left out, of the nearest message around it."""
        if self.path and (flag := self.source.overrides.get(self.path[0][0])):
            return Place(flag)
        for depth in range(len(self.path), 0, -1):
            if line := self.source.line(self.path[:depth]):
                return self.source.place(line)
        return Place(self.source.name)

    @property
    def deferred(self) -> list[Diagnostic]:
        return self.source.deferred.get(self.path, [])

    def __str__(self) -> str:
        return str(self.place)

    def comments(self) -> Comments:
        """Those of the block here. Reading a message passes over them, so this parses afresh."""
        name, text = self.source.name, self.source.text
        comments = form_of(name).comments(text) if "#" in text else Comments()
        for step in self.path:
            comments = comments.at(*step)
        return comments

    def describe(self, cause: str) -> Diagnostic:
        return Diagnostic(cause, place=self.place)

    def error(self, cause: str) -> CaffeError:
        return CaffeError(self.describe(cause))

    def beside(self, name: str) -> Path:
        return Path(self.source.name).parent / name

    def locate(self, name: str) -> Path | None:
        """Find a path written here: from the working directory as Caffe does, then by this file."""
        places = [Path(name), self.beside(name)] if name else []
        # Path.exists would raise for a name that is too long.
        return next((place for place in places if os.path.exists(place)), None)  # noqa: PTH110

    def find(self, name: str) -> Path:
        if path := self.locate(name):
            if os.path.exists(other := self.beside(name)) and not other.samefile(path):  # noqa: PTH110
                cause = f'as in Caffe, "{name}" is the one in the working directory, not {other}'
                log.warning(self.describe(cause).escaped())
            return path
        raise CaffeError(self.describe(not_found(name)).hinting(self._likely_place(Path(name))))

    def _likely_place(self, path: Path) -> str:
        """Published files name their paths from the root of a checkout that they may have left."""
        folder = Path(self.source.name).parent
        for root in folder.resolve().parents:
            if path.name and os.path.exists(root / path):  # noqa: PTH110
                return f"; it is there if you run from {root}"
        return suggestion(path.name, (file.name for file in folder.glob("*")))


def not_found(name: str) -> str:
    return f'"{name}" was not found, from the working directory or beside this file'


def suggestion(word: str, known: Iterable[str]) -> str:
    """A hint to append to a message about a misspelt word, or nothing."""
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.75)
    return f'; did you mean "{by_lower[close[0]]}"?' if close else ""
