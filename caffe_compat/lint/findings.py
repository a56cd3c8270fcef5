"""What `check` has found, and how it is shown."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from ..errors import CaffeError, Diagnostic, Severity
from ..glog import log

_MOST_OF_A_KIND = 5


class Findings:
    def __init__(self) -> None:
        self._found: dict[Diagnostic, Diagnostic] = {}

    def add(self, severity: Severity, found: Iterable[Diagnostic]) -> None:
        """One that is found twice keeps its first severity."""
        for each in found:
            self._found.setdefault(each, replace(each, severity=severity).escaped())

    def of(self, severity: Severity) -> list[Diagnostic]:
        """In the order of the files."""
        return sorted((x for x in self._found.values() if x.severity == severity), key=_order)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Take in the error that ends a block, and the warnings that it logs."""

        def divert(record: logging.LogRecord) -> bool:
            if record.levelno == logging.WARNING:
                self.add("warning", [Diagnostic.of(record.msg)])
            return False

        log.addFilter(divert)
        try:
            yield
        except CaffeError as error:
            self.add("error", error.faults)
        finally:
            log.removeFilter(divert)

    def lines(self) -> Iterator[str]:
        """The errors come last, where a terminal leaves them in view."""
        yield from (f"note: {note}" for note in self.of("note"))
        for each in *self.of("warning"), *self.of("error"):
            yield f"{each.severity}: {each.shown()}"

    def tally(self) -> str:
        counts = {"error": len(self.of("error")), "warning": len(self.of("warning"))}
        return ", ".join(f"{n or 'no'} {noun}{'s' * (n != 1)}" for noun, n in counts.items())


def first_few(warnings: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Cuts a list of warnings of one kind short, so that they do not bury the others."""
    distinct = iter(dict.fromkeys(warnings))
    few = list(islice(distinct, _MOST_OF_A_KIND))
    if more := sum(1 for _ in distinct):
        few[-1] = few[-1].hinting(f" (and {more:,} more of this kind)")
    return few


def _order(found: Diagnostic) -> tuple[str, int]:
    return (found.place.file, found.place.line) if found.place and found.place.line else ("", 0)
