"""A progress bar under the log, for a terminal or a notebook.

It is drawn by a thread of its own from figures that the solver has anyway, so training neither
calls it nor waits for a GPU on its account.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from importlib import import_module

from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from ...glog import routine_left_out
from ...solver.solver import Solver

_FRAMES_A_SECOND = 2
_FRAMES_AVERAGED = 20


@contextmanager
def progress_bar(solver: Solver) -> Iterator[None]:
    """On a terminal, it takes the place of the lines of `display`."""
    on_terminal = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    if not on_terminal or solver.param.debug_info:
        yield
        return
    console = Console(stderr=True, soft_wrap=True)
    live = Live(
        console=console,
        get_renderable=_Frames(solver).next,
        refresh_per_second=_FRAMES_A_SECOND,
        redirect_stdout=sys.stdout.isatty(),
    )
    try:
        live.start()
        console.show_cursor()  # or a killed run would leave it hidden
        with routine_left_out():
            yield
    finally:
        with suppress(OSError):  # the run outlives its terminal
            live.stop()


@contextmanager
def notebook_bar(solver: Solver) -> Iterator[None]:
    """The same, as an output of the cell that is replaced for each frame."""
    frames, console = _Frames(solver), Console(width=80, color_system=None, force_jupyter=False)
    done = threading.Event()

    def frame() -> dict[str, str]:
        with console.capture() as capture:
            console.print(frames.next())
        return {"text/plain": capture.get()}

    def draw() -> None:
        while not done.wait(1 / _FRAMES_A_SECOND):
            output.update(frame(), raw=True)

    output = import_module("IPython.display").display(frame(), raw=True, display_id=True)
    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        with routine_left_out():
            yield
    finally:
        done.set()
        thread.join()
        output.update(frame(), raw=True)


class _Frames:
    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        shapes = solver.net.shapes
        batch = shapes[0][0] if shapes and shapes[0] else 1
        self._images = batch * solver.param.iter_size * solver.ranks.count
        self._start = solver.iter
        # Times and iterations. The clock starts after the first iteration, which compiles.
        self._first: tuple[float, int] | None = None
        self._recent: deque[tuple[float, int]] = deque(maxlen=_FRAMES_AVERAGED)
        self._speed = 0.0  # images a second

    def next(self) -> RenderableType:
        solver, now = self._solver, (time.monotonic(), self._solver.iter)
        done, total = solver.iter, solver.param.max_iter
        if solver.tester.progress is not None:
            self._recent.clear()
        elif done > self._start:
            self._first = self._first or now
            self._recent.append(now)
            self._speed = _pace(self._recent[0], now) * self._images or self._speed
        columns = Column(no_wrap=True), Column(ratio=1), Column(no_wrap=True)
        line = Table.grid(*columns, padding=(0, 1), expand=True)
        line.add_row(f"{done:,}/{total:,}", ProgressBar(total, done), self._outlook(now))
        return Group(line, Columns(self._figures(), padding=(0, 3)))

    def _outlook(self, now: tuple[float, int]) -> str:
        solver = self._solver
        if solver.requests.stop:
            return "stopping"
        if (tested := solver.tester.progress) is not None:
            return f"testing {tested:.0%}"
        if (left := solver.param.max_iter - solver.iter) <= 0:
            return "done"
        pace = _pace(self._first or now, now)  # over the whole run, so that tests count
        return f"{timedelta(seconds=round(left / pace))} left" if pace else "starting"

    def _figures(self) -> Iterator[Text]:
        solver = self._solver
        if (loss := solver.loss) is not None:
            yield _figure("loss", f"{loss:#.4g}")
        yield _figure("lr", f"{solver.schedule.rate(solver.iter):.3g}")
        if (score := solver.tester.score) and score.is_accuracy:
            yield _figure("test accuracy", f"{score.value:.2%}")
        elif score:
            yield _figure("test loss", f"{score.value:#.4g}")
        if self._speed:
            yield _figure("images/s", f"{self._speed:,.{0 if self._speed >= 100 else 1}f}")


def _pace(then: tuple[float, int], now: tuple[float, int]) -> float:
    """Iterations a second."""
    return (now[1] - then[1]) / (now[0] - then[0]) if now[0] > then[0] else 0


def _figure(name: str, value: str) -> Text:
    return Text.assemble((f"{name} ", "dim"), (value, "bold"))
