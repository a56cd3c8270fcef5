"""What pycaffe keeps for each thread: the mode, the device, the rank and the random stream."""

import logging
import os
import threading
import time

import torch

from .. import glog, layers  # noqa: F401
from ..engine.devices import CPU, requested_gpus
from ..engine.engine import Engine
from ..layers.base import LAYER_TYPES
from ..layers.python import PythonLayer as Layer  # noqa: F401
from ..rng.stream import RandomStream


class _Settings(threading.local):
    """Each thread has a stream of its own. The rest follow the main thread until it sets them."""

    on_gpu, device_id = False, 0
    solver_count, solver_rank = 1, 0

    def __init__(self) -> None:
        self.stream = RandomStream()

    def set(self, name: str, value: object) -> None:
        setattr(self, name, value)
        if threading.current_thread() is threading.main_thread():
            setattr(_Settings, name, value)


_settings = _Settings()


def set_mode_cpu() -> None:
    _settings.set("on_gpu", False)


def set_mode_gpu() -> None:
    _settings.set("on_gpu", torch.cuda.is_available())
    if not _settings.on_gpu:
        glog.log.warning("GPU mode was asked for, but there is none here: running on the CPU.")


def set_device(device_id: int) -> None:
    _settings.set("device_id", device_id)


def device() -> torch.device:
    return requested_gpus(str(_settings.device_id))[0] if _settings.on_gpu else CPU


def engine(training: bool) -> Engine:
    return Engine(device(), training=training)


def stream() -> RandomStream:
    return _settings.stream


def set_random_seed(seed: int) -> None:
    stream().reseed(seed)


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Log to stderr from a glog level up: 0 for everything, 1 for warnings, 2 for errors."""
    glog.log_to_stderr()
    glog.log.setLevel(logging.INFO + 10 * level if stderr else logging.ERROR)


def set_logging_disabled() -> None:
    """FlowNet's scripts call this."""
    init_log(stderr=False)


def ensure_log() -> None:
    """Like Caffe, log to stderr, unless the program has set up logging of its own."""
    if not glog.log.hasHandlers():
        init_log(int(os.environ.get("GLOG_minloglevel", 0)))  # noqa: SIM112


def log(message: str) -> None:
    ensure_log()
    glog.log.info(message)


def layer_type_list() -> list[str]:
    return sorted(LAYER_TYPES)


class Timer:
    """A stopwatch, which waits for the GPU's work. As in Caffe, reading `ms` stops it."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = _now()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = _now() - self._started, None

    @property
    def ms(self) -> float:
        self.stop()
        return 1000 * self._seconds


def _now() -> float:
    if _settings.on_gpu:
        torch.accelerator.synchronize(device())
    return time.perf_counter()


def has_nccl() -> bool:
    """Whether `NCCL` works. It does on CPUs too."""
    return torch.distributed.is_available()


def solver_count() -> int:
    return _settings.solver_count


def set_solver_count(count: int) -> None:
    _settings.set("solver_count", count)


def solver_rank() -> int:
    return _settings.solver_rank


def set_solver_rank(rank: int) -> None:
    _settings.set("solver_rank", rank)


def set_multiprocess(multiprocess: bool) -> None:
    """It makes no difference here whether solvers are in processes or in threads."""
