"""A step's time by kernel, with the convolutions apart from the rest."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from torch.autograd import DeviceType
from torch.profiler import profile

from caffe_compat.engine.timing import milliseconds

from .subject import Figures, Subject

# The kernels of cuDNN and cuBLAS, or on a CPU torch's operation.
_CONVOLUTION = re.compile("convol|cudnn|xmma|cutlass|gemm|nvjet|fprop|[dw]grad|nchw|nhwc", re.I)
_NAME_LENGTH = 120  # those of templates run to thousands


def step_profile(subject: Subject) -> Figures:
    """Two streams overlap, so the kernels' times add up to more than the step's."""
    solver = subject.solver()
    engine, steps = solver.engine, subject.repeats
    step = subject.time(engine, solver.iterate)
    with profile() as profiler:
        milliseconds(engine, solver.iterate, steps)
    where = DeviceType.CPU if subject.device == "cpu" else DeviceType.CUDA
    by_kernel: dict[str, float] = Counter()
    spans: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for event in profiler.events():
        if event.device_type == where:
            is_convolution = "at::native" not in event.name and _CONVOLUTION.search(event.name)
            start, end = (x / 1e3 / steps for x in (event.time_range.start, event.time_range.end))
            spans[bool(is_convolution)].append((start, end))
            kind = "convolution" if is_convolution else "other"
            by_kernel[f"{kind} {event.name[:_NAME_LENGTH]}, ms"] += end - start
    if not by_kernel:
        raise SystemExit("error: torch's profiler saw no kernel. It needs CUPTI")
    convolving, busy = covered(spans[True]), covered(spans[True] + spans[False])
    return {
        "step, ms": step,
        "with a convolution running, ms": convolving,
        "with only other kernels running, ms": busy - convolving,
        **dict(sorted(by_kernel.items(), key=lambda item: -item[1])),
    }


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of their union."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
