"""The settings that nets run under."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from ..data.feed import Feed
from ..errors import summary
from ..glog import fallback_log, log
from .cpu import onednn
from .streams import SideStream

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}

_CPU_RESIDENT_BYTES = 2**30
_GPU_RESIDENT_SHARE = 0.25  # of the free memory


class Engine:
    """A device and a precision. With `tuned` off, layers run one by one as they are written.

    `deterministic` avoids what would keep a GPU from repeating its results bit for bit. The
    caller turns on torch's deterministic algorithms too.
    """

    def __init__(
        self,
        device: torch.device,
        precision: str | None = None,
        *,
        training: bool = False,
        tuned: bool = True,
        deterministic: bool = False,
    ) -> None:
        self.device, self.tuned, self.on_gpu = device, tuned, device.type == "cuda"
        self.deterministic = deterministic and self.on_gpu
        # Some of torch's deterministic kernels wait for the host, which a graph cannot.
        self.graphs = tuned and self.on_gpu and not deterministic
        self.precision = precision or ("tf32" if training else "fp32")
        if self.precision == "tf32" and not self.on_gpu:
            self.precision = "fp32"
        self.dtype = DTYPES[self.precision]
        exact_cpu = not self.on_gpu and self.precision == "fp32"
        self.onednn = tuned and exact_cpu and onednn.is_available()
        self._room = _CPU_RESIDENT_BYTES
        if self.on_gpu:
            torch.cuda.set_device(device)
            self._room = int(_GPU_RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0])
        self.kernels = tuned and self.on_gpu and _triton_works(device, self.dtype)
        self.side = SideStream(enabled=tuned and self.on_gpu)
        # What comparing each kind of fast node with its layers found: a fault, or None.
        self.verdicts: dict[object, str | None] = {}

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.on_gpu else "the CPU"

    def announce(self) -> None:
        if self.on_gpu:
            log.info(f"Using GPUs {self.device.index}")
            log.info(f"GPU {self.device.index}: {self.device_name}")
        else:
            log.info("Use CPU.")
        log.info(f"Precision: {self.precision}")

    def forward_context(self, steady_shapes: bool) -> torch.autocast:
        """Mixed precision. Use it within `current`, which undoes the flag that this sets."""
        if self.on_gpu:
            # Timing picks other algorithms from run to run.
            torch.backends.cudnn.benchmark = self.tuned and steady_shapes and not self.deterministic
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, mixed, False)

    def current(self) -> AbstractContextManager[object]:
        """The context for a whole pass, with its backward. It leaves torch's flags as they were."""
        return self._on_device() if self.on_gpu else nullcontext()

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        with torch.cuda.device(self.device), _restoring_flags():  # each thread starts on GPU 0
            loose = self.precision != "fp32"
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = loose
            yield

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For convolutions that run once, and are not worth cuDNN's timing of its algorithms."""
        timed, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = timed

    def claim_room(self, feed: Feed, passes: float) -> bool:
        """Set memory aside for all a feed's records, if they fit and will all be read."""
        if feed.source.stored_bytes > 2 * self._room:  # known without counting them
            return False
        if (
            worthwhile := feed.resident_bytes <= self._room
            and passes * feed.batch_size >= feed.source.size
        ):
            self._room -= feed.resident_bytes
        return worthwhile

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)


def _triton_works(device: torch.device, dtype: torch.dtype) -> bool:
    """Found out by building a kernel that the checks need anyway, since much can be missing."""
    if torch.cuda.get_device_capability(device) < (8, 0):
        fallback_log.warning("Running without fused kernels, which need compute capability 8.0.")
        return False
    try:
        from .kernels.update import add_gradient

        blob = torch.zeros(16, device=device)
        blob.grad = blob.clone()
        add_gradient(blob, blob.to(dtype))
    except Exception as error:  # compilers raise all kinds
        needs = "the triton package, a C compiler and Python's headers (python3-dev)"
        fallback_log.warning(f"Running without fused kernels, which need {needs}: {summary(error)}")
        return False
    return True


@contextmanager
def _restoring_flags() -> Iterator[None]:
    """torch has two interfaces to tf32. The older cannot be read once a program has mixed them."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    with ExitStack() as stack:
        for each in cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul:
            stack.callback(setattr, each, "fp32_precision", each.fp32_precision)
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        yield
