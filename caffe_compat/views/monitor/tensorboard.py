"""A run's figures as a TensorBoard event file."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ...engine.runner import Pass
from ...errors import CaffeError, import_extra
from ...glog import log
from ...solver.solver import Solver


@contextmanager
def tensorboard_events(solver: Solver, folder: Path) -> Iterator[None]:
    """Write what the log shows at each display and test."""
    events = _EventFile(folder)
    # On this, TensorBoard drops whatever a killed run wrote after the snapshot being resumed.
    events.write(step=solver.iter, session_log={"status": "START"})

    def displayed(iteration: int, rate: float, result: Pass) -> None:
        own = {"solver/loss": solver.loss, "solver/lr": rate}
        events.write_scalars(iteration, own | dict(_outputs("train", result)))

    def tested(index: int, mean: Pass) -> None:
        events.write_scalars(solver.iter, dict(_outputs(f"test{index or ''}", mean)))

    solver.on_display, solver.on_test = displayed, tested
    try:
        yield
    finally:
        events.close()


def _outputs(group: str, result: Pass) -> Iterator[tuple[str, float | None]]:
    for name, output in result.outputs.items():
        values = output.flatten().tolist()
        for k, value in enumerate(values):
            yield f"{group}/{name}/{k}" if len(values) > 1 else f"{group}/{name}", value


class _EventFile:
    """Unlike SummaryWriter, whose thread would die of a full disk and take the run with it."""

    def __init__(self, folder: Path) -> None:
        records = import_extra("tensorboard.summary.writer.record_writer", "tensorboard")
        self._event = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard").Event
        path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file: BinaryIO = path.open("xb")
        except OSError as error:
            raise CaffeError(f"--tensorboard {folder}: {error.strerror}") from None
        self._records = records.RecordWriter(self._file)
        self.write(file_version="brain.Event:2")

    def write(self, **fields: Any) -> None:
        if self._file.closed:
            return
        try:
            self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())
            self._file.flush()
        except OSError as error:
            log.warning(f"cannot write {self._file.name}: {error.strerror}. Going on without it")
            self.close()

    def write_scalars(self, step: int, scalars: dict[str, float | None]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self.write(step=step, summary={"value": values})

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
