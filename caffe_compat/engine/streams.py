"""Work beside the main stream, and functions replayed as CUDA graphs."""

import gc
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

import torch

from ..errors import CaffeError, summary
from ..glog import fallback_log

_T = TypeVar("_T")

_WARM_UP_CALLS = 2  # the first compiles and tunes; the second settles the allocator
MAX_LEAD = 8  # passes


class SideStream:
    """For work that the critical path does not wait for. If not enabled, it is done in line."""

    def __init__(self, enabled: bool) -> None:
        self._stream = torch.cuda.Stream() if enabled else None
        self._jobs: list[object] = []

    def run(self, job: Callable[[], _T], after: torch.cuda.Event | None = None) -> _T:
        """It follows the current stream's work so far, or only that event.

        The job, with the tensors that it closes over, is held until `join`.
        """
        if self._stream is None:
            return job()
        self._jobs.append(job)
        if after is None:
            self._stream.wait_stream(torch.cuda.current_stream())
        else:
            self._stream.wait_event(after)
        with torch.cuda.stream(self._stream):
            return job()

    def join(self) -> None:
        if self._stream is not None and self._jobs:
            jobs, self._jobs = self._jobs, []
            torch.cuda.current_stream().wait_stream(self._stream)
            jobs.clear()


class Lead:
    """Keeps the host within a few passes of the GPU, since each queued batch pins host memory."""

    def __init__(self) -> None:
        self._marks: deque[torch.cuda.Event] = deque()

    def limit(self) -> None:
        if len(self._marks) == MAX_LEAD:
            self._marks.popleft().synchronize()
        self._marks.append(torch.cuda.current_stream().record_event())


class Replayed(Generic[_T]):
    """A function of device memory alone, replayed as one graph once it has run a few times.

    Every call does the work exactly once, so warming up needs no undoing. From the capture on,
    calls return the same tensors, refilled, and put back into `notes` those that it left there.
    """

    def __init__(
        self,
        function: Callable[[], _T],
        enabled: bool,
        side: SideStream,
        notes: dict[Any, Any] | None = None,
    ) -> None:
        self._function, self._enabled, self._side, self._calls = function, enabled, side, 0
        self._notes = {} if notes is None else notes
        self._captured: tuple[torch.cuda.CUDAGraph, _T, dict[Any, Any]] | None = None

    @property
    def replays(self) -> bool:
        return self._captured is not None

    def __call__(self, replayable: bool = True) -> _T:
        if not (self._enabled and replayable):
            self._captured = None
            return self._function()
        if self._captured is None:
            self._calls += 1
            if self._calls <= _WARM_UP_CALLS:
                return self._warm_up()
            self._capture()
            if self._captured is None:
                return self._function()
        graph, result, notes = self._captured
        graph.replay()
        self._notes.update(notes)
        return result

    def _capture(self) -> None:
        """Nothing runs on the device meanwhile, so after a failure the call can be made afresh."""
        graph, stream = torch.cuda.CUDAGraph(), _capture_stream(torch.cuda.current_device())
        gc.collect()  # an old graph that was freed during the capture would break it
        self._notes.clear()
        try:
            # A capture that fails leaves its stream current, so an outer context restores ours.
            # Threads that prefetch data go on calling CUDA, which "thread_local" allows.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
            ):
                try:
                    result = self._function()
                finally:
                    self._side.join()  # a capture cannot end while another stream has work
            self._captured = graph, result, self._notes.copy()
        except CaffeError:
            raise
        except Exception as error:  # drivers and libraries raise all kinds
            self._enabled = False
            fallback_log.warning(
                f"Running without a CUDA graph, which cannot be made: {summary(error)}"
            )

    def _warm_up(self) -> _T:
        main, stream = torch.cuda.current_stream(), _capture_stream(torch.cuda.current_device())
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            result = self._function()
        main.wait_stream(stream)
        return result


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    # Of high priority, so that the critical path goes ahead of the side stream.
    return torch.cuda.Stream(device, priority=-1)
