"""What `check` has found, and how it is shown."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Literal

from ..errors import CaffeError, printable, render
from ..glog import log

Severity = Literal["error", "warning", "note"]

_MOST_OF_A_KIND = 5


class Findings:
    def __init__(self) -> None:
        self._severities: dict[str, Severity] = {}

    def add(self, severity: Severity, texts: Iterable[str]) -> None:
        for text in texts:
            self._severities.setdefault(text, severity)

    def of(self, severity: Severity) -> list[str]:
        """In the order of the files."""
        texts = (text for text, each in self._severities.items() if each == severity)
        return sorted(texts, key=_place)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Take in the error that ends a block, and the warnings that it logs."""

        def divert(record: logging.LogRecord) -> bool:
            if record.levelno == logging.WARNING:
                self.add("warning", [record.getMessage()])
            return False

        log.addFilter(divert)
        try:
            yield
        except CaffeError as error:
            self.add("error", str(error).split("\n"))
        finally:
            log.removeFilter(divert)

    def lines(self) -> Iterator[str]:
        """The errors come last, where a terminal leaves them in view."""
        for note in self.of("note"):
            yield f"note: {printable(note)}"
        for severity in "warning", "error":
            yield from (f"{severity}: {render(printable(text))}" for text in self.of(severity))

    def tally(self) -> str:
        counts = {severity: len(self.of(severity)) for severity in ("error", "warning")}
        return ", ".join(f"{n or 'no'} {noun}{'s' * (n != 1)}" for noun, n in counts.items())


def first_few(warnings: Iterable[str]) -> list[str]:
    """Of warnings of one kind, so that they do not bury the others."""
    distinct = iter(dict.fromkeys(warnings))
    few = list(islice(distinct, _MOST_OF_A_KIND))
    if more := sum(1 for _ in distinct):
        few[-1] += f" (and {more:,} more of this kind)"
    return few


def _place(text: str) -> tuple[str, int]:
    place = re.match(r"(.+?):(\d{1,9}): ", text)
    return (place[1], int(place[2])) if place else ("", 0)
