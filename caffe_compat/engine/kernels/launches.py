"""Noting kernels' launches in place of making them, and compiling many variants side by side."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

import torch
import triton

Launch = Callable[[], object]  # a call compiles the variant that the launch needs

_noted: ContextVar[list[Launch] | None] = ContextVar("noted", default=None)


class Kernel:
    """A decorator for each Triton function that a run of layers launches, which `noting` needs."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., object]:
        noted = _noted.get()
        return self._function[grid] if noted is None else partial(self._note, noted, grid)

    def _note(self, noted: list[Launch], grid: tuple[int, ...], *args: Any, **options: Any) -> None:
        options = {name: _without_memory(value) for name, value in options.items()}
        warmup = self._function.warmup
        noted.append(partial(warmup, *map(_without_memory, args), grid=grid, **options))


def _without_memory(argument: Any) -> Any:
    return triton.MockTensor(argument.dtype) if isinstance(argument, torch.Tensor) else argument


@contextmanager
def noting() -> Iterator[list[Launch]]:
    """Meanwhile this thread launches no `Kernel`, and does its own backward passes."""
    noted: list[Launch] = []
    token = _noted.set(noted)
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield noted
    finally:
        _noted.reset(token)


def compile_side_by_side(launches: Sequence[Launch]) -> None:
    """A variant that does not compile raises its error when it is launched."""

    def compile_all() -> None:
        pool = _Compilers(os.cpu_count())
        with pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            for launch in launches:
                launch()

    # Python 3.11 can fail to parse source if a collection lets another thread parse meanwhile.
    collecting = gc.isenabled()
    gc.disable()
    try:
        Context().run(compile_all)  # if it is interrupted, Triton 3.6 leaves the mode on
    finally:
        if collecting:
            gc.enable()


class _Compilers(ThreadPoolExecutor):
    """Triton 3.6 also builds a launcher in C for each variant, which takes about as long."""

    def submit(self, compile_kernel: Callable[..., Any], /, *_: Any, **__: Any) -> Future[Any]:
        def with_launcher() -> Any:
            kernel = compile_kernel()
            with suppress(Exception):  # the launch finds it in the cache, or else tries again
                triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
            return kernel

        return super().submit(with_launcher)
