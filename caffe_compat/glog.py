"""The log, in the format of glog, which Caffe's parse_log and users' scripts expect."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger("caffe_compat")
# The lines that come every few iterations, which a progress bar takes the place of.
routine_log = log.getChild("routine")
# The solver and its nets in full, which are for a file and would flood a screen.
experiment_log = log.getChild("experiment")
# What runs plain on this device. Every rank logs it, since one slow rank holds up the others.
fallback_log = log.getChild("fallback")


class GlogFormatter(logging.Formatter):
    """`I0102 07:01:09.830057 15437 file:272] text`: parse_log.sh counts these four fields."""

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        micros = int(record.created % 1 * 1e6)
        return (
            f"{record.levelname[0]}{stamp}.{micros:06d} {record.process:5d} "
            f"{record.filename}:{record.lineno}] {record.getMessage()}"
        )


def _stderr_handler() -> logging.Handler:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(GlogFormatter())
    if sys.stderr and (sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__):
        handler.addFilter(lambda record: record.name != experiment_log.name)
    return handler


def log_to_stderr() -> None:
    log.handlers = [_stderr_handler()]
    log.setLevel(logging.INFO)


@contextmanager
def routine_left_out() -> Iterator[None]:
    """Send all but the routine lines to what is now stderr. A log file still gets every line."""
    handlers = log.handlers
    files = [handler for handler in handlers if isinstance(handler, _LogFile)]
    terminal = _stderr_handler()
    terminal.addFilter(lambda record: record.name != routine_log.name)
    log.handlers = [terminal, *files]
    try:
        yield
    finally:
        log.handlers = handlers


def new_log_file(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"caffe.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}"


class _LogFile(logging.FileHandler):
    def __init__(self, path: Path) -> None:
        # Opened at once, it would leave an empty file for each rank that logs nothing.
        super().__init__(path, encoding="utf-8", errors="surrogateescape", delay=True)
        self.setFormatter(GlogFormatter())

    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, say so once, where logging would print a traceback for each line."""
        self.addFilter(lambda _: False)
        log.warning(f"cannot write {self.baseFilename}: {sys.exception()}. Going on without it")

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def log_also_to(path: Path) -> Iterator[None]:
    handler = _LogFile(path)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
